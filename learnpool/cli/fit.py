"""``learnpool fit``: a model for a user's own images, with its scores."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table

from learnpool._utils.files import replacing
from learnpool.backends import Array
from learnpool.cli.baselines import MOST_IMAGES_TO_RETRAIN, console, fixed_baselines, quiet
from learnpool.cli.inputs import Inputs
from learnpool.cli.outputs import printable, say
from learnpool.cli.report import Outcome, write_report
from learnpool.cli.rows import Decision, write_rows
from learnpool.datasets.image_files import image_sizes
from learnpool.estimators.image_model import ImageModel
from learnpool.estimators.inheritance import opened
from learnpool.estimators.source import Source
from learnpool.evaluation.comparison import compare_classifiers
from learnpool.evaluation.estimates import Estimate, estimate
from learnpool.evaluation.metrics import Judged, JudgedClasses
from learnpool.io.model_files import save
from learnpool.training.copies import find_copies
from learnpool.training.targets import Classes

_CHOSEN = "The model"
_MOST_NAMED = 10


def _report_sizes(paths: Array, shape: tuple[int, ...]) -> None:
    sizes, (height, width, _) = image_sizes(paths), shape
    if n_shrunk := int((sizes.prod(axis=1) > height * width).sum()):
        largest = sizes[sizes.prod(axis=1).argmax()]
        say(
            f"shrinking {n_shrunk:,} of {len(paths):,} images, of up to {largest[1]}x{largest[0]} "
            f"pixels, to {width}x{height}. To keep finer detail, raise --size."
        )
    elif (sizes != (height, width)).any():
        say(f"resizing the images to {width}x{height} pixels.")


def _read(inputs: Inputs, model: ImageModel) -> tuple[Source, tuple[Array, ...] | None]:
    """Return the images, and any test images that are no copies of them."""
    with opened(model) as (backend, monitor):
        source = Source.learn(backend, monitor, inputs.paths, model)
        _report_sizes(inputs.paths, source.shape)
        if n_copies := len(source) - len(np.unique(source.copies)):
            say(
                f"{n_copies:,} image(s) are copies of another, and stay on its side of every split."
            )
        if conflicts := source.conflicts(model._targets(inputs.y, len(source))):
            say(conflicts)
        if inputs.test is None or source.files is None:
            return source, None
        paths, truth = inputs.test
        with monitor.stage("reading test", len(paths)) as advance:
            thumbnails = source.files.thumbnails_like(backend, paths, advance)
    copies = find_copies(np.concatenate([source.files.thumbnails, thumbnails]))
    fresh = ~np.isin(copies[len(source) :], copies[: len(source)])
    if not fresh.all():
        say(
            f"leaving out {(~fresh).sum():,} test image(s) that are copies of training images, "
            f"such as {paths[~fresh][0]}"
        )
    return source, (
        paths[fresh],
        truth[fresh],
        copies[len(source) :][fresh],
    ) if fresh.any() else None


def _tested(
    model: ImageModel, train: tuple[Any, ...], test: tuple[Array, ...], baselines: dict[str, Any]
) -> Estimate:
    (paths, truth, groups), names = test, np.unique(train[1])
    results = compare_classifiers(model, {_CHOSEN: None} | baselines, train, (paths, names[truth]))
    targets = Classes(names, truth, np.ones(len(truth)), np.ones(len(names)))
    judged = {k: Judged.of(targets, r.model._outputs(r.scores), groups) for k, r in results.items()}
    ranks = {name: judged[name].headlines()["balanced accuracy"] for name in baselines}
    return Estimate(
        results[_CHOSEN].model, np.arange(len(truth)), 0 * truth, judged[_CHOSEN], ranks
    )


def _named(found: Estimate, columns: list[str]) -> Estimate:
    """Give tags or numbers the names of their columns."""
    targets = replace(found.judged.targets, names=np.array(columns))
    for estimator in (found.model, found.model._head_):
        vars(estimator).update(targets.attributes())
    return replace(found, judged=replace(found.judged, targets=targets))


def _summary(found: Estimate, n_images: int, tested: bool) -> str:
    scores, n_folds = ", ".join(f"{k} {v}" for k, v in found.scores.items()), found.folds.max() + 1
    summary = (
        f"{scores[0].upper()}{scores[1:]}, on {len(found.images):,} "
        f"{'test' if tested else 'held-out'} images{f' in {n_folds} folds' * int(n_folds > 1)}. "
        "Brackets hold 95% intervals. The saved model is fitted on "
        f"{'the' if tested else 'all'} {n_images:,} {'training ' * tested}images."
    )
    targets = found.judged.targets
    if isinstance(found.judged, JudgedClasses) and len(
        absent := np.setdiff1d(targets.names, targets.y)
    ):
        summary += (
            f" The scores leave out {len(absent):,} of the {len(targets.names):,} classes, which "
            f"none of those images has: {', '.join(absent[:_MOST_NAMED])}."
        )
    return summary


def _write_predictions(found: Estimate, inputs: Inputs, paths: Array, out: Path) -> None:
    judged, single = found.judged, isinstance(found.judged, JudgedClasses)
    decision = Decision(found.model, probabilities=hasattr(found.model, "predict_proba"))
    columns = {"path": paths, "fold": found.folds + 1}
    columns |= {} if inputs.rows is None else {"row": inputs.rows[found.images]}
    truth = judged.targets.y if inputs.columns is None else inputs.y[found.images]
    names = ["label"] if single else decision.names
    columns |= {f"true {k}": v for k, v in zip(names, truth.reshape(len(truth), -1).T, strict=True)}
    lines = zip(*columns.values(), judged.outputs, strict=True)
    text = io.StringIO()
    write_rows(text, [[*columns, *decision.header("predicted ")]])
    write_rows(text, ([*known, *decision.cells(outputs)] for *known, outputs in lines))
    with replacing(out) as file:
        file.write(text.getvalue().encode(errors="surrogateescape"))


def fit_inputs(
    inputs: Inputs,
    model: ImageModel,
    n_folds: int | None,
    recall: float,
    compares: bool | None,
    files: list[Path],
) -> None:
    """Score a model on images that it has not seen. Save it, the report, and those predictions."""
    source, test = _read(replace(inputs, test=None) if n_folds else inputs, model)
    changes = fixed_baselines("soft", "whole", calibrates=hasattr(model, "predict_proba")).values()
    baselines = dict(zip(("Fixed soft grid", "Whole image"), changes, strict=True))
    if compares is None and not (compares := len(source) <= MOST_IMAGES_TO_RETRAIN):
        say("--baselines trains the same model with fixed regions too, which takes minutes.")
    baselines = baselines if compares else {}
    if test:
        found, paths = _tested(model, (source, inputs.y, inputs.groups), test, baselines), test[0]
    else:
        settings = {
            "sample_weight": inputs.weights,
            "groups": inputs.groups,
            "baselines": baselines,
        }
        found = estimate(model, source, inputs.y, n_folds=n_folds or "auto", **settings)
        paths = inputs.paths[found.images]
    found = _named(found, inputs.columns) if inputs.columns else found
    ranks = {_CHOSEN: next(iter(found.scores.values()))} | found.baselines
    summary = _summary(found, len(source), bool(test))
    measure = next(iter(found.scores))
    outcome = Outcome(
        files[0].name, summary, found.model, ranks, measure, paths, found.judged, recall
    )
    header, *rows = outcome.by_output()
    table = Table(*header)
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)
    console().print(printable(summary), soft_wrap=True)
    save(quiet(found.model), files[0])
    write_report(outcome, files[1])
    _write_predictions(found, inputs, paths, files[2])
