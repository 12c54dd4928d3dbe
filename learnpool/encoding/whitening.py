"""Sampling, contrast normalisation and ZCA whitening of patches."""

from collections.abc import Callable

import numpy as np

from learnpool.backends import Array, Backend, namespace, spans
from learnpool.backends.base import Pair

CONTRAST_REGULARISER = 10.0
"""Added to a patch's variance, for pixels in 0-255, so that flat areas' noise is not amplified."""


def sample_patches(
    backend: Backend,
    images: Array,
    chosen: Array,
    prepare: Callable[[Array], Array],
    size: Pair,
    n_patches: int,
    rng: np.random.Generator,
) -> Array:
    """Return up to ``n_patches`` normalised patches from distinct places in ``images[chosen]``.

    ``prepare`` brings their values to the device, as float32 in about 0 to 255.
    """
    _, height, width, bands = images.shape
    places = (len(chosen), height - size[0] + 1, width - size[1] + 1)
    n_places = int(np.prod(places))
    drawn = np.sort(rng.choice(n_places, min(n_patches, n_places), replace=False))
    length = size[0] * size[1] * bands
    patches = backend.xp.empty((len(drawn), length), np.float32)
    no_centre = backend.xp.zeros(length, np.float32)
    # Indices go to where the images are, so that only the patches travel.
    xp = namespace(images)
    image, top, left = np.unravel_index(drawn, places)
    image, top, left = (xp.asarray(i)[:, None, None] for i in (chosen[image], top, left))
    down, across = xp.arange(size[0])[:, None], xp.arange(size[1])

    def cut(block: slice) -> None:
        pixels = images[image[block], top[block] + down, left[block] + across]
        pixels = prepare(pixels)
        normalised = backend.normalised_patches(pixels, size, 1, CONTRAST_REGULARISER, no_centre)
        patches[block] = normalised.reshape(-1, length)

    backend.map(cut, spans(len(drawn), backend.block_bytes // (4 * length)))
    return patches


def whiten(
    backend: Backend,
    patches: Array,
    regulariser: float,
    mirror: Array = None,
    rank: int | None = None,
) -> tuple[Array, Array, Array]:
    """Return the whitened patches, the mean patch and ``V (eigenvalues + regulariser)^-1/2 V'``.

    The patches are overwritten. With a ``rank``, the matrix is that many leading columns, without
    the rotation back. With ``mirror``, the order of a mirrored patch's values, mirror images count
    as well.
    """
    xp = backend.xp
    n, length = patches.shape
    mean = patches.mean(axis=0, dtype=np.float64).astype(np.float32)
    mean = mean if mirror is None else (mean + mean[mirror]) / 2
    patches -= mean
    blocks = spans(n, max(n // 16, 4096))
    scatters = backend.map(lambda b: (patches[b].T @ patches[b]).astype(np.float64), blocks)
    covariance: Array = sum(scatters) / max(n - 1, 1)
    if mirror is not None:
        covariance = (covariance + covariance[mirror[:, None], mirror]) / 2
    eigenvalues, vectors = xp.linalg.eigh(covariance)
    gains = 1 / xp.sqrt(xp.maximum(eigenvalues, 0) + regulariser)
    scaled = vectors * gains
    zca = backend.asarray(scaled[:, -rank:] if rank else scaled @ vectors.T, np.float32)
    white = patches[:, : zca.shape[1]]

    def transform(block: slice) -> None:
        white[block] = patches[block] @ zca

    backend.map(transform, spans(n, backend.block_bytes // (4 * length)))
    return backend.asarray(white), mean, zca
