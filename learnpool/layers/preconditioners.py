"""Rules that turn a gradient into a better direction of descent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from learnpool import tuning
from learnpool.backends import Array, Backend

Step = Callable[[Array], tuple[Array, Array]]
"""From a parameter's gradient to the direction of its step, and the rate for each group."""


class Pace(NamedTuple):
    """What a run of descent tells the stages."""

    backend: Backend
    rate: float
    """A step's length, over that of the whole way."""
    reach: float
    blur: float
    batch_size: int
    curvature: float
    seed: int


class Normalised:
    """A ``Step`` whose size follows from how far it may go, and not from the gradient's size."""

    def __init__(
        self, pace: Pace, reach: float, precondition: Callable[[Array], Array] | None = None
    ) -> None:
        self._xp, self._length, self._precondition = (
            pace.backend.xp,
            pace.rate * reach,
            precondition,
        )
        self._mean_square, self._n_calls = 0.0, 0

    def __call__(self, gradient: Array) -> tuple[Array, Array]:
        xp, memory = self._xp, tuning.GRADIENT_MEMORY
        gradient = self._precondition(gradient) if self._precondition else gradient
        square = xp.einsum("ogi,ogi->g", gradient, gradient) / gradient[:, 0].size
        self._mean_square += (1 - memory) * (square - self._mean_square)
        self._n_calls += 1
        size = xp.sqrt(self._mean_square / (1 - memory**self._n_calls)) + 1e-12
        return gradient, self._length / size


class Covariance:
    """The leading eigenvectors of the covariance of standardised features (groups, n, features).

    Pooled codes are so correlated that a few directions hold almost all of the variance, and plain
    gradient steps cannot reach the rest.
    """

    def __init__(self, backend: Backend, features: Array, rank: int, seed: int) -> None:
        xp, matmul, self._backend = backend.xp, backend.matmul, backend
        _, n, width = features.shape
        basis, projected = None, features
        if width > rank:
            probes = np.random.default_rng(seed).standard_normal((1, n, min(rank, n)), np.float32)
            basis = matmul(features.swapaxes(1, 2), backend.asarray(probes))
            basis = xp.linalg.qr(matmul(features.swapaxes(1, 2), matmul(features, basis)))[0]
            projected = matmul(features, basis)
        scatter = matmul(projected.swapaxes(1, 2), projected).astype(np.float64)
        values, vectors = backend.eigh(scatter / n)
        vectors = backend.asarray(vectors, np.float32)
        vectors = vectors if basis is None else matmul(basis, vectors)
        self._vectors = backend.asarray(vectors.swapaxes(1, 2))
        self._values = xp.maximum(values, 0).astype(np.float32)[:, :, None]
        total = xp.einsum("gnf,gnf->gf", features, features).sum(axis=1) / n
        self._remainder = xp.maximum(total - self._values.sum(axis=(1, 2)), 0)

    def solve(self, gradient: Array, damping: float, power: float = 1.0) -> Array:
        """Return ``gradient (covariance + damping)^-power`` for (groups, classes, features).

        Directions past the leading ones are given the least of the leading eigenvalues.
        """
        matmul, inverse = self._backend.matmul, self._inverse(damping) ** power
        rest = inverse[:, :1]
        leading = matmul(self._vectors, gradient.swapaxes(1, 2)) * (inverse - rest)
        return matmul(leading.swapaxes(1, 2), self._vectors) + rest * gradient

    def dimension(self, damping: float) -> Array:
        """Return each group's mean of ``x' solve(x)``: the features that ``solve`` makes count."""
        inverse = self._inverse(damping)
        return (self._values * inverse).sum(axis=(1, 2)) + self._remainder * inverse[:, 0, 0]

    def _inverse(self, damping: float) -> Array:
        return 1 / (self._values + (float(damping) + tuning.LEAST_DAMPING))


class Blur:
    """A Gaussian blur of weights (rows, cols, ...), with a sigma of ``width`` times each side."""

    def __init__(self, backend: Backend, grid: tuple[int, ...], width: float) -> None:
        self._backend, self._grid = backend, grid
        self._down, self._across = (self._heat_kernel(side, width * side) for side in grid)

    def _heat_kernel(self, side: int, sigma: float) -> Array:
        differences = np.diff(np.eye(side), axis=0)
        blur = expm(-(sigma**2) / 2 * differences.T @ differences)
        return self._backend.asarray(blur + tuning.UNBLURRED * np.eye(side), np.float32)

    def __call__(self, weights: Array) -> Array:
        blurred = self._backend.matmul(self._down, weights.reshape(self._grid[0], -1))
        blurred = self._backend.matmul(self._across, blurred.reshape(*self._grid, -1))
        return blurred.reshape(weights.shape)


class Mixed:
    """Whitens the gradient (channels, 1, mixed) of a mixing layer on both sides.

    One side is the inverse covariance of the layer's ``inputs``. The other is the inverse root of
    the recent gradients' own scatter, as in Shampoo, so that the mixed channels move apart.
    """

    def __init__(self, backend: Backend, inputs: Array, n_mixed: int) -> None:
        self._backend, self._n_calls = backend, 0
        scatter = backend.matmul(inputs.T, inputs)
        self._before = self._inverse_power(scatter, tuning.INPUT_DAMPING, 1.0)
        self._scatter = backend.xp.zeros((n_mixed, n_mixed), np.float32)
        self._after: Array = None

    def _inverse_power(self, scatter: Array, damping: float, power: float) -> Array:
        xp = self._backend.xp
        values, vectors = (part[0] for part in self._backend.eigh(scatter[None]))
        values = xp.maximum(values, 0)
        gains = (values / (values.mean() + 1e-30) + damping) ** -power
        gains /= gains.mean()
        return self._backend.asarray(self._backend.matmul(vectors * gains, vectors.T), np.float32)

    def renew(self) -> None:
        """Take in the gradients so far. This waits for a GPU."""
        if self._n_calls:
            self._after = self._inverse_power(self._scatter, tuning.GRADIENT_DAMPING, 0.5)

    def __call__(self, gradient: Array) -> Array:
        matmul = self._backend.matmul
        whitened = matmul(self._before, gradient[:, 0])
        if self._n_calls % tuning.SCATTER_INTERVAL == 0:
            self._scatter = tuning.SCATTER_MEMORY * self._scatter + matmul(whitened.T, whitened)
        self._n_calls += 1
        return (whitened if self._after is None else matmul(whitened, self._after))[:, None]
