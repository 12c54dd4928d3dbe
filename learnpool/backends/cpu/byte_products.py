"""Mixing and region sums in one pass over byte codes, for processors with AVX-512 VNNI.

With the other factor rounded to 8 bits, one instruction does four times the multiply-adds of a
float32 one. A kernel works on the mixed channels ``start`` to ``stop``, in strips. The last strip,
and the last group of four codes, step back to end with the array. The mixed codes are kept for the
backward step as bfloat16, strip by strip.
"""

from typing import Any

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cpu.jit import inlined, kernel
from learnpool.backends.cpu.simd import FEATURES, aligned, load, prefetch, store
from learnpool.backends.cpu.simd_bytes import dot_bytes, from_integers, pack_bytes, where_positive

SUPPORTED = "+avx512vnni" in FEATURES
STRIP = 64
TILE = 6
"""With a strip, this many rows of sums fill 24 of the 32 registers."""

_LARGEST, _TINY = np.float32(127), np.float32(1e-30)
# The gradient of this many positions shares one scale, and fills most of a first-level cache.
_RUN = 512


@inlined
def _zeros(size: int) -> Array:
    return aligned(np.zeros(size + 16, np.float32))[:size]


@inlined
def _strips(array: Array, firsts: Array) -> Array:
    """Copy (..., channels) into a flat array (strips, ..., STRIP)."""
    flat, width = array.reshape(-1), array.shape[-1]
    n_rows = len(flat) // width
    out = _zeros(len(firsts) * n_rows * STRIP)
    for row in range(n_rows):
        for s in range(len(firsts)):
            store(out, (s * n_rows + row) * STRIP, load(flat, row * width + firsts[s], STRIP))
    return out


@inlined
def _join(strips: Array, firsts: Array, out: Array) -> None:
    """Undo ``_strips``."""
    flat, width = out.reshape(-1), out.shape[-1]
    n_rows = len(flat) // width
    for row in range(n_rows):
        for s in range(len(firsts)):
            store(flat, row * width + firsts[s], load(strips, (s * n_rows + row) * STRIP, STRIP))


@inlined
def _pack_weights(
    weights: Array, mean: Array, scale: Array, first: int, words: Array, steps: Array, shift: Array
) -> None:
    """Round one strip of the weights of raw bytes, and subtract their product with the mean."""
    n_codes, four = len(weights), np.empty(4 * STRIP, np.float32)
    for k in range(n_codes):
        row = weights[k, first:]
        for m in range(STRIP):
            steps[m] = max(steps[m], abs(row[m] * scale[k]) / _LARGEST + _TINY)
    for group in range((n_codes + 3) // 4):
        for place in range(4):
            k = min(4 * group, n_codes - 4) + place
            row, factor = weights[k, first:], scale[k] * np.float32(k >= 4 * group)
            rounded, centre = four[place * STRIP :], mean[k]
            for m in range(STRIP):
                rounded[m] = np.rint(row[m] * factor / steps[m])
                shift[m] -= centre * steps[m] * rounded[m]
        word = load(four, 0, STRIP)
        for place in range(4):
            word = pack_bytes(word, load(four, place * STRIP, STRIP))
        store(words, group * STRIP, word)


@kernel
def mix_and_pool(
    codes: Array,
    cells: Array,
    regions: Array,
    mixed: Array,
    mean: Array,
    scale: Array,
    weights: Array,
    bias: Array,
    pooled: Array,
    start: int,
    stop: int,
) -> None:
    """Pool ``relu((codes[cells] - mean) * scale @ weights + bias)`` over the regions."""
    (n_codes, width), (n_positions, n_regions, _) = weights.shape, regions.shape
    firsts = np.minimum(np.arange(start, stop, STRIP), width - STRIP)
    n_groups, n_cells, region_size = (n_codes + 3) // 4, len(cells), n_regions * STRIP
    words, steps = _zeros(len(firsts) * n_groups * STRIP), _zeros(len(firsts) * STRIP)
    shifts, shares = _strips(bias, firsts), _strips(regions, firsts)
    for s in range(len(firsts)):
        at = s * STRIP
        _pack_weights(
            weights, mean, scale, firsts[s], words[at * n_groups :], steps[at:], shifts[at:]
        )
    totals, zeros = _zeros(len(firsts) * len(pooled) * region_size), _zeros(STRIP)
    flat, kept = codes.reshape(-1), mixed[start * n_cells :]
    for tile in range(0, n_cells, TILE):
        i = min(tile, n_cells - TILE)
        r0, r1, r2 = cells[i] * n_codes, cells[i + 1] * n_codes, cells[i + 2] * n_codes
        r3, r4, r5 = cells[i + 3] * n_codes, cells[i + 4] * n_codes, cells[i + 5] * n_codes
        ahead = cells[min(i + 2 * TILE, n_cells - 1)] * n_codes
        first_image, first_position = divmod(tile, n_positions)
        for s in range(len(firsts)):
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
            sums, image, position = (s0, s1, s2, s3, s4, s5), first_image, first_position
            for r in range(TILE):
                if i + r >= tile:
                    h = from_integers(sums[r]) * load(steps, s * STRIP, STRIP)
                    h = h + load(shifts, s * STRIP, STRIP)
                    h = where_positive(h, h)
                    store(kept, (s * n_cells + i + r) * STRIP, h)
                    to = (s * len(pooled) + image) * region_size
                    at = (s * n_positions + position) * region_size
                    for o in range(0, region_size, STRIP):
                        store(
                            totals,
                            to + o,
                            load(totals, to + o, STRIP) + h * load(shares, at + o, STRIP),
                        )
                    image, position = (
                        (image + 1, 0) if position + 1 == n_positions else (image, position + 1)
                    )
    _join(totals, firsts, pooled)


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


@inlined
def _gradient_steps(upstream: Array, peaks: Array, first: int, steps: Array, gains: Array) -> None:
    """Size a byte's step by a bound on these images' gradients for one strip of mixed codes."""
    steps[:] = _TINY
    for image in range(len(upstream)):
        gains[:] = 0
        for region in range(len(peaks)):
            slopes, peak = upstream[image, region, first:], peaks[region, first:]
            for m in range(STRIP):
                gains[m] += abs(slopes[m]) * peak[m]
        for m in range(STRIP):
            steps[m] = max(steps[m], gains[m] / _LARGEST)
    for m in range(STRIP):
        gains[m] = 1 / steps[m]


@inlined
def _add_products(
    flat: Array, pitch: int, words: Array, n_groups: int, step: Any, out: Array
) -> None:
    """Add the interleaved codes' products with a strip of packed gradients."""
    for k in range(0, len(out) // STRIP, TILE):
        s0 = s1 = s2 = s3 = s4 = s5 = where_positive(0.0 * step, step)
        for group in range(n_groups):
            at, w = 4 * (group * pitch + k), load(words, group * STRIP, STRIP)
            prefetch(flat, at + 64)
            s0, s1 = dot_bytes(s0, flat, at, w), dot_bytes(s1, flat, at + 4, w)
            s2, s3 = dot_bytes(s2, flat, at + 8, w), dot_bytes(s3, flat, at + 12, w)
            s4, s5 = dot_bytes(s4, flat, at + 16, w), dot_bytes(s5, flat, at + 20, w)
        sums = (s0, s1, s2, s3, s4, s5)
        for r in range(TILE):
            to = (k + r) * STRIP
            store(out, to, from_integers(sums[r]) * step + load(out, to, STRIP))


@kernel
def gradients(
    codes: Array,
    cells: Array,
    regions: Array,
    mixed: Array,
    upstream: Array,
    peaks: Array,
    for_layer: Array,
    for_regions: Array,
    start: int,
    stop: int,
) -> None:
    """``for_layer`` has a row for each code, one for the bias, and spare ones to fill a tile."""
    (n_positions, n_regions, width), n_cells = regions.shape, len(cells)
    firsts, region_size = (
        np.minimum(np.arange(start, stop, STRIP), width - STRIP),
        n_regions * STRIP,
    )
    # An odd number of cache lines spreads a column over all of the cache's sets.
    pitch, size = 16 * ((len(for_layer) + 15) // 16 | 1), len(for_layer) * STRIP
    interleaved = np.zeros((_RUN // 4, pitch), np.int32)
    flat, kept = interleaved.reshape(-1).view(np.uint8), mixed[start * n_cells :]
    shares, slopes = _strips(regions, firsts), _strips(upstream, firsts)
    layer_totals, region_totals = _zeros(len(firsts) * size), _zeros(len(shares))
    words, steps, gains, zeros = (
        _zeros(_RUN // 4 * STRIP),
        _zeros(STRIP),
        _zeros(STRIP),
        _zeros(STRIP),
    )
    for run in range(0, n_cells, _RUN):
        end = min(run + _RUN, n_cells)
        n_groups = (end - run + 3) // 4
        _interleave(codes, cells[run:end], interleaved)
        images = upstream[run // n_positions : (end - 1) // n_positions + 1]
        for s in range(len(firsts)):
            _gradient_steps(images, peaks, firsts[s], steps, gains)
            (image, position), word = divmod(run, n_positions), load(zeros, 0, STRIP)
            for cell in range(run, run + 4 * n_groups):
                g = load(zeros, 0, STRIP)
                if cell < end:
                    h = load(kept, (s * n_cells + cell) * STRIP, STRIP)
                    prefetch(kept, (s * n_cells + cell + 24) * STRIP)
                    prefetch(kept, (s * n_cells + cell + 24) * STRIP + 32)
                    to = (s * n_positions + position) * region_size
                    at = (s * len(upstream) + image) * region_size
                    for o in range(0, region_size, STRIP):
                        slope = load(slopes, at + o, STRIP)
                        g = g + slope * load(shares, to + o, STRIP)
                        store(region_totals, to + o, load(region_totals, to + o, STRIP) + slope * h)
                    g = where_positive(h, g * load(gains, 0, STRIP))
                    image, position = (
                        (image + 1, 0) if position + 1 == n_positions else (image, position + 1)
                    )
                word = pack_bytes(word, g)
                store(words, (cell - run) // 4 * STRIP, word)
            out = layer_totals[s * size : (s + 1) * size]
            _add_products(flat, pitch, words, n_groups, load(steps, 0, STRIP), out)
    _join(layer_totals, firsts, for_layer)
    _join(region_totals, firsts, for_regions)
