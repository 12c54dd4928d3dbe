"""Which pixels a cell of a map stands for, and the channels that keep its brightness."""

from collections.abc import Callable

import numpy as np

from learnpool.backends import Array, Backend


def area_shares(n_bins: int, length: int) -> Array:
    """Return (bins, length): the share of each position that lies in each of equal bins."""
    starts = np.arange(n_bins)[:, None] * length
    return np.diff(np.clip(np.arange(length + 1) * n_bins, starts, starts + length)) / n_bins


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
    down, across = backend.asarray(down), backend.asarray(across)
    levels = backend.asarray(np.linspace(0, 255, n_levels, endpoint=False), np.float32)

    def encode(pixels: Array) -> Array:
        n, height, width, bands = pixels.shape
        lines = (down @ pixels.reshape(n, height, -1)).reshape(n, -1, width, bands)
        means = across @ lines
        return backend.xp.maximum(means[..., None] - levels, 0).reshape(*means.shape[:3], -1)

    return encode
