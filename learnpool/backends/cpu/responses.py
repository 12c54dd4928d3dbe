"""The CPU kernel of Object Bank's response maps."""

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cpu.jit import kernel


@kernel
def bin_maxima(maps: Array, row_bins: Array, col_bins: Array, out: Array) -> None:
    best = np.empty(maps.shape[2], np.float32)
    for f in range(len(maps)):
        for r in range(row_bins.shape[1]):
            best[:] = -np.inf
            for y in range(row_bins[f, r, 0], row_bins[f, r, 1]):
                for x in range(len(best)):
                    best[x] = max(best[x], maps[f, y, x])
            for c in range(col_bins.shape[1]):
                largest = best[col_bins[f, c, 0]]
                for x in range(col_bins[f, c, 0] + 1, col_bins[f, c, 1]):
                    largest = max(largest, best[x])
                out[f, r, c] = largest
