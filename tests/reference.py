"""Slow, obvious float64 versions of the formulas, and data with a known answer."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def patches(images, size, stride=1):
    size = np.broadcast_to(size, 2)
    windows = sliding_window_view(images.astype(float), size, (1, 2))[:, ::stride, ::stride]
    x = np.moveaxis(windows, 3, 5).reshape(*windows.shape[:3], -1)
    return (x - x.mean(3, keepdims=True)) / np.sqrt(x.var(3, ddof=1, keepdims=True) + 10)


def white_patches(encoder, images):
    scale = encoder.pixel_scale_
    pixels = (images.astype(float) - scale.low) * 255 / (scale.high - scale.low)
    return (
        patches(pixels, encoder.patch_size, encoder.stride) - encoder.mean_
    ) @ encoder.whitening_


def triangle(white, atoms):
    distances = np.linalg.norm(white[..., None, :] - atoms, axis=-1)
    return np.maximum(0, distances.mean(-1, keepdims=True) - distances)


def prepool(codes, grid):
    """Cut each position into as many pieces as there are bins, and deal the pieces out evenly."""
    for axis, bins in enumerate(grid, start=1):
        pieces = np.repeat(codes / bins, bins, axis)
        codes = np.stack([part.sum(axis) for part in np.split(pieces, bins, axis)], axis)
    return codes


def standardised_root(pooled, root):
    roots = np.sign(pooled) * ((np.abs(pooled) + 1e-3) ** (1 / root) - 1e-3 ** (1 / root))
    return (roots - roots.mean(0)) / np.sqrt(roots.var(0) + 1e-5)


def finite_differences(function, x, step=1e-6):
    gradient = np.empty(x.shape)
    for index in np.ndindex(x.shape):
        nudge = np.zeros(x.shape)
        nudge[index] = step
        gradient[index] = (function(x + nudge) - function(x - nudge)) / (2 * step)
    return gradient


def planted_maps(n, channels=6, seed=0, side=8):
    """Noise with a bump in channel 0, whose place within the top left quadrant is the class."""
    rng = np.random.default_rng(seed)
    maps, labels = rng.random((n, side, side, channels), np.float32), rng.integers(0, 2, n)
    maps[labels == 0, :2, :2, 0] += 0.6
    maps[labels == 1, 2:4, 2:4, 0] += 0.6
    return maps, labels
