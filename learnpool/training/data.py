"""What a fit works with: its job, the validation split, and the codes with their targets."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from learnpool import tuning
from learnpool._utils.progress import Monitor
from learnpool.backends import Array, Backend
from learnpool.storage import Budget, CodeStore
from learnpool.training.splitting import Splitter
from learnpool.training.targets import Targets
from learnpool.training.variations import Variations


class Job(NamedTuple):
    """Where a fit runs, the memory that it may take, and who watches it."""

    backend: Backend
    budget: Budget
    monitor: Monitor


def split(strata: Array, groups: Array, seed: int) -> tuple[Array, int]:
    """Return a random order of the images, and how many at its start are for training.

    The rest, about a tenth of each class, are for validation, unless they are too few or too many.
    """
    splitter = Splitter(strata, groups, seed)
    order, held = splitter.order, splitter.hold_out(tuning.VALIDATION_SHARE)[splitter.order]
    if (
        not tuning.FEWEST_VALIDATION_IMAGES
        <= held.sum()
        <= tuning.LARGEST_VALIDATION_SHARE * len(order)
    ):
        return order, len(order)
    return np.concatenate([order[~held], order[held]]), int((~held).sum())


@dataclass(frozen=True)
class TrainingSet:
    """Image ``i`` has ``targets[i]``, is in ``groups[i]`` and is row ``rows[i]`` of the store.

    The first ``n_train`` images are for training, in random order, and the rest for validation.
    """

    store: CodeStore
    rows: Array
    targets: Targets
    groups: Array
    n_train: int
    variations: Variations = field(default_factory=Variations)

    @property
    def n_validation(self) -> int:
        """The number of images that are held out."""
        return len(self.rows) - self.n_train

    @property
    def can_choose(self) -> bool:
        """Whether every class is among the validation images, so that no choice overlooks one."""
        return bool(np.isin(strata := self.targets.strata, strata[self.n_train :]).all())

    @property
    def n_outputs(self) -> int:
        """The number of scores of an image."""
        return len(self.targets.names)

    def blank(self, backend: Backend) -> Array:
        """Return the mean of each channel, as it is stored."""
        n = min(self.n_train, self.store.block_size(backend), tuning.SAMPLE_SIZE)
        (codes,) = self.store.batches(backend, self.rows[:n], [slice(None)])
        return codes.data[codes.rows].mean(axis=(0, 1)).astype(codes.data.dtype)

    def splitter(self, seed: int) -> Splitter:
        """Return the splitter of these images."""
        return Splitter(self.targets.strata, self.groups, seed)

    def _chosen(self, images: Array, n_train: int) -> "TrainingSet":
        arrays = {name: getattr(self, name)[images] for name in ("rows", "targets", "groups")}
        return replace(self, **arrays, n_train=n_train)

    def split_anew(self, seed: int) -> "TrainingSet":
        """Return the same images in the order of ``split``."""
        return self._chosen(*split(self.targets.strata, self.groups, seed))

    def take(self, train: Array, validation: Array = ()) -> "TrainingSet":
        """Return the images of a mask for training, and those of another for validation."""
        chosen = np.concatenate([np.flatnonzero(train), np.flatnonzero(validation)])
        return self._chosen(chosen, int(train.sum()))

    def with_validation(self, n_images: int, seed: int) -> "TrainingSet":
        """Return the same images, with about ``n_images`` held out, or none if fewer are."""
        held = np.arange(len(self.rows)) >= self.n_train
        if 0 < n_images <= self.n_validation:
            held[held] = self.take(held).splitter(seed).hold_out(n_images / self.n_validation)
            return self.take(~held, held)
        return replace(self, n_train=len(self.rows))
