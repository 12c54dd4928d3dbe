"""What a decision rests on: thresholds, the worth of a probability, and errors of numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from learnpool.backends import Array, to_numpy
from learnpool.evaluation.intervals import share
from learnpool.evaluation.metrics import JudgedClasses, JudgedLabels
from learnpool.plotting.common import PLAIN, new_axes, new_panels, short

_MOST_BINS, _FEWEST_A_BIN = 10, 20


class ThresholdDisplay:
    """Each label's precisions, recalls, and the (threshold, recall, precision) to mark."""

    def __init__(self, curves: Mapping[Any, tuple[Array, Array, Sequence[float]]]) -> None:
        self.curves = curves

    @classmethod
    def from_judged(cls, judged: JudgedLabels, labels: Sequence[int], recall: float = 0.9) -> Self:
        """Plot some labels, by their numbers, of an ``Estimate``'s ``judged``."""
        if not 0 < recall <= 1:
            raise ValueError(f"recall must be above 0 and at most 1, got {recall!r}.")
        curves = {}
        for index in labels:
            found = judged.at_recall(index, recall)
            mark = (found["Threshold"], found["Recall"].value, found["Precision"].value)
            curves[judged.targets.names[index]] = (*judged.curve(index)[:2], mark)
        return cls(curves).plot()

    def plot(self) -> Self:
        """Draw on a new figure, whose panels are ``axes_``."""
        self.figure_, self.axes_ = new_panels(len(self.curves), (2.75, 2.8))
        for ax, (name, curve) in zip(self.axes_, self.curves.items(), strict=True):
            precision, recall, (threshold, *point) = curve
            ax.step([*recall, 0], [*precision, precision[-1]], where="post")
            ax.plot(*point, "o", c="C3")
            ax.set(xlim=(0, 1.03), ylim=(0, 1.03), xlabel="Recall", ylabel="Precision")
            ax.set_title(f"{short(name)}\nthreshold {threshold}", size=10, **PLAIN)
        return self


class ReliabilityDisplay:
    """How often claims of each probability were right, with 95% intervals.

    The arrays are (claims,), and ``discount`` is that of an ``Estimate``'s ``judged``.
    """

    def __init__(
        self, probabilities: Array, right: Array, weights: Array, groups: Array, discount: float = 1
    ) -> None:
        self.probabilities, self.right = probabilities, right
        self.weights, self.groups, self.discount = weights, groups, discount

    @classmethod
    def from_judged(cls, judged: JudgedLabels, *, ax: Any = None) -> Self:
        """Plot the predicted classes, or all tags, of an ``Estimate``'s ``judged``."""
        shown = judged.claimed | (not isinstance(judged, JudgedClasses))
        images = np.nonzero(shown)[0]
        weights, groups = judged.targets.weights[images], judged.groups[images]
        claims = judged.outputs[shown], judged.truth[shown]
        return cls(*claims, weights, groups, judged.discount).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        ax, order = new_axes(ax, (4.5, 4.2)), np.argsort(self.probabilities, kind="stable")
        # Halfway between bins of equal counts and of equal widths, so that rare claims show too.
        places = (np.linspace(0, 1, len(order), endpoint=False) + self.probabilities[order]) / 2
        n_bins = int(np.clip(len(order) // _FEWEST_A_BIN, 1, _MOST_BINS))
        numbers, points = (places * n_bins).astype(int), []
        for some in (order[numbers == number] for number in np.unique(numbers)):
            claimed = np.average(self.probabilities[some], weights=self.weights[some])
            right = share(self.right[some], self.weights[some], self.groups[some], self.discount)
            points.append((claimed, *right))
        claimed, found, low, high = np.transpose(points)
        ax.plot([0, 1], [0, 1], c="0.7", ls="--")
        ax.plot(claimed, found, "o-")
        ax.vlines(claimed, low, high, alpha=0.5)
        ax.set(xlabel="Predicted probability", ylabel="Share that was right")
        self.ax_, self.figure_ = ax, ax.figure
        return self


class PredictionDisplay:
    """Predicted against true numbers (n, targets), in a panel for each of ``names``."""

    def __init__(self, truth: Array, predicted: Array, names: Sequence[Any]) -> None:
        self.truth, self.predicted, self.names = truth, predicted, names

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: Any) -> Self:
        """Plot a regressor's predictions for ``X``."""
        truth, predicted = (to_numpy(a).reshape(len(y), -1) for a in (y, estimator.predict(X)))
        return cls(truth, predicted, estimator.target_names_).plot()

    def plot(self) -> Self:
        """Draw on a new figure, whose panels are ``axes_``."""
        self.figure_, self.axes_ = new_panels(len(self.names), (3.6, 3.6), 3)
        opacity = float(np.clip(200 / len(self.truth), 0.15, 0.8))
        for index, ax in enumerate(self.axes_):
            pair = self.truth[:, index], self.predicted[:, index]
            ax.plot(*2 * [(np.min(pair), np.max(pair))], c="0.7", ls="--")
            ax.scatter(*pair, s=10, alpha=opacity, lw=0)
            ax.set(xlabel="True", ylabel="Predicted")
            ax.set_title(short(self.names[index]), size=10, **PLAIN)
        return self
