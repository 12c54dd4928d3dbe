"""Any number of labels for each image."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from learnpool import tuning
from learnpool.backends import Array, Backend
from learnpool.training.losses import Logistic, Loss
from learnpool.training.targets.base import Calibration, Targets, checked_columns

_SLOPES = (0.02, 50.0)


@dataclass(frozen=True)
class Tags(Targets):
    """``values`` (n, tags) are 0 or 1, and ``class_weights`` (2, tags) are theirs."""

    class_weights: Array

    @classmethod
    def of(cls, y: Any, n_images: int) -> Self:
        """Check a user's indicator matrix."""
        names, values = checked_columns(y, n_images)
        if not np.isin(values, (0, 1)).all():
            raise ValueError(
                "A y of several columns must hold 0 or 1 for each tag, but has "
                f"{values[~np.isin(values, (0, 1))][0]:g}. For numbers, use a regressor."
            )
        return cls(names, values.astype(np.int8), np.ones(n_images), np.ones((2, len(names))))

    @property
    def y(self) -> Array:
        return self.values

    @property
    def strata(self) -> Array:
        """Each image goes with its rarest tag."""
        counts = np.where(self.values, self.values.sum(axis=0), np.inf)
        rarest = np.where(self.values.any(axis=1), counts.argmin(axis=1), -1)
        return np.unique(rarest, return_inverse=True)[1]

    @property
    def loss_weights(self) -> Array:
        return self.weights[:, None] * np.where(self.values, *self.class_weights[::-1])

    @property
    def evenness(self) -> float:
        shares = expit(self.prior())
        return float(np.mean(4 * shares * (1 - shares)))

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.names, "multilabel_": True}

    def weighted(self, class_weight: Any) -> Self:
        if class_weight not in (None, "balanced"):
            raise ValueError(f"For tags, class_weight must be 'balanced', got {class_weight!r}.")
        share = (self.weights @ self.values + 0.5) / (self.weights.sum() + 1)
        balance = 0.5 / np.array([1 - share, share])
        return replace(self, class_weights=balance) if class_weight else self

    def prior(self) -> Array:
        weights = self.loss_weights
        return logit(((weights * self.values).sum(axis=0) + 0.5) / (weights.sum(axis=0) + 1))

    def penalty_factor(self, scarce: bool) -> float:
        return tuning.ALPHA_CLASSES / 4 if scarce else 1.0  # That of two classes, in one score.

    def loss(self, backend: Backend, label_smoothing: float, name: str = "softmax") -> Loss:
        if name != "softmax":
            raise ValueError(f"loss={name!r} is for one class an image, and not for tags.")
        return Logistic(backend, self.prior(), label_smoothing)

    def errors(self, scores: Array) -> Array:
        return ((scores > 0) != self.values).sum(axis=1)

    def least_loss(self, scores: Array) -> float:
        return self._platt(scores)[0]

    def calibration(self, scores: Array, growth: float = 1.0) -> Calibration:
        return self._platt(scores)[1]

    def _platt(self, scores: Array) -> tuple[float, Calibration]:
        """Fit one slope, and an offset for each tag. A slope alone would bias rare tags."""
        n, centre = len(self), scores.mean(axis=0, dtype=float)
        goals, weights = (n * self.values.astype(float) + 0.25) / (n + 0.5), self.loss_weights / n

        def loss(x: Array) -> tuple[float, Array]:
            logits = x[0] * (scores - centre) + x[1:]
            slopes = weights * (expit(logits) - goals)
            value = (weights * (np.logaddexp(0, logits) - goals * logits)).sum()
            return value, np.append((slopes * (scores - centre)).sum(), slopes.sum(axis=0))

        bounds = [_SLOPES, *len(centre) * [(None, None)]]
        best = minimize(loss, np.append(1, centre), jac=True, bounds=bounds)
        return float(best.fun), Calibration(float(1 / best.x[0]), best.x[1:] - best.x[0] * centre)
