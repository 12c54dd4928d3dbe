"""Single images: the most confident mistakes, and the evidence for a class."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from learnpool._utils.validation import check_count
from learnpool.backends import Array, to_numpy
from learnpool.evaluation.evidence import Evidence, evidence_map
from learnpool.plotting.common import PLAIN, new_axes, picture, short

_COLUMNS = 6
_CAPTION = 0.36


class MistakesDisplay:
    """Pictures (height, width, 3), each over its caption."""

    def __init__(self, pictures: Sequence[Array], captions: Sequence[str]) -> None:
        self.pictures, self.captions = pictures, captions

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, n_images: int = 18, ax: Any = None
    ) -> Self:
        """Plot the wrong predictions for ``X`` that have the highest probability."""
        probabilities, classes = estimator.predict_proba(X), estimator.classes_
        return cls.from_probabilities(X, y, probabilities, classes, n_images=n_images, ax=ax)

    @classmethod
    def from_probabilities(
        cls,
        X: Any,
        y: Any,
        probabilities: Array,
        classes: Any,
        *,
        n_images: int = 18,
        ax: Any = None,
    ) -> Self:
        """The same, for probabilities (n, classes) that are at hand."""
        check_count("n_images", n_images)
        y, confidence = to_numpy(y), probabilities.max(axis=1)
        predicted = np.asarray(classes)[probabilities.argmax(axis=1)]
        wrong = np.flatnonzero(predicted != y)
        shown = wrong[np.argsort(-confidence[wrong], kind="stable")[:n_images]]
        captions = [f"{short(y[i])}\nas {short(predicted[i])}, {confidence[i]:.0%}" for i in shown]
        images = getattr(X, "iloc", X)
        return cls([picture(images[i]) for i in shown], captions).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        n_lines = max(1, -(-len(self.pictures) // _COLUMNS))
        ax = new_axes(ax, (1.7 * _COLUMNS, 1.7 * (1 + _CAPTION) * n_lines))
        for index, (rgb, caption) in enumerate(zip(self.pictures, self.captions, strict=True)):
            x, y = index % _COLUMNS + 0.5, index // _COLUMNS * (1 + _CAPTION) + 0.5
            down, across = 0.46 * np.array(rgb.shape[:2]) / max(rgb.shape[:2])
            ax.imshow(rgb, extent=(x - across, x + across, y + down, y - down))
            ax.text(x, y + 0.5, caption, ha="center", va="top", size=8, **PLAIN)
        if not self.pictures:
            ax.text(_COLUMNS / 2, 0.5, "No mistakes", ha="center")
        ax.set(xlim=(0, _COLUMNS), ylim=(n_lines * (1 + _CAPTION), 0))
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self


class EvidenceDisplay:
    """``evidence_map`` over its image: red speaks for the class, and blue against it."""

    def __init__(self, image: Array, evidence: Evidence) -> None:
        self.image, self.evidence = image, evidence

    @classmethod
    def from_estimator(
        cls, estimator: Any, image: Any, label: Any = None, *, ax: Any = None
    ) -> Self:
        """Plot the evidence in one array or file, by default for the predicted class."""
        evidence = evidence_map(estimator, image, label)
        return cls(picture(image), evidence).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        ax, values = new_axes(ax, (4.5, 4.5)), self.evidence.values
        extent = (-0.5, values.shape[1] - 0.5, values.shape[0] - 0.5, -0.5)
        reach = np.abs(values).max() or 1.0
        ax.imshow(self.image.mean(axis=2), cmap="gray", vmin=0, vmax=1, extent=extent)
        opacity = 0.75 * np.abs(values) / reach
        ax.imshow(np.sign(values), cmap="bwr", vmin=-1, vmax=1, alpha=opacity, extent=extent)
        ax.set_title(f"Evidence for\n{short(self.evidence.label)}", size=9, **PLAIN)
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self
