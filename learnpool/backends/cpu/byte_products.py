"""Matrix products of bytes, which take a half to a quarter of float32's time.

One factor is unsigned, and is read in place. The other is rounded to signed bytes, which are packed
four to a word, in strips of columns. Every width is a multiple of ``STRIP``.
"""

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cpu.jit import kernel
from learnpool.backends.cpu.simd import load, store
from learnpool.backends.cpu.simd_bytes import (
    STRIP,
    at_least,
    dot_bytes,
    from_integers,
    pack_bytes,
    rounded,
)

TILE = 6
"""With a strip, this many rows of sums fill three quarters of the registers."""


@kernel
def gate(values: Array, outputs: Array, by_channel: Array, by_image: Array) -> None:
    """Zero ``values`` (n, cells, channels) where the outputs are. Raise the peaks to theirs."""
    peaks = np.zeros(values.shape[2], np.float32)
    for i in range(len(values)):
        for j in range(values.shape[1]):
            for c in range(len(peaks)):
                value = values[i, j, c] if outputs[i, j, c] != 0 else np.float32(0)
                values[i, j, c] = value
                peaks[c] = abs(value) if abs(value) > peaks[c] else peaks[c]
        for c in range(len(peaks)):
            by_channel[c], by_image[i] = max(by_channel[c], peaks[c]), max(by_image[i], peaks[c])
            peaks[c] = 0


@kernel
def pack(values: Array, gains: Array, factors: Array, words: Array, sums: Array) -> None:
    """Round ``values * gains`` (n, cells, width) into ``words`` (strips, cells, n / 4, STRIP).

    Add the rounded values, times each row's factor, to ``sums`` (width,).
    """
    (n, n_cells, width), n_words = values.shape, words.shape[2]
    flat, out = values.reshape(-1), words.reshape(-1)
    for word in range(n_words):
        for cell in range(n_cells):
            for s in range(len(words)):
                gain, total = load(gains, s * STRIP, STRIP), load(sums, s * STRIP, STRIP)
                packed = gain
                for i in range(4 * word, 4 * word + 4):
                    at = (min(i, n - 1) * n_cells + cell) * width + s * STRIP
                    whole = rounded(load(flat, at, STRIP) * gain * np.float32(i < n))
                    packed, total = (
                        pack_bytes(packed, whole),
                        total + factors[min(i, n - 1)] * whole,
                    )
                store(out, ((s * n_cells + cell) * n_words + word) * STRIP, packed)
                store(sums, s * STRIP, total)


@kernel
def embed(values: Array, rows: Array, gains: Array, zero: int, margin: int, out: Array) -> None:
    """Round ``values[rows] * gains + zero`` to bytes, ``margin`` cells in from the corner."""
    length, skipped = values.shape[2] * values.shape[3], margin * values.shape[3]
    lines, results = values.reshape(len(values), -1, length), out.reshape(*out.shape[:2], -1)
    for i in range(len(rows)):
        gain, level = gains[i], np.float32(zero + 0.5)
        for y in range(values.shape[1]):
            line, result = lines[rows[i], y], results[i, margin + y, skipped:]
            for k in range(length):
                value = np.float32(line[k]) * gain + level
                value = value if value > 0 else np.float32(0)
                result[k] = np.int32(value if value < 255 else np.float32(255))


@kernel
def interleave(data: Array, out: Array) -> None:
    """From bytes (n, cells, channels) to words (channels, cells, n / 4) of four images each."""
    (n, n_cells, n_channels), n_words = data.shape, out.shape[2]
    words = np.empty((n_cells * n_words, n_channels + 1), np.int32)
    for cell in range(n_cells):
        for word in range(n_words):
            a, b = data[4 * word, cell], data[min(4 * word + 1, n - 1), cell]
            c, d = data[min(4 * word + 2, n - 1), cell], data[min(4 * word + 3, n - 1), cell]
            line = words[cell * n_words + word]
            for k in range(n_channels):
                line[k] = np.int32(a[k] | b[k] << 8) | np.int32(c[k] << 16 | d[k] << 24)
    planes = out.reshape(n_channels, -1)
    for first in range(0, len(words), 64):
        for k in range(n_channels):
            for j in range(first, min(first + 64, len(words))):
                planes[k, np.uint64(j)] = words[np.uint64(j), k]


@kernel
def products(
    data: Array,
    starts: Array,
    stride: int,
    words: Array,
    steps: Array,
    shift: Array,
    floor: float,
    adds: bool,
    out: Array,
) -> None:
    """Set ``out`` (rows, width) to ``max(floor, steps * (rows @ words) + shift)``, or add that.

    ``words`` are (strips, runs, length, STRIP). Row ``i`` is made of that many runs of ``data``,
    which begin ``stride`` apart from ``starts[i]``.
    """
    (n_strips, n_runs, length, _), last = words.shape, len(starts) - 1
    flat, results, zeros = words.reshape(-1), out.reshape(-1), np.zeros(STRIP, np.float32)
    for s in range(n_strips):
        for i in range(0, len(starts), TILE):
            r0, r1, r2 = starts[i], starts[min(i + 1, last)], starts[min(i + 2, last)]
            r3, r4 = starts[min(i + 3, last)], starts[min(i + 4, last)]
            r5 = starts[min(i + 5, last)]
            s0 = s1 = s2 = s3 = s4 = s5 = load(zeros, 0, STRIP)
            for run in range(n_runs):
                first = (s * n_runs + run) * length * STRIP
                for word in range(length):
                    k, w = run * stride + 4 * word, load(flat, first + word * STRIP, STRIP)
                    s0, s1 = dot_bytes(s0, data, r0 + k, w), dot_bytes(s1, data, r1 + k, w)
                    s2, s3 = dot_bytes(s2, data, r2 + k, w), dot_bytes(s3, data, r3 + k, w)
                    s4, s5 = dot_bytes(s4, data, r4 + k, w), dot_bytes(s5, data, r5 + k, w)
            sums = (s0, s1, s2, s3, s4, s5)
            for r in range(TILE):
                if i + r <= last:
                    to = ((i + r) * n_strips + s) * STRIP
                    value = from_integers(sums[r]) * load(steps, s * STRIP, STRIP)
                    value = at_least(value + load(shift, s * STRIP, STRIP), floor)
                    store(results, to, value + load(results, to, STRIP) if adds else value)
