"""The function rho in ``a[l, k] = rho over j of (W[l, j, k] * u[j, k])``."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from learnpool.backends import Array, Backend, Codes
from learnpool.storage import CodeScale


class PoolingFunction(ABC):
    """Pools codes with weights (positions, regions, channels) into (n, regions, channels)."""

    @abstractmethod
    def pool(
        self, backend: Backend, codes: Codes, weights: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Return the pooled codes, and a function from their gradient to that of the weights."""

    @abstractmethod
    def floor_share(self, weights: Array) -> Array | float:
        """Return how many times a channel's floor counts in each pooled feature."""

    def in_units(self, backend: Backend, pooled: Array, weights: Array, scale: CodeScale) -> Array:
        """Turn features pooled from scaled codes back into the units of the maps."""
        floor, span = backend.asarray(scale.floor), backend.asarray(scale.span)
        return pooled * span + floor * self.floor_share(weights)


@dataclass(frozen=True)
class Sum(PoolingFunction):
    """The weighted sum."""

    def pool(
        self, backend: Backend, codes: Codes, weights: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        pooled = backend.region_sums(codes, weights)
        return pooled, lambda upstream: backend.region_sums_gradient(codes, upstream)

    def floor_share(self, weights: Array) -> Array | float:
        return weights.sum(axis=0)


@dataclass(frozen=True)
class Max(PoolingFunction):
    """``floor + max(W * (u - floor))``: a low weight never wins because a code is negative."""

    def pool(
        self, backend: Backend, codes: Codes, weights: Array
    ) -> tuple[Array, Callable[[Array], Array]]:
        pooled, winners = backend.region_maxima(codes, weights)
        return pooled, lambda upstream: backend.region_maxima_gradient(codes, winners, upstream)

    def floor_share(self, weights: Array) -> Array | float:
        return 1.0


POOLING_FUNCTIONS: dict[str, type[PoolingFunction]] = {"sum": Sum, "max": Max}
