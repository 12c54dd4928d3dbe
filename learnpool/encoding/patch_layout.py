"""Where the patches of an image lie, at each of its scales."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from learnpool._utils.validation import check_count, check_pair, choose_part
from learnpool.backends import Array, Backend
from learnpool.backends.base import Pair
from learnpool.encoding.descriptors import DESCRIPTORS, Descriptor, Pixels
from learnpool.encoding.geometry import area_shares, footprints, resampled

# Whitening takes time in the cube of a patch's length, and memory in its square.
_LONGEST_PATCH = 8192
_LARGEST_SCALE = 8


class PatchLayout(NamedTuple):
    """Patches of ``size`` descriptors, in images of ``shape`` that are resized to ``sizes``."""

    shape: tuple[int, ...]
    sizes: list[tuple[int, ...]]
    descriptor: Descriptor
    size: Pair
    stride: int

    @classmethod
    def of(cls, encoder: Any, shape: tuple[int, ...]) -> Self:
        """Check a ``PatchEncoder``'s parameters against images (height, width, bands)."""
        check_count("stride", encoder.stride)
        scales = np.atleast_1d(encoder.scales)
        numbers = scales.ndim == 1 and scales.size and scales.dtype.kind in "iuf"
        if not (numbers and 0 < scales.min() <= scales.max() <= _LARGEST_SCALE):
            raise ValueError(
                f"scales must be numbers above 0 and up to {_LARGEST_SCALE}: {encoder.scales!r}."
            )
        sizes = [tuple(round(scale * side) for side in shape[:2]) for scale in scales.tolist()]
        descriptor = choose_part("descriptor", encoder.descriptor, Descriptor, DESCRIPTORS)
        size = check_pair("patch_size", encoder.patch_size)
        return cls(tuple(shape), sizes, descriptor, size, int(encoder.stride))

    def check(self, setting: str) -> None:
        """Refuse images that have no such patches, which a user asked for by ``setting``."""
        (height, width, bands), (tall, wide) = self.shape, self.extent
        if height <= 4 < min(width, bands) and (
            height in (1, 3) or height < tall or width == bands
        ):
            raise ValueError(
                f"Images of shape {self.shape} look channels-first. They must be "
                "(n, height, width, channels): use numpy.moveaxis(X, 1, -1)."
            )
        if min(self.fewest_positions) < 1:
            scaled = "" if self.unscaled else " at their smallest scale"
            raise ValueError(
                f"Images of {height}x{width} pixels are smaller than a patch{scaled}: {setting} "
                f"needs at least {tall}x{wide}. If they are channels-first, use "
                "numpy.moveaxis(X, 1, -1)."
            )
        if not 2 <= self.length <= _LONGEST_PATCH:
            raise ValueError(
                f"A patch must hold 2 to {_LONGEST_PATCH} values, but {setting} with {bands} bands "
                f"gives {self.length}. Bands are the last axis: for channels-first images use "
                "numpy.moveaxis(X, 1, -1)."
            )

    @property
    def unscaled(self) -> bool:
        """Whether images are read at their own size alone."""
        return self.sizes == [self.shape[:2]]

    @property
    def length(self) -> int:
        """The number of values in a patch."""
        return math.prod(self.size) * self.descriptor.n_bands(self.shape[2])

    @property
    def extent(self) -> tuple[int, ...]:
        """A patch's height and width, in pixels of its scale."""
        extent, step = self.descriptor.geometry
        return tuple(extent + (side - 1) * step for side in self.size)

    @property
    def step(self) -> int:
        """The pixels from one patch to the next."""
        return self.stride * self.descriptor.geometry[1]

    @property
    def positions(self) -> list[tuple[int, ...]]:
        """The rows and columns of patches at each scale."""
        counts = (np.subtract(self.sizes, self.extent) // self.step + 1).tolist()
        return list(map(tuple, counts))

    @property
    def fewest_positions(self) -> tuple[int, ...]:
        """Those at the smallest scale."""
        return min(self.positions)

    @property
    def mirrors_exactly(self) -> bool:
        """Whether a mirror image's patches are the mirrored patches."""
        ends_at_edge = all((width - self.size[1]) % self.stride == 0 for _, width in self.sizes)
        return self.descriptor == Pixels() and ends_at_edge

    def described(self, backend: Backend, pixels: Array) -> Iterator[Array]:
        """Yield the descriptors (n, rows, cols, bands) at each scale, of pixels in 0 to 255."""
        source = self.descriptor.source(pixels)
        for size in self.sizes:
            yield self.descriptor.describe(backend, resampled(source, size))

    def footprints(self, grid: tuple[int, ...]) -> tuple[Array, Array]:
        """Return (rows, height) and (cols, width): how the cells cover the pixels."""

        def along(axis: int) -> Array:
            each = [
                footprints(size[axis], self.extent[axis], self.step, grid[axis])
                @ area_shares(self.shape[axis], size[axis]).T
                for size in self.sizes
            ]
            return np.mean(each, axis=0).astype(np.float32)

        return along(0), along(1)
