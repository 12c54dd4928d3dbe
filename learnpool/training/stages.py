"""The model: codes -> regions -> root and scaling -> linear.

Training and prediction run this same chain. Channels come in equal groups, each with its own
classifier; joint training and prediction have one group.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from learnpool.backends import Array, Backend, Codes
from learnpool.pooling import PoolingFunction
from learnpool.training.penalties import Penalty

Backward = Callable[[Array], Array]
"""Takes the gradient for a stage's output, sets those of its parameters, returns its input's."""


@dataclass(eq=False)
class Parameter:
    """A trained array, viewed as (outer, groups, inner), and the bounds that it is projected to."""

    value: Array
    bounds: tuple[float, float] = (-np.inf, np.inf)
    gradient: Array = None


class Stage(ABC):
    """One step of the chain."""

    parameters: tuple[Parameter, ...] = ()

    @abstractmethod
    def forward(self, inputs: Array) -> tuple[Array, Backward]:
        """Return the output, and the backward step for it."""

    def penalise(self) -> Array | float:
        """Add the penalty's gradient to the parameters' gradients, and return its value."""
        return 0.0


class Regions(Stage):
    """Pools codes with ``weights`` (positions, regions, channels) into (n, regions * channels)."""

    def __init__(
        self,
        backend: Backend,
        weights: Array,
        grid: tuple[int, ...],
        function: PoolingFunction,
        penalties: Sequence[Penalty] = (),
        n_groups: int = 1,
    ) -> None:
        self._backend, self._function, self._penalties = backend, function, penalties
        self.weights, self.grid = weights, grid
        grouped = weights.reshape(-1, n_groups, weights.shape[2] // n_groups)
        self.parameters = (Parameter(grouped, bounds=(0.0, 1.0)),)

    def forward(self, inputs: Codes) -> tuple[Array, Backward]:
        pooled, gradient_of_weights = self._function.pool(self._backend, inputs, self.weights)

        def backward(upstream: Array) -> None:
            (weights,) = self.parameters
            gradient = gradient_of_weights(upstream.reshape(pooled.shape))
            weights.gradient = gradient.reshape(weights.value.shape)

        return pooled.reshape(len(pooled), -1), backward

    def penalise(self) -> Array | float:
        weights, gradient = (
            array.reshape(*self.grid, *self.weights.shape[1:]).transpose(2, 0, 1, 3)
            for array in (self.weights, self.parameters[0].gradient)
        )
        total = 0.0
        for penalty in self._penalties:
            value, slope = penalty(self._backend.xp, weights)
            gradient += slope
            total = total + value
        return total


class Scaling(Stage):
    """Takes a root of pooled features and standardises them, into (groups, n, features).

    While ``measure`` is set, each batch is standardised by its own mean and deviation, and they
    are kept. Otherwise ``mean`` and ``scale`` are frozen. Both steps overwrite their input.
    """

    def __init__(
        self,
        backend: Backend,
        root: int,
        mean: Array,
        scale: Array,
        groups: tuple[int, int] = (1, 1),
    ) -> None:
        self._backend, self._root = backend, int(root)
        self._n_regions, self._n_groups = groups
        self.mean, self.scale = (backend.asarray(a, np.float32).copy() for a in (mean, scale))
        self.measure = False

    def forward(self, inputs: Array) -> tuple[Array, Backward]:
        backend, n, measure = self._backend, len(inputs), self.measure
        backend.standardise(inputs, self._root, self.mean, self.scale, measure)

        def backward(upstream: Array) -> Array:
            by_group = upstream.reshape(self._n_groups, n, self._n_regions, -1)
            flat = backend.asarray(by_group.transpose(1, 2, 0, 3)).reshape(n, -1)
            backend.standardise_gradient(inputs, flat, self._root, self.mean, self.scale, measure)
            return flat

        by_region = inputs.reshape(n, self._n_regions, self._n_groups, -1)
        return by_region.transpose(2, 0, 1, 3).reshape(self._n_groups, n, -1), backward


class Linear(Stage):
    """Scores with ``coef`` (groups, classes, features), penalised by ``alpha/2 |coef|^2``."""

    def __init__(self, backend: Backend, coef: Array, intercept: Array, alpha: float = 0.0) -> None:
        self._backend, self.alpha = backend, float(alpha)
        self.coef = backend.asarray(coef, np.float32)
        self.intercept = backend.asarray(intercept, np.float32).reshape(len(coef), 1, coef.shape[1])
        self.parameters = tuple(
            Parameter(array.reshape(1, len(coef), -1)) for array in (self.coef, self.intercept)
        )

    def forward(self, inputs: Array) -> tuple[Array, Backward]:
        matmul = self._backend.matmul

        def backward(upstream: Array) -> Array:
            coef, intercept = self.parameters
            coef.gradient = matmul(upstream.swapaxes(1, 2), inputs).reshape(coef.value.shape)
            intercept.gradient = upstream.sum(axis=1)[None]
            return matmul(upstream, self.coef)

        return matmul(inputs, self.coef.swapaxes(1, 2)) + self.intercept, backward

    def penalise(self) -> Array | float:
        coef = self.parameters[0]
        slope = self.alpha * coef.value
        coef.gradient += slope
        return (slope * coef.value).sum() / 2


class Chain(Stage):
    """Stages, one after another."""

    def __init__(self, *stages: Stage) -> None:
        self._stages = stages
        self.parameters = tuple(parameter for stage in stages for parameter in stage.parameters)

    def forward(self, inputs: Array) -> tuple[Array, Backward]:
        steps = []
        for stage in self._stages:
            inputs, step = stage.forward(inputs)
            steps.append(step)

        def backward(upstream: Array) -> Array:
            for step in reversed(steps):
                upstream = step(upstream)
            return upstream

        return inputs, backward

    def penalise(self) -> Array | float:
        return sum(stage.penalise() for stage in self._stages)
