"""All that comes before the classifier: window pooling, mixing and regions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from learnpool.backends import Array, Backend, Codes
from learnpool.layers.mixing import Mixer, Mixing
from learnpool.layers.penalties import Penalty
from learnpool.layers.stages import Backward, Chain, Regions, Window
from learnpool.pooling import PoolingFunction, Sum, WindowPooling
from learnpool.pooling.layouts import positions_first, regions_first


@dataclass(frozen=True, eq=False)
class Pooler:
    """The stages' arrays on the host, for maps of ``grid``. Functions are filled."""

    grid: tuple[int, ...]
    regions: Array
    function: PoolingFunction
    window: WindowPooling | None = None
    mixer: Mixer | None = None
    frozen: bool = False
    """Whether the regions stay as they are."""

    @property
    def n_features(self) -> int:
        """Regions times channels."""
        return int(self.regions[:, 0, 0].size)

    @property
    def functions(self) -> list[PoolingFunction]:
        """The function of the regions, and that of any window."""
        return [self.function, *([self.window.pooling_function] if self.window else [])]

    @property
    def trains(self) -> bool:
        """Whether anything here is trained."""
        return not self.frozen or bool(self.mixer) or any(f.trained for f in self.functions)

    @property
    def joins_channels(self) -> bool:
        """Whether a channel's features depend on other channels."""
        return bool(self.mixer) or any(function.joins_channels for function in self.functions)

    def check(self, n_channels: int) -> None:
        """Refuse arrays that do not fit one another, or maps of ``n_channels``."""
        grid, (_, rows, cols, n_pooled) = self.grid, self.regions.shape
        if self.window:
            members, grid, _ = self.window.windows(grid)
            self.window.pooling_function.check(members.shape[1], n_channels)
        if self.mixer:
            self.mixer.check(n_channels, n_pooled)
            grid = self.mixer.windows(grid).grid
        if tuple(grid) != (rows, cols) or not (self.mixer or n_pooled == n_channels):
            raise ValueError(f"Regions of shape {self.regions.shape} do not fit the maps.")
        self.function.check(rows * cols, n_pooled)


def combine(poolers: Sequence[Pooler], merge: Callable[[list[Array]], Array]) -> Pooler:
    """Return a pooler whose every array of channels is ``merge`` of that array of each pooler."""

    def function(index: int) -> PoolingFunction:
        each = [pooler.functions[index] for pooler in poolers]
        return each[0].holding(
            {n: merge([getattr(f, n) for f in each]) for n in each[0].parameters}
        )

    first = poolers[0]
    window = first.window and replace(first.window, function=function(1))
    regions = merge([pooler.regions for pooler in poolers])
    return replace(first, regions=regions, function=function(0), window=window)


class PoolerChain(Chain):
    """A ``Pooler`` on a device: from codes to pooled features (n, regions * channels).

    If ``quick``, a device may mix byte codes with factors rounded to 8 bits.
    """

    def __init__(
        self,
        backend: Backend,
        pooler: Pooler,
        penalties: Sequence[Penalty] = (),
        n_groups: int = 1,
        quick: bool = False,
    ) -> None:
        self._start, self.quick = pooler, quick and type(pooler.function) is Sum
        self.window = (
            Window(backend, pooler.window, pooler.grid, n_groups) if pooler.window else None
        )
        grid = pooler.window.windows(pooler.grid).grid if pooler.window else pooler.grid
        self.mixing = Mixing(backend, pooler.mixer, grid) if pooler.mixer else None
        weights, grid = positions_first(backend, pooler.regions), pooler.regions.shape[1:3]
        self.regions = Regions(
            backend, weights, grid, pooler.function, penalties, n_groups, pooler.frozen
        )
        self.front = Chain(*(stage for stage in (self.window, self.mixing) if stage))
        super().__init__(self.front, self.regions)

    def forward(self, inputs: Codes) -> tuple[Array, Backward]:
        fused = None
        if self.quick and self.mixing and not self.window:
            fused = self.mixing.fused_with(self.regions, inputs)
        return fused or super().forward(inputs)

    def export(self) -> Pooler:
        """Return the arrays as they are now."""
        start = self._start
        return replace(
            start,
            regions=regions_first(self.regions.weights, start.regions.shape[1:]),
            function=self.regions.export(),
            window=replace(start.window, function=self.window.export())
            if start.window and self.window
            else None,
            mixer=self.mixing.export() if self.mixing else None,
        )
