"""The convolution with its factors rounded to bytes, for training on a CPU."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from learnpool.backends.base import Array, spans
from learnpool.backends.convolution import Convolution, Gradients
from learnpool.backends.cpu import byte_products
from learnpool.backends.cpu.recycling import aligned_empty
from learnpool.backends.cpu.simd_bytes import LARGEST, STRIP

# With so many words in a sum, it stays within 32 bits.
_MOST_TERMS = 16_000
# Standardised floats become bytes that span -3 to 13: rectified values reach far only upwards.
_LEVELS, _ZERO = 16, 48
# A task's images share their gradients' rounding, and their words stay in the second-level cache.
_WORDS_A_TASK, _MOST_IMAGES = 512, 32
_TINY = np.float32(1e-30)


@lru_cache(maxsize=64)
def _offsets(counts: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    return np.array(strides) @ np.indices(counts).reshape(len(counts), -1)


def _widened(array: Array) -> Array:
    spare = -array.shape[-1] % STRIP
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, spare)]) if spare else array


def _packed(values: Array, peaks: Array, factors: Array) -> tuple[Array, Array, Array]:
    """Return the words of values (n, cells, width), their steps, and their weighted sums."""
    (n, n_cells, width), steps = values.shape, peaks / LARGEST + _TINY
    words, sums = aligned_empty(width // STRIP, n_cells, -(-n // 4), STRIP), 0 * steps
    byte_products.pack(values, 1 / steps, factors, words, sums)
    return words, steps, sums * steps


def _filter(weights: Array, zeros: Array, bias: Any) -> tuple[Array, Array, Array]:
    """Round weights (lines, length, width) for bytes whose ``zeros`` (length,) stand for 0."""
    if spare := -weights.shape[1] % 4:
        weights, zeros = np.pad(weights, [(0, 0), (0, spare), (0, 0)]), np.pad(zeros, (0, spare))
    flat = _widened(weights.reshape(-1, 1, weights.shape[2]))
    peaks = np.maximum(flat.max(axis=(0, 1)), -flat.min(axis=(0, 1)))
    words, steps, sums = _packed(flat, peaks, np.tile(zeros, len(weights)))
    return words.reshape(len(words), len(weights), -1, STRIP), steps, bias - sums


def _bytes(
    values: Array, rows: Array, gains: Array, zero: int, margin: int, grid: tuple[int, ...]
) -> Array:
    """Return ``byte_products.embed`` on a grid, with room to read a last word past its end."""
    shape = (len(rows), *grid, values.shape[3])
    out = np.full(math.prod(shape) + 4, zero, np.uint8)[:-4].reshape(shape)
    byte_products.embed(values, rows, gains, zero, margin, out)
    return out


def _convolve(maps: Array, packed: tuple[Array, ...], floor: float, out: Array) -> None:
    grid = tuple(side - packed[0].shape[1] + 1 for side in maps.shape[1:3])
    starts, out = _offsets((len(maps), *grid), maps.strides[:3]), out.reshape(-1, out.shape[-1])
    byte_products.products(maps.reshape(-1), starts, maps.strides[1], *packed, floor, False, out)


class ByteConvolution(Convolution):
    """Takes bytes that are not padded, or else standardised floats with no floor or gain."""

    def forward(self, weights: Array, bias: Array) -> Array:
        codes, window, n_positions = self.codes, self.window, math.prod(self.out_grid)
        self._exact = max(n_positions, len(weights) // 4) > _MOST_TERMS
        if self._exact:
            return super().forward(weights, bias)
        levels, zero = (1, 0) if codes.data.dtype == np.uint8 else (_LEVELS, _ZERO)
        self._weights, self._floor, self._gain = weights, codes.floor + zero, codes.gain / levels
        scaled = weights.reshape(window, window, len(codes.gain), -1) * self._gain[:, None]
        lines = scaled.reshape(window, -1, len(bias))
        packed = _filter(lines, np.tile(self._floor, window), _widened(bias))
        data, n = codes.data.reshape(len(codes.data), *self.grid, -1), len(codes.rows)
        self._out = self.backend.empty(n, n_positions, len(packed[1]))
        self._blocks = spans(n, min(4 * max(1, _WORDS_A_TASK // n_positions), _MOST_IMAGES))
        gains = np.full(n, levels, np.float32)

        def mix(block: slice) -> Array:
            maps = _bytes(data, codes.rows[block], gains, zero, self.margin, self.full)
            _convolve(maps, packed, 0.0, self._out[block])
            return maps

        self._maps = self.backend.map(mix, self._blocks)
        return np.ascontiguousarray(self._out[..., : len(bias)])

    def backward(self, upstream: Array, for_inputs: bool) -> Gradients:
        if self._exact:
            return super().backward(upstream, for_inputs)
        (n, _, width), window, n_channels = upstream.shape, self.window, len(self._gain)
        upstream, ones = _widened(upstream), np.ones(n, np.float32)
        if for_inputs:
            # That is a convolution too, with the window turned round.
            turned = _widened(self._weights).reshape(window**2, n_channels, -1)[::-1].swapaxes(1, 2)
            lines = np.ascontiguousarray(turned).reshape(window, -1, n_channels)
            packed = _filter(lines, np.full(lines.shape[1], 128, np.float32), 0)
            inputs = self.backend.empty(n, *self.grid, len(packed[1]))

        def prepare(index: int) -> tuple[Array, ...]:
            block, maps = self._blocks[index], self._maps[index]
            slopes = upstream[block]
            by_channel, by_image = (np.zeros(slopes.shape[axis], np.float32) for axis in (2, 0))
            byte_products.gate(slopes, self._out[block], by_channel, by_image)
            words, steps, sums = _packed(slopes, by_channel, ones)
            planes = np.empty((n_channels, math.prod(self.full), words.shape[2]), np.int32)
            byte_products.interleave(maps.reshape(len(maps), -1, n_channels), planes)
            if for_inputs:
                sizes, grid = by_image / 127 + _TINY, tuple(s + window - 1 for s in self.grid)
                values = slopes.reshape(len(maps), *self.out_grid, -1)
                margin = window - 1 - self.margin
                small = _bytes(values, np.arange(len(maps)), 1 / sizes, 128, margin, grid)
                _convolve(small, packed, -np.inf, inputs[block])
                inputs[block] *= sizes[:, None, None, None]
            return planes, words.reshape(len(words), self.out_grid[0], -1, STRIP), steps, sums

        parts = self.backend.map(prepare, range(len(self._blocks)))
        bias: Array = sum(part[3] for part in parts)
        raw, no_shift = aligned_empty(len(self._weights), len(bias)), 0 * bias

        def accumulate(rows: slice) -> None:
            for index, (planes, words, steps, _) in enumerate(parts):
                (plane, cell, _), data = planes.strides, planes.reshape(-1).view(np.uint8)
                line = cell * self.full[1]
                starts = _offsets((window, window, n_channels), (line, cell, plane))[rows]
                terms = (words, steps, no_shift, -np.inf, index > 0)
                byte_products.products(data, starts, line, *terms, raw[rows])

        self.backend.map(accumulate, spans(len(raw), -(-len(raw) // self.backend.n_threads)))
        weights = raw.reshape(window**2, n_channels, -1)
        weights -= self._floor[:, None] * bias
        weights *= self._gain[:, None]
        return Gradients(
            np.ascontiguousarray(raw[:, :width]),
            bias[:width],
            np.ascontiguousarray(inputs[..., :n_channels]) if for_inputs else None,
        )
