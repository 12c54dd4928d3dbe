"""A user's training images, read and searched for copies."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from learnpool import tuning
from learnpool._utils.parts import Default, is_fitted
from learnpool._utils.progress import Monitor
from learnpool.backends import Array, Backend
from learnpool.datasets.image_files import as_files, image_sizes
from learnpool.encoding.base import ArrayEncoder, as_encoder
from learnpool.encoding.files import ImageFiles
from learnpool.encoding.resizing import ImageFormat, choose_size
from learnpool.estimators.defaults import given_encoder
from learnpool.storage import Budget
from learnpool.training.copies import find_copies
from learnpool.training.targets import Targets

# Enough to find copies among files that the encoder reads by itself.
_THUMBNAIL = (64, 64)
# Images that fit in this share of the budget, and in so many bytes, are not read twice.
_KEPT_SHARE, _MOST_KEPT = 0.125, 1 << 29
_MOST_NAMED = 20


@dataclass(frozen=True)
class Source:
    """An array, or files. ``ImageClassifier`` takes it as ``X``."""

    array: Array
    """The user's images, or the paths of an encoder that reads files by itself."""
    files: ImageFiles | None
    shape: tuple[int, ...]
    copies: Array
    """Equal numbers for images that are copies of one another."""

    def __len__(self) -> int:
        return len(self.copies)

    @property
    def format(self) -> ImageFormat | None:
        """What files are converted to for the encoder."""
        return self.files.format if self.files and self.array is None else None

    def images(self, backend: Backend) -> Array:
        """Return what the encoder takes. Files are read as it asks for them."""
        if self.files and self.array is None:
            return replace(self.files, map=backend.map_on_host)
        return self.array

    def take(self, chosen: Array) -> Self:
        """Return some of the images, which then need not be surveyed again."""
        array = None if self.array is None else self.array[chosen]
        files = self.files.take(chosen) if self.files else None
        return replace(self, array=array, files=files, copies=self.copies[chosen])

    @classmethod
    def learn(cls, backend: Backend, monitor: Monitor, X: Any, model: Any) -> Self:
        """Take checked images, or survey paths for an ``ImageClassifier``."""
        if isinstance(X, cls):
            return X
        if (paths := as_files(X)) is None:
            return cls(X, None, (*X.shape[1:], 1)[:3], find_copies(X))
        given = given_encoder(model)
        own_reader, known = as_encoder(given).reads_files, None
        if isinstance(given, ArrayEncoder) and is_fitted(given):
            known = given.image_format_ or ImageFormat.like(given.image_shape_, given.pixel_scale_)
        size, aspect = (_THUMBNAIL, "stretch") if own_reader else (model.image_size, model.aspect)
        few = len(paths) <= tuning.MOST_IMAGES_TO_KEEP_FINE
        usual = tuning.FINE_SIDE if few else tuning.PHOTOGRAPH_SIDE
        side = usual if isinstance(given, Default | None) else tuning.LARGEST_INPUT
        room = min(int(_KEPT_SHARE * Budget(backend, model.memory_budget).free), _MOST_KEPT)
        with monitor.stage("reading", len(X)) as advance:
            size, padded = choose_size(image_sizes(paths), size, aspect, side)
            wanted = known or ImageFormat(size, "raw", padded)
            files = ImageFiles.survey(backend, paths, wanted, room * (not own_reader), advance)
        copies = find_copies(files.thumbnails)
        return (
            cls(paths, files, (), copies)
            if own_reader
            else cls(None, files, files.shape[1:], copies)
        )

    def conflicts(self, targets: Targets) -> str:
        """Return a message that names any copies of one another that have different labels."""
        _, firsts, numbers = np.unique(self.copies, return_index=True, return_inverse=True)
        y, differ = targets.y, targets.values != targets.values[firsts[numbers]]
        pairs = [(firsts[numbers[i]], i) for i in np.flatnonzero(differ.reshape(len(y), -1).any(1))]

        def name(index: Any) -> str:
            return f"{self.files.paths[index] if self.files else f'X[{index}]'} ({y[index]})"

        named = "; ".join(" and ".join(map(name, pair)) for pair in pairs[:_MOST_NAMED])
        more = "; and more" * (len(pairs) > _MOST_NAMED)
        return named and f"{len(pairs):,} pair(s) of copies have conflicting labels: {named}{more}."
