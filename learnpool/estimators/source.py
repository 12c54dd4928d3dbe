"""A user's training images, read and searched for copies."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from learnpool._utils.progress import Monitor
from learnpool.backends import Array, Backend
from learnpool.datasets.image_files import are_paths
from learnpool.encoding.base import as_encoder
from learnpool.encoding.resizing import ImageFormat
from learnpool.training.copies import find_copies

# Enough to find copies among files that the encoder reads by itself.
_THUMBNAIL = (64, 64)
_MOST_NAMED = 20


@dataclass(frozen=True)
class Source:
    """An array or paths, as the encoder takes them. ``ImageClassifier`` takes it as ``X``."""

    images: Array
    shape: tuple[int, ...]
    copies: Array
    """Equal numbers for images that are copies of one another."""
    paths: Array = None
    format: ImageFormat | None = None

    def __len__(self) -> int:
        return len(self.images)

    def take(self, chosen: Array) -> Self:
        """Return some of the files' images, which then need not be read again."""
        arrays = {name: getattr(self, name)[chosen] for name in ("images", "copies", "paths")}
        return replace(self, **arrays)

    @classmethod
    def learn(cls, backend: Backend, monitor: Monitor, X: Any, model: Any) -> Self:
        """Take checked images, or read paths for an ``ImageClassifier``."""
        if isinstance(X, cls):
            return X
        if not are_paths(X):
            return cls(X, (*X.shape[1:], 1)[:3], find_copies(X))
        paths, own_reader = np.array(list(X), dtype=object), as_encoder(model.encoder).reads_files
        with monitor.stage("reading", len(X)) as advance:
            size = _THUMBNAIL if own_reader else model.image_size
            image_format, images = ImageFormat.learn(backend, list(X), size, advance)
        if own_reader:
            return cls(paths, (), find_copies(images), paths)
        return cls(images, image_format.shape, find_copies(images), paths, image_format)

    def conflicts(self, y: Array) -> str:
        """Return a message that names any copies of one another that have different labels."""
        _, firsts, numbers = np.unique(self.copies, return_index=True, return_inverse=True)
        pairs = [(firsts[numbers[i]], i) for i in np.flatnonzero(y != y[firsts[numbers]])]

        def name(index: Any) -> str:
            return f"{f'X[{index}]' if self.paths is None else self.paths[index]} ({y[index]})"

        named = "; ".join(" and ".join(map(name, pair)) for pair in pairs[:_MOST_NAMED])
        more = "; and more" * (len(pairs) > _MOST_NAMED)
        return named and f"{len(pairs):,} pair(s) of copies have conflicting labels: {named}{more}."
