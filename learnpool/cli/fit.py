"""``learnpool fit``: a model for a user's own folder."""

import hashlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table
from sklearn.base import clone

from learnpool.backends import Array
from learnpool.cli.baselines import LEARNED, console, fixed_baselines, quiet
from learnpool.cli.report import Outcome, write_report
from learnpool.comparison import compare_classifiers
from learnpool.datasets import load_image_folder
from learnpool.datasets.folders import has_test_classes
from learnpool.datasets.image_files import image_sizes
from learnpool.encoded import Source
from learnpool.image_classifier import ImageClassifier
from learnpool.persistence import save

_HELD_OUT_SHARE = 0.2


def _say(message: str) -> None:
    print(f"learnpool: {message}", file=sys.stderr)


def _digests(images: Array) -> list[bytes]:
    return [hashlib.sha256(image).digest() for image in images]


def hold_out(images: Array, labels: Array, seed: int) -> Array:
    """Choose about a fifth of each class, but never all of it. Equal images go together."""
    _, first, group = np.unique(_digests(images), return_index=True, return_inverse=True)
    if n_copies := len(images) - len(first):
        _say(f"{n_copies:,} image(s) repeat another, and stay on its side of the hold-out.")
    rng, held = np.random.default_rng(seed), np.zeros(len(images), bool)
    for label in np.unique(labels):
        groups = group[np.sort(first[labels[first] == label])]
        for chosen in rng.permutation(groups)[: max(1, round(_HELD_OUT_SHARE * len(groups)))]:
            more = held | (group == chosen)
            if np.isin(labels[group == chosen], labels[~more]).all():
                held = more
    if not held.any():
        raise ValueError("No image can be held out: a class needs two or more different ones.")
    return held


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
            f"ignoring {len(data.ignored):,} file(s) that are no images or are in no class, such "
            f"as {data.ignored[0]}"
        )
    test = load_image_folder(folder, subset="test") if has_test_classes(folder) else None
    with model.open() as (backend, monitor):
        source = Source.learn(backend, monitor, data.data, None, model.image_size)
        _report_sizes(data.data, source.shape)
        if test is None or source.format is None:
            return data, source, None
        with monitor.stage("reading test", len(test.data)) as advance:
            images = source.format.read(backend, test.data, advance)
    if n_shared := sum(map(set(_digests(source.images)).__contains__, _digests(images))):
        _say(f"{n_shared:,} test image(s) are also training images, which flatters the scores.")
    return data, source, (images, test.target)


def _print(outcome: Outcome) -> None:
    header, *rows = outcome.by_class()
    table = Table(*header)
    for row in rows:
        table.add_row(*(cell.encode(errors="replace").decode() for cell in row))
    console().print(table)
    console().print(outcome.summary, soft_wrap=True)


def fit_folder(folder: Path, model: ImageClassifier, out: Path, page: Path) -> None:
    """Score a model on images that it has not seen, then save it and the report."""
    data, source, test = _read(folder, model)
    names = np.array(data.target_names)
    y = names[data.target]
    if test:
        train, (X_test, truth) = (source, y), test
    else:
        held = hold_out(source.images, data.target, model.random_state)
        train, X_test, truth = (
            (source.take(~held), y[~held]),
            source.images[held],
            data.target[held],
        )
    classifiers = {LEARNED: None} | fixed_baselines("soft", "whole")
    results = compare_classifiers(model, classifiers, train, (X_test, names[truth]))
    scored, scores = results[LEARNED].model, results[LEARNED].scores
    right = scores.argmax(axis=1) == truth
    balanced = np.mean([right[truth == label].mean() for label in np.unique(truth)])
    summary = (
        f"Balanced accuracy {balanced:.2%}, accuracy {right.mean():.2%}, on {len(truth):,} "
        f"{'test' if test else 'held-out'} images. The saved model is fitted on "
        f"{'the' if test else 'all'} {len(source):,} {'training ' * bool(test)}images."
    )
    accuracies = {name: result.accuracy for name, result in results.items()}
    outcome = Outcome(out.name, summary, scored, accuracies, X_test, truth, scores, names.tolist())
    _print(outcome)
    chosen = clone(quiet(scored).classifier_)
    final = scored if test else clone(model).set_params(classifier=chosen).fit(source, y)
    save(quiet(final), out)
    write_report(outcome, page)
    console().print(f"Wrote {out} and {page}", soft_wrap=True)
