"""The learned parameters of a pooling function."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from learnpool.backends import Array
from learnpool.layers import Window
from learnpool.plotting.common import new_axes, regions_and_encoder
from learnpool.pooling import PerChannel, PerMember


class PoolingFunctionDisplay:
    """The learned p, tau, gates or ordinal weights, over all channels.

    ``parameters`` maps a title to an array: (channels,), which is drawn as a histogram, or
    (members, channels), which is drawn as the channels' median and spread for each member.
    """

    def __init__(self, parameters: Mapping[str, Array]) -> None:
        self.parameters = parameters

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the functions of every window pooling, and of the regions."""
        owner, _ = regions_and_encoder(estimator)
        windows = [layer for layer in getattr(owner, "layers_", ()) if isinstance(layer, Window)]
        places = [f"window {i + 1}" if windows[1:] else "window" for i in range(len(windows))]
        functions = {place: layer.function for place, layer in zip(places, windows, strict=True)}
        functions["regions"] = owner.pooling_
        parameters = {
            f"{type(function).__name__} ({place}): {name}": getattr(function, name)
            for place, function in functions.items()
            for name, kind in function.parameters.items()
            if type(kind) in (PerChannel, PerMember)
        }
        if not parameters:
            raise ValueError("This model's pooling functions have no parameters to show.")
        return cls(parameters).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw side by side in ``ax``, or on a new figure. ``axes_`` are the panels."""
        n = len(self.parameters)
        ax = new_axes(ax, (5.5 * n, 3.4))
        places = [(i / n, 0, 0.85 / n, 1) for i in range(n)]
        self.axes_ = [ax] if n == 1 else [ax.inset_axes(place) for place in places]
        if n > 1:
            ax.set_axis_off()
        for panel, (title, values) in zip(self.axes_, self.parameters.items(), strict=True):
            if values.ndim == 1:
                panel.hist(values.astype(float), bins=int(np.clip(len(values) ** 0.5, 8, 40)))
                panel.set(xlabel=title.rpartition(": ")[2], ylabel="Channels")
            else:
                low, median, high = np.quantile(values, (0.05, 0.5, 0.95), axis=1)
                members = np.arange(1, len(values) + 1)
                panel.fill_between(members, low, high, alpha=0.3, label="90% of the channels")
                panel.plot(members, median, ".-", label="median")
                order = "from the least to the largest" if "Ordinal" in title else "row by row"
                panel.set(xlabel=f"Member, {order}", ylabel="Weight")
                panel.xaxis.get_major_locator().set_params(integer=True)
                panel.legend()
            panel.set_title(title)
        self.ax_, self.figure_ = ax, ax.figure
        return self
