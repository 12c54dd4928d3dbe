"""What a solver of the joint objective must do."""

from abc import ABC, abstractmethod

from learnpool._utils.progress import Advance
from learnpool.training.data import TrainingSet
from learnpool.training.history import History
from learnpool.training.objective import Objective
from learnpool.training.recipe import Recipe


class Solver(ABC):
    """A way to minimise an ``Objective``."""

    patience = 4
    """The passes without a better validation loss after which a group stops."""
    keeps_groups_apart = True
    """Whether groups that are solved together get the results that they would get alone."""

    @abstractmethod
    def default_passes(self, recipe: Recipe, data: TrainingSet) -> int:
        """Return the passes that ``max_iter="auto"`` stands for."""

    @abstractmethod
    def minimise(
        self, objective: Objective, history: History, n_passes: int, advance: Advance
    ) -> None:
        """Improve the objective's parameters in place, and ``advance`` by one a group and pass."""
