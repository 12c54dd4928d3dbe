"""The most confident mistakes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import is_regressor

from learnpool._utils.validation import check_count
from learnpool.backends import Array, to_numpy
from learnpool.datasets.image_files import as_files
from learnpool.plotting.common import PLAIN, new_axes, picture, short

# In inches.
PAGE, _CAPTION, _LETTER = 10.8, 0.65, 0.068
_COLUMNS = 6


def indexable(X: Any) -> Any:
    """Return images or files in a form that is indexed by position."""
    return X if (files := as_files(X)) is None else files


def usual_aspect(pictures: Sequence[Array]) -> float:
    """Return the usual width over height, within what a page has room for."""
    return float(np.median([rgb.shape[1] / rgb.shape[0] for rgb in pictures] or 1).clip(0.6, 8))


def _n_columns(pictures: Sequence[Array]) -> int:
    return int(np.clip(round(_COLUMNS / usual_aspect(pictures) ** 0.55), 2, _COLUMNS))


def _name(image: Any, index: int, longest: int) -> str:
    if not isinstance(image, str | Path):
        return f"#{index}"
    with_folder = "/".join(Path(image).parts[-2:])
    return short(with_folder if len(with_folder) <= longest else Path(image).name, longest)


def _number(value: float, spread: float) -> str:
    """Show three digits of the spread, whatever the units and the offset."""
    decimals = 2 - int(np.floor(np.log10(spread)))
    return f"{value:,.{max(decimals, 0)}f}" if abs(decimals) < 9 else f"{value:.4g}"


def _worst(errors: Array, allowed: float, n_images: int) -> Array:
    """Return (images, 2): the rows with the largest errors, and the column of each."""
    rows = np.argsort(-errors.max(axis=1), kind="stable")[:n_images]
    rows = rows[errors[rows].max(axis=1) > allowed]
    return np.column_stack([rows, errors[rows].argmax(axis=1)])


class MistakesDisplay:
    """Pictures (height, width, 3), each over its caption. ``indices`` are their places in ``X``."""

    def __init__(
        self, pictures: Sequence[Array], captions: Sequence[str], indices: Array = None
    ) -> None:
        self.pictures, self.captions, self.indices = pictures, captions, indices

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, n_images: int = 18, ax: Any = None
    ) -> Self:
        """Plot the most confident wrong labels for ``X``, or the numbers that are furthest off."""
        plot: Callable[..., Self]
        if is_regressor(estimator):
            plot, outputs, names = cls.from_numbers, estimator.predict(X), estimator.target_names_
        else:
            plot = cls.from_tags if getattr(estimator, "multilabel_", 0) else cls.from_probabilities
            outputs, names = estimator.predict_proba(X), estimator.classes_
        return plot(X, y, outputs, names, n_images=n_images, ax=ax)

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
        return cls.from_images(X, shown, captions, ax=ax)

    @classmethod
    def from_tags(
        cls, X: Any, y: Any, probabilities: Array, tags: Any, *, n_images: int = 18, ax: Any = None
    ) -> Self:
        """The same for tags (n, tags). An image is shown with its worst one."""
        check_count("n_images", n_images)
        y = to_numpy(y).astype(int)
        worst = _worst(abs(probabilities - y), 0.5, n_images)
        told = np.where(y, "tagged", "not tagged")
        captions = [
            f"{short(tags[k])}\n{told[i, k]}, but {probabilities[i, k]:.0%}" for i, k in worst
        ]
        return cls.from_images(X, worst[:, 0], captions, ax=ax)

    @classmethod
    def from_numbers(
        cls, X: Any, y: Any, predicted: Array, names: Any, *, n_images: int = 18, ax: Any = None
    ) -> Self:
        """The same for numbers, whose errors count in deviations of each target."""
        check_count("n_images", n_images)
        y, predicted = (to_numpy(a).astype(float).reshape(len(a), -1) for a in (y, predicted))
        spreads = np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), 1)
        worst = _worst(abs(predicted - y) / spreads, 0, n_images)
        captions = [
            f"{short(names[k])}\n"
            + " as ".join(_number(a[i, k], spreads[k]) for a in (y, predicted))
            for i, k in worst
        ]
        return cls.from_images(X, worst[:, 0], captions, ax=ax)

    @classmethod
    def from_images(cls, X: Any, shown: Array, captions: Sequence[str], *, ax: Any = None) -> Self:
        """Plot ``X[shown]``. Below a caption goes the file's name, with its folder if that fits."""
        images = indexable(X)
        pictures = [picture(images[index]) for index in shown]
        longest = int(PAGE / _n_columns(pictures) / _LETTER)
        names = [_name(images[index], index, longest) for index in shown]
        lines = [f"{caption}\n{name}" for caption, name in zip(captions, names, strict=True)]
        return cls(pictures, lines, shown).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure. Wide pictures get fewer columns."""
        n_columns = _n_columns(self.pictures)
        width, n_lines = PAGE / n_columns, -(-len(self.pictures) // n_columns)
        room = 0.94 * width * np.array([1 / usual_aspect(self.pictures), 1])
        pitch = room[0] + _CAPTION
        height = n_lines * pitch or _CAPTION
        ax = new_axes(ax, (PAGE, height))
        for index, (rgb, caption) in enumerate(zip(self.pictures, self.captions, strict=True)):
            x, y = (index % n_columns + 0.5) * width, index // n_columns * pitch + room[0]
            tall, wide = min(room / rgb.shape[:2]) * np.array(rgb.shape[:2])
            ax.imshow(rgb, extent=(x - wide / 2, x + wide / 2, y, y - tall))
            ax.text(x, y + 0.05, caption, ha="center", va="top", size=8, **PLAIN)
        if not self.pictures:
            ax.text(0, height / 2, "No mistakes")
        ax.set(xlim=(0, PAGE), ylim=(height, 0))
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self
