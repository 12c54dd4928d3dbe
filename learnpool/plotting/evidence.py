"""The evidence for a label, over its image."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import uniform_filter
from sklearn.base import is_regressor

from learnpool._utils.validation import check_count
from learnpool.backends import Array, to_numpy
from learnpool.encoding.geometry import resampled
from learnpool.evaluation.evidence import Evidence, evidence_map, evidence_maps
from learnpool.plotting.common import PLAIN, new_axes, new_panels, picture, short
from learnpool.plotting.examples import PAGE, indexable, usual_aspect

_MEAN_SIDE = 160
# In pixels.
_PANEL, _TITLE, _LONGEST_TITLE, _GAP = 480, 24, 320, 4


def overlay(image: Array, values: Array) -> Array:
    """Return a picture in grey, under red where ``values`` are positive and blue where negative."""
    sides = zip(values.shape, image.shape, strict=False)
    values = values[
        np.ix_(*(np.linspace(0, old - 1, new).round().astype(int) for old, new in sides))
    ]
    # The edge of a padded image holds the padding's evidence, and would outshine the rest.
    window = [max(1, side // 10) for side in values.shape]
    reach = uniform_filter(np.abs(values), window, mode="constant").max() or 1.0
    opacity = 0.75 * np.minimum(np.abs(values) / reach, 1)
    grey = image.mean(axis=2) * (1 - opacity)
    red, blue = (grey + opacity * side for side in (values > 0, values < 0))
    return np.dstack([red, grey, blue]).clip(0, 1)


@cache
def _font() -> Any:
    from matplotlib import get_data_path

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", 13)


def evidence_picture(image: Array, found: Sequence[Evidence]) -> Image.Image:
    """Return a titled ``overlay`` for each label, in a fraction of the time that a figure takes."""
    shape = np.array(image.shape[1::-1])
    size = np.ceil(shape * _PANEL / max(shape.prod() ** 0.5, shape.max() / 2)).astype(int)
    pitch, n_columns = (
        np.add(np.maximum(size, (_LONGEST_TITLE, 0)), (_GAP, _TITLE)),
        min(len(found), 3),
    )
    page = Image.new("RGB", tuple(pitch * (n_columns, -(-len(found) // n_columns))), "white")
    way = Image.Resampling.NEAREST if size[0] > 2 * shape[0] else Image.Resampling.BILINEAR
    for index, evidence in enumerate(found):
        left, top = (pitch * divmod(index, n_columns)[::-1]).tolist()
        panel = Image.fromarray(np.uint8(255 * overlay(image, evidence.values) + 0.5))
        page.paste(panel.resize(tuple(size), way), (left, top + _TITLE))
        title = f"Evidence for {short(evidence.label)}"
        ImageDraw.Draw(page).text((left + _GAP, top + _GAP), title, "black", _font())
    return page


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
        ax, (height, width) = new_axes(ax, (4.5, 4.5)), self.evidence.values.shape
        extent = (-0.5, width - 0.5, height - 0.5, -0.5)
        ax.imshow(overlay(self.image, self.evidence.values), extent=extent)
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
        """Plot the first twelve labels, each from ``n_images`` of ``X``.

        For a regressor, those are the images with each target's highest values.
        """
        check_count("n_images", n_images)
        y, names = to_numpy(y).reshape(len(y), -1), estimator._names
        if is_regressor(estimator):
            members = list(np.argsort(-y.T.astype(float), kind="stable")[:, : len(y) // 4 + 1])
        else:
            members = [*map(np.flatnonzero, (y if estimator.multilabel_ else y == names).T)]
        pairs = zip(names[:12], members, strict=False)
        return cls.from_members(estimator, X, {name: some[:n_images] for name, some in pairs})

    @classmethod
    def from_members(cls, estimator: Any, X: Any, members: Mapping[Any, Array]) -> Self:
        """The same, for the indices of each label's images."""
        images, members = indexable(X), {k: some for k, some in members.items() if len(some)}
        if not members:
            raise ValueError("None of these images has any of the model's labels.")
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
        aspect, n = usual_aspect([rgb for rgb, _ in self.means]), len(self.means)
        width = min(PAGE, (5 if n == 1 else 2.6 if n <= 4 else 1.75) * max(aspect, 0.9))
        n_lines = -(-n // int(PAGE // width))
        self.figure_, self.axes_ = new_panels(n, (width, width / aspect + 0.45), -(-n // n_lines))
        for ax, pair in zip(self.axes_, self.means, strict=True):
            EvidenceDisplay(*pair).plot(ax)
        return self
