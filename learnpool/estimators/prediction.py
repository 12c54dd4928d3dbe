"""What classifiers and regressors take as targets, and make of their scores."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from learnpool.backends import Array, on_gpu, to_numpy
from learnpool.training.targets import Classes, Numbers, Tags, Targets


class Predicting(ABC):
    """Results are NumPy arrays, wherever the input is."""

    _metric: Any

    @abstractmethod
    def _scores(self, X: Any) -> Array:
        """Return what the last layer gives, as (n, outputs)."""

    @abstractmethod
    def _targets(self, y: Any, n_images: int) -> Targets:
        """Check a user's ``y``."""

    @abstractmethod
    def _outputs(self, scores: Array) -> Array:
        """Return probabilities or numbers, as (n, outputs)."""

    @abstractmethod
    def _predictions(self, scores: Array) -> Array:
        """Return what ``predict`` does."""

    def predict(self, X: Any) -> Array:
        """Return each sample's likeliest class, its tags as 0 and 1, or its numbers."""
        return self._predictions(self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, for which all of a sample's tags must be right, or else R^2."""
        y, sample_weight = (to_numpy(a) if on_gpu(a) else a for a in (y, sample_weight))
        return float(self._metric(y, self.predict(X), sample_weight=sample_weight))


class Classifying(Predicting, ClassifierMixin):
    """For one class an image, or any number of tags."""

    classes_: Array
    multilabel_: bool
    _metric = staticmethod(accuracy_score)

    def _targets(self, y: Any, n_images: int) -> Targets:
        return (Tags if np.ndim(y) == 2 and y.shape[1] > 1 else Classes).of(y, n_images)

    def _outputs(self, scores: Array) -> Array:
        exact = scores.astype(float)
        return expit(exact) if self.multilabel_ else softmax(exact, axis=1)

    def _predictions(self, scores: Array) -> Array:
        return (scores > 0).astype(int) if self.multilabel_ else self.classes_[scores.argmax(1)]

    @property
    def _names(self) -> Array:
        return self.classes_

    def decision_function(self, X: Any) -> Array:
        """Return the scores (n, classes) or, for two classes, the second less the first (n,)."""
        scores = self._scores(X)
        return scores if self.multilabel_ or scores.shape[1] > 2 else scores[:, 1] - scores[:, 0]

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities (n, classes), in the order of ``classes_``."""
        return self._outputs(self._scores(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Regressing(Predicting, RegressorMixin):
    """For one or several numbers an image."""

    target_names_: Array
    target_mean_: Array
    target_scale_: Array
    _metric = staticmethod(r2_score)

    def _targets(self, y: Any, n_images: int) -> Targets:
        return Numbers.of(y, n_images)

    def _outputs(self, scores: Array) -> Array:
        return scores.astype(float) * self.target_scale_ + self.target_mean_

    def _predictions(self, scores: Array) -> Array:
        return self._outputs(scores).reshape(len(scores), *self.target_mean_.shape)

    @property
    def _names(self) -> Array:
        if not self.target_names_.size == self.target_mean_.size == self.target_scale_.size:
            raise ValueError("The regressor's targets do not fit one another.")
        return self.target_names_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
