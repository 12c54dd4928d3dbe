"""The mixing layer's two products on bytes, for processors with AVX-512 VNNI.

Codes are bytes already. With the other factor rounded to 8 bits, one instruction does four times
the multiply-adds of a float32 one. A kernel works on the mixed channels ``start`` to ``stop``, in
strips. The last strip, and the last group of four codes, step back to end with the array.
"""

from typing import Any

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.jit import inlined, kernel
from learnpool.backends.simd import (
    FEATURES,
    aligned,
    dot_bytes,
    from_integers,
    load,
    prefetch,
    rectify,
    store,
)

SUPPORTED = "+avx512vnni" in FEATURES
STRIP = 64
TILE = 6
"""With a strip, this many rows of sums fill 24 of the 32 registers."""

_LARGEST = np.float32(127)
# The gradient of this many positions shares one scale, and fills most of a first-level cache.
_RUN = 512


@inlined
def _byte(value: float, place: int) -> Any:
    return np.int32((np.int32(np.rint(value)) & np.int32(255)) << np.int32(8 * place))


@inlined
def _round_four(rows: Any, gains: Array, out: Array) -> None:
    """Pack four rows, times the gains, as the signed bytes of 32-bit words."""
    a, b, c, d = rows
    for m in range(STRIP):
        low = _byte(a[m] * gains[m], 0) | _byte(b[m] * gains[m], 1)
        out[m] = low | _byte(c[m] * gains[m], 2) | _byte(d[m] * gains[m], 3)


@inlined
def _steps(largest: Array, gains: Array) -> None:
    """Turn the largest magnitudes into the size of a byte's step, and fill in its inverse."""
    for m in range(len(largest)):
        gains[m] = _LARGEST / (largest[m] + np.float32(1e-30))
        largest[m] /= _LARGEST


@inlined
def _pack_weights(
    weights: Array, mean: Array, scale: Array, first: int, packed: Array, steps: Array, shift: Array
) -> None:
    """Round one strip of the weights of raw bytes, and subtract their product with the mean."""
    n_codes = len(weights)
    gains, four = np.empty(STRIP, np.float32), np.empty((4, STRIP), np.float32)
    for k in range(n_codes):
        row = weights[k, first : first + STRIP]
        for m in range(STRIP):
            steps[m] = max(steps[m], abs(row[m] * scale[k]))
    _steps(steps, gains)
    for group in range(len(packed)):
        for place in range(4):
            k = min(4 * group, n_codes - 4) + place
            row, factor = weights[k, first : first + STRIP], scale[k] * np.float32(k >= 4 * group)
            for m in range(STRIP):
                four[place, m] = row[m] * factor
                shift[m] -= mean[k] * steps[m] * np.rint(four[place, m] * gains[m])
        _round_four((four[0], four[1], four[2], four[3]), gains, packed[group])


@kernel
def mix(
    codes: Array,
    cells: Array,
    mean: Array,
    scale: Array,
    weights: Array,
    bias: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Set ``out[i]`` to ``relu((codes[cells[i]] - mean) * scale @ weights + bias)``."""
    n_codes, width = weights.shape
    n_groups, n_strips = (n_codes + 3) // 4, (stop - start + STRIP - 1) // STRIP
    size = n_strips * n_groups * STRIP
    words = aligned(np.empty(size + 16, np.float32))[:size]
    packed = words.view(np.int32).reshape(n_strips, n_groups, STRIP)
    steps, shifts = np.zeros((n_strips, STRIP), np.float32), np.empty((n_strips, STRIP), np.float32)
    for s in range(n_strips):
        first = min(start + s * STRIP, width - STRIP)
        for m in range(STRIP):
            shifts[s, m] = bias[first + m]
        _pack_weights(weights, mean, scale, first, packed[s], steps[s], shifts[s])
    flat, results, zeros = codes.reshape(-1), out.reshape(-1), np.zeros(STRIP, np.float32)
    all_steps, all_shifts, last = steps.reshape(-1), shifts.reshape(-1), len(cells) - 1
    for tile in range(0, len(cells), TILE):
        i = min(tile, len(cells) - TILE)
        r0, r1, r2 = cells[i] * n_codes, cells[i + 1] * n_codes, cells[i + 2] * n_codes
        r3, r4, r5 = cells[i + 3] * n_codes, cells[i + 4] * n_codes, cells[i + 5] * n_codes
        ahead = cells[min(i + 2 * TILE, last)] * n_codes
        for s in range(n_strips):
            s0 = s1 = s2 = s3 = s4 = s5 = load(zeros, 0, STRIP)
            for group in range(n_groups):
                k, w = (
                    min(4 * group, n_codes - 4),
                    load(words, (s * n_groups + group) * STRIP, STRIP),
                )
                prefetch(flat, ahead + TILE * k)
                s0, s1 = dot_bytes(s0, flat, r0 + k, w), dot_bytes(s1, flat, r1 + k, w)
                s2, s3 = dot_bytes(s2, flat, r2 + k, w), dot_bytes(s3, flat, r3 + k, w)
                s4, s5 = dot_bytes(s4, flat, r4 + k, w), dot_bytes(s5, flat, r5 + k, w)
            step, shift = load(all_steps, s * STRIP, STRIP), load(all_shifts, s * STRIP, STRIP)
            at, sums = i * width + min(start + s * STRIP, width - STRIP), (s0, s1, s2, s3, s4, s5)
            for r in range(TILE):
                store(results, at + r * width, rectify(from_integers(sums[r]) * step + shift))


@inlined
def _interleave(codes: Array, cells: Array, out: Array) -> None:
    """Put one channel of four positions in each word. The column past the codes holds ones."""
    last, n_codes = len(cells) - 1, codes.shape[1]
    for group in range((len(cells) + 3) // 4):
        i, words = 4 * group, out[group]
        a, b = codes[cells[i]], codes[cells[min(i + 1, last)]]
        c, d = codes[cells[min(i + 2, last)]], codes[cells[min(i + 3, last)]]
        for k in range(n_codes):
            low = np.int32(a[k]) | np.int32(b[k]) << 8
            words[k] = low | np.int32(c[k]) << 16 | np.int32(d[k]) << 24
        words[n_codes] = 0x01010101


@kernel
def mix_gradient(
    codes: Array, cells: Array, mixed: Array, upstream: Array, out: Array, start: int, stop: int
) -> None:
    """Set ``out`` to ``[codes[cells], 1].T @ (upstream * (mixed > 0))``, with spare rows after."""
    n_codes, width = codes.shape[1], out.shape[1]
    n_strips = (stop - start + STRIP - 1) // STRIP
    # An odd number of cache lines spreads a column over all of the cache's sets.
    pitch = 16 * ((len(out) + 15) // 16 | 1)
    interleaved = np.zeros((_RUN // 4, pitch), np.int32)
    flat = interleaved.reshape(-1).view(np.uint8)
    words = aligned(np.empty(_RUN // 4 * STRIP + 16, np.float32))[: _RUN // 4 * STRIP]
    packed = words.view(np.int32).reshape(_RUN // 4, STRIP)
    totals = aligned(np.zeros(n_strips * len(out) * STRIP + 16, np.float32))
    masked = np.empty((n_strips, _RUN, STRIP), np.float32)
    steps, gains = np.empty((n_strips, STRIP), np.float32), np.empty(STRIP, np.float32)
    zeros = np.zeros(STRIP, np.float32)
    for run in range(0, len(cells), _RUN):
        n_cells = min(_RUN, len(cells) - run)
        n_groups = (n_cells + 3) // 4
        _interleave(codes, cells[run : run + n_cells], interleaved)
        steps[:], masked[:, n_cells : 4 * n_groups] = 0, 0
        for i in range(n_cells):
            for s in range(n_strips):
                first, row, largest = min(start + s * STRIP, width - STRIP), masked[s, i], steps[s]
                h, g = mixed[run + i, first:], upstream[run + i, first:]
                for m in range(STRIP):
                    row[m] = g[m] * np.float32(h[m] > 0)
                    largest[m] = max(largest[m], abs(row[m]))
        for s in range(n_strips):
            _steps(steps[s], gains)
            for group in range(n_groups):
                four = masked[s, 4 * group : 4 * group + 4]
                _round_four((four[0], four[1], four[2], four[3]), gains, packed[group])
            for k in range(0, len(out), TILE):
                s0 = s1 = s2 = s3 = s4 = s5 = load(zeros, 0, STRIP)
                for group in range(n_groups):
                    at, w = 4 * (group * pitch + k), load(words, group * STRIP, STRIP)
                    prefetch(flat, at + 64)
                    s0, s1 = dot_bytes(s0, flat, at, w), dot_bytes(s1, flat, at + 4, w)
                    s2, s3 = dot_bytes(s2, flat, at + 8, w), dot_bytes(s3, flat, at + 12, w)
                    s4, s5 = dot_bytes(s4, flat, at + 16, w), dot_bytes(s5, flat, at + 20, w)
                step, sums = load(steps[s], 0, STRIP), (s0, s1, s2, s3, s4, s5)
                for r in range(TILE):
                    to = (s * len(out) + k + r) * STRIP
                    store(totals, to, from_integers(sums[r]) * step + load(totals, to, STRIP))
    for s in range(n_strips):
        for k in range(n_codes + 1):
            total = load(totals, (s * len(out) + k) * STRIP, STRIP)
            store(out[k], min(start + s * STRIP, width - STRIP), total)
