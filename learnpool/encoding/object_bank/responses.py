"""The detectors' responses, max-pooled over bins."""

from collections.abc import Callable

import numpy as np

from learnpool.backends import Array, Backend
from learnpool.encoding.object_bank.detectors import N_COMPONENTS, Detectors
from learnpool.encoding.object_bank.hog import N_FEATURES

Bins = Callable[[Array, int], Array]
"""From the maps' sides (filters,) along an axis to (filters, bins, start and stop)."""

PYRAMID_SIDES = (1, 2, 4)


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


class FilterBank:
    """Detectors on a device.

    The rows of all filters of one width meet the lines of a map in one matrix product. A kernel
    then adds each filter's rows up, each a line further down, and pools.
    """

    def __init__(self, backend: Backend, detectors: Detectors) -> None:
        self._backend, self._detectors = backend, detectors
        heights, widths = detectors.shapes.T
        filters = np.split(detectors.weights, np.cumsum(heights * widths * N_FEATURES)[:-1])
        self._groups = []
        for width in np.unique(widths).tolist():
            members = np.flatnonzero(widths == width)
            rows = np.concatenate([filters[f] for f in members]).reshape(-1, width * N_FEATURES)
            top, left = detectors.padding[members].T
            first_rows = np.cumsum(heights[members]) - heights[members]
            layout = np.stack([first_rows, heights[members], top, left - (width - 1)], axis=1)
            on_device = backend.asarray(rows, np.float32), backend.asarray(layout, np.int64)
            self._groups.append((width, members, *on_device))
        self._order = backend.asarray(np.argsort(np.argsort(widths, kind="stable")))
        self._offsets = backend.asarray(detectors.offsets[:, None, None], np.float32)

    def _level(self, features: Array, bins: Bins) -> Array:
        backend, (height, width, _) = self._backend, features.shape
        sides = (height, width) + 2 * self._detectors.padding - self._detectors.shapes + 1
        row_bins, col_bins = (bins(sides[:, axis], axis) for axis in (0, 1))
        margin = self._groups[-1][0] - 1
        padded = backend.xp.zeros((height, width + 2 * margin, N_FEATURES), np.float32)
        padded[:, margin : margin + width] = backend.asarray(features)
        parts = []
        for span, members, rows, layout in self._groups:
            columns = backend.xp.arange(margin - span + 1, margin + width)[:, None]
            lines = padded.take(columns + backend.xp.arange(span), axis=1)
            products = rows @ lines.reshape(-1, span * N_FEATURES).T
            edges = (backend.asarray(b[members], np.int64) for b in (row_bins, col_bins))
            parts.append(
                backend.response_maxima(products.reshape(len(rows), height, -1), layout, *edges)
            )
        return backend.xp.concatenate(parts)[self._order] + self._offsets

    def maxima(self, pyramid: list[Array], bins: Bins) -> Array:
        """Return (maps, row bins, column bins), in the order detector, level, component."""
        levels = self._backend.xp.stack([self._level(features, bins) for features in pyramid])
        by_detector = levels.reshape(len(pyramid), -1, N_COMPONENTS, *levels.shape[2:])
        return by_detector.swapaxes(0, 1).reshape(-1, *levels.shape[2:])
