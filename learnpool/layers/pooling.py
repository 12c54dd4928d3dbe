"""The layers that apply a pooling function: to sliding windows, and to learned regions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from learnpool import tuning
from learnpool.backends import Array, Codes, to_numpy
from learnpool.layers.base import Backward, Layer, Parameter, Shape, Site, Stage
from learnpool.layers.preconditioners import Blur, Normalised, Pace, Step
from learnpool.pooling import PerMember, PoolingFunction, WindowPooling
from learnpool.pooling.layouts import positions_first, regions_first
from learnpool.pooling.windows import Pool, Windows

# A power of two, so that the bounds come back as exactly 0 and 1.
_REGION_UNIT = 32.0


def _is_ours(*parts: object) -> bool:
    return all(part.__module__.startswith("learnpool.") for part in parts)


def _merged(
    functions: list[PoolingFunction], merge: Callable[[list[Array]], Array]
) -> PoolingFunction:
    names = functions[0].parameters
    return functions[0].holding({n: merge([getattr(f, n) for f in functions]) for n in names})


@dataclass(frozen=True, eq=False)
class Window(Layer):
    """Pools codes into codes on a coarser grid. The function of ``pooling`` is filled."""

    pooling: WindowPooling
    makes_maps = True

    @classmethod
    def start(cls, pooling: WindowPooling, shape: Shape, seed: int) -> Self:
        """Return the layer that training begins with."""
        length = pooling.windows(shape).members.shape[1]
        return cls(
            replace(pooling, function=pooling.pooling_function.filled(length, shape[2], seed))
        )

    @property
    def function(self) -> PoolingFunction:
        """What a window's members are pooled by."""
        return self.pooling.pooling_function

    def output_shape(self, shape: Shape) -> Shape:
        members, grid, _ = self.pooling.windows(shape)
        self.function.check(members.shape[1], shape[2])
        return (*grid, shape[2])

    def members(self, shape: Shape) -> Array:
        return self.pooling.windows(shape).members

    def merged(self, others: Sequence[Self], merge: Callable[[list[Array]], Array]) -> Self:
        function = _merged([layer.function for layer in (self, *others)], merge)
        return replace(self, pooling=replace(self.pooling, function=function))

    def stage(self, site: Site) -> Stage:
        return _WindowStage(self, site)


@dataclass(frozen=True, eq=False)
class Regions(Layer):
    """Pools codes by ``weights`` (regions, rows, cols, channels) into (n, regions * channels)."""

    weights: Array
    function: PoolingFunction
    frozen: bool = False

    def output_shape(self, shape: Shape) -> Shape:
        if self.weights.shape[1:] != shape:
            raise ValueError(f"Regions of shape {self.weights.shape} do not fit maps of {shape}.")
        self.function.check(shape[0] * shape[1], shape[2])
        return 1, len(self.weights), shape[2]

    def merged(self, others: Sequence[Self], merge: Callable[[list[Array]], Array]) -> Self:
        function = _merged([layer.function for layer in (self, *others)], merge)
        weights = merge([layer.weights for layer in (self, *others)])
        return replace(self, weights=weights, function=function)

    def stage(self, site: Site) -> Stage:
        return _RegionStage(self, site)


class _PoolingStage(Stage):
    def __init__(
        self, site: Site, function: PoolingFunction, windows: Windows | None, weights: Array = None
    ) -> None:
        self._site, self._function = site, function
        self._pool = Pool(site.backend, function, windows, weights, tuning.CODE_UNIT)
        self.replayable = _is_ours(function.arguments, *site.penalties)
        self._trained: dict[str, Parameter] = {}
        for name in function.trained:
            kind, array = function.parameters[name], self._pool.arrays[name]
            step = kind.step / (len(array) if isinstance(kind, PerMember) else 1)
            self._train(name, array, bounds=(float(kind.low), float(kind.high)), step=step)

    def _train(self, name: str, array: Array, **settings: Array) -> None:
        groups = self._site.n_groups
        self._trained[name] = Parameter(
            array.reshape(-1, groups, array.shape[-1] // groups), **settings
        )
        self.parameters = tuple(self._trained.values())

    def _apply(self, codes: Codes) -> tuple[Array, Backward]:
        pooled, step_back = self._pool(codes)
        shape = pooled.shape

        def backward(upstream: Array) -> Array:
            wanted = [*self._trained, *["x"] * self._site.passes_gradient]
            gradients = step_back(upstream.reshape(shape), wanted) if wanted else {}
            for name, parameter in self._trained.items():
                parameter.gradient = gradients[name].reshape(parameter.value.shape)
            return gradients.get("x")

        return pooled, backward

    def _exported_function(self) -> PoolingFunction:
        return self._function.holding({n: to_numpy(a).copy() for n, a in self._pool.arrays.items()})


class _WindowStage(_PoolingStage):
    def __init__(self, layer: Window, site: Site) -> None:
        super().__init__(site, layer.function, layer.pooling.windows(site.shape))
        self._pooling = layer.pooling

    def forward(self, inputs: Codes, training: bool = False) -> tuple[Codes, Backward]:
        pooled, backward = self._apply(inputs)
        return self._site.backend.plain(pooled), backward

    def export(self) -> Window:
        return Window(replace(self._pooling, function=self._exported_function()))


class _RegionStage(_PoolingStage):
    def __init__(self, layer: Regions, site: Site) -> None:
        self._weights, self._frozen = positions_first(site.backend, layer.weights), layer.frozen
        super().__init__(site, layer.function, None, self._weights)
        if not layer.frozen:
            self._train("w", self._weights, bounds=(0.0, 1.0), unit=_REGION_UNIT)

    def forward(self, inputs: Codes, training: bool = False) -> tuple[Array, Backward]:
        pooled, backward = self._apply(inputs)
        return pooled.reshape(len(pooled), -1), backward

    def export(self) -> Regions:
        weights = regions_first(self._weights, self._site.shape)
        return Regions(weights, self._exported_function(), self._frozen)

    def steps(self, pace: Pace) -> list[Step]:
        steps = super().steps(pace)
        if pace.blur and not self._frozen:
            steps[-1] = Normalised(
                pace, pace.reach, Blur(pace.backend, self._site.shape[:2], pace.blur)
            )
        return steps

    def penalise(self, valued: bool) -> Array | float:
        total = 0.0
        for penalty in () if self._frozen else self._site.penalties:
            weights, gradient = (
                array.reshape(*self._site.shape[:2], *self._weights.shape[1:]).transpose(2, 0, 1, 3)
                for array in (self._weights, self._trained["w"].gradient)
            )
            value, slope = penalty(self._site.backend.xp, weights)
            gradient += slope
            total = total + value
        return total
