"""The CPU kernel that sums codes over regions. It works on channels ``start`` to ``stop``."""

from typing import Any

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cpu.jit import inlined, kernel
from learnpool.backends.cpu.simd import LANES, aligned, load, prefetch, store

# The accumulators of one image are a tile of four regions by one vector of channels.
REGIONS = 4
TILE = LANES * REGIONS
# The packed factors of a strip of channels by a run of summed terms stay in the second-level cache.
STRIP = 256
_RUN = 81 if LANES == 16 else 27
_CACHE_LINE = 64
# Tiles that are summed side by side, which take half of the processor's registers.
_TOGETHER = LANES // 4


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
    most_vectors = (min(STRIP, stop - start) + LANES - 1) // LANES
    packed = aligned(np.zeros(most_vectors * _RUN * TILE + 16, np.float32))
    totals = aligned(np.empty(most_vectors * (n_kept + 3) * TILE + 16, np.float32))
    zeros = np.zeros(TILE, np.float32)
    step = _CACHE_LINE // codes.itemsize
    for first in range(start, stop, STRIP):
        n_vectors = (min(STRIP, stop - first) + LANES - 1) // LANES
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
                for a in range(0, n_kept, _TOGETHER):
                    last = n_kept - 1
                    k0, k1 = kept[a], kept[min(a + 1, last)]
                    k2, k3 = kept[min(a + 2, last)], kept[min(a + 3, last)]
                    for v in range(n_vectors):
                        c = min(first + v * LANES, stop - LANES)
                        # Each vector fetches one column of cache lines of the next few rows.
                        line = min(v // _TOGETHER * step, n_vectors * LANES - 1)
                        ahead = kept[min(a + _TOGETHER + v % _TOGETHER, last)] + first + line
                        at, apart = (a * n_vectors + v) * TILE, n_vectors * TILE
                        s0 = s1 = s2 = s3 = load(zeros, 0, TILE)
                        if term:
                            s0, s1 = load(totals, at, TILE), load(totals, at + apart, TILE)
                            s2 = load(totals, at + 2 * apart, TILE)
                            s3 = load(totals, at + 3 * apart, TILE)
                        for b in range(len(run)):
                            offset = run[b] + c
                            prefetch(codes, ahead + run[b])
                            tile = load(packed, (v * _RUN + b) * TILE, TILE)
                            s0 = s0 + tile * _decode(codes, k0 + offset, floor, c)
                            s1 = s1 + tile * _decode(codes, k1 + offset, floor, c)
                            if _TOGETHER == 4:
                                s2 = s2 + tile * _decode(codes, k2 + offset, floor, c)
                                s3 = s3 + tile * _decode(codes, k3 + offset, floor, c)
                        store(totals, at, s0)
                        store(totals, at + apart, s1)
                        if _TOGETHER == 4:
                            store(totals, at + 2 * apart, s2)
                            store(totals, at + 3 * apart, s3)
                    # Totals leave after their last run, while they are still in cache.
                    finished = min(a + _TOGETHER, n_kept) if term + _RUN >= n_summed else 0
                    for done in range(a, finished):
                        for r in range(n_tiled):
                            row = (done * n_regions + region + r) * n_channels
                            for v in range(n_vectors):
                                c = min(first + v * LANES, stop - LANES)
                                at = (done * n_vectors + v) * TILE + r * LANES
                                store(results, row + c, load(totals, at, LANES))
