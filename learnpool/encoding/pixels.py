"""The range of pixel values: learned once, applied to every image, and guarded at prediction."""

from dataclasses import dataclass

import numpy as np

from learnpool.backends import Array, Backend, namespace, to_numpy

_SAMPLED_PIXELS = 2_000_000
_OUTLIER_SHARE = 1e-3
# Fewer images than this can be dull or bright by chance.
_TELLING_COUNT = 16


def _sample(images: Array, chosen: Array) -> Array:
    """Return some of ``images[chosen]``, evenly spaced, as rows."""
    n_images = max(2 * _TELLING_COUNT, _SAMPLED_PIXELS // images[0].size)
    sample = images[chosen[:: -(-len(chosen) // n_images)]]
    # Large images are thinned by a step that no usual number of bands shares a factor with.
    step = max(1, sample.size // _SAMPLED_PIXELS) // 6 * 6 + 1
    return sample.reshape(len(sample), -1)[:, ::step].astype(np.float64)


@dataclass(frozen=True)
class PixelScale:
    """Maps ``low`` to 0 and ``high`` to 255, the range for which the published constants hold."""

    low: float
    high: float
    minimum: float
    maximum: float
    narrow: float
    """The range of values within one image that 95% of the training images exceed."""
    dim: float
    """The largest magnitude within one image that 95% of them exceed."""
    dtype: str

    @classmethod
    def learn(cls, images: Array, chosen: Array) -> "PixelScale":
        """Measure the range of ``images[chosen]``, leaving out a few hot or dead pixels."""
        pixels = _sample(images, chosen)
        ordered = namespace(pixels).sort(pixels.reshape(-1))
        skipped = int(_OUTLIER_SHARE * ordered.size)
        low, high = float(ordered[skipped]), float(ordered[-1 - skipped])
        minimum = float(images.min(axis=(1, 2, 3))[chosen].min())
        maximum = float(images.max(axis=(1, 2, 3))[chosen].max())
        if low == high:
            low, high = minimum, maximum if maximum > minimum else minimum + max(1.0, abs(minimum))
        ranges = to_numpy(pixels.max(axis=1) - pixels.min(axis=1))
        narrow, dim = np.quantile(
            [ranges, to_numpy(abs(pixels).max(axis=1))], 0.05, axis=1
        ).tolist()
        return cls(low, high, minimum, maximum, narrow, dim, images.dtype.name)

    def apply(self, images: Array, backend: Backend) -> Array:
        """Return float32 images on the device, in about 0 to 255."""
        exact = np.float32 if images.dtype.itemsize <= 2 else np.float64
        pixels = backend.asarray(images).astype(exact) - self.low
        pixels *= 255 / (self.high - self.low)
        return pixels.astype(np.float32, copy=False)

    def check(self, images: Array, from_files: bool = False) -> None:
        """Refuse images that are evidently on another scale. Nothing is rescaled by a guess."""
        pixels = _sample(images, np.arange(len(images)))
        least, most = float(pixels.min()), float(pixels.max())
        span = self.high - self.low
        many = len(images) >= _TELLING_COUNT
        # Bytes are taken at their word, unless they are very far off.
        both_bytes = self.dtype == images.dtype.name == "uint8"
        margin = 4 * span if both_bytes or from_files else span / 4
        lowest, highest = self.minimum - margin, self.maximum + margin
        outside = float(((pixels < lowest) | (pixels > highest)).mean())
        typical_range = float(np.median(to_numpy(pixels.max(axis=1) - pixels.min(axis=1))))
        too_wide = outside > 0.1 or typical_range > 8 * (self.maximum - self.minimum) > 0
        share = 1 / 8 if many or self.dtype != images.dtype.name else 1 / 50
        usual = min(share * max(-self.low, self.high), self.dim / 2)
        faint = max(-least, most) < usual and most - least < share * span
        dull = many and not both_bytes and most - least < min(self.narrow, 0.6 * span)
        too_narrow = most > least and (dull or (faint and (many or not both_bytes)))
        if too_wide or (too_narrow and not from_files):
            raise ValueError(
                f"These images ({images.dtype.name}, {least:g} to {most:g}) are on another pixel "
                f"scale than the model was fitted on ({self.dtype}, {self.minimum:g} to "
                f"{self.maximum:g}). Convert them to that scale."
            )
