"""Bringing images of any size, depth and colour mode into one format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from learnpool import tuning
from learnpool._utils.validation import check_choice, check_count, check_pair
from learnpool.backends import Array, Backend, to_numpy
from learnpool.datasets.image_files import read_image
from learnpool.encoding.pixels import LUMA, PixelScale
from learnpool.errors import DataError

_BYTE_TO_WORD = 257
_TWELVE_BITS = 4095
# A JPEG is decoded to no less than this many times the size that is wanted.
_DRAFT_MARGIN = 4
# Padded images get the height that this share of them needs, and likewise the width.
_ROOMY = 0.8


def choose_size(
    sizes: Array, image_size: Any, aspect: Any, usual_side: int
) -> tuple[tuple[int, int], bool]:
    """Return the (height, width) for files of these sizes, and whether they keep their shapes.

    One number as ``image_size`` is the longer side. "auto" stays within ``usual_side`` squared.
    """
    check_choice("aspect", aspect, ("auto", "stretch", "keep"))
    if isinstance(image_size, tuple | list):
        return check_pair("image_size", image_size), aspect == "keep"
    narrow, wide = np.quantile(np.log(sizes[:, 1] / sizes[:, 0]), [0.1, 0.9])
    padded = bool(wide - narrow > tuning.VARIED_ASPECTS) if aspect == "auto" else aspect == "keep"
    usual, longer = np.quantile(sizes, 0.5, axis=0, method="lower"), sizes.max(axis=1)
    if padded:
        usual = np.median(longer) * np.quantile(sizes / longer[:, None], _ROOMY, axis=0)
    factor = min(1.0, usual_side / usual.prod() ** 0.5)
    if image_size != "auto":
        check_count("image_size, unless 'auto' or (height, width),", image_size)
        factor = image_size / usual.max()
    return check_pair("image_size", np.rint(usual * factor).clip(1).astype(int)), padded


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
class Resized:
    """``depth`` is 8 or 16 for ordinary pictures, which are then uint16, and otherwise 0."""

    name: str
    pixels: Array
    depth: int
    shallow: bool


@dataclass(frozen=True)
class ImageFormat:
    """What every image is resized and converted to.

    ``kind`` says what the numbers mean. Under "8-bit" and "16-bit", both depths span 0 to 65535,
    and under "bytes" 0 to 255. "measured" files, of floats or wide integers, and "raw" files, of
    any type, keep their own values. An image is stretched, or else ``padded`` with its own edges.
    """

    shape: tuple[int, ...]
    kind: str
    padded: bool = False

    @classmethod
    def like(cls, shape: tuple[int, ...], scale: PixelScale | None) -> "ImageFormat":
        """Return the format in which files resemble the arrays that a model was fitted on."""
        return cls(shape, "bytes" if scale and scale.dtype == "uint8" else "raw")

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the converted images."""
        return np.dtype({"bytes": "u1", "measured": "f4", "raw": "f4"}.get(self.kind, "u2"))

    def margins(self, size: tuple[int, ...]) -> Array:
        """Return the padding before and after the rows, and the columns, of such an image."""
        room = np.array(self.shape[:2])
        spare = self.padded * (room - np.rint(min(room / size) * np.array(size)).clip(1))
        return np.column_stack([spare // 2, spare - spare // 2]).astype(int)

    def resize(self, name: Any, pixels: Array) -> Resized:
        """Bring an image (height, width, bands) to this size."""
        depth = {"uint8": 8, "uint16": 16}.get(pixels.dtype.name, 0)
        margins = self.margins(pixels.shape[:2])
        size = tuple((self.shape[:2] - margins.sum(axis=1)).tolist())
        resized = _resize(pixels * np.float32(_BYTE_TO_WORD) if depth == 8 else pixels, size)
        resized = np.rint(resized).astype(np.uint16) if depth else resized
        resized = np.pad(resized, [*margins, (0, 0)], "edge") if margins.any() else resized
        return Resized(str(name), resized, depth, _is_shallow(pixels))

    def open(self, path: Any) -> Resized:
        """Read a file at this size. While ``shape`` has no bands, the file tells its own."""
        least_side = _DRAFT_MARGIN * max(self.shape[:2])
        return self.resize(path, read_image(path, least_side, *self.shape[2:]))

    def read(self, backend: Backend, paths: Sequence[Any]) -> Array:
        """Return the images of some files, whose ``image_sizes`` have been checked."""
        return self.stack(backend.map_on_host(self.open, paths))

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
            return self.stack([self.resize(f"X[{i}]", x) for i, x in numbered])
        except DataError as error:  # No file is at fault.
            raise ValueError(str(error)) from None

    def stack(self, images: list[Resized]) -> Array:
        """Convert images to one array, or refuse one that has no place in it."""
        out = np.empty((len(images), *self.shape), self.dtype)
        for index, image in enumerate(images):
            out[index] = self._convert(image)
        return out

    def _convert(self, image: Resized) -> Array:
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
        pixels = (pixels @ LUMA)[..., None] if bands > self.shape[2] else pixels
        if self.kind == "bytes" or (self.kind == "raw" and image.depth == 8):
            pixels = pixels / _BYTE_TO_WORD
        whole = pixels.dtype.kind == "u" or self.kind in ("raw", "measured")
        return pixels if whole else np.rint(pixels)
