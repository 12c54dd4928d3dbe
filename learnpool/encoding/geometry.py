"""Resampling, the pixels that a map's cell stands for, and the channels of its brightness."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from learnpool.backends import Array, Backend, namespace


def area_shares(n_bins: int, length: int) -> Array:
    """Return (bins, length): the share of each position that lies in each of equal bins."""
    starts = np.arange(n_bins)[:, None] * length
    return np.diff(np.clip(np.arange(length + 1) * n_bins, starts, starts + length)) / n_bins


@lru_cache(maxsize=64)
def tents(n_new: int, n_old: int) -> Array:
    """Return the matrix (new, old) that resamples a line."""
    step = n_old / n_new
    offsets = np.arange(n_old) + 0.5 - (np.arange(n_new)[:, None] + 0.5) * step
    weights = np.maximum(1 - np.abs(offsets) / max(step, 1), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def filtered(images: Array, down: Array, across: Array) -> Array:
    """Apply the host's (rows, height) and (cols, width) to images (n, height, width, bands)."""
    xp, (n, height, width, bands) = namespace(images), images.shape
    lines = (xp.asarray(down) @ images.reshape(n, height, -1)).reshape(-1, width, bands)
    cells = lines.swapaxes(1, 2).reshape(-1, width) @ xp.asarray(across.T)
    return cells.reshape(n, len(down), bands, -1).swapaxes(2, 3)


def resampled(images: Array, size: tuple[int, ...]) -> Array:
    """Return float32 images (n, height, width, bands) at another size, by a linear filter."""
    if images.shape[1:3] == tuple(size):
        return images
    return filtered(images, *map(tents, size, images.shape[1:3]))


def footprints(side: int, extent: int, step: int, n_bins: int) -> Array:
    """Return (bins, side): how the patches of each bin cover the pixels. A row adds up to 1."""
    offsets = np.arange(side) - np.arange(0, side - extent + 1, step)[:, None]
    covered = area_shares(n_bins, len(offsets)) @ ((offsets >= 0) & (offsets < extent))
    return (covered / covered.sum(axis=1, keepdims=True)).astype(np.float32)


def brightness_coder(
    backend: Backend, down: Array, across: Array, n_levels: int
) -> Callable[[Array], Array]:
    """Return a function from pixels in 0 to 255 to (n, rows, cols, bands * n_levels) codes.

    Each says how far a cell's mean in a band lies above one of evenly spaced levels.
    """
    levels = backend.asarray(np.linspace(0, 255, n_levels, endpoint=False), np.float32)

    def encode(pixels: Array) -> Array:
        means = filtered(pixels, down, across)
        return backend.xp.maximum(means[..., None] - levels, 0).reshape(*means.shape[:3], -1)

    return encode
