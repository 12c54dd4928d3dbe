"""Decoding an image file into what a viewer shows, or what an instrument measured."""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from learnpool.backends import Array
from learnpool.errors import DataError

MOST_PIXELS = 80_000_000
MOST_VALUES = 4 * MOST_PIXELS

_ORIENTATION = 274
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "PPM", "TIFF", "JPEG2000", "AVIF")
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L")


def is_path(value: Any) -> bool:
    """Tell a path from an image."""
    return isinstance(value, str | os.PathLike)


def are_paths(X: Any) -> bool:
    """Tell a sequence of paths from an array of images."""
    if is_path(X):
        raise ValueError(
            f"X must be a list of paths, got the single path {str(X)!r}. For a folder of classes, "
            "use learnpool.datasets.load_image_folder."
        )
    if not (isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1) or not len(X):
        return False
    return is_path(next(iter(X)))


class _Picture:
    """A file that Pillow reads."""

    def __init__(self, file: Any) -> None:
        from PIL import Image

        Image.init()
        self._file = file
        self._image = image = Image.open(file, formats=[f for f in _FORMATS if f in Image.OPEN])
        self.shape = (image.height, image.width, 1)

    def orientation(self) -> Any:
        # Pillow turns a TIFF by itself.
        return 1 if self._image.format == "TIFF" else self._image.getexif().get(_ORIENTATION)

    def decode(self, least_side: int | None) -> Array:
        image = self._image
        if image.format == "PNG" and ";16" in str(image.tile):
            import imagecodecs  # Pillow would keep 8 bits of each colour.

            self._file.seek(0)
            pixels = np.atleast_3d(imagecodecs.png_decode(self._file.read()))
            return _over_white(pixels) if pixels.shape[2] in (2, 4) else pixels
        if image.mode in _DEEP_MODES:
            pixels = np.asarray(image)[..., None]
            return (
                pixels.astype(np.uint16) if image.format == "PPM" and image.mode == "I" else pixels
            )
        if least_side:
            image.draft(None, (least_side, least_side))
        if image.has_transparency_data:
            return _over_white(np.asarray(image.convert("RGBA")))
        return np.atleast_3d(np.asarray(image.convert("L" if image.mode in "1L" else "RGB")))


class _Stack:
    """A TIFF of any depth. Its samples, pages and planes all become bands."""

    def __init__(self, tiff: Any) -> None:
        self._series, self._page = tiff.series[0], tiff.series[0].keyframe
        shape, axes = self._series.shape, self._series.axes
        # An array (height, width, bands) that was written without naming its axes.
        unnamed = axes == "QYX" and shape[2] < min(shape[:2])
        self._plane = (0, 1) if unnamed else (axes.index("Y"), axes.index("X"))
        height, width = (shape[axis] for axis in self._plane)
        self.shape = (height, width, math.prod(shape) // (height * width))

    def orientation(self) -> Any:
        return self._page.tags.valueof(_ORIENTATION)

    def decode(self, least_side: int | None) -> Array:
        pixels = np.moveaxis(self._series.asarray(), self._plane, (0, 1)).reshape(self.shape)
        if pixels.dtype.kind == "c":
            raise ValueError("its pixels are complex numbers")
        if pixels.dtype.name in ("uint8", "uint16") and any(self._page.extrasamples[-1:]):
            # Many writers call any fourth band alpha. A real one is mostly clear or opaque.
            last = pixels[..., -1]
            if np.isin(last, (0, np.iinfo(last.dtype).max)).mean() > 0.5 and last.any():
                return _over_white(pixels)
        return pixels


def _over_white(pixels: Array) -> Array:
    white = np.iinfo(pixels.dtype).max
    opacity = pixels[..., -1:].astype(np.float32) / white
    return np.rint(white + opacity * (pixels[..., :-1] - np.float32(white))).astype(pixels.dtype)


def _reader(file: Any) -> _Picture | _Stack:
    if file.read(4) in _TIFF_SIGNATURES:
        import tifffile

        file.seek(0)
        tiff = tifffile.TiffFile(file)
        page, kinds = tiff.pages.first, tifffile.PHOTOMETRIC
        if page.photometric in (kinds.MINISBLACK, kinds.RGB) and page.bitspersample not in (
            1,
            2,
            4,
        ):
            return _Stack(tiff)
    file.seek(0)
    return _Picture(file)


@contextmanager
def _opened(path: Any) -> Iterator[_Picture | _Stack]:
    try:
        with Path(path).open("rb") as file:
            reader = _reader(file)
            height, width, bands = reader.shape
            if height * width > MOST_PIXELS or height * width * bands > MOST_VALUES:
                raise ValueError(
                    f"it has {width}x{height} pixels of {bands} band(s), and the limit is "
                    f"{MOST_PIXELS:,} pixels or {MOST_VALUES:,} values"
                )
            yield reader
    except MemoryError:
        raise
    except Exception as error:  # Every decoder fails in its own ways.
        reason = getattr(error, "strerror", None) or str(error).split(" <")[0] or repr(error)
        raise DataError(f"Cannot read the image {path}: {reason.rstrip('.')}.") from error


def image_sizes(paths: Any) -> Array:
    """Return each file's upright (height, width). Refuse what is no image, or past the limit."""
    from PIL import Image

    sizes = []
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        for path in paths:
            with _opened(path) as reader:
                sizes.append(reader.shape[1::-1] if _is_turned(reader) else reader.shape[:2])
    return np.array(sizes)


def _is_turned(reader: _Picture | _Stack) -> bool:
    return reader.orientation() in (5, 6, 7, 8)


def read_image(path: Any, least_side: int | None = None) -> Array:
    """Return upright pixels (height, width, bands), in the file's own type.

    Transparency shows white, and a grey picture has one band however it was stored. A large JPEG
    may be shrunk while it is decoded, to no less than ``least_side``.
    """
    with _opened(path) as reader:
        pixels, orientation = reader.decode(least_side), reader.orientation()
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinity. Fill those pixels in")
        pixels = pixels.swapaxes(0, 1) if _is_turned(reader) else pixels
    pixels = pixels[:: -1 if orientation in (3, 4, 7, 8) else 1]
    pixels = pixels[:, :: -1 if orientation in (2, 3, 6, 7) else 1]
    grey = pixels.shape[2] == 3 and all((p == p[..., :1]).all() for p in (pixels[::16], pixels))
    return pixels[..., :1] if grey else pixels
