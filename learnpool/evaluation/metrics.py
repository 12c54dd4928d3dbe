"""How good a model's outputs are, on images that it was not fitted on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve, r2_score

from learnpool.backends import Array
from learnpool.evaluation.intervals import Interval, Share, jackknife, share
from learnpool.training.targets import Classes, Numbers, Tags, Targets


@dataclass(frozen=True)
class Judged(ABC):
    """The truth, and probabilities or numbers (n, outputs). A first headline ranks models."""

    targets: Targets
    outputs: Array
    groups: Array
    discount: float = 1.0
    """What an image is worth in an interval, beside an independent one."""

    @staticmethod
    def of(targets: Targets, outputs: Array, groups: Array, discount: float = 1.0) -> "Judged":
        """Return the kind that suits the targets."""
        kinds: dict[type, Any] = {Classes: JudgedClasses, Tags: JudgedTags, Numbers: JudgedNumbers}
        return kinds[type(targets)](targets, outputs, groups, discount)  # type: ignore[no-any-return]

    @property
    @abstractmethod
    def truth(self) -> Array:
        """What ``outputs`` would be, if they were perfect."""

    @abstractmethod
    def headlines(self) -> dict[str, Interval]:
        """Return the scores of all outputs together."""

    @abstractmethod
    def of_output(self, index: int) -> dict[str, Any]:
        """Return the scores of one class, tag or number. One that has no images is None."""

    @abstractmethod
    def exemplars(self, index: int) -> Array:
        """Return the images that show an output best."""


class JudgedLabels(Judged):
    """What classes and tags share."""

    @property
    @abstractmethod
    def claimed(self) -> Array:
        """(n, outputs): the labels that were predicted."""

    def _share(self, hits: Array, among: Array) -> Share | None:
        weights, groups = self.targets.weights[among], self.groups[among]
        return share(hits[among], weights, groups, self.discount) if among.any() else None

    def _precision_and_recall(self, index: int, claimed: Array) -> dict[str, Any]:
        present = self._present(index)
        return {"Precision": self._share(present, claimed), "Recall": self._share(claimed, present)}

    @abstractmethod
    def _present(self, index: int) -> Array: ...

    @property
    def truth(self) -> Array:
        return np.column_stack([self._present(i) for i in range(len(self.targets.names))])

    def of_output(self, index: int) -> dict[str, Any]:
        scores = self._precision_and_recall(index, self.claimed[:, index])
        return scores | {"Images": f"{self._present(index).sum():,}"}

    def exemplars(self, index: int) -> Array:
        return np.flatnonzero(self._present(index))

    def curve(self, index: int) -> tuple[Array, Array, Array]:
        """Return the precision and the recall at each threshold, and those thresholds."""
        precision, recall, thresholds = precision_recall_curve(
            self._present(index), self.outputs[:, index], sample_weight=self.targets.weights
        )
        return precision[:-1], recall[:-1], thresholds

    def at_recall(self, index: int, recall: float) -> dict[str, Any]:
        """Return the highest threshold, of three digits, that finds so much of a label."""
        _, recalls, thresholds = self.curve(index)
        exact = thresholds[recalls >= recall - 1e-9][-1]
        decimals = 2 - int(np.floor(np.log10(np.clip(min(exact, 1 - exact), 1e-12, 1))))
        threshold = float(np.floor(exact * 10.0**decimals) / 10.0**decimals)
        claimed = self.outputs[:, index] >= threshold
        return {"Threshold": threshold} | self._precision_and_recall(index, claimed)


class JudgedClasses(JudgedLabels):
    """One class an image."""

    @cached_property
    def claimed(self) -> Array:
        return self.outputs.argmax(axis=1)[:, None] == np.arange(len(self.targets.names))

    def _present(self, index: int) -> Array:
        return self.targets.values == index

    def headlines(self) -> dict[str, Interval]:
        values, weights = self.targets.values, self.targets.weights
        right = self.outputs.argmax(axis=1) == values
        balanced = weights / np.bincount(values, weights)[values]
        return {
            "balanced accuracy": share(right, balanced, self.groups, self.discount),
            "accuracy": share(right, weights, self.groups, self.discount),
        }


class JudgedTags(JudgedLabels):
    """Any number of labels an image."""

    @cached_property
    def claimed(self) -> Array:
        return self.outputs > 0.5

    def _present(self, index: int) -> Array:
        return self.targets.values[:, index] == 1

    def headlines(self) -> dict[str, Interval]:
        truth, weights = self.truth, self.targets.weights

        def precision(weights: Array) -> float:
            seen = np.flatnonzero(weights @ truth)
            each = partial(average_precision_score, sample_weight=weights)
            return float(np.mean([each(truth[:, i], self.outputs[:, i]) for i in seen] or 0))

        value, low, high = jackknife(precision, weights, self.groups, (0, 1), self.discount)
        # A perfect ranking stays perfect whatever is left out, and proves no more than its images.
        if perfect := self._share(tagged := truth.any(axis=1), tagged):
            low = min(low, perfect.low)
        return {
            "mean average precision": Share(value, low, high),
            "all tags right": share(
                (self.claimed == truth).all(axis=1), weights, self.groups, self.discount
            ),
        }


class JudgedNumbers(Judged):
    """Numbers, in the user's units."""

    @property
    def truth(self) -> Array:
        return self.targets.y.reshape(self.outputs.shape)

    def _r2(self, columns: Any) -> Interval:
        truth, outputs = self.truth[:, columns], self.outputs[:, columns]

        def r2(weights: Array) -> float:
            return float(r2_score(truth, outputs, sample_weight=weights))

        return jackknife(r2, self.targets.weights, self.groups, (-np.inf, 1), self.discount)

    def _mean(self, errors: Array) -> Interval:
        def mean(weights: Array) -> float:
            return float(np.average(errors, weights=weights))

        return jackknife(mean, self.targets.weights, self.groups, (0, np.inf), self.discount)

    def headlines(self) -> dict[str, Interval]:
        return {"R^2": self._r2(slice(None))}

    def of_output(self, index: int) -> dict[str, Any]:
        truth = self.truth[:, index]
        return {
            "Mean absolute error": self._mean(abs(self.outputs[:, index] - truth)),
            "That of the median": self._mean(abs(np.median(truth) - truth)),
            "R^2": self._r2(index),
        }

    def exemplars(self, index: int) -> Array:
        return np.argsort(-self.truth[:, index], kind="stable")[: len(self.outputs) // 4 + 1]
