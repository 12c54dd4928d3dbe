"""Single images: the most confident mistakes, and the evidence for a class."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from learnpool._utils.validation import check_count
from learnpool.backends import Array, to_numpy
from learnpool.datasets.image_files import as_files
from learnpool.encoding.geometry import resampled
from learnpool.evaluation.evidence import Evidence, evidence_map, evidence_maps
from learnpool.plotting.common import PLAIN, new_axes, new_panels, picture, short

_COLUMNS = 6
_CAPTION = 0.4
_MEAN_SIDE = 160


def _indexable(X: Any) -> Any:
    return X if (files := as_files(X)) is None else files


def _name(image: Any, index: int) -> str:
    return short("/".join(Path(image).parts[-2:])) if isinstance(image, str | Path) else f"#{index}"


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
        return cls.from_images(X, shown, captions, ax=ax)

    @classmethod
    def from_images(cls, X: Any, shown: Array, captions: Sequence[str], *, ax: Any = None) -> Self:
        """Plot ``X[shown]``. A file's name and folder go below its caption."""
        images = _indexable(X)
        names = [_name(images[index], index) for index in shown]
        lines = [f"{caption}\n{name}" for caption, name in zip(captions, names, strict=True)]
        return cls([picture(images[index]) for index in shown], lines).plot(ax)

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


class ClassEvidenceDisplay:
    """Where each label's evidence is pooled: its images' mean ``Evidence``, over their mean."""

    def __init__(self, means: Sequence[tuple[Array, Evidence]]) -> None:
        self.means = means

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: Any, *, n_images: int = 16) -> Self:
        """Plot a classifier's first twelve classes or tags, each from ``n_images`` of ``X``."""
        check_count("n_images", n_images)
        y, names = to_numpy(y), estimator.classes_
        present = y if estimator.multilabel_ else y.reshape(-1, 1) == names
        pairs = zip(names[:12], present.T, strict=False)
        return cls.from_members(estimator, X, {k: np.flatnonzero(m)[:n_images] for k, m in pairs})

    @classmethod
    def from_members(cls, estimator: Any, X: Any, members: Mapping[Any, Array]) -> Self:
        """The same, for the indices of each label's images."""
        images, members = _indexable(X), {k: some for k, some in members.items() if len(some)}
        pairs = [(images[index], label) for label, some in members.items() for index in some]
        shape = np.array(estimator.image_shape_[:2] or (_MEAN_SIDE, _MEAN_SIDE))
        size = tuple(np.ceil(shape * min(1, _MEAN_SIDE / shape.prod() ** 0.5)).astype(int).tolist())
        sums = {label: np.zeros((*size, 4)) for label in members}
        for (image, label), found in zip(pairs, evidence_maps(estimator, pairs), strict=True):
            densities = found.values[..., None] * found.values.size / np.prod(size)
            parts = [resampled(a[None], size)[0] for a in (picture(image), densities)]
            sums[label] += np.dstack(parts) / len(members[label])
        return cls([(a[..., :3], Evidence(a[..., 3], 0.0, k)) for k, a in sums.items()]).plot()

    def plot(self) -> Self:
        """Draw on a new figure, whose panels are ``axes_``."""
        self.figure_, self.axes_ = evidence_panels(self.means)
        return self


def evidence_panels(pairs: Sequence[tuple[Array, Evidence]]) -> tuple[Any, list[Any]]:
    """Return a figure of pictures under their evidence, and its axes. Wide ones get more room."""
    aspect = np.median([rgb.shape[1] / rgb.shape[0] for rgb, _ in pairs]).clip(0.6, 8)
    width = min(11, (2.6 if len(pairs) <= 4 else 1.8) * max(aspect, 0.9))
    figure, axes = new_panels(len(pairs), (width, width / aspect + 0.45), int(11 // width))
    for ax, pair in zip(axes, pairs, strict=True):
        EvidenceDisplay(*pair).plot(ax)
    return figure, axes
