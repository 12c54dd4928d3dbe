"""Sampling, contrast normalisation and ZCA whitening of patches."""

import numpy as np

from learnpool.backends import Array, Backend, namespace, spans
from learnpool.encoding.pixels import PixelScale

CONTRAST_REGULARISER = 10.0
"""Added to a patch's variance, for pixels in 0-255, so that flat areas' noise is not amplified."""


def sample_patches(
    backend: Backend,
    images: Array,
    chosen: Array,
    scale: PixelScale,
    size: int,
    n_patches: int,
    rng: np.random.Generator,
) -> Array:
    """Return up to ``n_patches`` normalised patches from distinct places in ``images[chosen]``."""
    _, height, width, bands = images.shape
    places = (len(chosen), height - size + 1, width - size + 1)
    n_places = int(np.prod(places))
    drawn = np.sort(rng.choice(n_places, min(n_patches, n_places), replace=False))
    length = size * size * bands
    patches = backend.xp.empty((len(drawn), length), np.float32)
    no_centre = backend.xp.zeros(length, np.float32)
    # Indices go to where the images are, so that only the patches travel.
    xp = namespace(images)
    image, top, left = np.unravel_index(drawn, places)
    image, top, left = (xp.asarray(i)[:, None, None] for i in (chosen[image], top, left))
    offsets = xp.arange(size)

    def cut(block: slice) -> None:
        pixels = images[image[block], top[block] + offsets[:, None], left[block] + offsets]
        pixels = scale.apply(pixels, backend)
        normalised = backend.normalised_patches(pixels, size, 1, CONTRAST_REGULARISER, no_centre)
        patches[block] = normalised.reshape(-1, length)

    backend.map(cut, spans(len(drawn), backend.block_bytes // (4 * length)))
    return patches


def whiten(backend: Backend, patches: Array, regulariser: float) -> tuple[Array, Array]:
    """Whiten in place. Return the mean patch and ``V (eigenvalues + regulariser)^-1/2 V'``."""
    xp = backend.xp
    n, length = patches.shape
    mean = patches.mean(axis=0, dtype=np.float64).astype(np.float32)
    patches -= mean
    blocks = spans(n, max(n // 16, 4096))
    scatters = backend.map(lambda b: (patches[b].T @ patches[b]).astype(np.float64), blocks)
    eigenvalues, vectors = xp.linalg.eigh(sum(scatters) / max(n - 1, 1))
    gains = 1 / xp.sqrt(xp.maximum(eigenvalues, 0) + regulariser)
    zca = backend.asarray((vectors * gains) @ vectors.T, np.float32)

    def transform(block: slice) -> None:
        patches[block] = patches[block] @ zca

    backend.map(transform, spans(n, backend.block_bytes // (4 * length)))
    return mean, zca
