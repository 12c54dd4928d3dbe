"""The paper's solver."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from learnpool._utils.progress import Advance
from learnpool.backends import Array, to_numpy
from learnpool.training.data import TrainingSet
from learnpool.training.history import History
from learnpool.training.objective import Objective
from learnpool.training.recipe import Recipe
from learnpool.training.solvers.base import Solver

_PUBLISHED_ITERATIONS = 3000


class _Variables:
    """The parameters, in coordinates where the objective is about equally curved in all directions.

    The minimum is the same. In the plain coordinates, L-BFGS spends hundreds of passes on the
    classifier before a region moves.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        objective.observe()
        self._whiten = objective.linear.whitener(objective.loss.curvature, objective.recipe.seed)
        self._units = [parameter.unit for stage in objective.kept for parameter in stage.parameters]
        self._units += 2 * [objective.loss.curvature**-0.5]
        self._sizes = [parameter.value.size for parameter in objective.parameters]
        units = np.repeat(self._units, self._sizes)
        limits = np.repeat([parameter.bounds for parameter in objective.parameters], self._sizes, 0)
        self.bounds = Bounds(*limits.T / units)
        # The coefficients start at zero, which is zero in any coordinates.
        self.start = self._flatten([parameter.value for parameter in objective.parameters]) / units

    def _flatten(self, arrays: list[Array]) -> Array:
        flat = self._objective.backend.xp.concatenate([array.reshape(-1) for array in arrays])
        return to_numpy(flat).astype(float)

    def _stretch(self, arrays: list[Array]) -> list[Array]:
        """The map is symmetric, so it serves for values and for gradients."""
        *pooler, coef, intercept = (unit * a for unit, a in zip(self._units, arrays, strict=True))
        return [*pooler, self._whiten(coef), intercept]

    def assign(self, x: Array) -> None:
        """Set the objective's parameters."""
        parts = np.split(x, np.cumsum(self._sizes)[:-1])
        values = self._stretch([self._objective.backend.asarray(p, np.float32) for p in parts])
        for parameter, value in zip(self._objective.parameters, values, strict=True):
            parameter.value[...] = value.reshape(parameter.value.shape)

    def gradient(self) -> Array:
        """Return the parameters' gradients, in these coordinates."""
        return self._flatten(self._stretch([p.gradient for p in self._objective.parameters]))


@dataclass(frozen=True)
class LBFGS(Solver):
    """Full-batch L-BFGS within the bounds, by SciPy's L-BFGS-B. Each evaluation is a pass.

    The features' scaling is frozen at the start. Losses and gradients are computed on the device.
    """

    patience = 100
    keeps_groups_apart = False

    def default_passes(self, recipe: Recipe, data: TrainingSet) -> int:
        return _PUBLISHED_ITERATIONS

    def minimise(
        self, objective: Objective, history: History, n_passes: int, advance: Advance
    ) -> None:
        backend, parameters, n = objective.backend, objective.parameters, objective.data.n_train
        variables = _Variables(objective)
        best = [np.inf, variables.start]

        def evaluate(x: Array) -> tuple[float, Array]:
            # SciPy checks its own limits only between line searches.
            if len(history.losses) == n_passes or not history.running.any():
                raise StopIteration
            variables.assign(x)
            loss, totals = 0.0, [backend.xp.zeros_like(p.value) for p in parameters]
            for codes, labels in objective.blocks(0, n):
                share = len(labels) / n
                loss = loss + share * objective.mean_loss(codes, labels, scale_by_batch=False)
                for total, parameter in zip(totals, parameters, strict=True):
                    total += share * parameter.gradient
            for total, parameter in zip(totals, parameters, strict=True):
                parameter.gradient = total
            value = float((loss + objective.penalise()).sum())
            history.record(loss)
            advance(1)
            if value < best[0]:
                best[:] = value, x.copy()
            return value, variables.gradient()

        options = {"maxiter": n_passes, "maxfun": n_passes, "gtol": 1e-7}
        with suppress(StopIteration):
            minimize(
                evaluate,
                best[1],
                jac=True,
                method="L-BFGS-B",
                bounds=variables.bounds,
                options=options,
            )
        variables.assign(best[1])
        advance(n_passes - len(history.losses))
