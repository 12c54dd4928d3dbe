"""The convolution on a GPU: one matrix product of all windows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from learnpool.backends.base import Array, spans
from learnpool.backends.convolution import Convolution, Gradients
from learnpool.backends.cuda import blas


@dataclass
class CudaConvolution(Convolution):
    """If ``rough``, the products run on tensor cores."""

    backend: Any
    rough: bool = False

    @property
    def _geometry(self) -> tuple[int, ...]:
        return (*self.grid, len(self.codes.gain), self.window, self.margin, *self.out_grid)

    def windows(self, images: slice) -> Array:
        codes, rows, n_cells = self.codes, self.codes.rows[images], self.window**2
        n_places = len(rows) * self.out_grid[0] * self.out_grid[1]
        out = self.backend.empty(n_places, n_cells * len(codes.gain))
        source = (codes.data, codes.data.dtype == np.uint8, rows, codes.floor, codes.gain)
        self.backend.launch("unfold", out.size // n_cells, *source, *self._geometry, out)
        return out

    def forward(self, weights: Array, bias: Array) -> Array:
        backend, n_positions = self.backend, self.out_grid[0] * self.out_grid[1]
        size = backend.block_bytes // (4 * n_positions * sum(weights.shape))
        self._weights, self._blocks = weights, spans(len(self.codes.rows), size)
        self._out = backend.empty(len(self.codes.rows), n_positions, len(bias))
        for block in self._blocks:
            out, self._last = self._out[block].reshape(-1, len(bias)), self.windows(block)
            blas.product(backend.xp, self._last, weights, self.rough, out)
            backend.launch("rectify", out.size, out, bias, len(bias))
        return self._out

    def backward(self, upstream: Array, for_inputs: bool) -> Gradients:
        backend, (n, _, width), terms = self.backend, upstream.shape, []
        inputs = backend.empty(n, *self.grid, len(self.codes.gain)) if for_inputs else None
        backend.launch("rectify_gradient", upstream.size, self._out, upstream)
        for block in self._blocks:
            slopes = upstream[block].reshape(-1, width)
            windows = self._last if block is self._blocks[-1] else self.windows(block)
            terms.append(backend.matmul(windows.T, slopes, self.rough))
            if inputs is not None:
                spread, out = backend.matmul(slopes, self._weights.T, self.rough), inputs[block]
                backend.launch("fold", out.size, spread, *self._geometry, out)
        bias = backend.column_sums(upstream.reshape(1, -1, width))[0]
        return Gradients(sum(terms[1:], terms[0]), bias, inputs)
