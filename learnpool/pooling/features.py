"""Pooled features of a user's maps, in the units of those maps."""

from collections.abc import Callable

import numpy as np

from learnpool.backends import Array, Backend, Codes, spans, to_numpy
from learnpool.pooling.functions import PoolingFunction, Sum
from learnpool.storage import CodeScale, CodeStore


def in_units(
    backend: Backend,
    pool: Callable[[Codes], Array],
    scale: CodeScale,
    regions: Array,
    function: PoolingFunction,
) -> Callable[[Codes], Array]:
    """Return ``pool``, followed by what undoes the scale of the codes."""
    floors = regions.sum(axis=(1, 2)) if isinstance(function, Sum) else np.ones((len(regions), 1))
    factor = backend.asarray(np.tile(scale.span, len(regions)), np.float32)
    offset = backend.asarray((floors * scale.floor).reshape(-1), np.float32)
    return lambda codes: pool(codes).reshape(len(codes.rows), -1) * factor + offset


def pooled_features(
    backend: Backend, maps: Array, scale: CodeScale, pool: Callable[[Codes], Array]
) -> Array:
    """Return (n, regions * channels), region by region. They stay on the GPU if the maps do."""
    store = CodeStore.of_array(maps, scale)
    stay = backend.holds(maps)
    blocks = spans(len(maps), store.block_size(backend))
    features = map(pool, store.batches(backend, np.arange(len(maps)), blocks))
    return (
        backend.xp.concatenate([*features]) if stay else np.concatenate([*map(to_numpy, features)])
    )
