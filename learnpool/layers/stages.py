"""The model: codes -> window pooling -> mixing -> regions -> root and scaling -> linear.

Training and prediction run this same chain. Channels come in equal groups, each with its own
classifier; joint training and prediction have one group.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from learnpool.backends import Array, Backend, Codes, to_numpy
from learnpool.layers.penalties import Penalty
from learnpool.pooling import PerMember, PoolingFunction, WindowPooling
from learnpool.pooling.windows import Pool, Windows

Backward = Callable[[Array], Array]
"""Takes the gradient for a stage's output, sets those of its parameters, returns its input's."""

CODE_UNIT = 8.0
"""Pooling functions see codes in about [0, 8], where a tau or a gate's weight of 1 matters."""


class Role(Enum):
    """What a solver may assume of a parameter."""

    PLAIN = auto()
    REGIONS = auto()
    MIXING = auto()
    COEF = auto()
    INTERCEPT = auto()


@dataclass(eq=False)
class Parameter:
    """A trained array, viewed as (outer, groups, inner), and the bounds that it is projected to."""

    value: Array
    bounds: tuple[float, float] = (-np.inf, np.inf)
    role: Role = Role.PLAIN
    step: float = 1.0
    """About how far a plain parameter may move."""
    gradient: Array = None


class Stage(ABC):
    """One step of the chain."""

    parameters: tuple[Parameter, ...] = ()
    passes_gradient = False
    """Whether a stage before this one trains. If not, the gradient for codes is left out."""

    @abstractmethod
    def forward(self, inputs: Array) -> tuple[Array, Backward]:
        """Return the output, and the backward step for it."""

    def penalise(self) -> Array | float:
        """Add the penalty's gradient to the parameters' gradients, and return its value."""
        return 0.0


def _grouped(array: Array, n_groups: int) -> Array:
    return array.reshape(-1, n_groups, array.shape[-1] // n_groups)


class _Pooling(Stage):
    """Applies a pooling function, and trains its parameters."""

    def __init__(
        self,
        backend: Backend,
        function: PoolingFunction,
        n_groups: int,
        windows: Windows | None = None,
        weights: Array = None,
    ) -> None:
        self._backend, self._function = backend, function
        self._pool = Pool(backend, function, windows, weights, CODE_UNIT)
        self._trained = {}
        for name in function.trained:
            kind, array = function.parameters[name], self._pool.arrays[name]
            step = kind.step / (len(array) if isinstance(kind, PerMember) else 1)
            bounds = float(kind.low), float(kind.high)
            self._trained[name] = Parameter(_grouped(array, n_groups), bounds, step=step)
        self.parameters = tuple(self._trained.values())

    def set_gradients(self, gradients: dict[str, Array]) -> None:
        """Take the gradients for the function's parameters, and "w" for any regions."""
        for name, parameter in self._trained.items():
            parameter.gradient = gradients[name].reshape(parameter.value.shape)

    def _apply(self, codes: Codes) -> tuple[Array, Backward]:
        pooled, step_back = self._pool(codes)

        def backward(upstream: Array) -> Array:
            wanted = [*self._trained, *["x"] * self.passes_gradient]
            gradients = step_back(upstream.reshape(pooled.shape), wanted) if wanted else {}
            self.set_gradients(gradients)
            return gradients.get("x")

        return pooled, backward

    def export(self) -> PoolingFunction:
        """Return the function as it is now."""
        return self._function.holding({n: to_numpy(a).copy() for n, a in self._pool.arrays.items()})


class Window(_Pooling):
    """Pools codes on a ``grid`` into codes on a coarser one."""

    def __init__(
        self, backend: Backend, pooling: WindowPooling, grid: tuple[int, ...], n_groups: int
    ) -> None:
        super().__init__(backend, pooling.pooling_function, n_groups, pooling.windows(grid))

    def forward(self, inputs: Codes) -> tuple[Codes, Backward]:
        pooled, backward = self._apply(inputs)
        return Codes.plain(self._backend.xp, pooled), backward


class Regions(_Pooling):
    """Pools codes with ``weights`` (positions, regions, channels) into (n, regions * channels)."""

    def __init__(
        self,
        backend: Backend,
        weights: Array,
        grid: tuple[int, ...],
        function: PoolingFunction,
        penalties: Sequence[Penalty],
        n_groups: int,
        frozen: bool,
    ) -> None:
        super().__init__(backend, function, n_groups, weights=weights)
        self.weights, self.grid, self._penalties = weights, grid, () if frozen else penalties
        if not frozen:
            parameter = Parameter(_grouped(weights, n_groups), (0.0, 1.0), Role.REGIONS)
            self._trained = {"w": parameter} | self._trained
            self.parameters = tuple(self._trained.values())

    def forward(self, inputs: Codes) -> tuple[Array, Backward]:
        pooled, backward = self._apply(inputs)
        return pooled.reshape(len(pooled), -1), backward

    def penalise(self) -> Array | float:
        total = 0.0
        for penalty in self._penalties:
            weights, gradient = (
                array.reshape(*self.grid, *self.weights.shape[1:]).transpose(2, 0, 1, 3)
                for array in (self.weights, self._trained["w"].gradient)
            )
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
            Parameter(array.reshape(1, len(coef), -1), role=role)
            for array, role in ((self.coef, Role.COEF), (self.intercept, Role.INTERCEPT))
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
        for index, stage in enumerate(stages):
            stage.passes_gradient = any(earlier.parameters for earlier in stages[:index])

    def forward(self, inputs: Array) -> tuple[Array, Backward]:
        steps = []
        for stage in self._stages:
            inputs, step = stage.forward(inputs)
            steps.append(step)

        def backward(upstream: Array) -> Array:
            for step in reversed(steps):
                upstream = upstream if upstream is None else step(upstream)
            return upstream

        return inputs, backward

    def penalise(self) -> Array | float:
        return sum(stage.penalise() for stage in self._stages)
