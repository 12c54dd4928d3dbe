"""The methods through which training knows its targets."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_array

from learnpool._utils.validation import check_length
from learnpool.backends import Array, Backend, to_numpy
from learnpool.layers import Linear
from learnpool.training.losses import Loss


class Calibration(NamedTuple):
    """``scores / temperature + offset`` are calibrated."""

    temperature: float = 1.0
    offset: Array = 0.0

    def __call__(self, scores: Array) -> Array:
        return scores / self.temperature + self.offset


def checked_columns(y: Any, n_images: int) -> tuple[Array, Array]:
    """Return the names of a user's columns, or else their numbers, and their finite values."""
    values = check_array(to_numpy(y), ensure_2d=False, dtype=float, input_name="y")
    check_length("y", values, n_images)
    names = list(getattr(y, "columns", [getattr(y, "name", None)]))
    named = all(isinstance(name, str) for name in names)
    return (np.array(names) if named else np.arange(values[0].size)), values


@dataclass(frozen=True)
class Targets(ABC):
    """Each of ``names`` gets a score. Image ``i`` has ``values[i]`` and ``weights[i]``."""

    names: Array
    values: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, images: Any) -> Self:
        return replace(self, values=self.values[images], weights=self.weights[images])

    def with_weights(self, weights: Array) -> Self:
        """Apply weights whose mean is 1, so that ``alpha`` keeps its meaning."""
        return replace(self, weights=weights / weights.mean())

    def weighted(self, class_weight: Any) -> Self:
        """Apply a ``class_weight`` on top."""
        return self

    def packed(self) -> Array:
        """Return what a ``Loss`` takes for each image: its values, and then its weights."""
        return np.column_stack([self.values, self.loss_weights]).astype(np.float32)

    @property
    def loss_weights(self) -> Array:
        """(n,) or (n, outputs): the weights of the images and of their classes together."""
        return self.weights

    @property
    def evenness(self) -> float:
        """The labels' variance, as a share of that of equally common ones."""
        return 1.0

    def centred(self) -> Array:
        """Return (n, outputs): the targets as numbers of mean 0, for least squares."""
        return self.values - np.average(self.values, axis=0, weights=self.weights)

    def calibration(self, scores: Array, growth: float = 1.0) -> Calibration:
        """Calibrate on held-out scores, for a model that has ``growth`` times the images."""
        return Calibration()

    def tuned_linear(self, features: Callable[[], Array], alpha: float) -> Linear | None:
        """Return the last layer, if its penalty can be tuned without holding images out."""
        return None

    @property
    @abstractmethod
    def y(self) -> Array:
        """The targets as the user gave them."""

    @property
    @abstractmethod
    def strata(self) -> Array:
        """Numbers from 0, of which every part of a split should have its share."""

    @abstractmethod
    def attributes(self) -> dict[str, Any]:
        """Return what a fitted estimator needs, to turn scores into predictions."""

    @abstractmethod
    def prior(self) -> Array:
        """Return the scores (outputs,) of a model that has learned nothing else."""

    @abstractmethod
    def penalty_factor(self, scarce: bool) -> float:
        """Return what multiplies an automatic penalty. ``scarce`` is fewer images than features."""

    @abstractmethod
    def loss(self, backend: Backend, label_smoothing: float, name: str = "softmax") -> Loss:
        """Return the loss, which takes scores and ``packed`` targets on the device."""

    @abstractmethod
    def errors(self, scores: Array) -> Array:
        """Return (n,): how wrong each image's scores are, where 1 is one plain mistake."""

    @abstractmethod
    def least_loss(self, scores: Array) -> float:
        """Return the loss of held-out scores, once they are calibrated."""
