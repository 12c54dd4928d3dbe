"""The default solver."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from learnpool._utils.progress import Advance
from learnpool._utils.validation import check_count, check_number
from learnpool.backends import Array
from learnpool.layers.preconditioners import Blur, Covariance, Mixed
from learnpool.layers.stages import Parameter, Role
from learnpool.training.history import History
from learnpool.training.objective import Objective
from learnpool.training.solvers.base import Solver

RANK = 256
"""The eigenvectors of the features' covariance that precondition the classifier's steps."""

LARGEST_BATCH = 256

_MOMENTUM = 0.9
_GRADIENT_MEMORY = 0.99
# In units of the weights at the start.
_MIXING_REACH = 5.0
_WARM_UP = 0.05
_FEWEST_STEPS = 300
_RUNS_PER_BATCH = 4


@dataclass(frozen=True)
class SGD(Solver):
    """Projected minibatch descent with momentum, and a rate that falls linearly to zero.

    The classifier's steps are preconditioned by the features' covariance. The regions' steps are
    blurred, so regions change smoothly, and their length follows the number of images a feature:
    the fewer images, the nearer the regions stay to their start.

    Parameters
    ----------
    learning_rate : float
        Multiplies the automatic length of the regions' steps.
    blur : "auto" or float
        The sigma of the steps' blur, as a share of the map's side. "auto" is 0.11 to 0.22.
    batch_size : int, optional
        By default a thirty-second of the images, from 32 to 256.
    """

    learning_rate: float = 1.0
    blur: float | str = "auto"
    batch_size: int | None = None

    def __post_init__(self) -> None:
        check_number("learning_rate", self.learning_rate)
        check_number("blur", self.blur, auto=True, below=10)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, minimum=2)

    def n_batches(self, n_images: int) -> int:
        """Return the steps in a pass."""
        return max(
            1, n_images // (self.batch_size or int(np.clip(n_images // 32, 32, LARGEST_BATCH)))
        )

    def default_passes(self, n_features: int, n_images: int) -> int:
        passes = np.clip(4.8 * (n_images / n_features) ** 0.28, 8, 30)
        return round(max(passes, min(30, _FEWEST_STEPS / self.n_batches(n_images))))

    def minimise(
        self, objective: Objective, history: History, n_passes: int, seed: int, advance: Advance
    ) -> None:
        descent = Descent(self, objective, n_passes, seed)
        brakes = np.ones(objective.n_groups)
        sample = objective.calibrate()
        for done in range(n_passes):
            # The features change most at first: renew before passes 0, 1, 2, 4, 8 and so on.
            if done & (done - 1) == 0:
                descent.precondition(sample)
            descent.renew_mixing()
            loss = descent.run_pass(objective.backend.asarray(brakes, np.float32))
            sample = objective.calibrate()
            history.record(loss)
            advance(objective.n_groups)
            # A rising validation loss may be the steps' own noise, which shorter steps remove.
            brakes *= np.where(history.passes_since_best > 1, 0.5, 1) * history.running
            if not history.running.any():
                advance(objective.n_groups * (n_passes - done - 1))
                break


class Descent:
    """The state of one run of ``SGD``."""

    def __init__(self, settings: SGD, objective: Objective, n_passes: int, seed: int) -> None:
        backend, n_images = objective.backend, objective.data.n_train
        self._objective, self._seed, self._rng = objective, seed, np.random.default_rng(seed)
        edges = np.linspace(0, n_images, settings.n_batches(n_images) + 1).astype(int).tolist()
        self._parts = [slice(start, stop) for start, stop in pairwise(edges)]
        self._batch_size = edges[1]
        self._step, self._n_steps = 0, n_passes * len(self._parts)
        # These laws were fitted on validation images: see docs/method.md.
        images_a_feature = n_images / objective.n_joined_features
        reach = min(0.11 * images_a_feature**0.5, 1.25)
        self._rate = float(settings.learning_rate / self._n_steps**0.5)
        self._reach = reach
        automatic = np.clip(0.4 * images_a_feature**-0.2, 0.11, 0.22)
        width = automatic if settings.blur == "auto" else settings.blur
        self._blur = Blur(backend, objective.pooler.regions.grid, float(width)) if width else None
        self._damping = objective.linear.alpha / objective.loss.curvature
        self._velocities = [backend.xp.zeros_like(p.value) for p in objective.parameters]
        self._mean_squares = backend.xp.zeros(
            (len(objective.parameters), objective.n_groups), np.float32
        )
        if mixing := objective.pooler.mixing:
            self._mixed = Mixed(backend, objective.mixing_inputs, len(mixing.bias))

    def renew_mixing(self) -> None:
        """Bring a mixing layer's preconditioner up to date."""
        if self._objective.pooler.mixing:
            self._mixed.renew()

    def precondition(self, sample: Array) -> None:
        """Fit the classifier's preconditioner to a sample of the current features."""
        backend = self._objective.backend
        self._covariance = Covariance(backend, sample, RANK, self._seed)
        # At this rate a step moves an image's own scores by about 1.
        dimension = self._covariance.dimension(self._damping)
        self._coef_rate = self._batch_size / backend.xp.maximum(dimension, self._batch_size)

    def run_pass(self, brakes: Array) -> Array:
        """Step once for each batch, and return each group's mean loss. Nothing waits for a GPU."""
        objective, total = self._objective, 0.0
        for codes, labels in objective.batches(self._shuffled(), self._parts, self._rng):
            total = total + objective.mean_loss(codes, labels, scale_by_batch=True)
            objective.penalise()
            self._step += 1
            progress = self._step / (self._n_steps + 1)
            rates = brakes * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
            moves = zip(objective.parameters, self._velocities, self._mean_squares, strict=True)
            for parameter, velocity, mean_square in moves:
                direction, rate = self._direction(parameter, mean_square)
                objective.backend.momentum_step(
                    parameter.value, velocity, direction, _MOMENTUM, rates * rate, parameter.bounds
                )
        return total / len(self._parts)

    def _direction(self, parameter: Parameter, mean_square: Array) -> tuple[Array, Array]:
        """Return the direction of a parameter's step, and its rate for each group."""
        backend, gradient = self._objective.backend, parameter.gradient
        reach = self._reach * parameter.step
        match parameter.role:
            case Role.INTERCEPT:
                return gradient, 0.5
            case Role.COEF:
                coef = gradient.reshape(self._objective.linear.coef.shape)
                whitened = self._covariance.solve(coef, self._damping)
                return whitened.reshape(gradient.shape), self._coef_rate
            case Role.REGIONS if self._blur:
                gradient = self._blur(gradient)
            case Role.MIXING:
                gradient = self._mixed(gradient[:, 0])[:, None]
                reach = _MIXING_REACH / len(gradient) ** 0.5
        square = backend.xp.einsum("ogi,ogi->g", gradient, gradient) / gradient[:, 0].size
        mean_square += (1 - _GRADIENT_MEMORY) * (square - mean_square)
        size = backend.xp.sqrt(mean_square / (1 - _GRADIENT_MEMORY**self._step)) + 1e-12
        return gradient, self._rate * reach / size

    def _shuffled(self) -> Array:
        """Shuffle runs of neighbours, which are in random order already and read fast from disk."""
        n, length = self._objective.data.n_train, max(1, self._batch_size // _RUNS_PER_BATCH)
        starts = self._rng.permutation(np.arange(0, n, length))
        images = (starts[:, None] + np.arange(length)).reshape(-1)
        return (images[images < n] + self._rng.integers(n)) % n
