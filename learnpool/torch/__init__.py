"""Trainable pooling layers for PyTorch, and fitted models as modules."""

from importlib.util import find_spec

from learnpool.errors import MissingExtraError

if not find_spec("torch"):
    raise MissingExtraError('This needs PyTorch: install learnpool with pip install ".[torch]".')

from learnpool.torch.layers import Pool2d, RegionPool2d
from learnpool.torch.models import to_module

__all__ = ["Pool2d", "RegionPool2d", "to_module"]
