"""The detectors' responses, max-pooled over bins."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from learnpool.backends import Array, Backend
from learnpool.encoding.object_bank.detectors import N_COMPONENTS, Detectors
from learnpool.encoding.object_bank.fourier import TiledFilters
from learnpool.encoding.object_bank.hog import N_FEATURES

Bins = Callable[[Array, int], Array]
"""From the maps' sides (filters,) along an axis to (filters, bins, start and stop)."""

PYRAMID_SIDES = (1, 2, 4)

# Most filters are no larger, and do with smaller tiles than the few others.
_SMALL_FILTER = 12


def grid_bins(sides: Array, n_bins: int) -> Array:
    """Return equal, mirror-symmetric bins. A position on the edge of two is in both."""
    edges = sides[:, None] * np.arange(n_bins + 1)
    return np.stack([edges[:, :-1] // n_bins, -(-edges[:, 1:] // n_bins)], axis=2)


def pyramid_bins(sides: Array) -> Array:
    """Return the release's 1 + 2 + 4 bins, which drop what is left at the end."""
    cell, n_cells = np.array([(i, n) for n in PYRAMID_SIDES for i in range(n)]).T
    width = np.maximum(sides[:, None] // n_cells, 1)
    starts = np.minimum(cell * width, sides[:, None] - 1)
    return np.stack([starts, starts + width], axis=2)


class _Group(NamedTuple):
    """Filters of like size, each placed in one frame so that their responses line up."""

    members: Array
    filters: TiledFilters


class FilterBank:
    """Detectors on a device."""

    def __init__(self, backend: Backend, detectors: Detectors) -> None:
        self._backend, shapes, padding = backend, detectors.shapes, detectors.padding
        self._growth = 2 * padding - shapes + 1
        weights = np.split(detectors.weights, np.cumsum(shapes.prod(axis=1) * N_FEATURES)[:-1])
        small = (np.maximum(shapes, 2 * padding - 2) <= _SMALL_FILTER).all(axis=1)
        self._groups = []
        for members in filter(len, map(np.flatnonzero, (small, ~small))):
            corner = padding[members].max(axis=0)
            starts = corner - padding[members]
            stops = starts + shapes[members]
            frame = np.zeros((*stops.max(axis=0), N_FEATURES, len(members)), np.float32)
            for index, (f, (top, left)) in enumerate(zip(members, starts, strict=True)):
                place = frame[top : stops[index, 0], left : stops[index, 1], :, index]
                place[...] = weights[f].reshape(place.shape)
            side = -(-max(frame.shape[:2]) // 8) * 16
            self._groups.append(_Group(members, TiledFilters(backend, frame, corner, side)))
        self._order = backend.asarray(np.argsort(np.concatenate([g.members for g in self._groups])))
        self._offsets = backend.asarray(detectors.offsets[:, None, None], np.float32)

    def maxima(self, pyramid: list[Array], bins: Bins) -> Array:
        """Return (maps, row bins, column bins), in the order detector, level, component."""
        backend, parts = self._backend, []
        sides = np.array([features.shape[:2] for features in pyramid])[:, None] + self._growth
        edges = [[bins(level[:, axis], axis) for axis in (0, 1)] for level in sides]
        maps = [backend.asarray(features, np.float32) for features in pyramid]
        for members, filters in self._groups:
            responses = filters.responses(maps, sides[:, members].max(axis=1))
            for block, levels in zip(filters.blocks, responses, strict=True):
                pooled = [
                    backend.bin_maxima(
                        backend.asarray(level),
                        *(backend.asarray(b[members[block]], np.int64) for b in both),
                    )
                    for level, both in zip(levels, edges, strict=True)
                ]
                parts.append(backend.xp.stack(pooled))
        levels = backend.xp.concatenate(parts, axis=1)[:, self._order] + self._offsets
        by_detector = levels.reshape(len(pyramid), -1, N_COMPONENTS, *levels.shape[2:])
        return by_detector.swapaxes(0, 1).reshape(-1, *levels.shape[2:])
