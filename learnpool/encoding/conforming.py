"""Bringing new images into the form of those that something was fitted on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from learnpool._utils.validation import check_batch, check_images, check_same_shape
from learnpool.backends import Array, Backend, spans
from learnpool.datasets.image_files import as_files, image_sizes
from learnpool.encoding.pixels import PixelScale
from learnpool.encoding.resizing import ImageFormat

_FILE_BLOCK_BYTES = 1 << 27


def conformed(
    backend: Backend, X: Any, owner: Any, known: ImageFormat | None, scale: PixelScale | None
) -> Iterator[Array]:
    """Yield checked images of the owner's shape: files a block at a time, and an array whole."""
    shape = owner.image_shape_

    def checked(images: Array, names: Any, in_bytes: bool) -> Array:
        check_same_shape(whole := check_images(images), shape, owner, "images")
        # Bytes after files of bytes are on the right scale, however dark or bright.
        if scale and not (in_bytes and known and known.kind == "8-bit"):
            scale.check(whole, names)
        return whole if scale else check_images(images, as_given=True)

    if (files := as_files(X)) is not None:
        image_sizes(files)
        reader = known or ImageFormat.like(shape, scale)
        for part in spans(len(files), _FILE_BLOCK_BYTES // (4 * math.prod(shape))):
            yield checked(reader.read(backend, files[part]), files[part], in_bytes=True)
    elif known:
        images = check_batch(X, shape)
        yield checked(known.conform(images), None, in_bytes=images.dtype == np.uint8)
    else:
        yield checked(X, None, in_bytes=False)
