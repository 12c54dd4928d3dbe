"""The atoms of a dictionary."""

from typing import Any, Self

import numpy as np

from learnpool.backends import Array
from learnpool.plotting.common import drawable, mosaic, new_axes, steps_of


class DictionaryDisplay:
    """Every atom, with the whitening undone. ``atoms`` is (n, height, width, 3), in [0, 1]."""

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
        n_columns = min(len(self.atoms), round((2 * len(self.atoms)) ** 0.5))
        width = float(np.clip(0.4 * n_columns, 4, 12))
        ax = new_axes(ax, (width, width * -(-len(self.atoms) // n_columns) / n_columns + 0.4))
        ax.imshow(mosaic(self.atoms, n_columns), interpolation="nearest")
        ax.set_title(f"{len(self.atoms):,} atoms, row by row")
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self
