"""Pictures of what a ``PatchEncoder``'s channels detect."""

from typing import Any

import numpy as np

from learnpool._utils.validation import check_pair
from learnpool.backends import Array


def channel_pictures(encoder: Any, channels: Array) -> Array:
    """Return what each channel detects, as RGB in [0, 1]: its atom with the whitening undone.

    A channel of brightness is a flat tile at its level.
    """
    n_levels, size = encoder.brightness_levels, check_pair("patch_size", encoder.patch_size)
    n_codes = encoder.map_shape_[2] - n_levels * encoder.image_shape_[2]
    polarity, atom = np.divmod(channels, len(encoder.components_))
    atoms = np.linalg.lstsq(encoder.whitening_.T, encoder.components_[atom].T)[0] * (-1) ** polarity
    atoms = encoder.descriptor_.draw(atoms.T.reshape(len(channels), *size, -1))
    if atoms.shape[3] != 3:
        atoms = atoms.mean(axis=3, keepdims=True).repeat(3, axis=3)
    reach = np.abs(atoms).max(axis=(1, 2, 3), keepdims=True)
    pictures = np.clip(0.5 + 0.5 * atoms / np.maximum(reach, 1e-12), 0, 1)
    for index in np.flatnonzero(channels >= n_codes):
        band, level = divmod(channels[index] - n_codes, n_levels)
        colour = np.arange(3) == band if encoder.image_shape_[2] == 3 else 1
        pictures[index] = colour * (level + 1) / n_levels
    return pictures
