"""One or several numbers for each image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.linear_model import RidgeCV

from learnpool import tuning
from learnpool.backends import Array, Backend
from learnpool.layers import Linear
from learnpool.training.losses import Loss, SquaredError
from learnpool.training.targets.base import Targets, checked_columns

_MOST_STRATA, _FEWEST_A_STRATUM = 10, 30


@dataclass(frozen=True)
class Numbers(Targets):
    """``values`` (n, outputs) are standardised by a ``mean`` and ``scale`` like one row of y."""

    mean: Array
    scale: Array

    @classmethod
    def of(cls, y: Any, n_images: int) -> Self:
        """Check a user's numbers."""
        names, y = checked_columns(y, n_images)
        if n_images < 2:
            raise ValueError("A regressor needs two or more different images, but got 1 sample.")
        return cls._standardised(names, y, np.ones(n_images))

    @classmethod
    def _standardised(cls, names: Array, y: Array, weights: Array) -> Self:
        mean = np.asarray(np.average(y, axis=0, weights=weights))
        deviation = np.average((y - mean) ** 2, axis=0, weights=weights) ** 0.5
        scale = np.where(np.ptp(y, axis=0) > 0, deviation, 1)
        return cls(names, ((y - mean) / scale).reshape(len(y), -1), weights, mean, scale)

    def with_weights(self, weights: Array) -> Self:
        return self._standardised(self.names, self.y, weights / weights.mean())

    @property
    def y(self) -> Array:
        return self.values.reshape(-1, *self.mean.shape) * self.scale + self.mean

    @property
    def strata(self) -> Array:
        """The quantiles of the first output."""
        n_strata = int(np.clip(len(self) // _FEWEST_A_STRATUM, 1, _MOST_STRATA))
        ranks = np.searchsorted(np.sort(self.values[:, 0]), self.values[:, 0])
        return np.unique(ranks * n_strata // len(self), return_inverse=True)[1]

    def attributes(self) -> dict[str, Any]:
        return {"target_names_": self.names, "target_mean_": self.mean, "target_scale_": self.scale}

    def prior(self) -> Array:
        return np.average(self.values, axis=0, weights=self.weights)

    def penalty_factor(self, scarce: bool) -> float:
        return tuning.ALPHA_NUMBERS[scarce]

    def tuned_linear(self, features: Callable[[], Array], alpha: float) -> Linear:
        """A ridge's leave-one-out error has a closed form.

        Each number gets its own penalty: at that of an exact one, a noisy one is learned by heart.
        """
        alphas = alpha * len(self) * np.geomspace(*tuning.RIDGE_RANGE, 15)
        ridge = RidgeCV(alphas, alpha_per_target=True)
        ridge.fit(features().astype(float), self.values, self.weights)
        coef = np.ascontiguousarray(ridge.coef_.reshape(len(self.names), -1), np.float32)
        intercept = np.ravel(ridge.intercept_).astype(np.float32)
        return Linear(coef, intercept, float(np.exp(np.log(ridge.alpha_).mean()) / len(self)))

    def loss(self, backend: Backend, label_smoothing: float, name: str = "softmax") -> Loss:
        return SquaredError(backend, self.prior(), 0)

    def errors(self, scores: Array) -> Array:
        return ((scores - self.values) ** 2).sum(axis=1)

    def least_loss(self, scores: Array) -> float:
        return float(np.average(self.errors(scores), weights=self.weights))
