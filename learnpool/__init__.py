"""Learn where an image classifier should pool."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from learnpool.encoding import (
        EncoderStack,
        EncoderUnion,
        NetworkEncoder,
        ObjectBank,
        PatchEncoder,
    )
    from learnpool.estimators.augmentation import Augmentation
    from learnpool.estimators.image_classifier import ImageClassifier
    from learnpool.estimators.image_regressor import ImageRegressor
    from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
    from learnpool.estimators.pooling_regressor import LearnedPoolingRegressor
    from learnpool.evaluation.comparison import compare_classifiers
    from learnpool.evaluation.estimates import estimate
    from learnpool.evaluation.evidence import evidence_map
    from learnpool.evaluation.presets import preset
    from learnpool.evaluation.repeated_splits import compare_on_splits, random_splits
    from learnpool.io.export import export_onnx
    from learnpool.io.model_files import load, save
    from learnpool.plotting import PoolingMapDisplay
    from learnpool.pooling import FixedPooling

__version__ = "0.3.0"

# Names load on first use, so that the command can print its help without NumPy or Numba.
_HOMES = {
    "Augmentation": "estimators.augmentation",
    "EncoderStack": "encoding",
    "EncoderUnion": "encoding",
    "FixedPooling": "pooling",
    "ImageClassifier": "estimators.image_classifier",
    "ImageRegressor": "estimators.image_regressor",
    "LearnedPoolingClassifier": "estimators.pooling_classifier",
    "LearnedPoolingRegressor": "estimators.pooling_regressor",
    "NetworkEncoder": "encoding",
    "ObjectBank": "encoding",
    "PatchEncoder": "encoding",
    "PoolingMapDisplay": "plotting",
    "compare_classifiers": "evaluation.comparison",
    "compare_on_splits": "evaluation.repeated_splits",
    "estimate": "evaluation.estimates",
    "evidence_map": "evaluation.evidence",
    "export_onnx": "io.export",
    "load": "io.model_files",
    "preset": "evaluation.presets",
    "random_splits": "evaluation.repeated_splits",
    "save": "io.model_files",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"learnpool.{_HOMES[name]}"), name)
    if name in ("datasets", "encoding", "plotting", "pooling", "torch", "training"):
        return import_module(f"learnpool.{name}")
    raise AttributeError(f"module 'learnpool' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
