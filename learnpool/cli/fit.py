"""``learnpool fit``: a model for a user's own folder."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table
from sklearn.base import clone

from learnpool.backends import Array
from learnpool.cli.baselines import console, fixed_baselines, quiet
from learnpool.cli.outputs import printable
from learnpool.cli.report import Outcome, write_report
from learnpool.datasets import load_image_folder
from learnpool.datasets.folders import has_test_classes
from learnpool.datasets.image_files import image_sizes
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.estimators.inheritance import opened
from learnpool.estimators.source import Source
from learnpool.evaluation.comparison import compare_classifiers
from learnpool.io.model_files import save
from learnpool.training.copies import find_copies
from learnpool.training.splitting import Splitter, join_groups

_CHOSEN = "The model"
_HELD_OUT_SHARE = 0.2
# With two, holding one out would take half of a class.
_FEWEST_GROUPS = 3
_MOST_NAMED = 10


def _say(message: str) -> None:
    print(f"learnpool: {printable(message)}", file=sys.stderr)


def folder_groups(sub_folders: Array, labels: Array) -> Array:
    """Return a group for each image: its sub-folder's name, in classes that have enough of them.

    Sub-folders of one name are one group, as a patient or a speaker in several classes is.
    """
    names = np.array([folder.rpartition("/")[2] for folder in sub_folders], dtype=object)
    groups = np.where(names == "", np.arange(len(names)), names)
    few = [k for k in np.unique(labels) if len(set(groups[labels == k])) < _FEWEST_GROUPS]
    loose = np.isin(labels, few)
    groups[loose] = np.flatnonzero(loose)
    if n_groups := len(set(names[~loose]) - {""}):
        _say(f"taking {n_groups:,} sub-folders as groups: each stays on one side of every split.")
    if n_mixed := len(set(labels[loose & (names != "")])):
        _say(
            f"{n_mixed:,} class(es) have fewer than {_FEWEST_GROUPS} sub-folders, too few to hold "
            "one out. If a sub-folder's images show one specimen, the scores will be too high."
        )
    return groups


def _report_sizes(paths: Array, shape: tuple[int, ...]) -> None:
    sizes, (height, width, _) = image_sizes(paths), shape
    if n_shrunk := int((sizes.prod(axis=1) > height * width).sum()):
        largest = sizes[sizes.prod(axis=1).argmax()]
        _say(
            f"shrinking {n_shrunk:,} of {len(paths):,} images, of up to {largest[1]}x{largest[0]} "
            f"pixels, to {width}x{height}. To keep finer detail, raise --size."
        )
    elif (sizes != (height, width)).any():
        _say(f"resizing the images to {width}x{height} pixels.")


def _read(folder: Path, model: ImageClassifier) -> tuple[Any, Source, tuple[Array, Array] | None]:
    """Return the listing, its images, and any test images with their classes' numbers."""
    data = load_image_folder(folder)
    if data.ignored:
        _say(
            f"ignoring {len(data.ignored):,} file(s) that are no images, or are in no class or "
            f"in an unused split, such as {data.ignored[0]}"
        )
    test = load_image_folder(folder, subset="test") if has_test_classes(folder) else None
    with opened(model) as (backend, monitor):
        source = Source.learn(backend, monitor, data.data, model)
        _report_sizes(data.data, source.shape)
        if test is None or source.files is None:
            return data, source, None
        with monitor.stage("reading test", len(test.data)) as advance:
            thumbnails = source.files.thumbnails_like(backend, test.data, advance)
    copies = find_copies(np.concatenate([source.files.thumbnails, thumbnails]))
    fresh = ~np.isin(copies[len(source) :], copies[: len(source)])
    if not fresh.all():
        _say(
            f"leaving out {(~fresh).sum():,} test image(s) that are copies of training images, "
            f"such as {test.data[~fresh][0]}"
        )
    return data, source, (test.data[fresh], test.target[fresh]) if fresh.any() else None


def _print(outcome: Outcome) -> None:
    header, *rows = outcome.by_class()
    table = Table(*header)
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)
    console().print(printable(outcome.summary), soft_wrap=True)


def fit_folder(folder: Path, model: ImageClassifier, out: Path, page: Path) -> None:
    """Score a model on images that it has not seen, then save it and the report."""
    data, source, test = _read(folder, model)
    names = np.array(data.target_names)
    y = names[data.target]
    if n_copies := len(source) - len(np.unique(source.copies)):
        _say(f"{n_copies:,} image(s) are copies of another, and stay on its side of every split.")
    if conflicts := source.conflicts(y):
        _say(conflicts)
    groups = join_groups(source.copies, folder_groups(data.groups, data.target))
    if test:
        train, (X_test, truth) = (source, y, groups), test
    else:
        held = Splitter(data.target, groups, model.random_state).hold_out(_HELD_OUT_SHARE)
        if not held.any():
            raise ValueError("No image can be held out: a class needs two or more different ones.")
        train = (source.take(~held), y[~held], groups[~held])
        X_test, truth = data.data[held], data.target[held]
    titles = (_CHOSEN, "Fixed soft grid", "Whole image")
    changes = (None, *fixed_baselines("soft", "whole").values())
    classifiers = dict(zip(titles, changes, strict=True))
    results = compare_classifiers(model, classifiers, train, (X_test, names[truth]))
    scored, scores = results[_CHOSEN].model, results[_CHOSEN].scores
    right = scores.argmax(axis=1) == truth
    balanced = np.mean([right[truth == label].mean() for label in np.unique(truth)])
    summary = (
        f"Balanced accuracy {balanced:.2%}, accuracy {right.mean():.2%}, on {len(truth):,} "
        f"{'test' if test else 'held-out'} images. The saved model is fitted on "
        f"{'the' if test else 'all'} {len(source):,} {'training ' * bool(test)}images."
    )
    if len(absent := np.setdiff1d(names, names[truth])):
        summary += (
            f" The scores leave out {len(absent):,} of the {len(names):,} classes, which none of "
            f"those images has: {', '.join(absent[:_MOST_NAMED])}."
        )
    accuracies = {name: result.accuracy for name, result in results.items()}
    outcome = Outcome(out.name, summary, scored, accuracies, X_test, truth, scores, names.tolist())
    _print(outcome)
    chosen = clone(quiet(scored).classifier_)
    final = (
        scored if test else clone(model).set_params(classifier=chosen).fit(source, y, groups=groups)
    )
    save(quiet(final), out)
    write_report(outcome, page)
