"""Pooling layers on tensors (n, channels, rows, cols)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from learnpool._utils.validation import check_count, check_pair, choose_part
from learnpool.backends import Array
from learnpool.backends.formulas.window_program import LONGEST_SORT
from learnpool.layers.penalties import Smoothness
from learnpool.pooling import ExcitedSmoothMax, PerMember, PoolingFunction, Sum
from learnpool.pooling.layouts import make_regions
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.pooling.windows import record, sliding_windows
from learnpool.torch import fused
from learnpool.torch.formulas import evaluate, instructions

_LONGEST_LISTED = 9


def _reflected(raw: Tensor, low: float, high: float) -> Tensor:
    """Mirror values back at their bounds. Clamped ones would get no gradient to return by."""
    if math.isinf(low) or math.isinf(high):
        raw = raw if math.isinf(low) else torch.where(raw < low, 2 * low - raw, raw)
        return raw if math.isinf(high) else torch.where(raw > high, 2 * high - raw, raw)
    width = high - low
    past = torch.where(raw < low, low - raw, raw - low).fmod(2 * width)
    return low + torch.where(past > width, 2 * width - past, past)


def _wide(tensor: Tensor) -> Tensor:
    """The formulas' guards are numbers that 16 bits cannot hold."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _seed() -> int:
    return int(torch.randint(2**31, (), device="cpu"))


def _on_host(tensor: Tensor) -> Array:
    return tensor.detach().float().cpu().numpy().copy()


class Pooling(nn.Module):
    """A function of ``length`` members, which it sees times ``unit``, and its parameters."""

    def __init__(
        self, function: Any, channels: int, length: int, weighted: bool, unit: float = 1.0
    ) -> None:
        super().__init__()
        check_count("channels", channels)
        function = choose_part("The function", function, PoolingFunction, POOLING_FUNCTIONS)
        if type(function).arguments not in (PoolingFunction.arguments, ExcitedSmoothMax.arguments):
            raise ValueError(f"{type(function).__name__} computes its arguments outside PyTorch.")
        at_random = any(getattr(function, name) is None for name in function.parameters)
        seed = _seed() if at_random else 0
        self._function = function = function.filled(length, channels, seed)
        self.channels, self._unit = int(channels), unit
        self._excited = isinstance(function, ExcitedSmoothMax)
        names = ["tau"] if self._excited else list(function.parameters)
        self._steps = instructions(record(function, (*names, *["w"] * weighted), unit, length)[0])
        kinds = function.parameters.items()
        self._bounds = {name: (float(kind.low), float(kind.high)) for name, kind in kinds}
        self._by_member = [name for name, kind in kinds if isinstance(kind, PerMember)]
        for name, kind in kinds:
            start = torch.tensor(getattr(function, name), dtype=torch.get_default_dtype())
            if kind.step:
                self.register_parameter(f"raw_{name}", nn.Parameter(start))
            else:
                self.register_buffer(f"raw_{name}", start)

    def _bounded(self) -> list[Tensor]:
        return [_reflected(_wide(getattr(self, f"raw_{n}")), *b) for n, b in self._bounds.items()]

    @property
    def function(self) -> PoolingFunction:
        """The pooling function as it acts now, with NumPy arrays as its parameters."""
        arrays = map(_on_host, self._bounded())
        return self._function.holding(dict(zip(self._bounds, arrays, strict=True)))

    def pool(self, maps: Tensor, members: Any, bounded: Any = None, **more: Tensor) -> Tensor:
        """Pool ``members``, each (n, ., ., channels), of ``maps`` (n, rows, cols, channels)."""
        inputs = dict(zip(self._bounds, bounded or self._bounded(), strict=True))
        if self._excited:
            means = self._unit * maps.mean((1, 2))
            tau = ExcitedSmoothMax.branch(_product, means, inputs)[1]
            inputs = {"tau": tau}
        listed = isinstance(members, list)
        for name in self._by_member:
            each = inputs[name]
            inputs[name] = list(each.unbind()) if listed else each[:, None, None, None]  # type: ignore[assignment]
        return evaluate(self._steps, {"x": members, **inputs, **more})

    def _checked(self, x: Tensor) -> Tensor:
        """Return the maps with their channels last."""
        if x.ndim != 4 or x.shape[1] != self.channels or not x.is_floating_point():
            raise ValueError(
                f"The input must be floats of shape (n, {self.channels}, rows, cols), got "
                f"{x.dtype} of shape {tuple(x.shape)}."
            )
        return _wide(x).permute(0, 2, 3, 1)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b`` in the type of ``a``, also under autocast."""
    return (a @ b.to(a.dtype)).to(a.dtype)


class Pool2d(Pooling):
    """A trainable pooling over sliding windows, without padding, as ``nn.MaxPool2d`` has them.

    Parameters
    ----------
    function : str or PoolingFunction
        Any ``pooling`` of ``LearnedPoolingClassifier``. Random starts follow ``torch.manual_seed``.
    channels : int
    window, stride : int or (int, int)
        ``stride`` is by default the window.

    Attributes
    ----------
    raw_<name> : Parameter
        One for each of the function's parameters. A value past a bound acts as its mirror image
        inside, so any optimiser will do. ``function`` has the values that act.
    """

    def __init__(
        self,
        function: str | PoolingFunction,
        channels: int,
        window: int | tuple[int, int] = 2,
        stride: int | tuple[int, int] | None = None,
    ) -> None:
        window = check_pair("window", window)
        super().__init__(function, channels, math.prod(window), weighted=False)
        self.window = window
        self.stride = window if stride is None else check_pair("stride", stride)

    def extra_repr(self) -> str:
        name = type(self._function).__name__
        return f"{name}, {self.channels}, window={self.window}, stride={self.stride}"

    def _on_tensors(self, maps: Tensor, *bounded: Tensor) -> Tensor:
        (tall, wide), (down, across) = self.window, self.stride
        rows, cols = (maps.shape[1] - tall) // down + 1, (maps.shape[2] - wide) // across + 1
        if self.window == self.stride:  # The gradient of such views needs no sums.
            cells = maps[:, : rows * tall, : cols * wide].unflatten(2, (cols, wide))
            lines = cells.unflatten(1, (rows, tall)).unbind(2)
            members = [member for line in lines for member in line.unbind(3)]
        else:
            corners = [(i, j) for i in range(tall) for j in range(wide)]
            members = [maps[:, i::down, j::across][:, :rows, :cols] for i, j in corners]
        listed = len(members) <= _LONGEST_LISTED
        return self.pool(maps, members if listed else torch.stack(members), bounded)

    def forward(self, x: Tensor) -> Tensor:
        """Return (n, channels, rows, cols), in the type and the memory format of ``x``."""
        if x.ndim == 3:
            return self.forward(x[None])[0]
        maps, bounded = self._checked(x), self._bounded()
        if maps.shape[1] < self.window[0] or maps.shape[2] < self.window[1]:
            raise ValueError(f"A window of {self.window} does not fit in {tuple(x.shape)}.")
        if fused.suits(maps, *bounded) and math.prod(self.window) <= LONGEST_SORT:
            windows = sliding_windows(maps.shape[1:], self.window, self.stride, covering=False)
            pooled = fused.Fused.apply(self._on_tensors, self._function, windows, maps, *bounded)
        elif torch.compiler.is_compiling() and not torch.compiler.is_exporting():
            # Computing the formula's guards again is cheaper than keeping their masks.
            pooled = checkpoint(self._on_tensors, maps, *bounded, use_reentrant=False)
        else:
            pooled = self._on_tensors(maps, *bounded)
        planes = pooled.permute(0, 3, 1, 2)
        last = x.stride(1) == 1 and not x.is_contiguous()
        return (pooled.contiguous().permute(0, 3, 1, 2) if last else planes.contiguous()).to(
            x.dtype
        )


class Regions(Pooling):
    """Pools maps (n, rows, cols, channels) by weights that start as ``start``."""

    def __init__(self, function: Any, start: Array, unit: float = 1.0) -> None:
        super().__init__(function, start.shape[3], math.prod(start.shape[1:3]), True, unit)
        self.raw_regions = nn.Parameter(torch.tensor(start, dtype=torch.get_default_dtype()))
        self.n_regions, self.grid = len(start), tuple(start.shape[1:3])
        self._sums = type(self._function) is Sum

    @property
    def weights(self) -> Tensor:
        """The weights that act, (regions, rows, cols, channels), in [0, 1]."""
        return _reflected(_wide(self.raw_regions), 0.0, 1.0)

    @property
    def pooling_weights_(self) -> Array:
        """``weights`` as a NumPy array, as the estimators have them."""
        return _on_host(self.weights)

    def penalty(self) -> Tensor:
        """Return ``(|dW/dx|^2 + |dW/dy|^2) / 2``, which the estimators weigh by ``smoothness``."""
        return Smoothness(1.0)(torch, self.weights)[0]

    def forward(self, maps: Tensor) -> Tensor:
        """Return (n, regions * channels)."""
        codes, weights = maps.flatten(1, 2), self.weights.flatten(1, 2)
        if self._sums:
            by_channel = codes.permute(2, 0, 1), weights.permute(2, 1, 0).to(codes.dtype)
            return torch.bmm(*by_channel).permute(1, 2, 0).flatten(1)
        members, weights = codes.transpose(0, 1), weights.transpose(0, 1)
        pooled = self.pool(maps, members[:, :, None, None], w=weights[:, None, None])
        return pooled.expand(-1, 1, self.n_regions, -1).flatten(1)


class RegionPool2d(Regions):
    """Learned regions for each channel, from (n, channels, rows, cols) to (n, regions * channels).

    Parameters
    ----------
    channels : int
    grid : int or (int, int)
        The rows and columns of the maps.
    n_regions, pooling, init_regions
        As in ``LearnedPoolingClassifier``. Where members compete as ``w x``, as under "max", the
        maps should not be negative.

    Attributes
    ----------
    raw_regions : Parameter
        It acts as ``weights``, mirrored into [0, 1]. Other parameters are as in ``Pool2d``.
    """

    def __init__(
        self,
        channels: int,
        grid: int | tuple[int, int],
        n_regions: int | tuple[int, int] = 4,
        pooling: str | PoolingFunction = "sum",
        init_regions: Any = "soft",
    ) -> None:
        check_count("channels", channels)
        function = choose_part("pooling", pooling, PoolingFunction, POOLING_FUNCTIONS)
        at_random = isinstance(init_regions, str) and init_regions == "random"
        seed = _seed() if at_random else 0
        shape = (*check_pair("grid", grid), channels)
        super().__init__(
            function, make_regions("init_regions", init_regions, n_regions, shape, function, seed)
        )

    def extra_repr(self) -> str:
        name = type(self._function).__name__
        return f"{self.channels}, grid={self.grid}, n_regions={self.n_regions}, pooling={name}"

    def forward(self, x: Tensor) -> Tensor:
        """Return the features region by region, in the type of ``x``."""
        maps = self._checked(x)
        if tuple(maps.shape[1:3]) != self.grid:
            raise ValueError(f"The maps must have the grid {self.grid}, got {tuple(x.shape)}.")
        return super().forward(maps).to(x.dtype)
