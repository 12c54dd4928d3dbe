"""From a user's training images to a fitted encoder and a store of their codes."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from learnpool._utils.progress import Monitor
from learnpool._utils.validation import check_training_maps
from learnpool.backends import Array, Backend, Pairing
from learnpool.datasets.image_files import are_paths
from learnpool.encoding import ObjectBank, PatchEncoder
from learnpool.encoding.resizing import ImageFormat
from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.estimators.streaming import MapStream
from learnpool.storage import Budget, CodeStore, Needs, Table
from learnpool.storage.caching import RUN_SETTINGS, CodeCache, digest
from learnpool.training.copies import find_copies
from learnpool.training.data import TrainingSet, split

# Enough to find copies among files that the encoder reads by itself.
_THUMBNAIL = (64, 64)
_MOST_NAMED = 20


@dataclass(frozen=True)
class Source:
    """Images as the encoder takes them: an array or, for Object Bank, paths."""

    images: Array
    shape: tuple[int, ...]
    copies: Array
    """Equal numbers for images that are copies of one another."""
    paths: Array = None
    format: ImageFormat | None = None

    def __len__(self) -> int:
        return len(self.images)

    def take(self, chosen: Array) -> "Source":
        """Return some of the images, which ``ImageClassifier`` then need not read again."""
        arrays = {name: getattr(self, name)[chosen] for name in ("images", "copies", "paths")}
        return replace(self, **arrays)

    @classmethod
    def learn(
        cls, backend: Backend, monitor: Monitor, X: Any, encoder: Any, image_size: Any
    ) -> "Source":
        """Take checked images, or read paths."""
        if isinstance(X, cls):
            return X
        if not are_paths(X):
            return cls(X, (*X.shape[1:], 1)[:3], find_copies(X))
        paths, own_reader = np.array(list(X), dtype=object), isinstance(encoder, ObjectBank)
        with monitor.stage("reading", len(X)) as advance:
            size = _THUMBNAIL if own_reader else image_size
            image_format, images = ImageFormat.learn(backend, list(X), size, advance)
        if own_reader:
            return cls(paths, (), find_copies(images), paths)
        return cls(images, image_format.shape, find_copies(images), paths, image_format)

    def conflicts(self, y: Array) -> str:
        """Return a message that names any copies of one another that have different labels."""
        _, firsts, numbers = np.unique(self.copies, return_index=True, return_inverse=True)
        pairs = [(firsts[numbers[i]], i) for i in np.flatnonzero(y != y[firsts[numbers]])]
        named = "; ".join(
            " and ".join(
                f"{f'X[{i}]' if self.paths is None else self.paths[i]} ({y[i]})" for i in p
            )
            for p in pairs[:_MOST_NAMED]
        )
        more = "; and more" * (len(pairs) > _MOST_NAMED)
        return named and f"{len(pairs):,} pair(s) of copies have conflicting labels: {named}{more}."


@dataclass(frozen=True)
class Encoded:
    """An encoded training set, ready for any number of classifiers."""

    backend: Backend
    budget: Budget
    monitor: Monitor
    encoder: Any
    source: Source
    classes: Array
    seed: int
    data: TrainingSet = None  # type: ignore[assignment]


def _pair_mirrors(
    encoder: PatchEncoder, shape: tuple[int, ...], classifiers: Sequence[LearnedPoolingClassifier]
) -> Pairing | None:
    """Close the dictionary under mirroring, if it can be. A batch lacks its channels' partners."""
    if not encoder.can_pair_mirrors(shape) or any(c.channel_batch_size for c in classifiers):
        return None
    encoder.mirror_closed = True
    return encoder.pairing


def encode_training_set(
    stack: ExitStack,
    job: Encoded,
    labels: Array,
    groups: Array,
    classifiers: Sequence[LearnedPoolingClassifier],
    augmentation: Augmentation,
    dtype: Any,
    folder: Path | None,
) -> Encoded:
    """Return the job with its encoder fitted and its ``data``, which lasts as long as ``stack``."""
    backend, encoder, images, shape = job.backend, job.encoder, job.source.images, job.source.shape
    order, n_train = split(labels, groups, job.seed)
    ours = type(encoder) is PatchEncoder
    images = images.reshape(-1, *shape) if ours and images.ndim == 3 else images
    map_shape = encoder.map_shape(shape) if ours else None
    pairing = _pair_mirrors(encoder, shape, classifiers) if ours and augmentation.mirror else None
    n_rows = len(images) * augmentation.n_encodings(pairing)

    @cache
    def reserve(map_shape: tuple[int, ...]) -> Table:
        plans = [c.plan(backend, map_shape, job.classes, labels) for c in classifiers]
        needs = Needs(*map(max, zip(*plans, strict=True)))
        return stack.enter_context(job.budget.table((n_rows, *map_shape), dtype, needs))

    # Where the size of the maps is known, a job that cannot fit is refused before any work.
    if map_shape:
        reserve(map_shape)
    key = (job.classes, labels, order, n_train, encoder, augmentation, dtype)
    entry = CodeCache(folder, digest(images), *key) if folder else None
    if entry and (state := entry.read(lambda state: reserve(state[2]))):
        fitted, scale, map_shape, variations = state
        vars(encoder).update(fitted)
        store = CodeStore(reserve(map_shape), scale, compact=True)
    else:
        train = np.sort(order[:n_train])
        with job.monitor.stage("dictionary"):
            if ours:
                encoder.fit_images(backend, images, train)
            else:
                encoder.fit(images[train], job.classes[labels[train]])
                check_training_maps(encoder.transform(images[:1]))
        with job.monitor.stage("encoding", n_rows) as advance:
            stream = MapStream(backend, encoder, images)
            views, variations = augmentation.plan(shape, stream.map_shape, pairing)
            table = reserve(stream.map_shape)
            store = stream.fill(table, order, n_train, views, pairing, advance)
        if entry:
            kept = encoder.get_params(deep=False) if ours else RUN_SETTINGS
            fitted = {name: value for name, value in vars(encoder).items() if name not in kept}
            entry.write(table, (fitted, store.scale, stream.map_shape, variations))
    data = TrainingSet(
        store, np.arange(len(order)), labels[order], groups[order], n_train, variations
    )
    return replace(job, data=data)
