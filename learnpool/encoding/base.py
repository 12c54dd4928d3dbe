"""What ``ImageClassifier`` asks of an encoder."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from learnpool import tuning
from learnpool._utils.parts import HasParts
from learnpool._utils.progress import Monitor, ignore
from learnpool._utils.validation import (
    check_images,
    check_maps,
    check_same_shape,
    check_training_maps,
)
from learnpool.backends import Array, Backend, Pairing, on_gpu, open_backend, spans, to_numpy
from learnpool.datasets.image_files import as_files, image_sizes
from learnpool.encoding.conforming import conformed
from learnpool.encoding.files import ImageFiles
from learnpool.encoding.resizing import ImageFormat, choose_size

SAMPLE_BYTES = 200_000_000
"""The most that an encoder holds to learn from."""
_FOREIGN_BLOCK_BYTES = 1 << 25


class BlockEncoder(NamedTuple):
    """A function from checked images to their maps on a device, and how it is best called."""

    encode: Callable[[Array], Array]
    block_size: int
    map_shape: tuple[int, ...]
    thread_safe: bool = False

    def over_blocks(
        self, backend: Backend, function: Callable[[slice], Any], stop: int, start: int = 0
    ) -> list[Any]:
        """Return ``function`` of each block of a range of images."""
        blocks = spans(stop, self.block_size, start)
        return backend.map(function, blocks) if self.thread_safe else list(map(function, blocks))


class Encoder:
    """From images to maps (n, rows, cols, channels).

    The images may be files that are read when they are indexed, along their first axis alone.
    Only ``fit_images`` and ``block_encoder`` are needed. An encoder is saved as any estimator is:
    by its parameters, and its attributes that end in ``_``.
    """

    reads_files = False
    """Whether it takes paths as they are. Otherwise files are brought to one size for it."""
    pixel_scale_: Any = None
    """The ``PixelScale`` that later images must keep to, if it has learned one."""

    def fit_images(self, backend: Backend, images: Array, chosen: Array, y: Array = None) -> Any:
        """Fit on the checked ``images[chosen]``, whose targets are ``y``."""
        raise NotImplementedError

    def block_encoder(self, backend: Backend, images: Array) -> BlockEncoder:
        """Return the way to encode such images."""
        raise NotImplementedError

    def check_reusable(self, images: Array) -> None:
        """Once fitted, refuse other training images that it cannot encode."""

    def map_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """Check the parameters, and return the maps' shape if that is known before fitting."""
        return None

    def pair_mirrors(self, image_shape: tuple[int, ...]) -> None:
        """Before fitting, arrange for a ``pairing``, if one is possible."""

    @property
    def pairing(self) -> Pairing | None:
        """How the channels change places in a mirror image, if that is all that happens."""
        return None

    def fixed_maps(self, paths: Array) -> tuple[Array, dict[str, Array]] | None:
        """If fitting looks at no image, fit, and return the maps and any other named features."""
        return None

    def footprints(self) -> tuple[Array, Array] | None:
        """Return (rows, height) and (cols, width), if cells do not simply divide the image."""
        return None

    def channel_pictures(self, channels: Array = None) -> Array:
        """Return RGB pictures of what some channels detect, or of every atom, if there are any."""
        return None

    def channel_names(self) -> list[str] | None:
        """Return the channels' names, if they have any."""
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class ArrayEncoder(Encoder, TransformerMixin, HasParts):
    """An encoder of images of one shape, as a scikit-learn transformer."""

    device: str
    n_jobs: int | None
    verbose: int
    image_shape_: tuple[int, ...]
    map_shape_: tuple[int, ...]
    image_format_: Any = None
    """The ``ImageFormat`` of the files that it was fitted on."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the pixel scale, and any dictionary, from images or files. ``y`` is ignored."""
        images = check_images(X) if (files := as_files(X)) is None else None
        with (
            open_backend(self.device, self.n_jobs) as backend,
            Monitor(backend, self.verbose).stage("dictionary"),
        ):
            if images is None:
                size, padded = choose_size(image_sizes(files), "auto", "auto", tuning.LARGEST_INPUT)
                blank = ImageFormat(size, "raw", padded)
                images = ImageFiles.survey(backend, files, blank, SAMPLE_BYTES, ignore)
            self.fit_images(backend, images, np.arange(len(images)))
        self.image_format_ = getattr(images, "format", None)
        return self

    def transform(self, X: Any) -> Array:
        """Return the maps (n, rows, cols, channels). They stay on the GPU if ``X`` is there."""
        check_is_fitted(self)
        with open_backend(self.device, self.n_jobs) as backend:
            blocks = conformed(backend, X, self, self.image_format_, self.pixel_scale_)
            maps = [self._maps(backend, images) for images in blocks]
        return maps[0] if len(maps) == 1 else np.concatenate(maps)

    def check_reusable(self, images: Array) -> None:
        shape = (*images.shape[1:], 1)[:3]
        check_same_shape(np.empty((0, *shape)), self.image_shape_, self, "images")
        if self.pixel_scale_:
            self.pixel_scale_.check(images if images.ndim == 4 else images[..., None])

    def _maps(self, backend: Backend, images: Array) -> Array:
        encoder, stay = self.block_encoder(backend, images), backend.holds(images)
        maps = (backend.xp if stay else np).empty((len(images), *self.map_shape_), np.float32)
        with Monitor(backend, self.verbose).stage("encoding", len(images)) as advance:

            def fill(block: slice) -> None:
                encoded = encoder.encode(images[block])
                maps[block] = encoded if stay else to_numpy(encoded)
                advance(len(encoded))

            encoder.over_blocks(backend, fill, len(images))
        return maps


def sample_of(images: Array, chosen: Array) -> tuple[Array, Array]:
    """Return an array and rows of it: ``images[chosen]``, thinned if they must be read first."""
    if on_gpu(images) or isinstance(images, np.ndarray):
        return images, chosen
    n_bytes = len(chosen) * math.prod(images.shape[1:]) * images.dtype.itemsize
    sample = images[chosen[:: -(-n_bytes // SAMPLE_BYTES)]]
    return sample, np.arange(len(sample))


class _Foreign(Encoder):
    """Any other transformer, which gets the images as the user gave them."""

    def __init__(self, transformer: Any) -> None:
        self._transformer = transformer
        self.reads_files = getattr(transformer, "reads_files", False)

    def fit_images(self, backend: Backend, images: Array, chosen: Array, y: Array = None) -> None:
        self._transformer.fit(images[chosen], y)
        self.check_reusable(images)

    def check_reusable(self, images: Array) -> None:
        check_training_maps(self._transformer.transform(images[:1]))

    def block_encoder(self, backend: Backend, images: Array) -> BlockEncoder:
        def encode(block: Array) -> Array:
            return backend.asarray(check_maps(self._transformer.transform(block)), np.float32)

        shape = encode(images[:1]).shape[1:]
        return BlockEncoder(encode, min(_FOREIGN_BLOCK_BYTES // (4 * math.prod(shape)), 256), shape)


def as_encoder(transformer: Any) -> Encoder:
    """Return the interface to a transformer."""
    # A subclass may have changed transform, which its parent's block_encoder would pass by.
    return transformer if "block_encoder" in vars(type(transformer)) else _Foreign(transformer)
