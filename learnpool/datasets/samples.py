"""From the numbers that a file stores to the pixels (height, width, bands) that they stand for."""

from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter

from learnpool.backends import Array

MOST_PIXELS = 80_000_000
MOST_VALUES = 4 * MOST_PIXELS
ORIENTATION = 274
"""The number of the tag, in EXIF and in TIFF."""

# Enough to level the step that a coarse fill leaves at the rim of a gap.
_SMOOTHING_PASSES = 4


def checked_size(height: int, width: int, bands: int = 1, orientation: Any = 1) -> tuple[int, int]:
    """Return the (height, width) that ``upright`` gives. Refuse what is too large to decode."""
    if height * width > MOST_PIXELS or height * width * bands > MOST_VALUES:
        raise ValueError(
            f"it has {width}x{height} pixels of {bands} band(s), and the limit is "
            f"{MOST_PIXELS:,} pixels or {MOST_VALUES:,} values"
        )
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def upright(pixels: Array, orientation: Any) -> Array:
    """Turn and mirror pixels as an orientation tag asks."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[:: -1 if orientation in (3, 4, 7, 8) else 1]
    return pixels[:, :: -1 if orientation in (2, 3, 6, 7) else 1]


def white_of(pixels: Array) -> int:
    """Return the value of white, and of an opaque alpha."""
    return 1 if pixels.dtype.kind == "f" else int(np.iinfo(pixels.dtype).max)


def _as_type(values: Array, dtype: Any) -> Array:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def stretched(samples: Array, white: int) -> Array:
    """Bring unsigned samples of up to 16 bits, from 0 to ``white``, to the range of their type."""
    if samples.dtype.name not in ("uint8", "uint16") or white == white_of(samples):
        return samples
    return _as_type(samples * np.float32(white_of(samples) / white), samples.dtype)


def over_white(colours: Array, alpha: Array, associated: bool = False) -> Array:
    """Lay colours on white. Associated ones are multiplied by their alpha already."""
    white = white_of(colours)
    opacity = alpha[..., None] / np.float32(white_of(alpha))
    shown = np.minimum(colours, alpha[..., None]) if associated else colours * opacity
    return _as_type(shown + white * (1 - opacity), colours.dtype)


def filled(band: Array, known: Array) -> Array:
    """Continue a band smoothly into its gaps, from ever coarser means. With no data it is 0."""
    band = np.where(known, band, 0)
    if known.all() or not known.any():
        return band
    sums, weights = (
        np.asarray(Image.fromarray(values.astype(np.float32)).reduce(2)) for values in (band, known)
    )
    coarse = Image.fromarray(filled(sums / np.maximum(weights, 0.25), weights > 0))
    smooth = np.asarray(coarse.resize(band.shape[::-1], Image.Resampling.BILINEAR))
    for _ in range(_SMOOTHING_PASSES):
        smooth = uniform_filter(np.where(known, band, smooth), 3)
    return np.where(known, band, _as_type(smooth, band.dtype))
