"""The parts that ``ImageClassifier`` chooses when it is given none."""

import numpy as np

from learnpool.encoding import PatchEncoder
from learnpool.training import LearnedPoolingClassifier

FEWEST_IMAGES_TO_MIX = 2000

_BRIGHTNESS_CHANNELS = 16


def default_encoder(image_shape: tuple[int, ...]) -> PatchEncoder:
    """Return an encoder that gives maps of about 9x9, or as many positions as a tiny image has."""
    shorter = min(image_shape[:2])
    patch_size = 6 if shorter >= 20 else 4 if shorter >= 12 else 3 if shorter >= 5 else 2
    stride = int(np.clip(shorter // 64, 1, patch_size // 2))
    positions = [max(1, (side - patch_size) // stride + 1) for side in image_shape[:2]]
    levels = max(1, _BRIGHTNESS_CHANNELS // image_shape[2])
    encoder = PatchEncoder(patch_size=patch_size, stride=stride, brightness_levels=levels)
    if max(positions) <= 30:
        return encoder.set_params(prepool=max(1, round(max(positions) / 9)))
    return encoder.set_params(grid_shape=tuple(min(9, n) for n in positions))


def default_classifier(n_images: int) -> LearnedPoolingClassifier:
    """Return a classifier that mixes channels if there are enough images for that to help."""
    mixes = n_images >= FEWEST_IMAGES_TO_MIX
    return LearnedPoolingClassifier(n_mixed_channels=256 if mixes else None)
