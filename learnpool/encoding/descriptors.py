"""What patches are cut from: the pixels, or a dense map of gradient descriptors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from learnpool import tuning
from learnpool._utils.validation import check_count
from learnpool.backends import Array, Backend, namespace, to_numpy
from learnpool.encoding.geometry import filtered
from learnpool.encoding.pixels import LUMA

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


@lru_cache(maxsize=64)
def cell_weights(side: int, cell: int) -> Array:
    """Return (cells, side): the share that each pixel has in each cell."""
    offsets = np.arange(side) + 0.5 - cell * np.arange(1, side // cell)[:, None]
    return (np.maximum(cell - np.abs(offsets), 0) / cell**2).astype(np.float32)


def grey_mixture(n_bands: int) -> Array:
    """Return each band's share in the brightness."""
    return LUMA if n_bands == 3 else np.full(n_bands, 1 / n_bands, np.float32)


class Descriptor(ABC):
    """Describes windows of ``extent`` pixels, ``step`` pixels apart."""

    @property
    @abstractmethod
    def geometry(self) -> tuple[int, int]:
        """``extent`` and ``step``."""

    @abstractmethod
    def n_bands(self, image_bands: int) -> int:
        """Return the length of one descriptor."""

    def source(self, pixels: Array) -> Array:
        """Return what is resized and described, of float32 images in 0 to 255."""
        return pixels

    @abstractmethod
    def describe(self, backend: Backend, pixels: Array) -> Array:
        """From such a ``source`` to maps (n, rows, cols, bands), both on the device."""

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
class Gradients(Descriptor):
    """The roots of the brightness gradient in eight directions, over cells ``cell`` pixels apart.

    A patch of 4x4 of them is much like a SIFT descriptor.
    """

    cell: int = 4

    def __post_init__(self) -> None:
        check_count("cell", self.cell)

    @property
    def geometry(self) -> tuple[int, int]:
        return 2 * self.cell, self.cell

    def n_bands(self, image_bands: int) -> int:
        return 8

    def source(self, pixels: Array) -> Array:
        if (bands := pixels.shape[3]) == 1:
            return pixels
        grey = pixels.reshape(-1, bands) @ namespace(pixels).asarray(grey_mixture(bands))
        return grey.reshape(*pixels.shape[:3], 1)

    def describe(self, backend: Backend, pixels: Array) -> Array:
        xp, grey = backend.xp, pixels[..., 0]
        n, height, width = grey.shape
        x, y = xp.zeros((2, *grey.shape), np.float32)
        x[:, :, 1:-1], y[:, 1:-1] = grey[:, :, 2:] - grey[:, :, :-2], grey[:, 2:] - grey[:, :-2]
        # A gradient is the sum of a vector along an axis and one along a diagonal.
        left, up, wide, tall = -x, -y, xp.abs(x), xp.abs(y)
        planes = xp.empty((8, *grey.shape), np.float32)
        for index, (a, b) in enumerate(((x, tall), (y, wide), (left, tall), (up, wide))):
            xp.subtract(a, b, out=planes[2 * index])
        for index, (a, b) in enumerate(((x, y), (left, y), (left, up), (x, up))):
            xp.minimum(a, b, out=planes[2 * index + 1])
        xp.maximum(planes, xp.zeros_like(x), out=planes)
        weights = (cell_weights(side, self.cell) for side in (height, width))
        cells = filtered(planes.reshape(-1, height, width, 1), *weights)
        cells = cells.reshape(8, n, *cells.shape[1:3])
        cells[1::2] *= 2**0.5
        return backend.asarray(xp.sqrt(tuning.GRADIENT_GAIN * cells).transpose(1, 2, 3, 0))

    def draw(self, patches: Array) -> Array:
        return _stars(patches, np.pi * np.arange(8) / 4)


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


DESCRIPTORS: dict[str, type[Descriptor]] = {
    "pixels": Pixels,
    "gradients": Gradients,
    "hog": HOG,
    "daisy": DAISY,
}
