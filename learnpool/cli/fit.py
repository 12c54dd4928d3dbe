"""``learnpool fit``: a model for a user's own folder."""

import hashlib
import sys
from pathlib import Path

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
from learnpool.encoding.resizing import ImageFormat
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


def _report_sizes(paths: Array, image_format: ImageFormat) -> None:
    sizes, (height, width, _) = image_sizes(paths), image_format.shape
    if n_shrunk := int((sizes.prod(axis=1) > height * width).sum()):
        largest = sizes[sizes.prod(axis=1).argmax()]
        _say(
            f"shrinking {n_shrunk:,} of {len(paths):,} images, of up to {largest[1]}x{largest[0]} "
            f"pixels, to {width}x{height}. To keep finer detail, raise --size."
        )
    elif (sizes != (height, width)).any():
        _say(f"resizing the images to {width}x{height} pixels.")


def fit_folder(folder: Path, model: ImageClassifier, out: Path, page: Path) -> None:
    """Score a model on images that it has not seen, then save it and the report."""
    data = load_image_folder(folder)
    if data.ignored:
        _say(
            f"ignoring {len(data.ignored):,} file(s) that are no images or are in no class, "
            f"such as {data.ignored[0]}"
        )
    test = load_image_folder(folder, subset="test") if has_test_classes(folder) else None
    names = np.array(data.target_names)
    with model.open() as (backend, monitor):
        with monitor.stage("reading", len(data.data)) as advance:
            image_format, X = ImageFormat.learn(backend, data.data, model.image_size, advance)
        _report_sizes(data.data, image_format)
        if test:
            with monitor.stage("reading test", len(test.data)) as advance:
                X_test, truth = image_format.read(backend, test.data, advance), test.target
    train, source = (X, names[data.target]), "test"
    if not test:
        held, source = hold_out(X, data.target, model.random_state), "held-out"
        train, X_test, truth = (X[~held], train[1][~held]), X[held], data.target[held]
    elif n_shared := sum(map(set(_digests(X)).__contains__, _digests(X_test))):
        _say(f"{n_shared:,} test image(s) are also training images, which flatters the scores.")
    classifiers = {LEARNED: None} | fixed_baselines("soft", "whole")
    results = compare_classifiers(model, classifiers, train, (X_test, names[truth]))
    scored, scores = results[LEARNED].model, results[LEARNED].scores
    right = scores.argmax(axis=1) == truth
    balanced = np.mean([right[truth == label].mean() for label in np.unique(truth)])
    summary = (
        f"Balanced accuracy {balanced:.2%}, accuracy {right.mean():.2%}, on {len(truth):,} "
        f"{source} images. The saved model is fitted on all {len(X):,} training images."
    )
    accuracies = {name: result.accuracy for name, result in results.items()}
    outcome = Outcome(out.name, summary, scored, accuracies, X_test, truth, scores, names.tolist())
    header, *rows = outcome.by_class()
    table = Table(*header)
    for row in rows:
        table.add_row(*(cell.encode(errors="replace").decode() for cell in row))
    console().print(table, summary, soft_wrap=True)
    final = scored
    if not test:
        final = clone(scored).set_params(classifier=clone(scored.classifier_).set_params(verbose=0))
        final.fit(X, names[data.target])
    final.image_format_ = image_format
    save(quiet(final), out)
    write_report(outcome, page)
    console().print(f"Wrote {out} and {page}", soft_wrap=True)
