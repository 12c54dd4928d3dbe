"""The CPU back end: NumPy, and Numba kernels spread over threads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from learnpool.backends import cpu_encoding, cpu_regions, cpu_training
from learnpool.backends.arrays import to_numpy
from learnpool.backends.base import Array, Backend, Codes, Result, Task, spans
from learnpool.backends.simd import LANES
from learnpool.backends.threads import Team

# Waking a thread takes about as long as this many multiply-adds.
_WORTH_A_THREAD = 2_000_000
# Threads that write neighbouring channels must not share a cache line.
_CHANNEL_STEP = 16


class CpuBackend(Backend):
    """How work is cut never changes the order of a sum, so results do not depend on ``n_jobs``."""

    name = "cpu"
    xp = np
    block_bytes = 2 << 20

    def __init__(self, team: Team) -> None:
        self._team = team
        self.n_threads = team.size

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        return np.ascontiguousarray(to_numpy(array), dtype)

    def holds(self, array: Array) -> bool:
        return isinstance(array, np.ndarray)

    def device_memory(self) -> int:
        return 0

    def synchronize(self) -> None:
        """Nothing is queued on a CPU."""

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        return self._team.map(function, tasks)

    def _over_columns(self, kernel: Callable[..., None], width: int, work: int, *args: Any) -> None:
        """Call ``kernel(*args, start, stop)`` on one range of columns a thread."""
        steps = width // _CHANNEL_STEP
        n = max(1, min(self._team.available, steps, work // _WORTH_A_THREAD))
        edges = [_CHANNEL_STEP * (steps * i // n) for i in range(n)] + [width]
        self.map(lambda i: kernel(*args, edges[i], edges[i + 1]), range(n))

    def matmul(self, a: Array, b: Array) -> Array:
        n_rows, n_cols = a.shape[-2], b.shape[-1]
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        # A thin product costs as much as moving its operands.
        work = np.prod(stack, dtype=int) * n_rows * a.shape[-1] * max(n_cols, 16)
        n_parts = 1 if work < 4 * _WORTH_A_THREAD else 2 if work < 100 * _WORTH_A_THREAD else 8
        if n_parts == 1:
            return a @ b
        out = np.empty((*stack, n_rows, n_cols), np.result_type(a, b))
        if n_rows >= n_cols:
            parts = spans(n_rows, -(-n_rows // n_parts))
            self.map(lambda part: np.matmul(a[..., part, :], b, out=out[..., part, :]), parts)
        else:
            parts = spans(n_cols, -(-n_cols // n_parts))
            self.map(lambda part: np.matmul(a, b[..., part], out=out[..., part]), parts)
        return out

    def normalised_patches(
        self, images: Array, size: int, stride: int, regulariser: float, centre: Array
    ) -> Array:
        n, height, width, bands = images.shape
        rows, cols = (height - size) // stride + 1, (width - size) // stride + 1
        out = np.empty((n, rows, cols, size * size * bands), np.float32)
        centre = centre.reshape(out.shape[3])
        cpu_encoding.normalised_patches(images, size, stride, regulariser, centre, out)
        return out

    def prepool(self, codes: Array, first_row: int, n_rows: int, out: Array) -> None:
        cpu_encoding.prepool(codes, first_row, n_rows, out)

    def prepool_triangle(
        self,
        products: Array,
        patches: Array,
        atom_norms: Array,
        first_row: int,
        n_rows: int,
        out: Array,
    ) -> None:
        cpu_encoding.prepool_triangle(products, patches, atom_norms, first_row, n_rows, out)

    def sum_by_label(self, rows: Array, labels: Array, weights: Array, n_labels: int) -> Array:
        out = np.zeros((n_labels, rows.shape[1]))
        cpu_encoding.sum_by_label(rows, labels, weights, out)
        return out.astype(np.float32)

    def round_codes(self, maps: Array, floor: Array, gain: Array) -> Array:
        out = np.empty(maps.shape, np.uint8)
        flat = (-1, maps.shape[-1])
        floor, gain = floor.reshape(flat[1]), gain.reshape(flat[1])
        cpu_encoding.round_codes(maps.reshape(flat), floor, gain, out.reshape(flat))
        return out

    def _contract(self, codes: Codes, factor: Array, keep_images: bool) -> Array:
        _, n_positions, n_channels = codes.data.shape
        if n_channels < LANES:

            def widen(array: Array) -> Array:
                wide = np.zeros((*array.shape[:-1], LANES), array.dtype)
                wide[..., :n_channels] = array
                return wide

            rows = np.arange(len(codes.rows))
            wide = Codes(widen(codes.data[codes.rows]), rows, widen(codes.floor), widen(codes.gain))
            return self._contract(wide, widen(factor), keep_images)[..., :n_channels].copy()
        images = codes.rows * (n_positions * n_channels)
        positions = np.arange(n_positions) * n_channels
        kept, summed = (images, positions) if keep_images else (positions, images)
        out = np.empty((len(kept), *factor.shape[1:]), np.float32)
        args = (codes.data.reshape(-1), codes.floor, codes.gain, kept, summed, factor, out)
        self._over_columns(cpu_regions.contract, n_channels, len(kept) * factor.size, *args)
        return out

    def region_sums(self, codes: Codes, weights: Array) -> Array:
        codes.require("Weights", weights, axis=1)
        return self._contract(codes, weights, keep_images=True)

    def region_sums_gradient(self, codes: Codes, upstream: Array) -> Array:
        codes.require("Gradients", upstream, axis=0)
        return self._contract(codes, upstream, keep_images=False)

    def region_maxima(self, codes: Codes, weights: Array) -> tuple[Array, Array]:
        codes.require("Weights", weights, axis=1)
        out = np.empty((len(codes.rows), *weights.shape[1:]), np.float32)
        winners = np.empty(out.shape, np.int32)
        args = (codes.data, codes.rows, codes.floor, codes.gain, weights, out, winners)
        self._over_columns(cpu_regions.maxima, out.shape[2], 4 * len(out) * weights.size, *args)
        return out, winners

    def region_maxima_gradient(self, codes: Codes, winners: Array, upstream: Array) -> Array:
        codes.require("Gradients", upstream, axis=0)
        out = np.empty((codes.data.shape[1], *upstream.shape[1:]), np.float32)
        args = (codes.data, codes.rows, codes.floor, codes.gain, winners, upstream, out)
        self._over_columns(cpu_regions.maxima_gradient, out.shape[2], 100 * upstream.size, *args)
        return out

    def standardise(
        self, pooled: Array, root: int, mean: Array, scale: Array, measure: bool
    ) -> Array:
        out, width = np.empty_like(pooled), pooled.shape[1]
        args = (pooled, root, mean.reshape(width), scale.reshape(width), measure, out)
        self._over_columns(cpu_training.standardise, width, 20 * out.size, *args)
        return out

    def standardise_gradient(
        self,
        pooled: Array,
        features: Array,
        upstream: Array,
        root: int,
        scale: Array,
        measure: bool,
    ) -> Array:
        out = np.empty_like(pooled)
        args = (pooled, features, upstream, root, scale, measure, out)
        self._over_columns(cpu_training.standardise_gradient, out.shape[1], 20 * out.size, *args)
        return out

    def momentum_step(
        self,
        value: Array,
        velocity: Array,
        direction: Array,
        momentum: float,
        rates: Array,
        bounds: tuple[float, float],
    ) -> None:
        cpu_training.momentum_step(value, velocity, direction, momentum, rates, *bounds)
