"""``relu(windows of v @ weights + bias)`` and its gradients in float32, on any device."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from learnpool.backends.base import Array, Backend, Codes, spans

# The gradient's partial sums: one for each task.
_MOST_TASKS = 8


class Gradients(NamedTuple):
    """Those for the weights, the bias and, if it was asked for, ``v``."""

    weights: Array
    bias: Array
    inputs: Array


@dataclass
class Convolution:
    """Reads ``v = gain * (data - floor)`` of codes on a ``grid``, bytes too.

    If ``padded``, zeros around ``v`` keep the grid as it is.
    """

    backend: Backend
    codes: Codes
    grid: tuple[int, ...]
    window: int
    padded: bool

    def __post_init__(self) -> None:
        self.margin = self.padded * (self.window - 1) // 2
        self.full = tuple(side + self.padded * (self.window - 1) for side in self.grid)
        self.out_grid = tuple(side - self.window + 1 for side in self.full)

    def _cells(self, maps: Array, corner: tuple[int, ...], grid: tuple[int, ...]) -> Array:
        return maps[:, corner[0] :, corner[1] :][:, : grid[0], : grid[1]]

    def windows(self, images: slice) -> Array:
        """Return (images * positions, cells * channels): each window's cells side by side."""
        codes, xp = self.codes, self.backend.xp
        v = codes.data[codes.rows[images]].astype(np.float32, copy=False)
        v -= codes.floor
        v *= codes.gain
        maps = v = v.reshape(len(v), *self.grid, -1)
        if self.padded:
            maps = xp.zeros((len(v), *self.full, v.shape[3]), np.float32)
            self._cells(maps, 2 * (self.margin,), self.grid)[...] = v
        cells = [self._cells(maps, at, self.out_grid) for at in np.ndindex(2 * (self.window,))]
        stacked = xp.concatenate(cells, axis=3) if self.window > 1 else maps
        return stacked.reshape(-1, stacked.shape[3])

    def forward(self, weights: Array, bias: Array) -> Array:
        """Return (n, positions, width), for ``weights`` (cells * channels, width)."""
        xp, n_positions = self.backend.xp, self.out_grid[0] * self.out_grid[1]
        self._weights = weights
        self._size = max(1, self.backend.block_bytes // (4 * n_positions * sum(weights.shape)))
        self._out = self.backend.empty(len(self.codes.rows), n_positions, len(bias))

        def mix(block: slice) -> None:
            out = self._out[block].reshape(-1, len(bias))
            xp.matmul(self.windows(block), weights, out=out)
            out += bias
            xp.maximum(out, 0, out=out)

        self.backend.map(mix, spans(len(self._out), self._size))
        return self._out

    def backward(self, upstream: Array, for_inputs: bool) -> Gradients:
        """Take the gradient for the result of ``forward``, and overwrite it."""
        (n, _, width), n_channels = upstream.shape, len(self.codes.gain)
        spread = self.backend.xp.zeros((n * for_inputs, *self.full, n_channels), np.float32)

        def gradients(block: slice) -> tuple[Array, Array]:
            slopes = upstream[block].reshape(-1, width)
            slopes *= self._out[block].reshape(slopes.shape) > 0
            for cell, at in enumerate(np.ndindex(2 * (self.window * for_inputs,))):
                target = self._cells(spread[block], at, self.out_grid)
                weights = self._weights[cell * n_channels : (cell + 1) * n_channels]
                target += (slopes @ weights.T).reshape(target.shape)
            return self.windows(block).T @ slopes, slopes.sum(axis=0)

        def total(parts: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
            return reduce(lambda a, b: tuple(map(add, a, b)), parts)

        size = self._size
        tasks = [spans(t.stop, size, t.start) for t in spans(n, max(size, -(-n // _MOST_TASKS)))]
        weights, bias = total(self.backend.map(lambda task: total(map(gradients, task)), tasks))
        inner = self._cells(spread, 2 * (self.margin,), self.grid)
        return Gradients(weights, bias, self.backend.asarray(inner) if for_inputs else None)
