"""Each channel's atom beside its pooling regions."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from learnpool.backends import Array
from learnpool.encoding import PatchEncoder
from learnpool.image_classifier import ImageClassifier
from learnpool.validation import check_count

_GAP = 0.12
_LABEL_WIDTH = 0.9
_INCHES_PER_TILE = 0.5
_MOST_CHANNELS = 256


def _parts(estimator: Any) -> tuple[PatchEncoder | None, Any]:
    """Return the encoder, if it is ours and feeds the regions directly, and the regions' owner."""
    check_is_fitted(estimator)
    steps = [estimator]
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps]
    if isinstance(steps[-1], ImageClassifier):
        steps = [steps[-1].encoder_, steps[-1].classifier_]
    for before, step in zip([None, *steps], steps, strict=False):
        if hasattr(step, "pooling_weights_"):
            return before if isinstance(before, PatchEncoder) else None, step
    raise ValueError(
        f"{type(estimator).__name__} has no pooling regions. Pass an ImageClassifier, a "
        "LearnedPoolingClassifier, a FixedPooling, or a Pipeline with one of them."
    )


def _atom_pictures(encoder: PatchEncoder, channels: Array) -> Array:
    """Return the channels' atoms with the whitening undone, as RGB in [0, 1]."""
    polarity, atom = np.divmod(channels, len(encoder.components_))
    atoms = (
        np.linalg.solve(encoder.whitening_, encoder.components_[atom].T).T
        * (-1) ** polarity[:, None]
    )
    atoms = atoms.reshape(len(channels), encoder.patch_size, encoder.patch_size, -1)
    if atoms.shape[3] != 3:
        atoms = atoms.mean(axis=3, keepdims=True).repeat(3, axis=3)
    reach = np.abs(atoms).max(axis=(1, 2, 3), keepdims=True)
    return np.clip(0.5 + 0.5 * atoms / np.maximum(reach, 1e-12), 0, 1)


class PoolingMapDisplay:
    """Pooling regions, channel by channel, each beside the atom that the channel detects.

    Parameters
    ----------
    weights : ndarray (regions, rows, cols, shown)
    channels : ndarray (shown,)
        The channels' numbers.
    atoms : ndarray (shown, height, width, 3), optional

    Attributes
    ----------
    figure_, ax_
        The Matplotlib figure and axes, after ``plot``.
    """

    def __init__(self, weights: Array, channels: Array, atoms: Array = None) -> None:
        self.weights = weights
        self.channels = channels
        self.atoms = atoms

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        channels: Sequence[int] | None = None,
        n_channels: int = 24,
        ax: Any = None,
        cmap: str = "viridis",
    ) -> Self:
        """Plot ``channels``, or else the ``n_channels`` that the classifier weighs most."""
        encoder, owner = _parts(estimator)
        weights = owner.pooling_weights_
        total = weights.shape[3]
        check_count("n_channels", n_channels)
        if channels is None:
            coef = getattr(owner, "coef_", np.zeros(total))
            importance = (coef.reshape(-1, total) ** 2).sum(axis=0)
            channels = np.argsort(-importance, kind="stable")[:n_channels].tolist()
        shown = np.asarray(channels).reshape(-1)
        valid = shown.dtype.kind in "iu" and shown.size and 0 <= shown.min() <= shown.max() < total
        if not valid or shown.size > _MOST_CHANNELS:
            raise ValueError(
                f"channels must be 1 to {_MOST_CHANNELS} integers from 0 to {total - 1}: {shown}."
            )
        atoms = None if encoder is None else _atom_pictures(encoder, shown)
        return cls(weights[..., shown], shown, atoms).plot(ax=ax, cmap=cmap)

    def plot(self, ax: Any = None, *, cmap: str = "viridis") -> Self:
        """Draw on ``ax``, or on a new figure."""
        n_regions, rows, cols, n_shown = self.weights.shape
        tile = float(np.clip(cols / rows, 0.4, 2.5))
        first = _LABEL_WIDTH + (0 if self.atoms is None else 1 + 2 * _GAP)
        entry = first + n_regions * (tile + _GAP)
        n_columns = int(np.clip(round((1.8 * n_shown / entry) ** 0.5), 1, n_shown))
        n_lines = -(-n_shown // n_columns)
        width, height = n_columns * entry, n_lines * (1 + _GAP)
        if ax is None:
            import matplotlib.pyplot as plt

            size = (_INCHES_PER_TILE * width + 1.2, max(_INCHES_PER_TILE * height + 0.6, 2))
            _, ax = plt.subplots(figsize=size, layout="constrained")
        for index, channel in enumerate(self.channels):
            x, y = index // n_lines * entry, index % n_lines * (1 + _GAP)
            ax.text(x + _LABEL_WIDTH - _GAP, y + 0.5, str(channel), ha="right", va="center", size=8)
            if self.atoms is not None:
                extent = (x + _LABEL_WIDTH, x + _LABEL_WIDTH + 1, y + 1, y)
                ax.imshow(self.atoms[index], extent=extent, interpolation="nearest")
            for region in range(n_regions):
                left = x + first + region * (tile + _GAP)
                image = ax.imshow(
                    self.weights[region, :, :, index],
                    extent=(left, left + tile, y + 1, y),
                    cmap=cmap,
                    vmin=0,
                    vmax=1,
                    interpolation="nearest",
                )
        what = "Channel" if self.atoms is None else "Channel, its atom,"
        ax.set(xlim=(0, width), ylim=(height, -_GAP), title=f"{what} and where it is pooled")
        ax.set_axis_off()
        ax.figure.colorbar(image, ax=ax, label="pooling weight", shrink=0.7, pad=0.02)
        self.ax_, self.figure_ = ax, ax.figure
        return self
