"""Pictures of fitted models. After ``plot``, a display has its ``figure_`` and ``ax_``."""

from learnpool.plotting.dictionary import DictionaryDisplay
from learnpool.plotting.examples import EvidenceDisplay, MistakesDisplay
from learnpool.plotting.functions import PoolingFunctionDisplay
from learnpool.plotting.performance import AccuracyDisplay, ConfusionDisplay, LossCurveDisplay
from learnpool.plotting.pooling_maps import PoolingMapDisplay

__all__ = [
    "AccuracyDisplay",
    "ConfusionDisplay",
    "DictionaryDisplay",
    "EvidenceDisplay",
    "LossCurveDisplay",
    "MistakesDisplay",
    "PoolingFunctionDisplay",
    "PoolingMapDisplay",
]
