"""The CPU kernel of Object Bank's response maps."""

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.jit import kernel


@kernel
def response_maxima(
    products: Array, layout: Array, row_bins: Array, col_bins: Array, out: Array
) -> None:
    _, n_lines, length = products.shape
    for f in range(len(layout)):
        first_row, height, top, left = layout[f]
        responses = np.zeros((row_bins[f].max(), col_bins[f].max()), np.float32)
        start, stop = max(left, 0), min(left + length, responses.shape[1])
        for row in range(height):
            for line in range(max(row - top, 0), min(len(responses) + row - top, n_lines)):
                source = products[first_row + row, line, start - left :]
                target = responses[line + top - row, start:stop]
                for x in range(len(target)):
                    target[x] += source[x]
        best = np.empty(responses.shape[1], np.float32)
        for r in range(row_bins.shape[1]):
            best[:] = -np.inf
            for y in range(row_bins[f, r, 0], row_bins[f, r, 1]):
                for x in range(len(best)):
                    best[x] = max(best[x], responses[y, x])
            for c in range(col_bins.shape[1]):
                largest = best[col_bins[f, c, 0]]
                for x in range(col_bins[f, c, 0] + 1, col_bins[f, c, 1]):
                    largest = max(largest, best[x])
                out[f, r, c] = largest
