"""The paper's solver."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from learnpool.backends import Array, to_numpy
from learnpool.progress import Advance
from learnpool.training.history import History
from learnpool.training.objective import Objective
from learnpool.training.solver import Solver

_PUBLISHED_ITERATIONS = 3000


@dataclass(frozen=True)
class LBFGS(Solver):
    """Full-batch L-BFGS within the bounds, by SciPy's L-BFGS-B. Each evaluation is a pass.

    The features' scaling is frozen at the start. Losses and gradients are computed on the device.
    """

    patience = 100
    keeps_groups_apart = False

    def default_passes(self, n_features: int, n_images: int) -> int:
        return _PUBLISHED_ITERATIONS

    def minimise(
        self, objective: Objective, history: History, n_passes: int, seed: int, advance: Advance
    ) -> None:
        backend, parameters, n = objective.backend, objective.parameters, objective.data.n_train
        sizes = [parameter.value.size for parameter in parameters]

        def flatten(arrays: list[Array]) -> Array:
            return to_numpy(backend.xp.concatenate([a.reshape(-1) for a in arrays])).astype(float)

        def assign(x: Array) -> None:
            for parameter, values in zip(
                parameters, np.split(x, np.cumsum(sizes)[:-1]), strict=True
            ):
                parameter.value[...] = backend.asarray(
                    values.reshape(parameter.value.shape), np.float32
                )

        best = [np.inf, flatten([parameter.value for parameter in parameters])]

        def evaluate(x: Array) -> tuple[float, Array]:
            # SciPy checks its own limits only between line searches.
            if len(history.losses) == n_passes or not history.running.any():
                raise StopIteration
            assign(x)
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
            return value, flatten(totals)

        objective.calibrate()
        bounds = Bounds(*np.repeat([parameter.bounds for parameter in parameters], sizes, axis=0).T)
        options = {"maxiter": n_passes, "maxfun": n_passes, "gtol": 1e-7}
        with suppress(StopIteration):
            minimize(evaluate, best[1], jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        assign(best[1])
        advance(n_passes - len(history.losses))
