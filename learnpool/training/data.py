"""Labels, the validation split, and the bundle of them with the codes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from learnpool.backends import Array, on_gpu, to_numpy
from learnpool.storage import CodeStore
from learnpool.training.variations import Variations

_VALIDATION_SHARE = 0.1
# A choice made on fewer images than this is worse than the default.
_FEWEST_VALIDATION_IMAGES = 30


def encode_labels(y: Any, n_images: int) -> tuple[Array, Array]:
    """Return the sorted classes, and each image's index among them."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    y = column_or_1d(to_numpy(y) if on_gpu(y) else y, warn=True)
    if len(y) != n_images:
        raise ValueError(f"X has {n_images} samples, but y has {len(y)} labels.")
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y must hold at least two classes, but has one class: {classes[0]}.")
    return classes, labels


def split(labels: Array, seed: int) -> tuple[Array, int]:
    """Return a random order of the images, and how many at its start are for training.

    The rest, a tenth of each class, are for validation. A small data set has none.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    counts = np.bincount(labels)
    rank_in_class = np.empty(len(labels), np.int64)
    rank_in_class[np.argsort(labels[order], kind="stable")] = np.arange(len(labels)) - np.repeat(
        np.cumsum(counts) - counts, counts
    )
    held = rank_in_class < np.round(_VALIDATION_SHARE * counts)[labels[order]]
    if held.sum() < _FEWEST_VALIDATION_IMAGES:
        return order, len(order)
    return np.concatenate([order[~held], order[held]]), int((~held).sum())


@dataclass(frozen=True)
class TrainingSet:
    """Image ``i`` has class ``labels[i]`` and is row ``rows[i]`` of the store.

    The first ``n_train`` images are for training, in random order, and the rest for validation.
    """

    store: CodeStore
    rows: Array
    labels: Array
    n_train: int
    variations: Variations = field(default_factory=Variations)

    @property
    def n_validation(self) -> int:
        """The number of images that are held out."""
        return len(self.rows) - self.n_train

    def without_validation(self) -> "TrainingSet":
        """Return the same images, all of them for training."""
        return replace(self, n_train=len(self.rows))
