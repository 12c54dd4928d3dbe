"""Penalties on the pooling weights."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from learnpool.backends import Array


class Penalty(ABC):
    """A term of the objective, for weights (regions, rows, cols, channels).

    ``xp`` is NumPy or CuPy. With channel batches, the weights are those of some of the channels.
    """

    @abstractmethod
    def __call__(self, xp: Any, weights: Array) -> tuple[Array, Array]:
        """Return the penalty, and its gradient in the shape of ``weights``."""


@dataclass(frozen=True)
class RegionL2(Penalty):
    """``strength / 2 * |W|^2``."""

    strength: float

    def __call__(self, xp: Any, weights: Array) -> tuple[Array, Array]:
        gradient = float(self.strength) * weights
        return (gradient * weights).sum() / 2, gradient


@dataclass(frozen=True)
class Smoothness(Penalty):
    """``strength / 2 * (|dW/dx|^2 + |dW/dy|^2)``, by forward differences without wrap-around."""

    strength: float

    def __call__(self, xp: Any, weights: Array) -> tuple[Array, Array]:
        gradient = xp.zeros_like(weights)
        for axis in (1, 2):
            lines, slopes = weights.swapaxes(0, axis), gradient.swapaxes(0, axis)
            differences = lines[1:] - lines[:-1]
            slopes[1:] += differences
            slopes[:-1] -= differences
        gradient *= float(self.strength)
        return (gradient * weights).sum() / 2, gradient
