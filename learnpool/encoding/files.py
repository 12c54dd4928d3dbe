"""Image files that stand in for an array, and are read when they are indexed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from learnpool._utils.progress import Advance
from learnpool.backends import Array, Backend
from learnpool.datasets.image_files import image_sizes
from learnpool.encoding.geometry import resampled
from learnpool.encoding.resizing import ImageFormat, Resized
from learnpool.storage.budget import usable_memory
from learnpool.storage.tables import format_size

_THUMBNAIL_SIDE = 32
# Floats of an image, in the copies that resizing and encoding make on each thread.
_BYTES_A_VALUE = 32


def _thumbnail(image: Resized) -> Resized:
    size = np.minimum(image.pixels.shape[:2], _THUMBNAIL_SIDE).tolist()
    return replace(image, pixels=resampled(image.pixels[None].astype(np.float32), size)[0])


def _stacked(image_format: ImageFormat, thumbnails: list[Resized]) -> Array:
    shape = (*thumbnails[0].pixels.shape[:2], image_format.shape[2])
    return replace(image_format, shape=shape).stack(thumbnails)


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Images (n, height, width, bands), which take an index along their first axis alone."""

    paths: Array
    format: ImageFormat
    extremes: Array
    """(n, 2): the least and the largest value of each."""
    thumbnails: Array
    kept: Array
    """(n,): the ``Resized`` of each file that is held in memory, or else None."""
    map: Callable[..., Any] = map
    ndim = 4

    @classmethod
    def survey(
        cls, backend: Backend, paths: Array, blank: ImageFormat, room: int, advance: Advance
    ) -> Self:
        """Read every file, to fill in a format's missing bands and kind. Keep ``room`` bytes."""
        height, width = blank.shape[:2]
        if (n_bytes := _BYTES_A_VALUE * backend.n_threads * height * width) > usable_memory():
            raise MemoryError(
                f"An image of {width}x{height} pixels needs {format_size(n_bytes)}, but "
                f"{format_size(usable_memory())} are free. Lower image_size (--size)."
            )
        extremes, (small, kept) = np.empty((len(paths), 2)), np.full((2, len(paths)), None)

        def read(index: int) -> None:
            image = blank.open(paths[index])
            advance(small[index] is None)
            extremes[index] = image.pixels.min(), image.pixels.max()
            small[index] = _thumbnail(image)
            kept[index] = image if image.pixels.nbytes * (index + 1) <= room else None

        backend.map_on_host(read, range(len(paths)))
        depths, bands = [i.depth for i in small], [i.pixels.shape[2] for i in small]
        kind = "measured" if np.median(depths) == 0 else "8-bit" if 8 in depths else "16-bit"
        usual = int(np.bincount(bands).argmax())
        n_bands = 3 if usual == 1 and 3 in bands else usual
        if len(blank.shape) == 2:
            blank = replace(blank, shape=(height, width, n_bands), kind=kind)
        # Whether a TIFF's band is alpha is best told from the files beside it.
        odd = [i for i, n in enumerate(bands) if n != usual and {n, usual} != {1, 3}]
        backend.map_on_host(read, odd)
        return cls(paths, blank, extremes, _stacked(blank, list(small)), kept)

    def thumbnails_like(self, backend: Backend, paths: Array, advance: Advance) -> Array:
        """Return the thumbnails that other files have in this format."""

        def read(path: Any) -> Resized:
            advance(1)
            return _thumbnail(self.format.open(path))

        image_sizes(paths)
        return _stacked(self.format, backend.map_on_host(read, paths))

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the array which the files stand for."""
        return (len(self), *self.format.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Likewise."""
        return self.format.dtype

    @property
    def n_bytes_held(self) -> int:
        """The memory that the images which are kept take."""
        return sum(image.pixels.nbytes for image in self.kept if image)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int | slice | Sequence[int]) -> Array:
        chosen = range(len(self))[index] if isinstance(index, slice) else np.reshape(index, -1)
        images = self.map(lambda i: self.kept[i] or self.format.open(self.paths[i]), chosen)
        stack = self.format.stack(list(images))
        return stack[0] if np.isscalar(index) else stack

    def take(self, chosen: Array) -> Self:
        """Return some of the files, unread."""
        names = ("paths", "extremes", "thumbnails", "kept")
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})
