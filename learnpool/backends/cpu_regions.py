"""CPU kernels that pool codes over regions. Each works on channels ``start`` to ``stop``."""

from typing import Any

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.jit import inlined, kernel
from learnpool.backends.simd import load, prefetch, store

# The accumulators of one image are a tile of four regions by eight channels.
LANES, REGIONS = 8, 4
TILE = LANES * REGIONS
# A strip of channels by a run of summed terms is 28 kB of packed factors: a first-level cache.
_STRIP = 256
_RUN = 27
_CACHE_LINE = 64


@inlined
def _decode(codes: Array, at: int, floor: Array, channel: int) -> Any:
    values = load(codes, at, LANES)
    return values * values if codes.itemsize == 1 else values - load(floor, channel, LANES)


@kernel
def contract(
    codes: Array,
    floor: Array,
    gain: Array,
    kept: Array,
    summed: Array,
    factor: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Set ``out[a, l, c]`` to ``sum_b`` of ``factor[b, l, c] * code[kept[a] + summed[b] + c]``.

    ``kept`` and ``summed`` are offsets into the flat codes. Keeping images and summing positions
    pools; keeping positions and summing images is the gradient. There must be at least ``LANES``
    channels, because the last vector steps back to end at ``stop``.
    """
    n_kept = len(kept)
    n_summed, n_regions, n_channels = factor.shape
    factors, results = factor.reshape(-1), out.reshape(-1)
    most_vectors = (min(_STRIP, stop - start) + LANES - 1) // LANES
    packed = np.zeros(most_vectors * _RUN * TILE, np.float32)
    totals = np.empty(most_vectors * (n_kept + 1) * TILE, np.float32)
    zeros = np.zeros(TILE, np.float32)
    step = _CACHE_LINE // codes.itemsize
    for first in range(start, stop, _STRIP):
        n_vectors = (min(_STRIP, stop - first) + LANES - 1) // LANES
        for region in range(0, n_regions, REGIONS):
            n_tiled = min(REGIONS, n_regions - region)
            for term in range(0, n_summed, _RUN):
                run = summed[term : term + _RUN]
                for b in range(len(run)):
                    for r in range(n_tiled):
                        row = ((term + b) * n_regions + region + r) * n_channels
                        for v in range(n_vectors):
                            c = min(first + v * LANES, stop - LANES)
                            to = (v * _RUN + b) * TILE + r * LANES
                            store(packed, to, load(factors, row + c, LANES) * load(gain, c, LANES))
                for a in range(0, n_kept, 2):
                    for v in range(n_vectors):
                        c = min(first + v * LANES, stop - LANES)
                        upper, lower = kept[a] + c, kept[min(a + 1, n_kept - 1)] + c
                        # Each vector fetches one column of cache lines of the next pair.
                        line = min(v // 2 * step, n_vectors * LANES - 1)
                        ahead = kept[min(a + 2 + v % 2, n_kept - 1)] + first + line
                        at = (a * n_vectors + v) * TILE
                        one = two = load(zeros, 0, TILE)
                        if term:
                            one = load(totals, at, TILE)
                            two = load(totals, at + n_vectors * TILE, TILE)
                        for b in range(len(run)):
                            offset = run[b]
                            prefetch(codes, ahead + offset)
                            tile = load(packed, (v * _RUN + b) * TILE, TILE)
                            one = one + tile * _decode(codes, upper + offset, floor, c)
                            two = two + tile * _decode(codes, lower + offset, floor, c)
                        store(totals, at, one)
                        store(totals, at + n_vectors * TILE, two)
                    # Totals leave after their last run, while they are still in cache.
                    for done in range(a, min(a + 2, n_kept) if term + _RUN >= n_summed else 0):
                        for r in range(n_tiled):
                            row = (done * n_regions + region + r) * n_channels
                            for v in range(n_vectors):
                                c = min(first + v * LANES, stop - LANES)
                                at = (done * n_vectors + v) * TILE + r * LANES
                                store(results, row + c, load(totals, at, LANES))


@kernel
def _value(code: float, floor: float, gain: float, rounded: bool) -> np.float32:
    number = np.float32(code)
    return (number * number if rounded else number - floor) * gain


@kernel
def maxima(
    codes: Array,
    rows: Array,
    floor: Array,
    gain: Array,
    weights: Array,
    out: Array,
    winners: Array,
    start: int,
    stop: int,
) -> None:
    n_positions, n_regions, _ = weights.shape
    floor, gain = floor[start:stop], gain[start:stop]
    values = np.empty(stop - start, np.float32)
    for i in range(len(rows)):
        out[i, :, start:stop] = -np.inf
        winners[i, :, start:stop] = 0
        for position in range(n_positions):
            code = codes[rows[i], position, start:stop]
            for c in range(len(values)):
                values[c] = _value(code[c], floor[c], gain[c], codes.itemsize == 1)
            for region in range(n_regions):
                weight = weights[position, region, start:stop]
                best, winner = out[i, region, start:stop], winners[i, region, start:stop]
                for c in range(len(values)):
                    # Arithmetic in place of a branch: masked stores are slow on AMD processors.
                    candidate = weight[c] * values[c] if weight[c] > 0 else np.float32(-np.inf)
                    winner[c] += np.int32(candidate > best[c]) * np.int32(position - winner[c])
                    best[c] = max(candidate, best[c])
        for region in range(n_regions):
            best = out[i, region, start:stop]
            for c in range(len(best)):
                best[c] = best[c] if best[c] > -np.inf else 0


@kernel
def maxima_gradient(
    codes: Array,
    rows: Array,
    floor: Array,
    gain: Array,
    winners: Array,
    upstream: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    out[:, :, start:stop] = 0
    for i in range(len(rows)):
        for region in range(out.shape[1]):
            for c in range(start, stop):
                position = winners[i, region, c]
                value = _value(codes[rows[i], position, c], floor[c], gain[c], codes.itemsize == 1)
                out[position, region, c] += upstream[i, region, c] * value
