"""From a user's new images to the scores of fitted models, or their features."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from learnpool._utils.progress import Advance, ignore
from learnpool._utils.validation import check_batch
from learnpool.backends import Array, Backend, Codes, spans, to_numpy
from learnpool.datasets.image_files import as_files, image_sizes
from learnpool.encoding.base import as_encoder
from learnpool.encoding.conforming import conformed
from learnpool.estimators.augmentation import View
from learnpool.estimators.inheritance import opened
from learnpool.estimators.source import Source
from learnpool.estimators.streaming import MapStream
from learnpool.layers import Chain, Site
from learnpool.storage import Budget, CodeStore
from learnpool.storage.caching import CodeCache, cache_folder, digest
from learnpool.storage.codes import CodeReader
from learnpool.training.variations import Variations

# Fewer images are encoded about as fast as they are looked up.
_FEWEST_CACHED = 16


def image_blocks(model: Any, backend: Backend, X: Any) -> Iterator[Array]:
    """Yield checked images as the encoder takes them: files a block at a time, an array whole."""
    encoder = as_encoder(model.encoder_)
    if isinstance(X, Source):
        yield X.images(backend)
    elif not encoder.reads_files:
        yield from conformed(backend, X, model, model.image_format_, encoder.pixel_scale_)
    elif (files := as_files(X)) is None:
        yield check_batch(X, model.image_shape_)
    else:
        image_sizes(files)
        yield files


def averaged_views(model: Any) -> tuple[list[View], Variations]:
    """Return the views to encode for a prediction, and what is done to their codes."""
    pairing = as_encoder(model.encoder_).pairing if model.averages_mirrors_ else None
    views = View().oriented(model.orientations_, model.averages_mirrors_ and not pairing)
    return views, Variations(mirror=bool(pairing), pairing=pairing)


def _map_codes(
    model: Any,
    backend: Backend,
    images: Array,
    view: View,
    function: Callable[[Codes], Array],
) -> list[Array]:
    """Return ``function`` of each block of codes, which come from the cache if there is one."""
    scale, order = model._head_.code_scale_, np.arange(len(images))
    folder = cache_folder(model.memory) if model.memory and len(images) >= _FEWEST_CACHED else None
    if folder is None:
        reader, stream = (
            CodeReader(backend, scale),
            MapStream(backend, as_encoder(model.encoder_), images),
        )
        return stream.map(
            lambda _, maps: function(reader.codes(reader.compact(maps))), order, 0, view
        )
    entry = CodeCache(folder, digest(images), model.encoder_, scale, view)
    shape = (len(images), *model._head_.map_shape_)
    budget = Budget(backend, model.memory_budget)
    with budget.table(shape, np.uint8 if scale.rounded else np.float32) as table:
        if not entry.read(lambda _: table):
            MapStream(backend, as_encoder(model.encoder_), images).write(
                table, scale, order, [view], ignore
            )
            entry.write(table, True)
        store = CodeStore(table, scale, compact=True)
        blocks = spans(len(images), store.block_size(backend))
        return list(map(function, store.batches(backend, order, blocks)))


def _scores(models: Sequence[Any], backend: Backend, X: Any, advance: Advance) -> Iterator[Array]:
    first, xp = models[0], backend.xp
    (views, variations), shape = averaged_views(first), first._head_.map_shape_
    chains = [Chain(model._head_.layers_, Site(backend, shape)) for model in models]

    def score(codes: Codes) -> Array:
        both = variations.with_mirrors(backend, codes, shape[:2])
        advance(len(codes.rows))
        return xp.concatenate([sum(map(chain, both)) / len(both) for chain in chains])

    for images in image_blocks(first, backend, X):
        each = [xp.concatenate(_map_codes(first, backend, images, v, score), axis=1) for v in views]
        yield to_numpy(sum(each) / len(each))


def shared_scores(models: Sequence[Any], X: Any) -> tuple[Array, dict[str, float]]:
    """Return the scores of models that were fitted on one store, and the seconds it took."""
    total = len(X) * len(averaged_views(models[0])[0]) if hasattr(X, "__len__") else None
    with opened(models[0]) as (backend, monitor), monitor.stage("predicting", total) as advance:
        scores = np.concatenate(list(_scores(models, backend, X, advance)), axis=1)
    if not np.isfinite(scores).all():
        raise FloatingPointError("The scores overflow. These images are far from the fitted scale.")
    return scores, monitor.seconds


def image_features(model: Any, X: Any) -> Array:
    """Return the pooled features of a model's head, on the host."""
    with opened(model) as (backend, _):
        pool, blocks = model._head_._pooler(backend), image_blocks(model, backend, X)
        each = (_map_codes(model, backend, images, View(), pool) for images in blocks)
        return np.concatenate([to_numpy(features) for some in each for features in some])
