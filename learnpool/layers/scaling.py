"""The layer that takes a root of the pooled features, and standardises them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from learnpool._utils.validation import check_choice
from learnpool.backends import Array
from learnpool.layers.base import Backward, Layer, Shape, Site, Stage


@dataclass(frozen=True, eq=False)
class Scaling(Layer):
    """``(root - mean) * scale``, from (n, features) to (groups, n, features of a group).

    If it ``measures``, a training batch is standardised by its own mean and deviation. Otherwise
    only the mean follows the data.
    """

    root: int
    mean: Array
    scale: Array
    measures: bool = True

    def output_shape(self, shape: Shape) -> Shape:
        check_choice("root", self.root, (1, 2, 4))
        if not self.mean.shape == self.scale.shape == (math.prod(shape),):
            raise ValueError(f"The scaling does not fit {math.prod(shape)} features.")
        return shape

    def stage(self, site: Site) -> Stage:
        return _ScalingStage(self, site)


class _ScalingStage(Stage):
    """Both steps overwrite their input."""

    def __init__(self, layer: Scaling, site: Site) -> None:
        self._backend, self._measures = site.backend, layer.measures
        self._n_regions, self._n_groups = site.shape[1], site.n_groups
        mean, scale = (
            site.backend.asarray(a, np.float32).copy() for a in (layer.mean, layer.scale)
        )
        self._terms = int(layer.root), mean, scale

    def forward(self, inputs: Array, training: bool = False) -> tuple[Array, Backward]:
        backend, n, measure = self._backend, len(inputs), training and self._measures
        backend.standardise(inputs, *self._terms, measure)

        def backward(upstream: Array) -> Array:
            by_group = upstream.reshape(self._n_groups, n, self._n_regions, -1)
            flat = backend.asarray(by_group.transpose(1, 2, 0, 3)).reshape(n, -1)
            backend.standardise_gradient(inputs, flat, *self._terms, measure)
            return flat

        by_region = inputs.reshape(n, self._n_regions, self._n_groups, -1)
        return by_region.transpose(2, 0, 1, 3).reshape(self._n_groups, n, -1), backward

    def observe(self, blocks: Iterator[Array]) -> Iterator[Array]:
        xp, (_, mean, scale) = self._backend.xp, self._terms
        features, _ = self.forward(pooled := xp.concatenate(list(blocks)), training=True)
        if not self._measures:
            # Centring changes only the intercept, which has no penalty: the objective is the same.
            mean += pooled.mean(axis=0) / xp.maximum(scale, 1e-30)
            features = features - features.mean(axis=1, keepdims=True)
        return iter([features])
