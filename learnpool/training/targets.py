"""What a model is to predict. Training knows it only through these methods."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from learnpool import tuning
from learnpool.backends import Array, Backend, on_gpu, to_numpy
from learnpool.training.losses import LOSSES, Loss

_LOG_TEMPERATURES = (-4.0, 4.0)


@dataclass(frozen=True)
class Classes:
    """Image ``i`` is of the class ``names[values[i]]``, and each class has a weight."""

    names: Array
    values: Array
    weights: Array

    @classmethod
    def of(cls, y: Any, n_images: int) -> Self:
        """Check a user's labels."""
        if y is None:
            raise ValueError("A classifier requires y to be passed, but the target y is None.")
        y = column_or_1d(to_numpy(y) if on_gpu(y) else y, warn=True)
        if len(y) != n_images:
            raise ValueError(f"X has {n_images} samples, but y has {len(y)} labels.")
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        names, values = np.unique(y, return_inverse=True)
        if len(names) < 2:
            raise ValueError(f"y must hold at least two classes, but has one class: {names[0]}.")
        return cls(names, values, np.ones(len(names)))

    def __getitem__(self, images: Any) -> Self:
        return replace(self, values=self.values[images])

    @property
    def y(self) -> Array:
        """The targets as the user gave them."""
        return self.names[self.values]

    @property
    def strata(self) -> Array:
        """Numbers of which every part of a split should have its share."""
        return self.values

    def weighted(self, class_weight: Any) -> Self:
        """Apply weights whose mean over the images is 1, so that ``alpha`` keeps its meaning."""
        weights = compute_class_weight(class_weight, classes=self.names, y=self.y)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError(f"class_weight must hold weights of 0 or more, got {class_weight!r}.")
        return replace(self, weights=weights / weights[self.values].mean())

    def prior(self) -> Array:
        """Return the scores (outputs,) of a model that has learned nothing else."""
        mass = np.bincount(self.values, minlength=len(self.names)) * self.weights + 1
        return np.log(mass / mass.mean())

    def centred(self) -> Array:
        """Return (n, outputs): the targets as numbers of mean 0, for least squares."""
        indicators = self.values[:, None] == np.unique(self.values)
        return indicators - indicators.mean(axis=0)

    def loss(self, backend: Backend, label_smoothing: float, name: str = "softmax") -> Loss:
        """Return the loss, which takes scores and ``values`` on the device."""
        return LOSSES[name](backend, self.weights, label_smoothing)

    def mistakes(self, scores: Array) -> Array:
        """Tell which of the scores (n, outputs) are wrong."""
        return scores.argmax(axis=1) != self.values

    def calibrate(self, scores: Array) -> tuple[float, float]:
        """Return the least loss of held-out scores over temperatures, and that temperature."""
        n, n_classes = scores.shape
        # As in Platt scaling, n images cannot show that an error is rarer than about 1 in 2n.
        shares = (n * (self.values[:, None] == np.arange(n_classes)) + 0.5 / n_classes) / (n + 0.5)
        shares *= self.weights[self.values, None] / n

        def loss(log_temperature: float) -> float:
            return -(shares * log_softmax(scores * np.exp(-log_temperature), axis=1)).sum()

        best = minimize_scalar(loss, bounds=_LOG_TEMPERATURES, options={"xatol": 1e-3})
        return float(best.fun), float(np.exp(best.x))

    def extrapolate(self, scores: Array, temperature: float, growth: float) -> float:
        """Adjust a temperature for a model of ``growth`` times the images of those that scored.

        It moves until the mean confidence is near the accuracy that such a model can expect.
        """
        weights = self.weights[self.values] + 1e-12
        right = np.average(~self.mistakes(scores), weights=weights)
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
