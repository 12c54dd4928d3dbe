"""Pictures of models. After ``plot``, a display has its ``figure_``, and ``ax_`` or ``axes_``."""

from learnpool.plotting.changes import RegionChangeDisplay
from learnpool.plotting.decisions import PredictionDisplay, ReliabilityDisplay, ThresholdDisplay
from learnpool.plotting.dictionary import DictionaryDisplay
from learnpool.plotting.evidence import ClassEvidenceDisplay, EvidenceDisplay
from learnpool.plotting.examples import MistakesDisplay
from learnpool.plotting.functions import PoolingFunctionDisplay
from learnpool.plotting.performance import AccuracyDisplay, ConfusionDisplay, LossCurveDisplay
from learnpool.plotting.pooling_maps import PoolingMapDisplay

__all__ = [
    "AccuracyDisplay",
    "ClassEvidenceDisplay",
    "ConfusionDisplay",
    "DictionaryDisplay",
    "EvidenceDisplay",
    "LossCurveDisplay",
    "MistakesDisplay",
    "PoolingFunctionDisplay",
    "PoolingMapDisplay",
    "PredictionDisplay",
    "RegionChangeDisplay",
    "ReliabilityDisplay",
    "ThresholdDisplay",
]
