"""Decoding an image file into what a viewer shows, or what an instrument measured."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.sparse import issparse

from learnpool.backends import Array, to_numpy
from learnpool.datasets.pictures import Picture
from learnpool.datasets.tiffs import SIGNATURES, Tiff
from learnpool.errors import DataError


def is_file(value: Any) -> bool:
    """Tell a path or a Pillow image from an array."""
    return isinstance(value, str | os.PathLike | Image.Image)


def as_files(X: Any) -> Array:
    """Return a sequence or a table's column of files as an array (n,), and None for other ``X``."""
    if isinstance(X, Image.Image):
        raise ValueError("X must be a list of paths or images. Pass a single image as [image].")
    if is_file(X):
        raise ValueError(
            f"X must be a list of paths or images, got the single path {str(X)!r}. For a folder of "
            "classes, use learnpool.datasets.load_image_folder."
        )
    shape = (len(X),) if isinstance(X, list | tuple) else tuple(getattr(X, "shape", ()))
    if hasattr(X, "columns") and shape[0] and shape[1] > 1 and any(map(is_file, to_numpy(X)[0])):
        raise ValueError(f"X must be the column of paths alone, but has {list(X.columns)}.")
    if not (shape and shape[0] and shape[1:] in ((), (1,))) or issparse(X):
        return None
    items = X if len(shape) == 1 else to_numpy(X)[:, 0]
    if not is_file(next(iter(items))):
        return None
    if (odd := next((i for i, item in enumerate(items) if not is_file(item)), None)) is not None:
        raise ValueError(f"X holds files, but its entry {odd} is {list(items)[odd]!r}.")
    return np.fromiter(items, object, len(items))


@contextmanager
def _opened(path: Any) -> Iterator[Picture | Tiff]:
    try:
        if isinstance(path, Image.Image):
            yield Picture(path)
            return
        with Path(path).open("rb") as file:
            is_tiff = file.read(4) in SIGNATURES
            file.seek(0)
            yield Tiff(file) if is_tiff else Picture(file)
    except MemoryError:
        raise
    except Exception as error:  # Every decoder fails in its own ways.
        reason = getattr(error, "strerror", None) or str(error).split(" <")[0] or repr(error)
        raise DataError(f"Cannot read the image {path}: {reason.rstrip('.')}.") from error


def image_sizes(paths: Any) -> Array:
    """Return each file's upright (height, width). Refuse what is no image, or past the limit."""
    sizes = []
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        for path in paths:
            with _opened(path) as reader:
                sizes.append(reader.size)
    return np.array(sizes)


def read_image(path: Any, least_side: int | None = None, bands: int | None = None) -> Array:
    """Return upright pixels (height, width, bands), in the file's own type.

    Transparency shows white, and a grey picture has one band however it was stored. A large JPEG
    may be shrunk while it is decoded, to no less than ``least_side``. What a TIFF marks as alpha
    stays a band if that makes ``bands`` of them or, without ``bands``, if it looks measured.
    """
    with _opened(path) as reader:
        pixels = reader.decode(bands) if isinstance(reader, Tiff) else reader.decode(least_side)
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ValueError("it holds NaN or infinity. Fill those in, or declare them GDAL_NODATA")
    grey = pixels.shape[2] == 3 and all((p == p[..., :1]).all() for p in (pixels[::16], pixels))
    return pixels[..., :1] if grey else pixels
