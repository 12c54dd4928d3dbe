"""Each channel's atom beside its pooling regions."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from learnpool._utils.validation import check_count
from learnpool.backends import Array
from learnpool.layers import Mixing
from learnpool.plotting.common import (
    PLAIN,
    drawable,
    image_aspect,
    mosaic,
    new_axes,
    regions_and_encoder,
    short,
)

_GAP = 0.12
_INCHES_PER_TILE = 0.5
_TILES_PER_LETTER = 0.13
_MOST_CHANNELS = 256
_STRONGEST = 3
_LARGEST_SHARED, _LEAST_WIDTH, _WIDEST = 3, 12, 20


def _atoms(encoder: Any, owner: Any, channels: Array) -> Array:
    """Return each channel's atom or, for a mixed one, the atoms of its largest weights in a row."""
    if getattr(owner, "mixing_", None) is None:
        return encoder.channel_pictures(channels)
    # Later layers are summed over their windows, and taken as linear.
    first, *later = (layer for layer in owner.layers_ if isinstance(layer, Mixing))
    reach = first.weights
    for layer in later:
        reach = reach @ layer.weights.reshape(layer.window**2, reach.shape[1], -1).sum(axis=0)
    strongest = np.argsort(-reach[:, channels], axis=0)[:_STRONGEST].T
    pictures = encoder.channel_pictures(strongest.reshape(-1) % owner.map_shape_[2])
    rows = () if pictures is None else np.split(pictures, len(channels))
    return np.array([mosaic(row, len(row)) for row in rows]) if rows else None


class PoolingMapDisplay:
    """Pooling regions, channel by channel, each beside the atoms that the channel detects.

    Parameters
    ----------
    weights : ndarray (regions, rows, cols, shown)
    channels : ndarray (shown,)
        The channels' numbers.
    atoms : ndarray (shown, height, width, 3), optional
    names : ndarray (shown,), optional
        To show in place of the numbers.
    shared : ndarray (regions, rows, cols), optional
        What all channels have in common, which is drawn first.
    aspect : float, optional
        The images' width over their height. By default that of the grid.
    mixed : bool
        Whether each of ``atoms`` is a row of a mixed channel's strongest.

    Attributes
    ----------
    figure_, ax_
        The Matplotlib figure and axes, after ``plot``.
    """

    def __init__(
        self,
        weights: Array,
        channels: Array,
        atoms: Array = None,
        names: Array = None,
        shared: Array = None,
        aspect: float | None = None,
        mixed: bool = False,
    ) -> None:
        self.weights = weights
        self.channels = channels
        self.atoms = atoms
        self.names = names
        self.shared = shared
        self.aspect = aspect
        self.mixed = mixed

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
        """Plot ``channels``, or else the shared maps and the ``n_channels`` that weigh most."""
        owner, encoder = regions_and_encoder(estimator)
        weights = owner.pooling_weights_
        total = weights.shape[3]
        check_count("n_channels", n_channels)
        shared = getattr(owner, "shared_maps_", None) if channels is None else None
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
        mixed = getattr(owner, "mixing_", None) is not None
        named = not mixed and drawable(encoder).channel_names()
        names = np.array(named)[shown] if named else None
        atoms = _atoms(drawable(encoder), owner, shown)
        display = cls(
            weights[..., shown], shown, atoms, names, shared, image_aspect(encoder), mixed
        )
        return display.plot(ax=ax, cmap=cmap)

    def plot(self, ax: Any = None, *, cmap: str = "viridis") -> Self:
        """Draw on ``ax``, or on a new figure."""
        n_regions, rows, cols, n_shown = self.weights.shape
        labels = [short(name) for name in (self.channels if self.names is None else self.names)]
        label_width = 0.4 + _TILES_PER_LETTER * max(map(len, labels))
        tile = float(np.clip(self.aspect or cols / rows, 0.4, np.clip(16 / n_regions, 1, 4)))
        atom = 0 if self.atoms is None else self.atoms.shape[2] / self.atoms.shape[1]
        first = label_width + (atom and atom + 2 * _GAP)
        alike = self.shared is not None and np.allclose(
            self.weights, self.shared[..., None], 0, 1e-3
        )
        entry = first + (not alike) * n_regions * (tile + _GAP)
        # Without maps of their own, the atoms fill the width of the shared ones.
        least = alike * np.clip(_LARGEST_SHARED * n_regions * (tile + _GAP), _LEAST_WIDTH, _WIDEST)
        wanted = least // entry if alike else round((1.8 * n_shown / entry) ** 0.5)
        wanted = min(wanted, max(1.25 * _WIDEST, n_shown / 4) // entry)
        n_lines = -(-n_shown // int(np.clip(wanted, 1, n_shown)))
        width, height = max(-(-n_shown // n_lines) * entry, least), n_lines * (1 + _GAP)
        zoom = min(_LARGEST_SHARED, width / (n_regions * (tile + _GAP)))
        top = _GAP + (0 if self.shared is None else zoom + 1 + alike / 2)
        size = (_INCHES_PER_TILE * width + 1.2, max(_INCHES_PER_TILE * (height + top) + 0.6, 2))
        ax = new_axes(ax, size)

        def draw(maps: Array, x: float, y: float, zoom: float = 1) -> Any:
            for region, weights in enumerate(maps):
                left = x + zoom * region * (tile + _GAP)
                extent = (left, left + zoom * tile, y + zoom, y)
                image = ax.imshow(
                    weights, extent=extent, cmap=cmap, vmin=0, vmax=1, interpolation="nearest"
                )
            return image

        if self.shared is not None:
            caption = "The shared maps" if alike else "What all channels share: their mean"
            ax.text(width / 2, 0.5 - top, caption, ha="center", size=9)
            image = draw(
                self.shared, (width - zoom * n_regions * (tile + _GAP)) / 2, 0.7 - top, zoom
            )
        if alike:
            ax.text(0, -0.2, "The channels that weigh most", size=9)
        for index, label in enumerate(labels):
            x, y = index // n_lines * entry, index % n_lines * (1 + _GAP)
            ax.text(
                x + label_width - _GAP, y + 0.5, label, ha="right", va="center", size=8, **PLAIN
            )
            if self.atoms is not None:
                extent = (x + label_width, x + label_width + atom, y + 1, y)
                ax.imshow(self.atoms[index], extent=extent, interpolation="nearest")
            if not alike:
                image = draw(self.weights[..., index], x + first, y)
        what = (
            "Mixed channel, its strongest atoms,"
            if atom and self.mixed
            else "Channel, its atom,"
            if atom
            else "Channel"
        )
        title = "Every channel is pooled alike" if alike else f"{what} and where it is pooled"
        ax.set(xlim=(0, width), ylim=(height, -top), title=title)
        ax.set_axis_off()
        ax.figure.colorbar(image, ax=ax, label="pooling weight", shrink=0.7, pad=0.02)
        self.ax_, self.figure_ = ax, ax.figure
        return self
