"""Learning regions together with their classifier."""

from learnpool.layers.penalties import Penalty, RegionL2, Smoothness
from learnpool.training.solvers.base import Solver
from learnpool.training.solvers.bounded_lbfgs import LBFGS
from learnpool.training.solvers.sgd import SGD

__all__ = [
    "LBFGS",
    "SGD",
    "Penalty",
    "RegionL2",
    "Smoothness",
    "Solver",
]
