"""The published protocol of UIUC Sports: repeated random splits with a fixed number a class."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from learnpool._utils.validation import check_count
from learnpool.backends import Array, to_numpy
from learnpool.encoding import ObjectBank
from learnpool.estimators.filling import Source
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.evaluation.comparison import Result, compare_classifiers

RELEASED_PYRAMID = "Released pyramid"


def random_splits(
    y: Any, n_splits: int = 10, n_train: int = 70, n_test: int = 60, seed: int = 0
) -> list[tuple[Array, Array]]:
    """Return training and test indices, with ``n_train`` and ``n_test`` images of every class."""
    for name, count in (("n_splits", n_splits), ("n_train", n_train), ("n_test", n_test)):
        check_count(name, count)
    classes, labels, counts = np.unique(to_numpy(y), return_inverse=True, return_counts=True)
    if counts.min() < n_train + n_test:
        raise ValueError(
            f"Every class needs {n_train} training and {n_test} test images, but "
            f"{classes[counts.argmin()]} has {counts.min()}."
        )
    rng, splits = np.random.default_rng(seed), []
    for _ in range(n_splits):
        members = (np.flatnonzero(labels == label) for label in range(len(classes)))
        drawn = np.array([rng.permutation(some)[: n_train + n_test] for some in members])
        splits.append((drawn[:, :n_train].reshape(-1), drawn[:, n_train:].reshape(-1)))
    return splits


def _with_object_bank(
    model: ImageClassifier,
    classifiers: Mapping[str, Any],
    paths: Array,
    y: Array,
    splits: Sequence[tuple[Array, Array]],
) -> Iterator[dict[str, Result]]:
    settings = {name: getattr(model, name) for name in ("device", "n_jobs")}
    bank = clone(model.encoder).set_params(verbose=model.verbose, **settings).fit()
    maps, pyramids = bank.maps_and_pyramid(paths)
    bank.verbose = 0
    flat = LearnedPoolingClassifier(1, init_regions="whole", freeze_regions=True, root=1)
    for train, test in splits:
        results = {}
        for name, classifier in {**classifiers, RELEASED_PYRAMID: flat}.items():
            X = pyramids if classifier is flat else maps
            changes = classifier if isinstance(classifier, dict) else {}
            fitted = clone(next(iter(classifiers.values())) if changes else classifier)
            fitted.set_params(random_state=model.random_state, **settings | changes)
            scores = fitted.fit(X[train], y[train]).class_scores(X[test])
            accuracy = float(np.mean(fitted.classes_[scores.argmax(axis=1)] == y[test]))
            whole = fitted if classifier is flat else ImageClassifier.of_object_bank(bank, fitted)
            results[name] = Result(whole, accuracy, scores, {})
        yield results


def compare_on_splits(
    model: ImageClassifier,
    classifiers: Mapping[str, Any],
    paths: Any,
    y: Any,
    splits: Sequence[tuple[Array, Array]],
) -> Iterator[dict[str, Result]]:
    """Yield ``compare_classifiers`` for each split of some image files, which are read once.

    Whatever is fitted sees a split's training images alone. Object Bank learns nothing, so its
    responses are also computed once, and its "Released pyramid" is added to the results.
    """
    paths, y = np.array(list(paths), dtype=object), to_numpy(y)
    if isinstance(model.encoder, ObjectBank):
        yield from _with_object_bank(model, classifiers, paths, y, splits)
        return
    with model.open() as (backend, monitor):
        source = Source.learn(backend, monitor, paths, model.encoder, model.image_size)
    for train, test in splits:
        parts = (source.take(train), y[train]), (source.images[test], y[test])
        yield compare_classifiers(model, classifiers, *parts)
