"""The prediction methods that every classifier derives from its class scores."""

from abc import ABC, abstractmethod
from typing import Any

from scipy.special import softmax
from sklearn.base import ClassifierMixin

from learnpool.backends import Array, on_gpu, to_numpy


class ScoringClassifier(ClassifierMixin, ABC):
    """Results are NumPy arrays, wherever the input is."""

    classes_: Array

    @abstractmethod
    def _class_scores(self, X: Any) -> Array:
        """Return (n, classes) logits."""

    def decision_function(self, X: Any) -> Array:
        """Return the scores (n, classes) or, for two classes, the second less the first (n,)."""
        scores = self._class_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities (n, classes), in the order of ``classes_``."""
        return softmax(self._class_scores(X).astype(float), axis=1)

    def predict(self, X: Any) -> Array:
        """Return the likeliest class of each sample."""
        best = self._class_scores(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy."""
        y, sample_weight = (to_numpy(a) if on_gpu(a) else a for a in (y, sample_weight))
        return float(super().score(X, y, sample_weight))
