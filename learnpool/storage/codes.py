"""The one way in which training and prediction read codes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from learnpool.backends import Array, Backend, Codes, spans, to_numpy
from learnpool.storage.budget import Budget, Needs
from learnpool.storage.tables import ArrayTable, Table

LEVELS = 255
# Room above the sample's largest code, for the larger ones in the rest of the data.
_HEADROOM = 1.5
# An image's extreme counts as an outlier this many times farther out than the 95th percentile.
_OUTLIER_FACTOR = 8
_SAMPLE_BYTES = 1 << 27


def _robust_reach(excursions: Array) -> Array:
    """Return each channel's largest excursion (images, channels), short of gross outliers."""
    usual = np.quantile(excursions, 0.95, axis=0, method="lower")
    largest = excursions.max(axis=0)
    return np.where(usual > 0, np.minimum(largest, _OUTLIER_FACTOR * usual), largest).clip(0)


@dataclass(frozen=True, eq=False)
class CodeScale:
    """Brings each channel to about [0, 1], as ``(u - floor) / span``.

    If ``rounded``, a code is kept as one byte: 255 times the square root of that value, clipped.
    """

    floor: Array
    span: Array
    rounded: bool

    @staticmethod
    def sample_size(map_shape: tuple[int, ...]) -> int:
        """Return the number of maps to learn from."""
        return int(np.clip(_SAMPLE_BYTES // (4 * math.prod(map_shape)), 16, 1024))

    @classmethod
    def learn(cls, maps: Array, rounded: bool, partners: Array = None) -> "CodeScale":
        """Measure each channel of a sample of maps. Each shares its scale with any partner."""
        lows = to_numpy(maps.min(axis=(1, 2))).astype(np.float64)
        highs = to_numpy(maps.max(axis=(1, 2))).astype(np.float64)
        if partners is not None:
            lows, highs = (np.concatenate([a, a[:, partners]]) for a in (lows, highs))
        centre = np.median(lows, axis=0)
        below, above = _robust_reach(centre - lows), _robust_reach(highs - centre)
        floor = centre - below * (_HEADROOM if rounded else 1)
        # Codes that start near zero keep zero exact.
        floor[(centre >= below) & (centre - below <= above / 4)] = 0
        span = centre + _HEADROOM * above - floor
        # A channel that the sample hardly shows is given the range of its fellows.
        seen = ((highs != centre) | (lows != centre)).mean(axis=0) > 0.05
        span[~seen] = np.maximum(span[~seen], np.median(span[seen]) if seen.any() else 0)
        span[span < 1e-30] = 1
        return cls(floor.astype(np.float32), span.astype(np.float32), rounded)

    @classmethod
    def identity(cls, n_channels: int) -> "CodeScale":
        """Return the scale that changes nothing."""
        return cls(np.zeros(n_channels, np.float32), np.ones(n_channels, np.float32), False)

    def check(self, n_channels: int) -> None:
        """Refuse a scale that is not one for ``n_channels``."""
        if not self.floor.shape == self.span.shape == (n_channels,) or not self.span.min() > 0:
            raise ValueError(f"The scale of the codes does not fit {n_channels} channels.")

    def select(self, channels: Array) -> "CodeScale":
        """Return the scale of some channels. A channel of -1 is padding, which always reads 0."""
        span = np.where(channels < 0, np.float32(np.inf), self.span[channels])
        return replace(self, floor=self.floor[channels], span=span)


class CodeReader:
    """A ``CodeScale`` on a device."""

    def __init__(self, backend: Backend, scale: CodeScale) -> None:
        self._backend, self._rounded = backend, scale.rounded
        self._floor = backend.asarray(scale.floor, np.float32)
        self._levels_per_unit = backend.asarray(LEVELS**2 / scale.span, np.float32)
        gain = np.isfinite(scale.span) / LEVELS**2 if scale.rounded else 1 / scale.span
        self._gain = backend.asarray(gain, np.float32)

    def compact(self, maps: Array) -> Array:
        """Return maps on the device as a store keeps them."""
        maps = self._backend.asarray(maps, np.float32)
        if not self._rounded:
            return maps
        return self._backend.round_codes(maps, self._floor, self._levels_per_unit)

    def codes(self, compact: Array, rows: Array = None) -> Codes:
        """Name some ``rows`` of compact maps for the kernels, or all of them."""
        rows = self._backend.first_rows(len(compact)) if rows is None else rows
        flat = compact.reshape(len(compact), -1, compact.shape[-1])
        return Codes(flat, rows, self._floor, self._gain)


@dataclass(frozen=True)
class CodeStore:
    """Maps (n, rows, cols, channels) in a table, read by images and channels.

    ``compact`` says that the table holds what ``CodeReader.compact`` returns. Otherwise it holds a
    user's maps, of any type and layout.
    """

    table: Table
    scale: CodeScale
    compact: bool
    channels: Array = None

    @classmethod
    def of_array(cls, maps: Array, scale: CodeScale) -> "CodeStore":
        """Return a store that reads a user's maps where they are."""
        return cls(ArrayTable(maps), scale, compact=False)

    @property
    def map_shape(self) -> tuple[int, int, int]:
        """The rows, columns and channels that a reader gets."""
        return self.table.shape[1], self.table.shape[2], len(self.scale.span)

    def select(self, channels: Array) -> "CodeStore":
        """Return a view of some channels. A channel of -1 is padding."""
        if np.array_equal(channels, np.arange(self.table.shape[3])):
            return self
        return replace(self, scale=self.scale.select(channels), channels=np.maximum(channels, 0))

    def extract(self, groups: Array) -> list["CodeStore"]:
        """Copy each row of ``groups`` of channels to a store of its own, in one sweep."""
        n, rows, cols, _ = self.table.shape
        views = [self.select(group) for group in groups]
        copies = [np.empty((n, rows, cols, len(group)), self.table.dtype) for group in groups]
        for block in spans(n, self.block_size()):
            maps = to_numpy(self.table.read(block))
            for group, copy in zip(np.maximum(groups, 0), copies, strict=True):
                adjacent = (np.diff(group) == 1).all()
                copy[block] = (
                    maps[..., group[0] : group[-1] + 1] if adjacent else maps.take(group, 3)
                )
        return [
            replace(view, table=ArrayTable(copy), channels=None)
            for view, copy in zip(views, copies, strict=True)
        ]

    def block_size(self, backend: Backend | None = None) -> int:
        """Return how many images to read at a time when their order does not matter."""
        block_bytes = max(backend.block_bytes if backend else 0, 1 << 25)
        map_bytes = self.table.dtype.itemsize * math.prod(self.table.shape[1:])
        return int(np.clip(block_bytes // map_bytes, 1, max(256, block_bytes >> 17)))

    def batches(self, backend: Backend, order: Array, parts: list[slice]) -> Iterator[Codes]:
        """Yield the codes of the images ``order[part]`` for each part."""
        reader, array = CodeReader(backend, self.scale), self.table.array
        ready = self.compact or (self.table.dtype == np.float32 and not self.scale.rounded)
        resident = backend.holds(array)
        in_place = resident and ready and array.flags.c_contiguous and self.channels is None
        order = backend.asarray(order, np.int64) if resident else order
        channels = None if self.channels is None else backend.asarray(self.channels)
        for part in parts:
            if in_place:
                yield reader.codes(array, order[part])
                continue
            maps = backend.asarray(self.table.read(order[part]))
            maps = maps if channels is None else backend.asarray(maps.take(channels, axis=3))
            yield reader.codes(maps if ready else reader.compact(maps))


@contextmanager
def store_of_maps(
    backend: Backend, budget: Budget, maps: Array, scale: CodeScale, later: Needs
) -> Iterator[CodeStore]:
    """Yield a store of a user's maps for training, moved to the GPU once if they fit there."""
    if backend.holds(maps) or maps.nbytes + sum(later) > budget.free_on_device:
        yield CodeStore.of_array(maps, scale)
        return
    with budget.table(maps.shape, maps.dtype, later) as table:
        store = CodeStore(table, scale, compact=False)
        for block in spans(len(maps), store.block_size(backend)):
            table.write(block.start, backend.asarray(maps[block]))
        yield store
