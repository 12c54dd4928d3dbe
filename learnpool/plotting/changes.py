"""What training did to the regions."""

from typing import Any, Self

import numpy as np

from learnpool.backends import Array
from learnpool.plotting.common import image_aspect, new_panels, regions_and_encoder

_MOST_REGIONS, _N_CHANNELS = 9, 3
# A smaller difference between weights cannot be seen.
_UNSEEN = 0.02
_LEAST_WIDTH = 5


class RegionChangeDisplay:
    """The regions (regions, rows, cols, channels) before and after training, and their difference.

    The first three rows are means over the channels. Any channels that went their own way follow.
    ``aspect`` is the images' width over their height, by default that of the grid.
    """

    def __init__(self, start: Array, learned: Array, aspect: float | None = None) -> None:
        self.start, self.learned, self.aspect = start, learned, aspect

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Plot the first nine regions of a fitted model."""
        owner, encoder = regions_and_encoder(estimator)
        if (start := getattr(owner, "initial_weights_", None)) is None:
            raise ValueError("This model has not kept the regions that it began with.")
        return cls(start, owner.pooling_weights_[: len(start)], image_aspect(encoder)).plot()

    def plot(self) -> Self:
        """Draw on a new figure, whose panels are ``axes_``."""
        change = self.learned - self.start
        own = np.abs(change - change.mean(axis=3, keepdims=True)).max(axis=(0, 1, 2))
        most = [k for k in np.argsort(-own, kind="stable")[:_N_CHANNELS] if own[k] > _UNSEEN]
        means = {"Start": self.start, "Learned": self.learned, "Change": change}
        lines = {name: maps.mean(axis=3) for name, maps in means.items()}
        lines |= {f"Change in\nchannel {k}": change[..., k] for k in most}
        n, (rows, cols) = min(len(change), _MOST_REGIONS), change.shape[1:3]
        tile = float(np.clip(self.aspect or cols / rows, 0.5, 4))
        side = min(1.3, 9 / (n * tile))
        size = (max(n * side * tile + 1.8, _LEAST_WIDTH) / n, side + 0.2)
        self.figure_, self.axes_ = new_panels(n * len(lines), size, n)
        reach, images = max(float(np.abs(change).max()), _UNSEEN), {}
        for line, (name, maps) in enumerate(lines.items()):
            style = ("viridis", 0, 1) if line < 2 else ("RdBu_r", -reach, reach)
            for ax, weights in zip(self.axes_[line * n :], maps[:n], strict=False):
                images[line < 2] = ax.imshow(
                    weights, style[0], vmin=style[1], vmax=style[2], extent=(0, tile, 1, 0)
                )
                ax.set(xticks=[], yticks=[])
            self.axes_[line * n].set_ylabel(name, size=9, rotation=0, ha="right", va="center")
        for label, image, axes in (
            ("weight", images[True], self.axes_[: 2 * n]),
            ("change", images[False], self.axes_[2 * n :]),
        ):
            self.figure_.colorbar(image, ax=axes, label=label, aspect=7 * len(axes) / n, pad=0.02)
        moved = f"Weights moved by {np.abs(change).mean():.2f} on average"
        still = np.abs(change).max() <= _UNSEEN
        title = "The regions stayed at their start" if still else moved
        self.figure_.suptitle(title + ("" if most or still else ", alike in all channels"), size=11)
        return self
