"""Matrix products of which one side is as short as a few classes.

BLAS spends most of its time on those packing the long operand. These kernels read it in place.
"""

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cpu.jit import kernel
from learnpool.backends.cpu.simd import LANES, load, store, total

WIDTH = 2 * LANES
# Rows of the long operand that are read side by side: more than this defeats the prefetcher.
_RUN = 16


@kernel
def combine_rows(a: Array, b: Array, out: Array, start: int, stop: int) -> None:
    """Set columns ``start`` to ``stop`` of ``out[s] = a @ b[s]``."""
    n_rows, n_terms = a.shape
    width = b.shape[2]
    terms, results = b.reshape(-1), out.reshape(-1)
    whole = start + (stop - start) // WIDTH * WIDTH
    for s in range(len(b)):
        for first in range(0, n_terms, _RUN):
            last = min(first + _RUN, n_terms)
            for i in range(0, n_rows, 5):
                # Spare accumulators repeat the last row.
                r0, r1 = a[i, first:last], a[min(i + 1, n_rows - 1), first:last]
                r2, r3 = (
                    a[min(i + 2, n_rows - 1), first:last],
                    a[min(i + 3, n_rows - 1), first:last],
                )
                r4 = a[min(i + 4, n_rows - 1), first:last]
                for c in range(start, whole, WIDTH):
                    to, at = s * n_rows * width + c, (s * n_terms + first) * width + c
                    x = load(terms, at, WIDTH)
                    s0, s1, s2, s3, s4 = r0[0] * x, r1[0] * x, r2[0] * x, r3[0] * x, r4[0] * x
                    for j in range(1, len(r0)):
                        x, k = load(terms, at + j * width, WIDTH), np.uint64(j)
                        s0, s1, s2 = s0 + r0[k] * x, s1 + r1[k] * x, s2 + r2[k] * x
                        s3, s4 = s3 + r3[k] * x, s4 + r4[k] * x
                    sums = (s0, s1, s2, s3, s4)
                    for r in range(5):
                        if i + r < n_rows:
                            row = to + (i + r) * width
                            store(
                                results,
                                row,
                                sums[r] + load(results, row, WIDTH) if first else sums[r],
                            )
        for i in range(n_rows):
            for c in range(whole, stop):
                rest = np.float32(0)
                for j in range(n_terms):
                    rest += a[i, j] * b[s, j, c]
                out[s, i, c] = rest


@kernel
def dot_rows(a: Array, b: Array, out: Array, start: int, stop: int) -> None:
    """Set rows ``start`` to ``stop`` of ``out = a @ b.T``. Rows are at least a vector long."""
    n_cols, length = b.shape
    long, short = a.reshape(-1), b.reshape(-1)
    whole = length // LANES * LANES
    for i in range(start, stop, 2):
        below = min(i + 1, stop - 1)
        for j in range(0, n_cols, 5):
            j0, j1, j2 = (
                j * length,
                min(j + 1, n_cols - 1) * length,
                min(j + 2, n_cols - 1) * length,
            )
            j3, j4 = min(j + 3, n_cols - 1) * length, min(j + 4, n_cols - 1) * length
            s0 = s1 = s2 = s3 = s4 = t0 = t1 = t2 = t3 = t4 = 0.0 * load(short, j0, LANES)
            for c in range(0, whole, LANES):
                x, y = load(long, i * length + c, LANES), load(long, below * length + c, LANES)
                w = load(short, j0 + c, LANES)
                s0, t0 = s0 + w * x, t0 + w * y
                w = load(short, j1 + c, LANES)
                s1, t1 = s1 + w * x, t1 + w * y
                w = load(short, j2 + c, LANES)
                s2, t2 = s2 + w * x, t2 + w * y
                w = load(short, j3 + c, LANES)
                s3, t3 = s3 + w * x, t3 + w * y
                w = load(short, j4 + c, LANES)
                s4, t4 = s4 + w * x, t4 + w * y
            upper = (total(s0), total(s1), total(s2), total(s3), total(s4))
            lower = (total(t0), total(t1), total(t2), total(t3), total(t4))
            for r in range(min(5, n_cols - j)):
                out[i, j + r], out[below, j + r] = upper[r], lower[r]
        for row in range(i, below + 1):
            for j in range(n_cols):
                for c in range(whole, length):
                    out[row, j] += a[row, c] * b[j, c]
