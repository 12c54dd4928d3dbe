"""How well a model did: accuracies, learning curves and confusions."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from learnpool.backends import Array, to_numpy
from learnpool.evaluation.intervals import Interval
from learnpool.plotting.common import PLAIN, new_axes, regions_and_encoder, short

_MOST_NUMBERED, _MOST_NAMED, _MOST_PAIRS = 16, 100, 25


class AccuracyDisplay:
    """Scores as fractions, or their intervals, by name. The first is set off from the others.

    They are shown in percent, but for an interval that is no share, such as that of R^2.
    """

    def __init__(self, accuracies: Mapping[str, Any], measure: str = "Accuracy") -> None:
        self.accuracies, self.measure = accuracies, measure

    @classmethod
    def from_results(cls, results: Mapping[str, Any], *, ax: Any = None) -> Self:
        """Plot what ``compare_classifiers`` returned."""
        return cls({name: result.accuracy for name, result in results.items()}).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        n = len(self.accuracies)
        ax = new_axes(ax, (7, 0.9 + 0.4 * n))
        unit = 1 if any(type(score) is Interval for score in self.accuracies.values()) else 100
        each = unit * np.array([np.broadcast_to(score, 3) for score in self.accuracies.values()])
        values, lows, highs = each.T.clip(-unit, unit)
        ax.barh(range(n), values, color=["C0"] + ["0.7"] * (n - 1))
        ax.hlines(range(n), lows, highs, color="black")
        for line, (value, low, high) in enumerate(each):
            text = f"{value:.{3 if unit == 1 else 1 if high > low else 2}f}"
            ax.text(max(highs[line], 0) + unit / 100, line, text, va="center")
        ax.set_yticks(range(n), map(str, self.accuracies), **PLAIN)
        label = self.measure + " (%)" * (unit == 100)
        ax.set(xlim=(min(0, *lows), 1.12 * unit), ylim=(n - 0.4, -0.6), xlabel=label)
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _only_shares_maps(owner: Any) -> bool:
    """Tell whether nothing has trained but maps that are the same in all channels."""
    functions = [layer.function for layer in owner.layers_ if hasattr(layer, "function")]
    weights, others = owner.pooling_weights_, owner.mixing_ or any(f.trained for f in functions)
    return not others and weights.shape[3] > 1 and bool((weights == weights[..., :1]).all())


class LossCurveDisplay:
    """The mean loss of each pass, on the training images and on any that were held out.

    If ``shared``, the losses are those of the shared maps' steps.
    """

    def __init__(self, training: Array, validation: Array = (), shared: bool = False) -> None:
        self.training, self.validation, self.shared = training, validation, shared

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the curves of a model whose pooling was trained."""
        owner, _ = regions_and_encoder(estimator)
        if not getattr(owner, "n_iter_", 0):
            raise ValueError("This model's pooling is fixed, so it has no learning curve.")
        curves = owner.loss_curve_, owner.validation_loss_curve_
        return cls(*curves, _only_shares_maps(owner)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        ax = new_axes(ax, (7, 3.4))
        for name, curve in (("training", self.training), ("validation", self.validation)):
            if len(curve):
                ax.plot(np.arange(1, len(curve) + 1), curve, ".-", label=name)
        ax.set_xlabel("Step of the shared maps" if self.shared else "Pass")
        ax.set_ylabel("Negative log evidence" if self.shared else "Mean loss")
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self


class ConfusionDisplay:
    """``counts[true, predicted]``, coloured by their share of the true class.

    Past 100 classes, the most frequent confusions are listed in place of the matrix.
    """

    def __init__(self, counts: Array, names: Sequence[Any]) -> None:
        self.counts, self.names = counts, names

    @classmethod
    def from_predictions(cls, y: Any, predicted: Any, *, ax: Any = None) -> Self:
        """Plot true against predicted labels."""
        names, numbers = np.unique(np.stack([to_numpy(y), predicted]), return_inverse=True)
        counts = np.zeros((len(names), len(names)), int)
        np.add.at(counts, tuple(numbers.reshape(2, -1)), 1)
        return cls(counts, names.tolist()).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: Any, *, ax: Any = None) -> Self:
        """Plot a model's predictions for ``X``."""
        return cls.from_predictions(y, estimator.predict(X), ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        names = [short(name) for name in self.names]
        ax = (self._matrix if len(names) <= _MOST_NAMED else self._pairs)(ax, names)
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _matrix(self, ax: Any, names: list[str]) -> Any:
        n, side = len(names), float(np.clip(2.5 + 0.4 * len(names), 4, 12))
        ax = new_axes(ax, (side + 1, side))
        shares = self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)
        # Mistakes are rare beside the diagonal, and a root keeps them visible.
        from matplotlib.colors import PowerNorm

        image = ax.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="nearest")
        for row, col in np.argwhere(self.counts) if n <= _MOST_NUMBERED else ():
            colour = "white" if shares[row, col] > 0.4 else "black"
            ax.text(col, row, self.counts[row, col], ha="center", va="center", c=colour, size=8)
        size = 9 if n <= 40 else 6.5
        ax.set_xticks(range(n), names, rotation=90, size=size, **PLAIN)
        ax.set_yticks(range(n), names, size=size, **PLAIN)
        ax.set(xlabel="Predicted class", ylabel="True class")
        ax.figure.colorbar(image, ax=ax, label="share of the true class", shrink=0.6)
        return ax

    def _pairs(self, ax: Any, names: list[str]) -> Any:
        mistakes = self.counts - np.diag(np.diag(self.counts))
        worst = np.argsort(-mistakes, axis=None, kind="stable")[:_MOST_PAIRS]
        pairs = [pair for pair in zip(*np.divmod(worst, len(names)), strict=True) if mistakes[pair]]
        ax = new_axes(ax, (8, 1.2 + 0.25 * len(pairs)))
        ax.barh(range(len(pairs)), [mistakes[pair] for pair in pairs])
        ax.set_yticks(range(len(pairs)), [f"{names[a]} as {names[b]}" for a, b in pairs], **PLAIN)
        ax.set(xlabel="Images", title="The most frequent confusions")
        ax.invert_yaxis()
        return ax
