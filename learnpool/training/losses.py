"""Losses on class scores."""

from abc import ABC, abstractmethod

import numpy as np

from learnpool.backends import Array, Backend


class Loss(ABC):
    """A sum over images, each weighted by its class."""

    curvature: float
    """The typical second derivative for one score, which preconditioners assume."""

    def __init__(self, backend: Backend, class_weights: Array, label_smoothing: float) -> None:
        self._xp = backend.xp
        self._weights = backend.asarray(class_weights[:, None], np.float32)
        self._classes = backend.xp.arange(len(class_weights))
        self._smoothing = float(label_smoothing)

    @abstractmethod
    def __call__(self, scores: Array, labels: Array) -> tuple[Array, Array]:
        """Return each group's float64 loss, and its gradient, for scores (groups, n, classes)."""


class Softmax(Loss):
    """Cross-entropy against labels with a share ``label_smoothing`` spread over all classes."""

    @property
    def curvature(self) -> float:  # type: ignore[override]
        return 0.5 / len(self._classes)

    def __call__(self, scores: Array, labels: Array) -> tuple[Array, Array]:
        xp, weights = self._xp, self._weights[labels]
        rest = self._smoothing / len(self._classes)
        is_label = labels[:, None] == self._classes
        targets = xp.where(is_label, np.float32(1 - self._smoothing + rest), np.float32(rest))
        targets *= weights
        shifted = scores - scores.max(axis=2, keepdims=True)
        odds = xp.exp(shifted)
        totals = odds.sum(axis=2, keepdims=True)
        loss = (targets * (xp.log(totals) - shifted)).sum(axis=(1, 2), dtype=np.float64)
        return loss, odds * (weights / totals) - targets


class SquaredHinge(Loss):
    """The one-vs-rest linear SVM of the papers. Labels are not smoothed."""

    curvature = 0.3

    def __call__(self, scores: Array, labels: Array) -> tuple[Array, Array]:
        xp, weights = self._xp, self._weights[labels]
        signs = xp.where(labels[:, None] == self._classes, np.float32(1), np.float32(-1))
        slack = xp.maximum(1 - signs * scores, 0)
        loss = (weights * slack * slack).sum(axis=(1, 2), dtype=np.float64)
        return loss, -2 * weights * signs * slack


LOSSES: dict[str, type[Loss]] = {"softmax": Softmax, "squared_hinge": SquaredHinge}
