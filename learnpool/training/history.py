"""The losses of each pass, and when each group stops."""

import numpy as np

from learnpool.backends import Array, to_numpy
from learnpool.layers import Layer
from learnpool.training.objective import Objective


class History:
    """Records passes, and keeps each group's layers from its best pass in validation."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._patience = objective, objective.recipe.solver.patience
        self.validates = objective.recipe.early_stopping and objective.data.n_validation > 0
        self.losses: list[Array] = []
        self.validation_losses: list[Array] = []
        self.passes_since_best = np.zeros(objective.n_groups, int)
        self._best_loss = np.full(objective.n_groups, np.inf)
        self._current = [p.value for stage in objective.kept for p in stage.parameters]
        self._current += [
            array[None, None] for stage in objective.kept for array in stage.statistics
        ]
        self._best = [value.copy() for value in self._current] if self.validates else self._current

    @property
    def running(self) -> Array:
        """Which groups have not stopped."""
        return self.passes_since_best < self._patience

    def best(self) -> tuple[Layer, ...]:
        """Go back to the parameters to keep, and return them."""
        for current, best in zip(self._current, self._best, strict=True):
            current[...] = best
        return tuple(stage.export() for stage in self._objective.kept)

    def record(self, loss: Array) -> None:
        """Take each group's training loss of a pass. To validate, observe first."""
        running, loss = self.running, to_numpy(loss)
        if not np.isfinite(loss).all():
            raise FloatingPointError(
                "Training diverged. Lower the solver's learning_rate, or the penalties' strength."
            )
        self.losses.append(np.where(running, loss, np.nan))
        if self.validates:
            held_out = to_numpy(self._objective.validation_loss())
            self.validation_losses.append(np.where(running, held_out, np.nan))
            better = running & (held_out < self._best_loss)
            self._best_loss[better] = held_out[better]
            self.passes_since_best = np.where(better, 0, self.passes_since_best + 1)
            backend = self._objective.backend
            chosen, pairs = (
                backend.asarray(better[:, None]),
                zip(self._current, self._best, strict=True),
            )
            self._best = [backend.xp.where(chosen, current, best) for current, best in pairs]


def mean_curve(curves: list[Array]) -> Array:
    """Average groups' curves, which are NaN after a stop. A stopped group keeps its value."""
    curves = [curve[~np.isnan(curve)] for curve in curves]
    length = max(map(len, curves), default=0)
    if not length:
        return np.empty(0)
    return np.mean([np.pad(curve, (0, length - len(curve)), "edge") for curve in curves], axis=0)
