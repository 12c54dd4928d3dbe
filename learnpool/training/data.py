"""Labels, the validation split, and the bundle of them with the codes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from learnpool.backends import Array, on_gpu, to_numpy
from learnpool.storage import CodeStore
from learnpool.training.splitting import Splitter
from learnpool.training.variations import Variations

_VALIDATION_SHARE = 0.1
# Large groups or tiny classes can take more than training can spare.
_LARGEST_VALIDATION_SHARE = 0.21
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


def split(labels: Array, groups: Array, seed: int) -> tuple[Array, int]:
    """Return a random order of the images, and how many at its start are for training.

    The rest, about a tenth of each class, are for validation, unless they are too few or too many.
    """
    splitter = Splitter(labels, groups, seed)
    order, held = splitter.order, splitter.hold_out(_VALIDATION_SHARE)[splitter.order]
    if not _FEWEST_VALIDATION_IMAGES <= held.sum() <= _LARGEST_VALIDATION_SHARE * len(order):
        return order, len(order)
    return np.concatenate([order[~held], order[held]]), int((~held).sum())


@dataclass(frozen=True)
class TrainingSet:
    """Image ``i`` has class ``labels[i]``, is in ``groups[i]`` and is row ``rows[i]`` of the store.

    The first ``n_train`` images are for training, in random order, and the rest for validation.
    """

    store: CodeStore
    rows: Array
    labels: Array
    groups: Array
    n_train: int
    variations: Variations = field(default_factory=Variations)

    @property
    def n_validation(self) -> int:
        """The number of images that are held out."""
        return len(self.rows) - self.n_train

    @property
    def can_choose(self) -> bool:
        """Whether every class is among the validation images, so that no choice overlooks one."""
        return bool(np.isin(self.labels, self.labels[self.n_train :]).all())

    def splitter(self, seed: int) -> Splitter:
        """Return the splitter of these images."""
        return Splitter(self.labels, self.groups, seed)

    def take(self, train: Array, validation: Array = ()) -> "TrainingSet":
        """Return the images of a mask for training, and those of another for validation."""
        chosen = np.concatenate([np.flatnonzero(train), np.flatnonzero(validation)])
        arrays = {name: getattr(self, name)[chosen] for name in ("rows", "labels", "groups")}
        return replace(self, **arrays, n_train=int(train.sum()))

    def with_validation(self, n_images: int, seed: int) -> "TrainingSet":
        """Return the same images, with about ``n_images`` held out, or none if fewer are."""
        held = np.arange(len(self.rows)) >= self.n_train
        if 0 < n_images <= self.n_validation:
            held[held] = self.take(held).splitter(seed).hold_out(n_images / self.n_validation)
            return self.take(~held, held)
        return replace(self, n_train=len(self.rows))
