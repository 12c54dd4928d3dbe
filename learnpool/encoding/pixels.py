"""The range of pixel values: learned once, applied to every image, and guarded at prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learnpool.backends import Array, Backend, namespace, spans, to_numpy

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""The brightness of red, green and blue, and the mixture that JPEG keeps best."""

# Enough for quantiles, from enough images to meet the dark ones and the bright ones.
_SAMPLED_PIXELS, _FEWEST_SAMPLED = 2_000_000, 32
# This share of the values at either end may be hot or dead pixels.
_OUTLIER_SHARE = 1e-3
# Each colour of a set of photographs spans more than this share of their common range.
_LEAST_BAND_SHARE = 1 / 4
# Resizing a constant band of floats moves it by no more than this many roundings.
_ROUNDINGS = 16
_BLOCK_VALUES = 1 << 24

# The whites of bytes that were divided by 255 twice, once, and not at all.
_USUAL_WHITES = (1 / 255, 1.0, 255.0)
# An image can be this much brighter, or darker, than the training images by its light alone.
_BRIGHTER, _DARKER = 8, 32
# Noise and resampling undershoot black by less than this share of the range.
_UNDERSHOOT = 1 / 4
# A glint or a few hot pixels cover less than this share of one image.
_GLINT_SHARE = 0.01
# Standardised pixels lie within this many deviations of 0.
_DEVIATIONS = 4


def _ranges(values: Array) -> Array:
    """Return the low and the high end of each column, without outliers unless they are all."""
    ordered, skipped = namespace(values).sort(values, axis=0), int(_OUTLIER_SHARE * len(values))
    ends = np.stack([to_numpy(ordered[i]) for i in (skipped, -1 - skipped, 0, -1)])
    return np.where(ends[0] < ends[1], ends[:2], ends[2:])


def _learn_range(images: Array, chosen: Array) -> tuple[Any, Any]:
    """Return one range for all bands or, if a band would drown in it, a range for each."""
    n_images = max(_FEWEST_SAMPLED, _SAMPLED_PIXELS // images[0].size)
    sample = images[chosen[:: -(-len(chosen) // n_images)]]
    # Large images are thinned by a step that no usual number of bands shares a factor with.
    step = max(1, sample.size // _SAMPLED_PIXELS) // 6 * 6 + 1

    def ranges(n_columns: int) -> Array:
        thinned = sample.reshape(len(sample), -1, n_columns)[:, ::step]
        return _ranges(thinned.reshape(-1, n_columns).astype(np.float64))

    (low,), (high,) = ranges(1).tolist()
    lows, highs = ranges(images.shape[3])
    rounding = np.finfo(images.dtype).eps if images.dtype.kind == "f" else 0
    widths = highs - lows
    varies = widths > np.minimum(_ROUNDINGS * rounding * abs(lows), widths.max() / 2)
    if (widths[varies] < _LEAST_BAND_SHARE * (high - low)).any():
        highs = np.where(varies, highs, lows + np.maximum(abs(lows), widths.max()))
        return tuple(lows.tolist()), tuple(highs.tolist())
    return low, high


def _extremes(images: Array) -> tuple[Array, Array]:
    """Return the least and the largest value of each image."""
    if hasattr(images, "extremes"):  # Files need not be read again.
        return images.extremes[:, 0], images.extremes[:, 1]
    blocks = (images[b] for b in spans(len(images), _BLOCK_VALUES // math.prod(images.shape[1:])))
    ends = [[to_numpy(end(axis=(1, 2, 3))) for end in (block.min, block.max)] for block in blocks]
    least, most = np.concatenate(ends, axis=1).astype(np.float64)
    return least, most


def _has_two_levels(pixels: Array) -> bool:
    return bool(((pixels == pixels.min()) | (pixels == pixels.max())).all())


def _is_blank(image: Array, binary: bool) -> bool:
    """Tell whether an image has one colour or, unless two levels are the rule, two levels."""
    return bool((image == image[0, 0]).all()) or (not binary and _has_two_levels(image))


def smaller_white(peak: float) -> float:
    """Return the white of the largest usual scale far below images that reach ``peak``, or 0."""
    return max((white for white in _USUAL_WHITES if _DARKER * white <= peak), default=0.0)


@dataclass(frozen=True)
class PixelScale:
    """Maps ``low`` to 0 and ``high`` to 255, the range for which the published constants hold.

    Both are one number, or one for each band where the bands are in different units.
    """

    low: float | tuple[float, ...]
    high: float | tuple[float, ...]
    minimum: float
    maximum: float
    faint: float
    """The white of a smaller scale, which every training image exceeds unless it is blank."""
    binary: bool
    """Whether the training images have just two levels, as masks do."""
    dtype: str

    @classmethod
    def learn(cls, images: Array, chosen: Array) -> "PixelScale":
        """Measure the range of ``images[chosen]``, and limits that all of ``images`` keep."""
        low, high = _learn_range(images, chosen)
        least, most = _extremes(images)
        if low == high:
            low, high = float(least[chosen].min()), float(most[chosen].max())
            high = high if high > low else low + max(1.0, abs(low))
        peaks = np.maximum(-least, most)
        varied = np.flatnonzero(least < most)
        binary = all(_has_two_levels(to_numpy(images[int(i)])) for i in varied)
        faint = smaller_white(np.abs([low, high]).max())
        for index in varied[np.argsort(peaks[varied])]:
            if peaks[index] > faint:
                break
            if not _is_blank(to_numpy(images[int(index)]), binary):
                faint = float(peaks[index] / 2)  # Leaves room for others like it.
        minimum, maximum = float(least.min()), float(most.max())
        return cls(low, high, minimum, maximum, faint, binary, images.dtype.name)

    def apply(self, images: Array, backend: Backend) -> Array:
        """Return float32 images on the device, in about 0 to 255."""
        exact = np.float32 if images.dtype.itemsize <= 2 else np.float64
        low, gain = self.low, 255 / np.subtract(self.high, self.low)
        if isinstance(low, tuple):
            low, gain = (backend.asarray(np.array(each), exact) for each in (low, gain))
        pixels = backend.asarray(images).astype(exact) - low
        pixels *= gain if gain.ndim else float(gain)
        return pixels.astype(np.float32, copy=False)

    def _check_state(self, n_bands: int) -> None:
        """Refuse a range that is empty, or that is for another number of bands."""
        shapes = {np.shape(self.low), np.shape(self.high)}
        if shapes not in ({()}, {(n_bands,)}) or not np.less(self.low, self.high).all():
            raise ValueError(f"{self.low} to {self.high} is no range for {n_bands} band(s).")

    def check(self, images: Array, names: Sequence[Any] | None = None) -> None:
        """Refuse the first image that is on another scale. Nothing is rescaled by a guess.

        An image is on another scale if it lies far outside the training range, or if it is not
        blank and fits a usual scale, such as 0-1 or 0-255, that the training images far exceed.
        """
        low, high = float(np.min(self.low)), float(np.max(self.high))
        slack = _UNDERSHOOT * (high - low)
        lowest = min(self.minimum, _BRIGHTER * min(low, 0) - slack)
        highest = max(self.maximum, _BRIGHTER * max(high, -low))
        faint = self.faint
        # Bytes declare their scale: it is that of other bytes, and of nothing much larger.
        if self.dtype == "uint8" and self.maximum > 1:
            highest = max(highest, 255)
        if images.dtype == np.uint8 and high > 2 * 255:
            faint = 255
        least, most = _extremes(images)
        standardised = (least < 0) & (self.minimum >= 0)
        small = np.maximum(-least, most) <= np.where(standardised, _DEVIATIONS * faint, faint)
        for index in np.flatnonzero(small | (least < lowest) | (most > highest)).tolist():
            image = to_numpy(images[index]).astype(np.float64)
            if ((image < lowest) | (image > highest)).mean() > _GLINT_SHARE or (
                small[index] and not _is_blank(image, self.binary)
            ):
                raise ValueError(
                    f"{f'X[{index}]' if names is None else names[index]} ({images.dtype.name}, "
                    f"{least[index]:g} to {most[index]:g}) is on another pixel scale than the "
                    f"model was fitted on ({self.dtype}, {self.minimum:g} to {self.maximum:g}). "
                    "Convert it to that scale: 0-1 times 255 is 8-bit, and 8-bit times 257 is "
                    "16-bit. If it really is that dark or bright, fit with some images like it."
                )
