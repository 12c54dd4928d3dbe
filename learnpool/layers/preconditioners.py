"""Rules that turn a gradient into a better direction of descent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from learnpool import tuning
from learnpool.backends import Array, Backend

Step = Callable[[Array], tuple[Array, Array, float]]
"""From a gradient to the direction of a step, its rate for each group, and its momentum."""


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

    def __call__(self, gradient: Array) -> tuple[Array, Array, float]:
        xp, memory = self._xp, tuning.GRADIENT_MEMORY
        gradient = self._precondition(gradient) if self._precondition else gradient
        square = xp.einsum("ogi,ogi->g", gradient, gradient) / gradient[:, 0].size
        self._mean_square += (1 - memory) * (square - self._mean_square)
        self._n_calls += 1
        size = xp.sqrt(self._mean_square / (1 - memory**self._n_calls)) + 1e-12
        return gradient, self._length / size, tuning.MOMENTUM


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


class Orthogonalised:
    """A ``Step`` for a matrix, which moves it about equally in all directions, as Muon does.

    The ``weights`` (inputs, outputs) are kept at the length of their start. What follows them is
    standardised, so their length would only slow the steps down.
    """

    def __init__(self, pace: Pace, weights: Array) -> None:
        self._backend, self._weights, self._velocity = pace.backend, weights, 0 * weights
        self._rate = pace.rate * tuning.MIXING_REACH
        self._eye = pace.backend.xp.eye(min(weights.shape), dtype=np.float32)

    def __call__(self, gradient: Array) -> tuple[Array, Array, float]:
        xp, matmul, weights = self._backend.xp, self._backend.matmul, self._weights
        weights *= xp.sqrt(weights.shape[1] / xp.einsum("io,io->", weights, weights))
        self._velocity += gradient[:, 0]
        self._velocity *= tuning.MIXING_MOMENTUM
        ahead, wide = self._velocity + gradient[:, 0], len(weights) < weights.shape[1]
        # Newton and Schulz's rounds need only the small Gram matrix.
        gram = matmul(ahead, ahead.T) if wide else matmul(ahead.T, ahead)
        square = (gram * self._eye).sum() + 1e-30
        gram, total = gram / square, None
        for left in reversed(range(tuning.NEWTON_SCHULZ_ROUNDS)):
            a, b, c = tuning.NEWTON_SCHULZ
            factor = a * self._eye + b * gram + c * matmul(gram, gram)
            total = factor / xp.sqrt(square) if total is None else matmul(total, factor)
            gram = matmul(factor, matmul(gram, factor)) if left else gram
        return (matmul(total, ahead) if wide else matmul(ahead, total))[:, None], self._rate, 0.0
