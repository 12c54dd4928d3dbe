"""Learning regions together with their classifier."""

from learnpool.training.bounded_lbfgs import LBFGS
from learnpool.training.classifier import LearnedPoolingClassifier
from learnpool.training.penalties import Penalty, RegionL2, Smoothness
from learnpool.training.sgd import SGD
from learnpool.training.solver import Solver

__all__ = [
    "LBFGS",
    "SGD",
    "LearnedPoolingClassifier",
    "Penalty",
    "RegionL2",
    "Smoothness",
    "Solver",
]
