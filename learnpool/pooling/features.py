"""Pooled features of a user's maps, in the units of those maps."""

import numpy as np

from learnpool.backends import Array, Backend, spans, to_numpy
from learnpool.pooling.functions import PoolingFunction
from learnpool.pooling.layouts import positions_first
from learnpool.storage import CodeScale, CodeStore


def pooled_features(
    backend: Backend, maps: Array, scale: CodeScale, regions: Array, function: PoolingFunction
) -> Array:
    """Return (n, regions * channels), region by region. They stay on the GPU if the maps do."""
    store = CodeStore.of_array(maps, scale)
    weights = positions_first(backend, regions)
    stay = backend.holds(maps)
    out = (backend.xp if stay else np).empty((len(maps), weights[0].size), np.float32)
    blocks = spans(len(maps), store.block_size(backend))
    for block, codes in zip(
        blocks, store.batches(backend, np.arange(len(maps)), blocks), strict=True
    ):
        pooled, _ = function.pool(backend, codes, weights)
        features = function.in_units(backend, pooled, weights, scale).reshape(len(pooled), -1)
        out[block] = features if stay else to_numpy(features)
    return out
