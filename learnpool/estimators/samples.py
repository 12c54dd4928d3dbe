"""What a user says of each image: its target, its weight and its group."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from learnpool._utils.validation import check_length, check_weights
from learnpool.backends import Array, to_numpy
from learnpool.training.copies import content_keys, find_equal
from learnpool.training.splitting import join_groups
from learnpool.training.targets import Targets


def _are_label_lists(y: Any) -> bool:
    """Tell sets, or lists of different lengths, from the rows of a matrix."""
    if not (isinstance(y, list | tuple) or (str(getattr(y, "dtype", "")) == "object" and y.ndim)):
        return False
    rows = [row for row in y if isinstance(row, list | tuple | set)]
    return len({len(row) for row in rows}) > 1 or any(isinstance(row, set) for row in rows)


class Samples(NamedTuple):
    """The images that have any weight, as ``rows`` of the user's."""

    rows: Array
    targets: Targets
    groups: Array

    @classmethod
    def of(cls, model: Any, n_images: int, y: Any, sample_weight: Any, groups: Any) -> Self:
        """Check the arguments of a model's ``fit``."""
        if y is None:
            name = type(model).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if _are_label_lists(y):
            raise ValueError(
                "y holds a collection of labels for each image. Turn it into a matrix of 0 and 1, "
                "with sklearn.preprocessing.MultiLabelBinarizer."
            )
        y = y.toarray() if issparse(y) else y if hasattr(y, "iloc") else to_numpy(y)
        check_length("y", y if np.ndim(y) else [y], n_images)
        rows = np.flatnonzero(weights := check_weights(sample_weight, n_images))
        targets = model._targets(_safe_indexing(y, rows), len(rows)).with_weights(weights[rows])
        return cls(rows, targets, join_groups(np.arange(n_images), groups)[rows])

    def merged(self, maps: Array) -> Self:
        """Turn repeats into weights, and order the rest by content, so that neither matters."""
        rows, targets, groups = self
        copies, keys = find_equal(maps)[rows], content_keys(maps)[rows]
        content = np.column_stack([keys >> np.uint64(12), copies, targets.values])
        _, firsts, numbers = np.unique(content, axis=0, return_index=True, return_inverse=True)
        weights = np.bincount(numbers.reshape(-1), targets.weights)
        groups = join_groups(copies, groups)[firsts]
        return type(self)(rows[firsts], targets[firsts].with_weights(weights), groups)
