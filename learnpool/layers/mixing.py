"""The layer ``relu(B v + b)`` at every position, with ``v`` the codes' standardised root."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from learnpool.backends import Array, Backend, Codes, spans, to_numpy
from learnpool.layers.stages import Backward, Parameter, Regions, Role, Stage
from learnpool.pooling.windows import Windows, sliding_windows

SAMPLED_POSITIONS = 16_384
# The gradient's partial sums: one for each task.
_MOST_TASKS = 8


@dataclass(frozen=True, eq=False)
class Mixer:
    """``relu((root - mean) * scale @ weights + bias)``, with ``weights`` (channels, mixed).

    The root of a rounded code is its byte. The channels are those of ``window`` by ``window``
    neighbouring cells, one cell after another.
    """

    weights: Array
    bias: Array
    mean: Array
    scale: Array
    window: int = 1

    @classmethod
    def random(cls, n_channels: int, n_mixed: int, window: int, seed: int) -> "Mixer":
        """Return a layer to train, which has yet to ``measure`` its input."""
        n_channels *= window**2
        weights = np.random.default_rng(seed).standard_normal((n_channels, n_mixed), np.float32)
        bias, mean = np.zeros(n_mixed, np.float32), np.zeros(n_channels, np.float32)
        return cls(weights / np.float32(n_channels**0.5), bias, mean, mean + 1, window)

    def windows(self, grid: tuple[int, ...]) -> Windows:
        """Return the cells of a map that each mixed position reads."""
        return sliding_windows(grid, self.window, 1, covering=False)

    def check(self, n_channels: int, n_mixed: int) -> None:
        """Refuse arrays of other shapes."""
        n_channels *= self.window**2
        shapes = [array.shape for array in (self.weights, self.bias, self.mean, self.scale)]
        if shapes != [(n_channels, n_mixed), (n_mixed,), (n_channels,), (n_channels,)]:
            raise ValueError(f"The mixing layer does not map {n_channels} to {n_mixed} channels.")


class Mixing(Stage):
    """From codes to mixed codes."""

    def __init__(self, backend: Backend, mixer: Mixer, grid: tuple[int, ...]) -> None:
        self._backend, self._grid, self._window = backend, grid, mixer.window
        self._members = backend.asarray(mixer.windows(grid).members)
        self.weights, self.bias, self.mean, self.scale = (
            backend.asarray(array, np.float32).copy()
            for array in (mixer.weights, mixer.bias, mixer.mean, mixer.scale)
        )
        self.parameters = (
            Parameter(self.weights[:, None], role=Role.MIXING),
            Parameter(self.bias[None, None]),
        )

    def export(self) -> Mixer:
        """Return the layer as it is now."""
        arrays = [to_numpy(a).copy() for a in (self.weights, self.bias, self.mean, self.scale)]
        return Mixer(arrays[0], arrays[1], arrays[2], arrays[3], self._window)

    def _stacked(self, codes: Codes) -> Codes:
        """Put the channels of each window's cells side by side."""
        if self._window == 1:
            return codes
        xp, (_, n_positions, n_channels) = self._backend.xp, codes.data.shape
        cells = codes.rows[:, None, None] * n_positions + self._members
        data = codes.data.reshape(-1, n_channels).take(cells, axis=0)
        floor, gain = (xp.concatenate([a] * self._window**2) for a in (codes.floor, codes.gain))
        return Codes(data.reshape(*cells.shape[:2], -1), xp.arange(len(data)), floor, gain)

    def _unstacked(self, gradient: Array) -> Array:
        """Undo ``_stacked`` for a gradient."""
        n, size = len(gradient), self._window
        rows, cols = (side - size + 1 for side in self._grid)
        parts = gradient.reshape(n, rows, cols, size, size, -1)
        total = self._backend.xp.zeros((n, *self._grid, parts.shape[5]), np.float32)
        for down, right in np.ndindex(size, size):
            total[:, down : down + rows, right : right + cols] += parts[:, :, :, down, right]
        return total.reshape(n, -1, parts.shape[5])

    def _inputs(self, codes: Codes, measure: bool = False) -> Array:
        """Return ``v`` as (n * positions, channels)."""
        rounded = codes.data.dtype == np.uint8
        values = codes.data[codes.rows].astype(np.float32) if rounded else codes.values()
        values = values.reshape(-1, len(self.mean))
        self._backend.standardise(values, 1 if rounded else 2, self.mean, self.scale, measure)
        return values

    def measure(self, blocks: Iterable[Codes]) -> Array:
        """Set the mean and scale from the first codes of a sample. Return ``v`` for those."""
        parts: list[Array] = []
        for codes in blocks:
            missing = SAMPLED_POSITIONS - sum(part.shape[0] * part.shape[1] for part in parts)
            if missing <= 0:
                break
            parts.append(codes.data[codes.rows[: -(-missing // codes.data.shape[1])]])
        data = self._backend.xp.concatenate(parts)
        sample = replace(codes, data=data, rows=self._backend.xp.arange(len(data)))
        return self._inputs(self._stacked(sample), measure=True)

    def _set_gradients(self, weights: Array, bias: Array) -> None:
        for parameter, gradient in zip(self.parameters, (weights, bias), strict=True):
            parameter.gradient = gradient.reshape(parameter.value.shape)

    def fused_with(self, regions: Regions, codes: Codes) -> tuple[Array, Backward] | None:
        """Return ``forward`` of this stage and of sum regions, if the device has a quicker way."""
        mixer = self._backend.byte_mixer(self._stacked(codes), regions.weights)
        if mixer is None:
            return None
        pooled = mixer.pool(self.mean, self.scale, self.weights, self.bias)

        def backward(upstream: Array) -> None:
            weights, bias, for_regions = mixer.gradients(upstream.reshape(pooled.shape))
            weights -= self.mean[:, None] * bias
            weights *= self.scale[:, None]
            self._set_gradients(weights, bias)
            regions.set_gradients({"w": for_regions})

        return pooled.reshape(len(pooled), -1), backward

    def forward(self, codes: Codes) -> tuple[Codes, Backward]:
        codes = self._stacked(codes)
        backend, xp, n_mixed = self._backend, self._backend.xp, len(self.bias)
        n, (_, n_positions, n_channels) = len(codes.rows), codes.data.shape
        size = max(1, backend.block_bytes // (4 * n_positions * (n_channels + n_mixed)))
        mixed = xp.empty((n, n_positions, n_mixed), np.float32)

        def inputs(block: slice) -> Array:
            return self._inputs(replace(codes, rows=codes.rows[block]))

        def mix(block: slice) -> None:
            out = mixed[block].reshape(-1, n_mixed)
            xp.matmul(inputs(block), self.weights, out=out)
            out += self.bias
            xp.maximum(out, 0, out=out)

        def backward(upstream: Array) -> Array:
            downstream = xp.empty((n * self.passes_gradient, n_positions, n_channels), np.float32)

            def gradients(block: slice) -> tuple[Array, Array]:
                v, slopes = inputs(block), upstream[block].reshape(-1, n_mixed)
                slopes *= mixed[block].reshape(slopes.shape) > 0
                if self.passes_gradient:
                    out = downstream[block].reshape(v.shape)
                    xp.matmul(slopes, self.weights.T, out=out)
                    backend.standardise_gradient(v, out, 2, self.mean, self.scale, False)
                return v.T @ slopes, slopes.sum(axis=0)

            def total(parts: Iterable[tuple[Array, Array]]) -> tuple[Array, Array]:
                return reduce(lambda a, b: tuple(map(add, a, b)), parts)

            tasks = [
                spans(t.stop, size, t.start) for t in spans(n, max(size, -(-n // _MOST_TASKS)))
            ]
            self._set_gradients(
                *total(backend.map(lambda task: total(map(gradients, task)), tasks))
            )
            return self._unstacked(downstream) if self.passes_gradient else None

        backend.map(mix, spans(n, size))
        return Codes.plain(xp, mixed), backward
