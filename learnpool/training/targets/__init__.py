"""What a model is to predict: classes, tags or numbers."""

from learnpool.training.targets.base import Calibration, Targets
from learnpool.training.targets.classes import Classes
from learnpool.training.targets.numbers import Numbers
from learnpool.training.targets.tags import Tags

__all__ = ["Calibration", "Classes", "Numbers", "Tags", "Targets"]
