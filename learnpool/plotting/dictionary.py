"""The atoms of a dictionary."""

from typing import Any, Self

import numpy as np

from learnpool.backends import Array
from learnpool.plotting.common import drawable, mosaic, new_axes, steps_of

# In pixels of the atoms. Any more would fall between those of the figure.
_WIDEST = 800


class DictionaryDisplay:
    """The atoms (n, height, width, 3), in [0, 1], with the whitening undone.

    Of more than can be told apart in one figure, evenly spaced ones are drawn.
    """

    def __init__(self, atoms: Array) -> None:
        self.atoms = atoms

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the atoms of a ``PatchEncoder``, or of a model that has one."""
        for step in steps_of(estimator):
            if (atoms := drawable(step).channel_pictures()) is not None:
                return cls(atoms).plot(ax)
        raise ValueError(f"{type(estimator).__name__} has no PatchEncoder, and so no dictionary.")

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        n, most_columns = len(self.atoms), max(1, _WIDEST // (self.atoms.shape[2] + 1))
        shown = self.atoms[:: -(-2 * n // (most_columns**2 + 1))]
        n_columns = min(len(shown), round((2 * len(shown)) ** 0.5))
        tiles = mosaic(shown, n_columns)
        width = float(np.clip(0.5 * n_columns, 4, 11))
        ax = new_axes(ax, (width, min(width * tiles.shape[0] / tiles.shape[1], 2 * width) + 0.4))
        ax.imshow(tiles)
        ax.set_title(
            f"{n:,} atoms, row by row" if len(shown) == n else f"{len(shown)} of {n:,} atoms"
        )
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self
