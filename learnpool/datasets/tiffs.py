"""TIFF files, whose samples, pages and planes all become bands."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from logging import LogRecord
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, logger

from learnpool.backends import Array
from learnpool.datasets import samples

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_PHOTOMETRIC, _GDAL_NODATA = 262, 42113
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_FAX = (2, 3, 4)  # The CCITT compressions.
_OPENING = ContextVar("opening", default=False)


@contextmanager
def _without_nodata_warnings() -> Iterator[None]:
    """Hide what tifffile logs, in this call alone, about a tag that is read here."""

    def passes(record: LogRecord) -> bool:
        return not (_OPENING.get() and "GDAL_NODATA" in record.getMessage())

    token = _OPENING.set(True)
    logger().addFilter(passes)
    try:
        yield
    finally:
        logger().removeFilter(passes)
        _OPENING.reset(token)


def _sides(page: Any) -> tuple[int, int]:
    return page.keyframe.imagelength, page.keyframe.imagewidth


def _full_pages(tiff: TiffFile) -> list[Any]:
    """Return the pages that are no mask and no preview."""
    pages: list[Any] = [page for top in tiff.pages for page in (top, *(top.pages or ()))]
    pages = [page for page in pages if not page.keyframe.is_mask]
    pages = [page for page in pages if not page.keyframe.is_reduced] or pages
    if not pages:
        raise ValueError("it has no pages")
    height, width = max(map(_sides, pages), key=math.prod)
    pages = [page for page in pages if _sides(page)[0] >= height or _sides(page)[1] >= width]
    if any(_sides(page) != (height, width) for page in pages):
        raise ValueError("its pages differ in size, so they cannot be the bands of one image")
    return pages


def _looks_like_alpha(pixels: Array, alpha: Array, associated: bool) -> bool:
    """Many writers call any fourth band alpha. A real one is mostly clear or opaque."""
    white = samples.white_of(pixels)
    # The blank margin of a scene is the same in every band, and tells nothing.
    telling = alpha[(pixels != alpha[..., None]).any(axis=2)]
    bounds_colours = associated and (pixels <= alpha[..., None]).all() and alpha.max() <= white
    return bool(bounds_colours or 2 * np.isin(telling, (0, white)).sum() >= telling.size)


def _looked_up(indices: Array, table: Array) -> Array:
    """Most writers fill the 16 bits of a colour table from 8, in one of three ways."""
    if table.max() > 255 and ((table % 256 == 0) | (table % 257 == 0)).all():
        table = table >> 8
    return table.T.astype(np.uint8 if table.max() <= 255 else np.uint16)[indices]


class Tiff:
    """An open TIFF, its upright ``size``, and its pages."""

    @_without_nodata_warnings()
    def __init__(self, file: BinaryIO) -> None:
        # These dialects describe series that go on in other files.
        tiff = TiffFile(file, is_ome=False, is_mmstack=False, is_ndtiff=False)
        self._file, self._parts = file, _full_pages(tiff)
        self._first = first = self._parts[0].keyframe
        self._unnamed = False
        if len(tiff.pages) == 1 or tiff.is_shaped:
            series, *others = tiff.series
            # An array (height, width, bands) that was written as a page for each row.
            rows = series.axes == "QYX" and series.shape[2] < min(series.shape[:2])
            self._unnamed = rows and not others
            if self._unnamed or series.is_truncated:  # Or one page's tags stand for all.
                self._parts = [series]
        height, width = self._parts[0].shape[:2] if self._unnamed else _sides(first)
        self._n_samples = sum(part.size for part in self._parts) // (height * width)
        self._orientation = first.tags.valueof(samples.ORIENTATION)
        self.size = samples.checked_size(height, width, self._n_samples, self._orientation)
        # ImageJ measures in the indices of a stack. Its colour table only tints the display.
        self._tinted = tiff.is_imagej and self._n_samples > 1

    def decode(self, bands: int | None) -> Array:
        """Return upright pixels. ``bands``, the number expected, settles what is alpha."""
        planes = [plane for part in self._parts for plane in self._planes(part, bands)]
        if {plane.dtype.name for plane in planes} == {"uint8", "uint16"}:
            planes = [samples.stretched(p.astype(np.uint16), samples.white_of(p)) for p in planes]
        return np.dstack(planes)

    def _planes(self, part: Any, bands: int | None) -> list[Array]:
        page = part.keyframe
        jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        if page.compression in _FAX or (page.photometric > PHOTOMETRIC.SEPARATED and not jpeg):
            image = Image.open(self._file, formats=["TIFF"])  # Pillow turns it by itself.
            image.seek(part.index)
            return [np.asarray(image.convert("L" if page.samplesperpixel == 1 else "RGB"))]
        text = page.tags.valueof(_GDAL_NODATA, self._first.tags.valueof(_GDAL_NODATA))
        gap = np.float64(text.replace(",", ".")) if text else None
        if gap is not None and part.dtype.kind == "f":
            page.nodata = gap  # For omitted tiles. tifffile takes the lowest float32 for 0.
        stored = part.asarray()
        if stored.dtype.kind == "c":
            raise ValueError("its pixels are complex numbers")
        if self._unnamed:
            stack = stored[None]
        else:
            stack = np.moveaxis(stored.reshape(-1, *page.shaped), 1, -1)
            stack = stack.reshape(-1, *_sides(page), page.samplesperpixel)
        return [samples.upright(self._shown(page, p, bands, gap), self._orientation) for p in stack]

    def _shown(self, page: Any, pixels: Array, bands: int | None, gap: float | None) -> Array:
        """Apply a page's tags to its samples (height, width, samples). ``gap`` means no data."""
        pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
        # Samples of unequal depths, as in RGB565, come stretched.
        white = 255 if isinstance(page.bitspersample, tuple) else 2**page.bitspersample - 1
        alpha, kind = None, next((kind for kind in page.extrasamples if kind in _ALPHAS), None)
        associated = kind == EXTRASAMPLE.ASSOCALPHA
        artwork = page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
        if kind and (artwork or bands != self._n_samples):
            index = page.extrasamples.index(kind) - len(page.extrasamples)
            full = samples.stretched(pixels, white)
            if artwork or bands or _looks_like_alpha(full, full[..., index], associated):
                alpha, pixels = full[..., index], np.delete(pixels, index, axis=2)
        # The tag is text, and often gives a float to six digits only.
        tolerance = 2e-6 * (pixels.dtype.kind == "f")
        known = gap is None or ~np.isclose(pixels, gap, tolerance, 0, equal_nan=True)
        if page.photometric == PHOTOMETRIC.PALETTE and not self._tinted:
            pixels = _looked_up(pixels[..., 0], page.colormap)
        else:
            pixels = samples.stretched(pixels, white)
        if not np.all(known):
            both = (np.moveaxis(array, 2, 0) for array in np.broadcast_arrays(pixels, known))
            pixels = np.dstack(list(map(samples.filled, *both)))
        if page.tags.valueof(_PHOTOMETRIC) == PHOTOMETRIC.MINISWHITE:
            pixels = ~pixels if pixels.dtype.kind in "iu" else 1 - pixels
        if page.photometric == PHOTOMETRIC.SEPARATED and pixels.shape[2] == 4:
            full = samples.white_of(pixels)  # Black lies over the three inks as an alpha does.
            pixels = full - samples.over_white(pixels[..., :3], full - pixels[..., 3])
        return pixels if alpha is None else samples.over_white(pixels, alpha, associated)
