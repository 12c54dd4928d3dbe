"""Learn where an image classifier should pool."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from learnpool.comparison import compare_classifiers
    from learnpool.encoding import PatchEncoder
    from learnpool.image_classifier import ImageClassifier
    from learnpool.persistence import load, save
    from learnpool.plotting import PoolingMapDisplay
    from learnpool.pooling import FixedPooling
    from learnpool.training import LearnedPoolingClassifier

__version__ = "0.1.0"
__all__ = [
    "FixedPooling",
    "ImageClassifier",
    "LearnedPoolingClassifier",
    "PatchEncoder",
    "PoolingMapDisplay",
    "compare_classifiers",
    "load",
    "save",
]

# Names load on first use, so that the command can print its help without NumPy or Numba.
_HOMES = {
    "FixedPooling": "pooling",
    "ImageClassifier": "image_classifier",
    "LearnedPoolingClassifier": "training",
    "PatchEncoder": "encoding",
    "PoolingMapDisplay": "plotting",
    "compare_classifiers": "comparison",
    "load": "persistence",
    "save": "persistence",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"learnpool.{_HOMES[name]}"), name)
    if name in ("datasets", "encoding", "pooling", "training"):
        return import_module(f"learnpool.{name}")
    raise AttributeError(f"module 'learnpool' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
