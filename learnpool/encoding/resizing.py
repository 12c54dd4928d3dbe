"""Bringing image files of any size, depth and colour mode into one array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from learnpool._utils.progress import Advance, ignore
from learnpool._utils.validation import check_count, check_pair
from learnpool.backends import Array, Backend, to_numpy
from learnpool.datasets.image_files import image_sizes, read_image
from learnpool.errors import DataError
from learnpool.storage.budget import usable_memory
from learnpool.storage.tables import format_size

AUTOMATIC_PIXELS = 256 * 256
"""Larger images are shrunk to about this area, unless a size is given."""

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BYTE_TO_WORD = 257
_TWELVE_BITS = 4095
# A JPEG is decoded to no less than this many times the size that is wanted.
_DRAFT_MARGIN = 4


def choose_size(sizes: Array, image_size: Any) -> tuple[int, int]:
    """Return ``image_size`` as (height, width). One number is a typical image's longer side."""
    if isinstance(image_size, tuple | list):
        return check_pair("image_size", image_size)
    usual = np.quantile(sizes, 0.5, axis=0, method="lower")
    factor = min(1.0, (AUTOMATIC_PIXELS / usual.prod()) ** 0.5)
    if image_size != "auto":
        check_count("image_size, unless 'auto' or (height, width),", image_size)
        factor = image_size / usual.max()
    return check_pair("image_size", np.rint(usual * factor).clip(1).astype(int))


def _resize(pixels: Array, size: tuple[int, ...]) -> Array:
    if pixels.shape[:2] == size:
        return pixels.astype(np.float32)
    bands = (Image.fromarray(band.astype(np.float32)) for band in np.moveaxis(pixels, 2, 0))
    return np.dstack(
        [np.asarray(b.resize((size[1], size[0]), Image.Resampling.BILINEAR)) for b in bands]
    )


def _is_shallow(pixels: Array) -> bool:
    """Tell whether 16 bits hold at most 12, and not a dark picture of 8 that was widened."""
    words = pixels.dtype.name == "uint16"
    return bool(words and pixels.max() <= _TWELVE_BITS and (pixels % _BYTE_TO_WORD).any())


@dataclass(frozen=True, eq=False)
class _Resized:
    """``depth`` is 8 or 16 for ordinary pictures, which are then uint16, and otherwise 0."""

    name: str
    pixels: Array
    depth: int
    shallow: bool

    @classmethod
    def of(cls, name: Any, pixels: Array, size: tuple[int, ...]) -> "_Resized":
        depth = {"uint8": 8, "uint16": 16}.get(pixels.dtype.name, 0)
        resized = _resize(pixels * np.float32(_BYTE_TO_WORD) if depth == 8 else pixels, size)
        resized = np.rint(resized).astype(np.uint16) if depth else resized
        return cls(str(name), resized, depth, _is_shallow(pixels))


def _read(
    backend: Backend, paths: Sequence[Any], shape: tuple[int, ...], advance: Advance
) -> list[_Resized]:
    """``shape`` is (height, width), and then the bands if they are known."""
    size, bands = shape[:2], shape[2] if shape[2:] else None

    def read(path: Any) -> _Resized:
        image = _Resized.of(path, read_image(path, _DRAFT_MARGIN * max(size), bands), size)
        advance(1)
        return image

    first = read(paths[0])
    n_bytes = 2 * len(paths) * first.pixels.nbytes
    if n_bytes > 1 << 27 and n_bytes > usable_memory():
        raise MemoryError(
            f"Reading {len(paths):,} images at {size[1]}x{size[0]} pixels takes "
            f"{format_size(n_bytes)}, but {format_size(usable_memory())} are free. Lower "
            "image_size (--size)."
        )
    return [first, *backend.map_on_host(read, paths[1:])]


@dataclass(frozen=True)
class ImageFormat:
    """What every image is stretched and converted to.

    ``kind`` says what the numbers mean. Under "8-bit" and "16-bit", both depths span 0 to 65535,
    and under "bytes" 0 to 255. "measured" files, of floats or wide integers, and "raw" files, of
    any type, keep their own values.
    """

    shape: tuple[int, ...]
    kind: str

    @classmethod
    def learn(
        cls, backend: Backend, paths: Sequence[Any], image_size: Any, advance: Advance
    ) -> tuple["ImageFormat", Array]:
        """Return the format that suits some files, and their images in it."""
        size = choose_size(image_sizes(paths), image_size)
        images = _read(backend, paths, size, advance)
        depths, bands = [i.depth for i in images], [i.pixels.shape[2] for i in images]
        kind = "measured" if np.median(depths) == 0 else "8-bit" if 8 in depths else "16-bit"
        usual = int(np.bincount(bands).argmax())
        learned = cls((*size, 3 if usual == 1 and 3 in bands else usual), kind)
        # Whether a TIFF's band is alpha is best told from the files beside it.
        if odd := [i for i, n in enumerate(bands) if n != usual and {n, usual} != {1, 3}]:
            again = _read(backend, [paths[i] for i in odd], learned.shape, ignore)
            for index, image in zip(odd, again, strict=True):
                images[index] = image
        return learned, learned._stack(images)

    def read(self, backend: Backend, paths: Sequence[Any], advance: Advance) -> Array:
        """Return the images of some files."""
        image_sizes(paths)
        return self._stack(_read(backend, paths, self.shape, advance))

    def conform(self, images: Array) -> Array:
        """Return checked arrays as if they had been read from files."""
        height, width, bands = images.shape[1:]
        if (
            bands == 1
            and (height, width) != self.shape[:2]
            and width in (1, 2, 3, 4, self.shape[2])
        ):
            raise ValueError(
                f"X of shape {images.shape[:3]} looks like one image of {width} band(s), not like "
                f"{len(images)} grey images. Pass a single image as X[None]."
            )
        if height in (1, 3, self.shape[2]) and bands not in (1, 3, self.shape[2]):
            raise ValueError(
                f"X of shape {images.shape} has {bands} bands, but the training images have "
                f"{self.shape[2]}. If it is channels-first, use numpy.moveaxis(X, 1, -1)."
            )
        if images.shape[1:] == self.shape and (
            self.kind == "measured" or (images.dtype == np.uint16 and self.kind == "16-bit")
        ):
            return images
        numbered = enumerate(to_numpy(images))
        try:
            return self._stack([_Resized.of(f"X[{i}]", x, self.shape[:2]) for i, x in numbered])
        except DataError as error:  # No file is at fault.
            raise ValueError(str(error)) from None

    def _stack(self, images: list[_Resized]) -> Array:
        dtype = {"bytes": np.uint8, "measured": np.float32, "raw": np.float32}.get(self.kind)
        out = np.empty((len(images), *self.shape), dtype or np.uint16)
        for index, image in enumerate(images):
            out[index] = self._convert(image)
        return out

    def _convert(self, image: _Resized) -> Array:
        pixels, bands = image.pixels, image.pixels.shape[2]
        if bands != self.shape[2] and {bands, self.shape[2]} != {1, 3}:
            raise DataError(
                f"{image.name} has {bands} band(s), but the training images have {self.shape[2]}."
            )
        if self.kind != "raw" and (self.kind == "measured") != (image.depth == 0):
            kinds = ("floats or wide integers", "8 or 16 bits")
            raise DataError(
                f"{image.name} holds {kinds[image.depth > 0]} and the training images hold "
                f"{kinds[not image.depth]}, so no scale fits both. Convert them to one type."
            )
        if image.shallow and self.kind in ("8-bit", "bytes"):
            raise DataError(
                f"{image.name} has 16 bits but uses at most 12, so its scale beside the 8-bit "
                "training images is unknown. Convert all images to one depth, such as uint8."
            )
        pixels = (pixels @ _LUMA)[..., None] if bands > self.shape[2] else pixels
        if self.kind == "bytes" or (self.kind == "raw" and image.depth == 8):
            pixels = pixels / _BYTE_TO_WORD
        whole = pixels.dtype.kind == "u" or self.kind in ("raw", "measured")
        return pixels if whole else np.rint(pixels)
