"""The layer that turns features into scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from learnpool import tuning
from learnpool.backends import Array
from learnpool.layers.base import Backward, Layer, Parameter, Shape, Site, Stage
from learnpool.layers.preconditioners import Covariance, Pace, Step


@dataclass(frozen=True, eq=False)
class Linear(Layer):
    """Scores with ``coef`` (outputs, features), penalised in training by ``alpha/2 |coef|^2``."""

    coef: Array
    intercept: Array
    alpha: float

    def output_shape(self, shape: Shape) -> Shape:
        if self.intercept.ndim != 1 or self.coef.shape != (len(self.intercept), math.prod(shape)):
            raise ValueError(f"The classifier does not fit {math.prod(shape)} features.")
        return 1, 1, len(self.intercept)

    def stage(self, site: Site) -> "LinearStage":
        return LinearStage(self, site)


class LinearStage(Stage):
    """Each group has its own features: ``coef`` is (groups, outputs, features of a group)."""

    def __init__(self, layer: Linear, site: Site) -> None:
        self._backend, self._alpha, n_groups = site.backend, float(layer.alpha), site.n_groups
        by_group = layer.coef.reshape(len(layer.coef), n_groups, -1).swapaxes(0, 1)
        self.coef = site.backend.asarray(by_group, np.float32)
        self.intercept = site.backend.asarray(
            np.tile(layer.intercept, (n_groups, 1, 1)), np.float32
        )
        # In float32, the order of BLAS's sums would let an image's scores depend on its company.
        self._factor = self.coef if site.quick else self.coef.astype(np.float64)
        self.parameters = tuple(
            Parameter(a.reshape(1, n_groups, -1)) for a in (self.coef, self.intercept)
        )

    def forward(self, inputs: Array, training: bool = False) -> tuple[Array, Backward]:
        matmul = self._backend.matmul

        def backward(upstream: Array) -> Array:
            coef, intercept = self.parameters
            coef.gradient = matmul(upstream.swapaxes(1, 2), inputs).reshape(coef.value.shape)
            intercept.gradient = upstream.sum(axis=1)[None]
            return matmul(upstream, self.coef)

        scores = matmul(inputs.astype(self._factor.dtype, copy=False), self._factor.swapaxes(1, 2))
        return scores.astype(np.float32, copy=False) + self.intercept, backward

    def penalise(self) -> Array | float:
        coef = self.parameters[0]
        slope = self._alpha * coef.value
        coef.gradient += slope
        return (slope * coef.value).sum() / 2

    def observe(self, blocks: Iterator[Array]) -> Iterator[Array]:
        self._sample = next(blocks)
        return super().observe(iter([self._sample]))

    def fit_covariance(self, curvature: float, seed: int) -> None:
        """Prepare ``whiten`` from the last sample, for a loss of that curvature."""
        self._covariance = Covariance(self._backend, self._sample, tuning.RANK, seed)
        self._damping = self._alpha / curvature

    def whiten(self, coef: Array, power: float = 1.0) -> Array:
        """Divide coefficients by a power of the objective's curvature along the features."""
        whitened = self._covariance.solve(coef.reshape(self.coef.shape), self._damping, power)
        return whitened.reshape(coef.shape)

    def renew(self, pace: Pace, n_passes: int) -> None:
        # The features change most at first: renew before passes 0, 1, 2, 4, 8 and so on.
        if n_passes & (n_passes - 1) == 0:
            self.fit_covariance(pace.curvature, pace.seed)
            # At this rate a step moves an image's own scores by about 1.
            dimension = self._covariance.dimension(self._damping)
            self._rate = pace.batch_size / self._backend.xp.maximum(dimension, pace.batch_size)

    def steps(self, pace: Pace) -> list[Step]:
        return [
            lambda gradient: (self.whiten(gradient), self._rate, tuning.MOMENTUM),
            lambda gradient: (gradient, 0.5, tuning.MOMENTUM),
        ]
