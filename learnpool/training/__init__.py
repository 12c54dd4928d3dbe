"""Learning regions together with their classifier."""

from learnpool.training.classifier import LearnedPoolingClassifier
from learnpool.training.penalties import Penalty, RegionL2, Smoothness
from learnpool.training.solvers import SGD, Solver

__all__ = ["SGD", "LearnedPoolingClassifier", "Penalty", "RegionL2", "Smoothness", "Solver"]
