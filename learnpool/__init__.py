"""Learn where an image classifier should pool."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from learnpool.augmentation import Augmentation
    from learnpool.comparison import compare_classifiers
    from learnpool.encoding import ObjectBank, PatchEncoder
    from learnpool.evidence import evidence_map
    from learnpool.image_classifier import ImageClassifier
    from learnpool.persistence import load, save
    from learnpool.plotting import PoolingMapDisplay
    from learnpool.pooling import FixedPooling
    from learnpool.presets import preset
    from learnpool.splits import compare_on_splits, random_splits
    from learnpool.training import LearnedPoolingClassifier

__version__ = "0.2.0"
__all__ = [
    "Augmentation",
    "FixedPooling",
    "ImageClassifier",
    "LearnedPoolingClassifier",
    "ObjectBank",
    "PatchEncoder",
    "PoolingMapDisplay",
    "compare_classifiers",
    "compare_on_splits",
    "evidence_map",
    "load",
    "preset",
    "random_splits",
    "save",
]

# Names load on first use, so that the command can print its help without NumPy or Numba.
_HOMES = {
    "Augmentation": "augmentation",
    "ObjectBank": "encoding",
    "FixedPooling": "pooling",
    "ImageClassifier": "image_classifier",
    "LearnedPoolingClassifier": "training",
    "PatchEncoder": "encoding",
    "PoolingMapDisplay": "plotting",
    "compare_classifiers": "comparison",
    "evidence_map": "evidence",
    "load": "persistence",
    "compare_on_splits": "splits",
    "random_splits": "splits",
    "preset": "presets",
    "save": "persistence",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"learnpool.{_HOMES[name]}"), name)
    if name in ("datasets", "encoding", "plotting", "pooling", "training"):
        return import_module(f"learnpool.{name}")
    raise AttributeError(f"module 'learnpool' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
