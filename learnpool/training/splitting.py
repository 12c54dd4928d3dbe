"""The one way in which images are divided: for a score, for validation, and into folds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.utils import column_or_1d

from learnpool._utils.validation import check_length
from learnpool.backends import Array, on_gpu, to_numpy


def join_groups(copies: Array, groups: Any) -> Array:
    """Return numbers that are equal for images that a user's ``groups`` or ``copies`` link."""
    if groups is None:
        return copies
    names = column_or_1d(to_numpy(groups) if on_gpu(groups) else groups)
    check_length("groups", names, len(copies))
    numbers: dict[Any, int] = {}
    given = np.array([numbers.setdefault(name, len(numbers)) for name in names.tolist()])
    # NaN differs from itself, and pandas' NA has no truth value.
    if any(name is None or str(name == name) != "True" for name in numbers):
        raise ValueError("groups has missing values. Give each such image a group of its own.")
    size = len(numbers) + int(copies.max()) + 1
    links = coo_array((np.ones(len(given)), (given, len(numbers) + copies)), shape=(size, size))
    return connected_components(links, directed=False)[1][given]


class Splitter:
    """Divides images by whole ``groups``, and each of the ``strata`` in about the same shares.

    No part that is held out ever takes all of a stratum. ``order`` is a shuffle of the images.
    """

    def __init__(self, strata: Array, groups: Array, seed: int) -> None:
        self.order = np.random.default_rng(seed).permutation(len(strata))
        self._strata = np.unique(strata, return_inverse=True)[1]
        _, firsts, self._groups, sizes = np.unique(
            groups[self.order], return_index=True, return_inverse=True, return_counts=True
        )
        self._groups[self.order] = self._groups.copy()
        # A group of several strata is dealt out with the rarest of them.
        self._counts = np.bincount(self._strata)
        rarity = np.argsort(np.argsort(self._counts, kind="stable"))
        self._homes = np.full(len(sizes), len(rarity))
        np.minimum.at(self._homes, self._groups, rarity[self._strata])
        queue = np.lexsort((firsts, self._homes))
        totals = np.bincount(self._homes, sizes)
        middles = np.empty(len(sizes))
        middles[queue] = np.cumsum(sizes[queue]) - sizes[queue] / 2
        # Each stratum's groups lie side by side between 0 and 1.
        self._places = 1 + (middles - np.cumsum(totals)[self._homes]) / totals[self._homes]

    def _held_counts(self, held: Array) -> Array:
        return np.bincount(self._strata, held[self._groups])

    def _groups_of(self, stratum: Any) -> Array:
        groups = np.unique(self._groups[self._strata == stratum])
        return groups[np.argsort(self._places[groups], kind="stable")]

    def _sparing(self, held: Array) -> Array:
        """Give a group back to each stratum that would have none left."""
        for stratum in np.flatnonzero(self._held_counts(held) == self._counts):
            held[self._groups_of(stratum)[-1]] = False
        return held

    def hold_out(self, share: float) -> Array:
        """Return a mask of about ``share`` of the images, with some of each stratum that can be."""
        held = self._sparing(self._places < share)
        counts = self._held_counts(held)
        for stratum in np.flatnonzero(counts == 0):
            for group in self._groups_of(stratum):
                if counts[stratum]:  # A group that was taken for an earlier stratum counts too.
                    break
                more = counts + np.bincount(self._strata, self._groups == group)
                if (more < self._counts).all():
                    held[group], counts = True, more
        return held[self._groups]

    def folds(self, n_folds: int) -> Iterator[Array]:
        """Yield up to ``n_folds`` masks, no two of which share an image."""
        # Small strata lose images together, or a held-out image's own would always be the weaker.
        numbers = (self._places * n_folds).astype(int)
        for number in range(n_folds):
            if (held := self._sparing(numbers == number)).any():
                yield held[self._groups]
