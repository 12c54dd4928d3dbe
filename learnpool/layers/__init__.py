"""A model is a tuple of layers, from codes to scores."""

from learnpool.layers.base import Layer, Site
from learnpool.layers.chain import Chain, front, shapes
from learnpool.layers.linear import Linear
from learnpool.layers.mixing import Mixing
from learnpool.layers.pooling import Regions, Window
from learnpool.layers.scaling import Scaling

__all__ = [
    "Chain",
    "Layer",
    "Linear",
    "Mixing",
    "Regions",
    "Scaling",
    "Site",
    "Window",
    "front",
    "shapes",
]
