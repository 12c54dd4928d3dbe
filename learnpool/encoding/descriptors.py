"""What patches are cut from: the pixels, or a dense map of gradient descriptors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from learnpool._utils.validation import check_count
from learnpool.backends import Array, Backend, to_numpy

# Brings unit-length descriptors to the contrast of pixels, for which the constants hold.
_GAIN = 255


def _stars(histograms: Array, angles: Array) -> Array:
    """Draw (n, rows, cols, bins) as cells of lines, each across its bin's gradient."""
    y, x = np.mgrid[-3:4, -3:4]
    distances = x * np.cos(angles)[:, None, None] + y * np.sin(angles)[:, None, None]
    lines = np.maximum(0, 1 - 1.3 * np.abs(distances)) * np.minimum(np.hypot(x, y), 2)
    centred = histograms - histograms.mean(axis=3, keepdims=True)
    cells = np.einsum("nrcb,byx->nrycx", np.maximum(centred, 0), lines)
    pictures = cells.reshape(len(cells), cells.shape[1] * len(y), -1, 1)
    return pictures - pictures.max(axis=(1, 2), keepdims=True) / 2


class Descriptor(ABC):
    """Describes windows of ``extent`` pixels, ``step`` pixels apart."""

    @property
    @abstractmethod
    def geometry(self) -> tuple[int, int]:
        """``extent`` and ``step``."""

    @abstractmethod
    def n_bands(self, image_bands: int) -> int:
        """Return the length of one descriptor."""

    @abstractmethod
    def describe(self, backend: Backend, pixels: Array) -> Array:
        """From float32 images in 0 to 255 to maps (n, rows, cols, bands), both on the device."""

    def draw(self, patches: Array) -> Array:
        """Return signed pictures (n, height, width, bands) of patches of descriptors."""
        return patches

    def shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of one image's map."""
        extent, step = self.geometry
        rows, cols = ((side - extent) // step + 1 for side in image_shape[:2])
        return rows, cols, self.n_bands(image_shape[2])


@dataclass(frozen=True)
class Pixels(Descriptor):
    """The image itself."""

    @property
    def geometry(self) -> tuple[int, int]:
        return 1, 1

    def n_bands(self, image_bands: int) -> int:
        return image_bands

    def describe(self, backend: Backend, pixels: Array) -> Array:
        return pixels


@dataclass(frozen=True)
class HOG(Descriptor):
    """scikit-image's histograms of oriented gradients, in normalised blocks of 2x2 cells."""

    cell: int = 8
    orientations: int = 9

    def __post_init__(self) -> None:
        check_count("cell", self.cell)
        check_count("orientations", self.orientations)

    @property
    def geometry(self) -> tuple[int, int]:
        return 2 * self.cell, self.cell

    def n_bands(self, image_bands: int) -> int:
        return 4 * self.orientations

    def describe(self, backend: Backend, pixels: Array) -> Array:
        from skimage.feature import hog

        cells = (self.cell, self.cell)
        maps = [
            hog(image, self.orientations, cells, (2, 2), feature_vector=False, channel_axis=2)
            for image in to_numpy(pixels)
        ]
        blocks = backend.asarray(_GAIN * np.stack(maps), np.float32)
        return blocks.reshape(*blocks.shape[:3], -1)

    def draw(self, patches: Array) -> Array:
        n, rows, cols, _ = patches.shape
        blocks = patches.reshape(n, rows, cols, 2, 2, -1)
        cells = np.zeros((n, rows + 1, cols + 1, self.orientations))
        for down, right in np.ndindex(2, 2):
            cells[:, down : down + rows, right : right + cols] += blocks[:, :, :, down, right]
        return _stars(cells, np.pi * (np.arange(self.orientations) + 0.5) / self.orientations)


@dataclass(frozen=True)
class DAISY(Descriptor):
    """scikit-image's DAISY of the bands' mean: eight orientations at a centre and on one ring."""

    step: int = 4
    radius: int = 6
    histograms: int = 6

    def __post_init__(self) -> None:
        for name in ("step", "radius", "histograms"):
            check_count(name, getattr(self, name))

    @property
    def geometry(self) -> tuple[int, int]:
        return 2 * self.radius + 1, self.step

    def n_bands(self, image_bands: int) -> int:
        return 8 * (1 + self.histograms)

    def describe(self, backend: Backend, pixels: Array) -> Array:
        from skimage.feature import daisy

        maps = [
            daisy(image, self.step, self.radius, 1, self.histograms, 8, normalization="l1")
            for image in to_numpy(pixels).mean(axis=3)
        ]
        return backend.asarray(_GAIN * np.sqrt(np.stack(maps)), np.float32)

    def draw(self, patches: Array) -> Array:
        pooled = patches.reshape(*patches.shape[:3], -1, 8).mean(axis=3)
        return _stars(pooled, np.pi * np.arange(8) / 4)


DESCRIPTORS: dict[str, type[Descriptor]] = {"pixels": Pixels, "hog": HOG, "daisy": DAISY}
