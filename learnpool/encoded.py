"""From a user's training images to a fitted encoder and a store of their codes."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from learnpool.augmentation import Augmentation
from learnpool.backends import Array, Backend, Pairing
from learnpool.caching import CodeCache, digest
from learnpool.datasets.image_files import are_paths, image_sizes
from learnpool.encoding import ObjectBank, PatchEncoder
from learnpool.encoding.resizing import ImageFormat
from learnpool.progress import Monitor
from learnpool.storage import Budget, CodeStore, Needs, Table
from learnpool.streaming import MapStream
from learnpool.training import LearnedPoolingClassifier
from learnpool.training.data import TrainingSet, split


@dataclass(frozen=True)
class Source:
    """Images as the encoder takes them: an array or, for Object Bank, paths."""

    images: Array
    shape: tuple[int, ...]
    format: ImageFormat | None = None

    def __len__(self) -> int:
        return len(self.images)

    def take(self, chosen: Array) -> "Source":
        """Return some of the images, which ``ImageClassifier`` then need not read again."""
        return replace(self, images=self.images[chosen])

    @classmethod
    def learn(
        cls, backend: Backend, monitor: Monitor, X: Any, encoder: Any, image_size: Any
    ) -> "Source":
        """Take checked images, or read paths."""
        if isinstance(X, cls):
            return X
        if not are_paths(X):
            return cls(X, (*X.shape[1:], 1)[:3])
        if isinstance(encoder, ObjectBank):
            image_sizes(X)
            return cls(np.array(list(X), dtype=object), ())
        with monitor.stage("reading", len(X)) as advance:
            image_format, images = ImageFormat.learn(backend, list(X), image_size, advance)
        return cls(images, image_format.shape, image_format)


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
    classifiers: Sequence[LearnedPoolingClassifier],
    augmentation: Augmentation,
    dtype: Any,
    cache: Path | None,
) -> Encoded:
    """Return the job with its encoder fitted and its ``data``, which lasts as long as ``stack``."""
    backend, encoder, images, shape = job.backend, job.encoder, job.source.images, job.source.shape
    order, n_train = split(labels, job.seed)
    ours = type(encoder) is PatchEncoder
    images = images.reshape(-1, *shape) if ours and images.ndim == 3 else images
    map_shape = encoder.map_shape(shape) if ours else None
    pairing = _pair_mirrors(encoder, shape, classifiers) if ours and augmentation.mirror else None
    n_rows = len(images) * augmentation.n_encodings(pairing)

    def reserve(map_shape: tuple[int, ...]) -> Table:
        plans = [c.plan(backend, map_shape, job.classes, labels) for c in classifiers]
        needs = Needs(*map(max, zip(*plans, strict=True)))
        return stack.enter_context(job.budget.table((n_rows, *map_shape), dtype, needs))

    # Where the size of the maps is known, a job that cannot fit is refused before any work.
    table = reserve(map_shape) if map_shape else None
    key = (job.classes, labels, order, encoder, augmentation, dtype)
    entry = CodeCache(cache, digest(images), *key) if cache else None
    if entry and (state := entry.state()):
        fitted, scale, map_shape, variations = state
        vars(encoder).update(fitted)
        store = CodeStore(table or reserve(map_shape), scale, compact=True)
        entry.read(store.table)
    else:
        train = np.sort(order[:n_train])
        with job.monitor.stage("dictionary"):
            if ours:
                encoder.fit_images(backend, images, train)
            else:
                encoder.fit(images[train], job.classes[labels[train]])
        with job.monitor.stage("encoding", n_rows) as advance:
            stream = MapStream(backend, encoder, images)
            views, variations = augmentation.plan(shape, stream.map_shape, pairing)
            table = table or reserve(stream.map_shape)
            store = stream.fill(table, order, n_train, views, pairing, advance)
        if entry:
            own = ("device", "n_jobs", "verbose")
            fitted = {name: value for name, value in vars(encoder).items() if name not in own}
            entry.write(table, (fitted, store.scale, stream.map_shape, variations))
    data = TrainingSet(store, np.arange(len(order)), labels[order], n_train, variations)
    return replace(job, data=data)
