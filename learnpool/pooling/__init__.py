"""From maps of codes to pooled features."""

from learnpool.pooling.fixed import FixedPooling
from learnpool.pooling.functions import Max, PoolingFunction, Sum

__all__ = ["FixedPooling", "Max", "PoolingFunction", "Sum"]
