"""Pooled features of a user's maps, in the units of those maps."""

from collections.abc import Callable

import numpy as np

from learnpool.backends import Array, Backend, Codes, spans, to_numpy
from learnpool.pooling.functions import PoolingFunction, Sum
from learnpool.storage import CodeScale, CodeStore


def units_of(scale: CodeScale, regions: Array, function: PoolingFunction) -> tuple[Array, Array]:
    """Return the factor and offset (features,) that undo the scale of the codes after pooling."""
    floors = regions.sum(axis=(1, 2)) if isinstance(function, Sum) else np.ones((len(regions), 1))
    return np.tile(scale.span, len(regions)), (floors * scale.floor).reshape(-1)


def pooled_features(
    backend: Backend,
    maps: Array,
    scale: CodeScale,
    pool: Callable[[Codes], Array],
    units: tuple[Array, Array],
) -> Array:
    """Return (n, regions * channels), region by region. They stay on the GPU if the maps do."""
    store = CodeStore.of_array(maps, scale)
    factor, offset = (backend.asarray(array, np.float32) for array in units)
    stay = backend.holds(maps)
    out = (backend.xp if stay else np).empty((len(maps), len(factor)), np.float32)
    blocks = spans(len(maps), store.block_size(backend))
    for block, codes in zip(
        blocks, store.batches(backend, np.arange(len(maps)), blocks), strict=True
    ):
        features = pool(codes).reshape(len(codes.rows), -1) * factor + offset
        out[block] = features if stay else to_numpy(features)
    return out
