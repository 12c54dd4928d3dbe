"""The published protocol of UIUC Sports: repeated random splits with a fixed number a class."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from learnpool._utils.validation import check_count, draw_seed
from learnpool.backends import Array, Backend, to_numpy
from learnpool.datasets.image_files import as_files
from learnpool.encoding.base import BlockEncoder, Encoder, as_encoder
from learnpool.estimators.defaults import encoder_for
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.estimators.inheritance import configured, opened
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.estimators.source import Source
from learnpool.evaluation.comparison import Result, compare_classifiers

_BLOCK_SIZE = 64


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


class _Lookup(Encoder, BaseEstimator):
    """Serves the maps of some files, which every split shares."""

    reads_files = True

    def __init__(self, maps: dict[Any, Array]) -> None:
        self.maps = maps

    def __sklearn_clone__(self) -> Self:
        return self

    def fit_images(self, backend: Backend, images: Array, chosen: Array, y: Array = None) -> None:
        """The maps are there."""

    def block_encoder(self, backend: Backend, images: Array) -> BlockEncoder:
        def encode(paths: Array) -> Array:
            return backend.asarray(np.stack([self.maps[path] for path in paths]))

        return BlockEncoder(encode, _BLOCK_SIZE, self.maps[images[0]].shape)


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
    paths, y = as_files(paths), to_numpy(y)
    with opened(model) as (backend, monitor):
        source = Source.learn(backend, monitor, paths, model)
    encoder = configured(model, encoder_for(model, source.shape), 0)
    maps, features = as_encoder(encoder).fixed_maps(paths) or (None, {})
    if maps is not None:
        model = clone(model).set_params(
            encoder=_Lookup(dict(zip(paths, maps, strict=True))), memory=None
        )
    flat = LearnedPoolingClassifier(
        1, init_regions="whole", freeze_regions=True, root=1, calibrate=False
    )
    for train, test in splits:
        results = compare_classifiers(
            model, classifiers, *((source.take(i), y[i]) for i in (train, test))
        )
        for result in results.values() if maps is not None else ():
            result.model.encoder, result.model.encoder_ = clone(encoder), encoder
        for name, X in features.items():
            fitted = configured(model, flat, draw_seed(model.random_state)).fit(X[train], y[train])
            scores = fitted._scores(X[test])
            accuracy = float(np.mean(fitted.classes_[scores.argmax(axis=1)] == y[test]))
            results[name] = Result(fitted, accuracy, scores, {})
        yield results
