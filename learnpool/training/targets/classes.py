"""One class for each image."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from learnpool import tuning
from learnpool._utils.validation import check_length
from learnpool.backends import Array, Backend, on_gpu, to_numpy
from learnpool.training.losses import LOSSES, Loss
from learnpool.training.targets.base import Calibration, Targets

_LOG_TEMPERATURES = (-4.0, 4.0)


@dataclass(frozen=True)
class Classes(Targets):
    """Image ``i`` is of the class ``names[values[i]]``."""

    class_weights: Array

    @classmethod
    def of(cls, y: Any, n_images: int) -> Self:
        """Check a user's labels."""
        y = column_or_1d(to_numpy(y) if on_gpu(y) else y, warn=True)
        check_length("y", y, n_images)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        names, values = np.unique(y, return_inverse=True)
        if len(names) < 2:
            raise ValueError(f"y must hold at least two classes, but has one class: {names[0]}.")
        return cls(names, values, np.ones(n_images), np.ones(len(names)))

    @property
    def y(self) -> Array:
        return self.names[self.values]

    @property
    def strata(self) -> Array:
        return self.values

    @property
    def loss_weights(self) -> Array:
        return self.weights * self.class_weights[self.values]

    @property
    def evenness(self) -> float:
        mass = np.bincount(self.values, self.loss_weights, len(self.names)) + 0.5
        return float((1 - ((mass / mass.sum()) ** 2).sum()) / (1 - 1 / len(mass)))

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.names, "multilabel_": False}

    def weighted(self, class_weight: Any) -> Self:
        if isinstance(class_weight, str) and class_weight == "balanced":
            weights = 1 / np.bincount(self.values, self.weights, len(self.names))
        else:
            weights = compute_class_weight(class_weight, classes=self.names, y=self.y)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError(f"class_weight must hold weights of 0 or more, got {class_weight!r}.")
        return replace(self, class_weights=weights / np.mean(self.weights * weights[self.values]))

    def prior(self) -> Array:
        mass = np.bincount(self.values, self.loss_weights, len(self.names)) + 1
        return np.log(mass / mass.mean())

    def penalty_factor(self, scarce: bool) -> float:
        return tuning.ALPHA_CLASSES / len(self.names) if scarce else 1.0

    def centred(self) -> Array:
        indicators = self.values[:, None] == np.unique(self.values)
        return indicators - np.average(indicators, axis=0, weights=self.weights)

    def loss(self, backend: Backend, label_smoothing: float, name: str = "softmax") -> Loss:
        return LOSSES[name](backend, self.prior(), label_smoothing)

    def errors(self, scores: Array) -> Array:
        return scores.argmax(axis=1) != self.values

    def least_loss(self, scores: Array) -> float:
        return self._best_temperature(scores)[0]

    def calibration(self, scores: Array, growth: float = 1.0) -> Calibration:
        if len(np.unique(self.values)) < 2:
            return Calibration()
        _, best = self._best_temperature(scores)
        return Calibration(self._extrapolate(scores, best, growth) if growth > 1 else best)

    def _best_temperature(self, scores: Array) -> tuple[float, float]:
        """Return the least loss over temperatures, and that temperature."""
        n, n_classes = scores.shape
        # As in Platt scaling, n images cannot show that an error is rarer than about 1 in 2n.
        shares = (n * (self.values[:, None] == np.arange(n_classes)) + 0.5 / n_classes) / (n + 0.5)
        shares *= self.loss_weights[:, None] / n

        def loss(log_temperature: float) -> float:
            return -(shares * log_softmax(scores * np.exp(-log_temperature), axis=1)).sum()

        best = minimize_scalar(loss, bounds=_LOG_TEMPERATURES, options={"xatol": 1e-3})
        return float(best.fun), float(np.exp(best.x))

    def _extrapolate(self, scores: Array, temperature: float, growth: float) -> float:
        """Adjust a temperature for a model of ``growth`` times the images of those that scored.

        It moves until the mean confidence is near the accuracy that such a model can expect.
        """
        weights = self.loss_weights + 1e-12
        right = np.average(~self.errors(scores), weights=weights)
        chance = np.bincount(self.values, weights).max() / weights.sum()
        seen, base = logit((np.array([right, chance]) * len(scores) + 0.25) / (len(scores) + 0.5))
        expected = expit(seen + max(seen - base, 0) * (growth**tuning.LEARNING_CURVE - 1))

        def confidence(log_temperature: float) -> float:
            largest = softmax(scores * np.exp(-log_temperature), axis=1).max(axis=1)
            return float(np.average(largest, weights=weights))

        grid = np.linspace(*_LOG_TEMPERATURES, 81)[::-1]
        slack = tuning.CONFIDENCE_SLACK * min(1, 10 * (1 - expected))
        low, high = np.interp(
            [expected + slack, expected - slack], list(map(confidence, grid)), grid
        )
        return float(np.clip(temperature, np.exp(low), np.exp(high)))
