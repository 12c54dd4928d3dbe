"""The function rho in ``a[l, k] = rho over j of (W[l, j, k] * u[j, k])``, and its plain forms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from learnpool.backends import Array, Backend, Codes, to_numpy
from learnpool.backends.formulas.terms import LOWEST, Shortcut, Term, where

Gradients = dict[str, Array]


@dataclass(frozen=True)
class PerChannel:
    """A parameter with one value a channel, kept within bounds.

    ``step`` is about how far training may move it. At 0 it stays as it is.
    """

    low: float = -np.inf
    high: float = np.inf
    step: float = 1.0

    def shape(self, length: int, n_channels: int) -> tuple[int, ...]:
        """Return the shape of its array, for windows of ``length`` members."""
        return (n_channels,)

    def fill(self, name: str, value: Any, length: int, n_channels: int) -> Array:
        """Return a user's value as a checked float32 array of that shape."""
        shape, given = self.shape(length, n_channels), to_numpy(value).astype(np.float32)
        array = given
        if isinstance(self, PerMember) and given.shape != shape and given.size == length:
            array = given.reshape(length, 1)
        elif given.ndim and given.shape != shape:
            raise ValueError(
                f"{name} must be a number or have shape {shape}, for windows of {length} values "
                f"and {n_channels} channels, got {given.shape}."
            )
        if not (np.isfinite(array) & (array >= self.low) & (array <= self.high)).all():
            raise ValueError(
                f"{name} must be finite and in [{self.low:g}, {self.high:g}]: {value}."
            )
        return np.broadcast_to(array, shape).copy()


class PerMember(PerChannel):
    """A parameter with a value for each member of the window, and each channel."""

    def shape(self, length: int, n_channels: int) -> tuple[int, ...]:
        return (length, n_channels)


class PoolingFunction:
    """A formula that pools a window or a region. Its gradients and its kernels are derived.

    A subclass is a dataclass, and lists in ``parameters`` the fields that are trained.
    """

    parameters: ClassVar[Mapping[str, PerChannel]] = {}
    multiplies_codes: ClassVar[bool] = False
    """Whether members compete as ``w x``, which needs ``x`` to be measured from its floor."""
    joins_channels: ClassVar[bool] = False
    """Whether ``arguments`` looks across channels."""
    formula: Callable[..., Term]
    """Takes the members ``x``, their weights ``w`` (1 in a sliding window) and the parameters."""

    @property
    def trained(self) -> list[str]:
        """The parameters that training moves."""
        return [name for name, kind in self.parameters.items() if kind.step]

    def _shortcut(self, x: Term, w: Term, **parameters: Term) -> Shortcut | None:
        """Return any quicker form of the formula for regions."""
        return None

    def start(self, length: int, n_channels: int, rng: np.random.Generator) -> Mapping[str, Any]:
        """Return the values of the parameters that were left as None."""
        return {}

    def filled(self, length: int, n_channels: int, seed: int = 0) -> Self:
        """Return a copy whose parameters are whole arrays, with channels last."""
        values = {name: getattr(self, name) for name in self.parameters}
        if any(value is None for value in values.values()):
            starts = self.start(length, n_channels, np.random.default_rng(seed))
            values = {name: starts[name] if v is None else v for name, v in values.items()}
        title = type(self).__name__
        return self.holding(
            {
                name: kind.fill(f"{title}'s {name}", values[name], length, n_channels)
                for name, kind in self.parameters.items()
            }
        )

    def check(self, length: int, n_channels: int) -> None:
        """Refuse parameters that are not ``filled``, before a kernel reads them."""
        for name, kind in self.parameters.items():
            if np.shape(getattr(self, name)) != kind.shape(length, n_channels):
                raise ValueError(f"{type(self).__name__}'s {name} does not fit the maps.")
        self.filled(length, n_channels)

    def holding(self, arrays: Mapping[str, Array]) -> Self:
        """Return a copy with other values of its parameters."""
        return replace(self, **arrays) if arrays else self  # type: ignore[type-var]

    def arguments(
        self, backend: Backend, codes: Codes, arrays: dict[str, Array], unit: float
    ) -> tuple[dict[str, Array], Callable[[Gradients], Gradients]]:
        """Return the formula's arguments, and the step back from their gradients to the arrays'.

        An argument that differs by image has the shape (images, 1, 1, channels).
        """
        return arrays, lambda gradients: gradients


def weighted_mean(x: Term, w: Term) -> Term:
    """``sum(w x) / sum(w)``, which is zero where all weights are."""
    return (w * x).sum() / (w.sum() + 1e-12)


def largest(x: Term, w: Term) -> Term:
    """The maximum over the members whose weight is not zero, or zero if there is none."""
    top = where(w > 0, x, LOWEST).max()
    return where(top > LOWEST, top, 0)


@dataclass(frozen=True)
class Sum(PoolingFunction):
    """``sum(w x)``."""

    def formula(self, x: Term, w: Term) -> Term:
        return (w * x).sum()


@dataclass(frozen=True)
class Average(PoolingFunction):
    """``sum(w x) / sum(w)``."""

    def formula(self, x: Term, w: Term) -> Term:
        return weighted_mean(x, w)


@dataclass(frozen=True)
class Max(PoolingFunction):
    """``max(w x)``. Regions measure ``x`` from its channel's floor, or a low weight would win."""

    multiplies_codes = True

    def formula(self, x: Term, w: Term) -> Term:
        return largest(w * x, w)
