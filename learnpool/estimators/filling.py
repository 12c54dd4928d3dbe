"""From a user's training images to a fitted encoder and a store of their codes."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from learnpool._utils.parts import is_fitted
from learnpool._utils.validation import check_choice, check_images, draw_seed
from learnpool.backends import Array
from learnpool.datasets.image_files import as_files
from learnpool.encoding.base import as_encoder
from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.defaults import candidates, encoder_for
from learnpool.estimators.inheritance import configured, opened
from learnpool.estimators.pooling_model import needs_of
from learnpool.estimators.samples import Samples
from learnpool.estimators.source import Source
from learnpool.estimators.streaming import MapStream
from learnpool.storage import Budget, CodeStore, Needs, Table
from learnpool.storage.caching import RUN_SETTINGS, CodeCache, cache_folder, digest
from learnpool.training import SGD
from learnpool.training.data import Job, TrainingSet, split
from learnpool.training.splitting import join_groups
from learnpool.training.targets import Targets


class Encoded(NamedTuple):
    """An encoded training set, ready for any number of classifiers."""

    job: Job
    encoder: Any
    source: Source
    data: TrainingSet
    seed: int
    images: Array
    """The place in the user's ``X`` of each row of the store."""


def _fill(
    job: Job,
    transformer: Any,
    source: Source,
    targets: Targets,
    order: tuple[Array, int],
    augmentation: Augmentation,
    reserve: Callable[[tuple[int, ...]], Table],
) -> tuple[Any, ...]:
    """Fit the encoder and fill a table. Return what a cache must keep besides its rows."""
    encoder, (backend, _, monitor) = as_encoder(transformer), job
    train, pairing, images = np.sort(order[0][: order[1]]), encoder.pairing, source.images(backend)
    if is_fitted(transformer):
        encoder.check_reusable(images)
    else:
        with monitor.stage("dictionary"):
            encoder.fit_images(backend, images, train, targets[train].y)
    with monitor.stage("encoding", len(source) * augmentation.n_encodings(pairing)) as advance:
        stream = MapStream(backend, encoder, images)
        views, variations = augmentation.plan(source.shape, stream.map_shape, pairing)
        scale = stream.fill(reserve(stream.map_shape), *order, views, pairing, advance)
    # Our own encoders keep their parts as they were given, and a user's may not be picklable.
    given = transformer.get_params(deep=False)
    given = given if encoder is transformer else RUN_SETTINGS
    fitted = {name: value for name, value in vars(transformer).items() if name not in given}
    return stream.map_shape, fitted, scale, variations


@contextmanager
def encoded(
    models: Sequence[Any], X: Any, y: Any, groups: Any = None, sample_weight: Any = None
) -> Iterator[Encoded]:
    """Fit the first model's encoder on the training split, and store all codes.

    The store leaves room for the head of each of the models.
    """
    model = models[0]
    check_choice("round_codes", model.round_codes, (True, False))
    dtype = np.uint8 if model.round_codes else np.float32
    if not isinstance(X, Source):
        X = check_images(X, as_given=True) if (files := as_files(X)) is None else files
    kept, targets, groups = Samples.of(model, len(X), y, sample_weight, groups)
    if len(kept) < len(X):
        X = X.take(kept) if isinstance(X, Source) else X[kept]
    augmentation, folder = (
        Augmentation.of(model.augment).settled(len(X)),
        cache_folder(model.memory),
    )
    classifiers = [classifier for each in models for classifier in candidates(each, targets)]
    if augmentation != Augmentation():
        if not all(isinstance(c.solver, SGD) or c.solver == "sgd" for c in classifiers):
            raise ValueError("augment changes the images in every pass, which needs solver='sgd'.")
        if as_encoder(model.encoder).reads_files and as_files(getattr(X, "array", X)) is not None:
            name = type(model.encoder).__name__
            raise ValueError(f"With {name}, augment needs the photographs as one array.")
    # Fits can share a cache only if they draw the same split and dictionary.
    seed = draw_seed(0 if folder and model.random_state is None else model.random_state)
    with opened(model) as (backend, monitor), ExitStack() as stack:
        source = Source.learn(backend, monitor, X, model)
        # Whoever read a source has spoken of it.
        if source is not X and (conflicts := source.conflicts(targets)):
            warnings.warn(conflicts, stacklevel=4)
        groups = join_groups(source.copies, groups)
        order, n_train = split(targets.strata, groups, seed)
        job = Job(backend, Budget(backend, model.memory_budget), monitor)
        stack.enter_context(job.budget.claim(source.files.n_bytes_held if source.files else 0))
        augmentation.check(source.shape)
        reused = is_fitted(given := encoder_for(model, source.shape))
        transformer = copy.copy(given) if reused else configured(model, given, seed)
        encoder = as_encoder(transformer)
        known_shape = encoder.map_shape(source.shape)
        # A batch of channels lacks their partners.
        if (
            augmentation.mirror
            and not reused
            and not any(c.channel_batch_size for c in classifiers)
        ):
            encoder.pair_mirrors(source.shape)

        @cache
        def reserve(shape: tuple[int, ...]) -> Table:
            each = (c for other in models for c in candidates(other, targets, shape))
            needs = zip(*(needs_of(c, backend, shape, targets) for c in each), strict=True)
            n_rows = len(source) * augmentation.n_encodings(encoder.pairing)
            return stack.enter_context(
                job.budget.table((n_rows, *shape), dtype, Needs(*map(max, needs)))
            )

        if known_shape:  # A job that cannot fit is then refused before any work.
            reserve(known_shape)
        key = (targets.y, order, n_train, transformer, augmentation, dtype)
        entry = CodeCache(folder, digest(source.images(backend)), *key) if folder else None
        if not (state := entry and entry.read(lambda state: reserve(state[0]))):
            state = _fill(
                job, transformer, source, targets, (order, n_train), augmentation, reserve
            )
            if entry:
                entry.write(reserve(state[0]), state)
        shape, fitted, scale, variations = state
        vars(transformer).update(fitted)
        store, rows = CodeStore(reserve(shape), scale, compact=True), np.arange(len(order))
        data = TrainingSet(store, rows, targets[order], groups[order], n_train, variations)
        yield Encoded(job, transformer, source, data, seed, kept[order])
