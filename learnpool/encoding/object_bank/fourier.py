"""Correlating maps with many filters, tile by tile, in the frequency domain.

The transforms are short and come in thousands, so they are real matrix products. A spectrum is
(frequencies, real and imaginary, ...), with half of the vertical frequencies, as in a real FFT.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from learnpool.backends import Array, Backend, spans


def _waves(side: int) -> tuple[Array, Array]:
    """Return the real matrices of the DFT down and across, with positions on their last axis."""
    angles = 2 * np.pi / side * np.outer(np.arange(side), np.arange(side))
    cos, sin = np.cos(angles), np.sin(angles)
    down = np.stack([cos, -sin], axis=1)[: side // 2 + 1]
    across = np.block([[cos, sin], [-sin, cos]]).reshape(2, side, 2, side).swapaxes(0, 1)
    return down.reshape(-1, side), across


class TiledFilters:
    """Filters (height, width, features, n), which meet square tiles of an even ``side``.

    The maps that they meet are padded with zeros, so as to start at ``corner``.
    """

    def __init__(self, backend: Backend, filters: Array, corner: Array, side: int) -> None:
        self._backend, self._corner, self._side = backend, corner.tolist(), side
        self._steps = rows, cols = [side - extent + 1 for extent in filters.shape[:2]]
        down, across = _waves(side)
        self._down = backend.asarray(down, np.float32)
        self._across = backend.asarray(across, np.float32)
        # All frequencies but the first and the last also stand for their conjugates.
        shares = np.repeat([1, *[2] * (side // 2 - 1), 1], 2) / side**2
        self._back_down = backend.asarray(down[:, :rows].T * shares, np.float32)
        back = across[..., :cols].reshape(2 * side, -1).T
        self._back_across = backend.asarray(back, np.float32)
        self.blocks = spans(filters.shape[3], backend.block_bytes // (64 * side**2) + 1)
        """The filters whose responses come together."""
        self._spectra = backend.map(
            lambda block: self._spectrum(backend.asarray(filters[..., block])), self.blocks
        )

    def _spectrum(self, maps: Array) -> Array:
        """Transform (rows, cols, ...), taken to be zero from there to the tile's side."""
        rows, cols, *rest = maps.shape
        half = self._down[:, :rows] @ maps.reshape(rows, -1)
        across = self._across[..., :cols].reshape(2 * self._side, -1)
        return (across @ half.reshape(len(half) // 2, 2 * cols, -1)).reshape(-1, 2, *rest)

    def _tiles(self, features: Array, grid: Sequence[int]) -> Array:
        """Return (side, side, tiles, features), of one map."""
        xp, (top, left) = self._backend.xp, self._corner
        rows, cols = (
            xp.arange(self._side)[:, None] + step * xp.arange(n)
            for step, n in zip(self._steps, grid, strict=True)
        )
        height, width, depth = features.shape
        size = np.maximum(np.multiply(self._steps, grid) + self._side, (top + height, left + width))
        padded = xp.zeros((*size.tolist(), depth), np.float32)
        padded[top : top + height, left : left + width] = features
        tiles = padded[rows[:, None, :, None], cols[:, None]]
        return tiles.reshape(self._side, self._side, -1, depth)

    def responses(self, maps: Sequence[Array], sizes: Array) -> Iterator[list[Array]]:
        """For each of the ``blocks``, yield each map's responses (filters, rows, cols).

        They have at least the rows and columns that ``sizes`` gives for that map.
        """
        xp, (rows, cols) = self._backend.xp, self._steps
        grids = (-(-sizes // self._steps)).tolist()
        tiles = [self._tiles(features, grid) for features, grid in zip(maps, grids, strict=True)]
        ends = list(accumulate(some.shape[2] for some in tiles))
        spectrum = self._spectrum(xp.concatenate(tiles, axis=2))
        # Times a filter's real and imaginary parts, these rows multiply by its conjugate.
        real, imaginary = spectrum[:, 0], spectrum[:, 1]
        n_frequencies, n_tiles, depth = real.shape
        factors = xp.empty((n_frequencies, 2, n_tiles, 2, depth), np.float32)
        factors[:, :, :, 0] = spectrum
        factors[:, 0, :, 1], factors[:, 1, :, 1] = imaginary, -real
        factors = factors.reshape(-1, self._side, 2 * n_tiles, 2 * depth)
        for filters in self._spectra:
            n = filters.shape[3]
            filters = filters.reshape(len(factors), self._side, -1, n)
            half = xp.empty((len(factors), 2 * cols, n_tiles * n), np.float32)
            # The products of a few vertical frequencies at a time stay in cache.
            size = self._backend.block_bytes // (64 * self._side * n_tiles * n)
            for some in spans(len(factors), size + 1):
                products = (factors[some] @ filters[some]).reshape(-1, 2 * self._side, n_tiles * n)
                xp.matmul(self._back_across, products, out=half[some])
            out = (self._back_down @ half.reshape(2 * len(half), -1)).reshape(rows, cols, -1, n)
            yield [
                out[:, :, end - down * across : end]
                .reshape(rows, cols, down, across, n)
                .transpose(4, 2, 0, 3, 1)
                .reshape(n, down * rows, -1)
                for end, (down, across) in zip(ends, grids, strict=True)
            ]
