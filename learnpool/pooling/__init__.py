"""From maps of codes to pooled features."""

from learnpool.backends.formulas.terms import Term, where
from learnpool.pooling.fixed import FixedPooling
from learnpool.pooling.functions import (
    Average,
    Max,
    PerChannel,
    PerMember,
    PoolingFunction,
    Sum,
    largest,
    weighted_mean,
)
from learnpool.pooling.sliding import pool2d, pool2d_with_gradients
from learnpool.pooling.trainable import (
    ExcitedSmoothMax,
    FixedSmoothMax,
    Gated,
    LearnedNorm,
    Ordinal,
    SmoothMax,
)
from learnpool.pooling.windows import WindowPooling

__all__ = [
    "Average",
    "ExcitedSmoothMax",
    "FixedPooling",
    "FixedSmoothMax",
    "Gated",
    "LearnedNorm",
    "Max",
    "Ordinal",
    "PerChannel",
    "PerMember",
    "PoolingFunction",
    "SmoothMax",
    "Sum",
    "Term",
    "WindowPooling",
    "largest",
    "pool2d",
    "pool2d_with_gradients",
    "weighted_mean",
    "where",
]
