"""Layers, one after another. Nothing here knows which kinds there are."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from learnpool.backends import Array
from learnpool.layers.base import Backward, Layer, Shape, Site, Stage


def shapes(layers: Sequence[Layer], shape: Shape) -> list[Shape]:
    """Return each layer's input shape, and then the output's. Refuse layers that do not fit."""
    return list(accumulate(layers, lambda s, layer: layer.output_shape(s), initial=tuple(shape)))


def front(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Return the layers ahead of the regions."""
    return tuple(takewhile(lambda layer: layer.makes_maps, layers))


def coverage(layers: Sequence[Layer], shape: Shape) -> Any:
    """Return sparse (positions, cells): the share that each input cell has in these layers' map."""
    cover = eye_array(shape[0] * shape[1], format="csr")
    for layer, inner in zip(layers, shapes(layers, shape), strict=False):
        n, length = (members := layer.members(inner)).shape
        places = (np.arange(n).repeat(length), members.reshape(-1))
        cover = csr_array((np.full(n * length, 1 / length), places), (n, cover.shape[0])) @ cover
    return cover


class Chain:
    """The ``stages`` of some layers, of which the first runs at ``site``."""

    def __init__(self, layers: Sequence[Layer], site: Site) -> None:
        self.stages: list[Stage] = []
        for layer, shape in zip(layers, shapes(layers, site.shape), strict=False):
            wanted = site.passes_gradient or any(stage.parameters for stage in self.stages)
            self.stages.append(layer.stage(site._replace(shape=shape, passes_gradient=wanted)))

    def __call__(self, inputs: Any) -> Any:
        """Return the output alone, and keep nothing for a step back."""
        for stage in self.stages:
            inputs = stage.forward(inputs)[0]
        return inputs

    def forward(self, inputs: Any, training: bool = False) -> tuple[Any, Backward]:
        """Do what ``Stage.forward`` does."""
        steps = []
        for stage in self.stages:
            inputs, step = stage.forward(inputs, training)
            steps.append(step)

        def backward(upstream: Array) -> Array:
            while steps and upstream is not None:
                upstream = steps.pop()(upstream)
            return upstream

        return inputs, backward

    def observe(self, blocks: Iterator[Any]) -> None:
        """Show every stage a sample of its inputs."""
        for stage in self.stages:
            blocks = stage.observe(blocks)
