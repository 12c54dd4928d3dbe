"""All that decides a fit, besides the data."""

import math
from dataclasses import dataclass
from typing import Any

from learnpool import tuning
from learnpool.backends import Backend
from learnpool.layers import Layer, shapes
from learnpool.layers.penalties import Penalty
from learnpool.storage import Needs
from learnpool.training import final
from learnpool.training.solvers import lbfgs
from learnpool.training.targets import Targets


@dataclass(frozen=True)
class Recipe:
    """The ``layers`` up to the pooled features as training begins with them, and checked settings.

    The settings are those of ``LearnedPoolingClassifier``.
    """

    layers: tuple[Layer, ...]
    n_features: int
    """Those of all groups together, which the final classifier must not overfit."""
    trains: bool
    depth: int
    """The number of mixing layers."""
    seed: int
    root: int
    standardize: bool
    penalties: tuple[Penalty, ...]
    alpha: float | str
    final_alpha: float | str
    loss: str
    label_smoothing: float
    solver: Any
    max_iter: int | str
    early_stopping: bool
    calibrate: bool | str
    channel_batch_size: int | None
    n_channel_splits: int
    shares_maps: bool
    doubts_shared_maps: bool
    """Whether shared maps that gain little give way to training each channel's own."""
    weighs_channels: bool
    n_shared_steps: int
    """Those of the shared maps and the channels' gains, which come before any other training."""

    @property
    def batch_sizes(self) -> tuple[int, int]:
        """The least and the most images in a batch, unless the solver is told."""
        return tuning.DEEP_BATCH_SIZES if self.depth > 1 else tuning.BATCH_SIZES

    def penalty(self, n_features: int, n_images: int, targets: Targets, *, at_end: bool) -> float:
        """Return ``alpha`` as a number, in training or for the final classifier."""
        given = self.final_alpha if at_end else self.alpha
        depth = self.depth * self.trains  # Another model's layers have not seen these images.
        factor = tuning.ALPHAS[min(depth, 2)][at_end]
        factor *= min(1, targets.evenness / tuning.EVEN_ENOUGH)
        factor *= targets.penalty_factor(at_end and not depth and n_images < n_features)
        return float(factor * n_features**0.5 / n_images if given == "auto" else given)

    def needs(
        self, backend: Backend, n_images: int, shape: tuple[int, ...], n_outputs: int
    ) -> Needs:
        """Return an upper estimate. Layers and the final classifier are not trained at one time."""
        n_cells, n_features = shape[0] * shape[1], self.n_channel_splits * self.n_features

        def covariance(sample_size: int, rank: int) -> int:
            # QR copies its input, and works in float64.
            return min(n_images, sample_size) + 8 * min(rank, n_features, n_images)

        sample = min(n_images, tuning.SAMPLE_SIZE)
        joint = 3 * sample + covariance(sample, tuning.RANK) + 8 * n_cells + 8 * n_outputs
        history = (2 * lbfgs.MEMORY + final.N_TASKS + 12) * n_outputs
        linear = covariance(tuning.FINAL_SAMPLE_SIZE, tuning.FINAL_RANK) + history + n_cells
        blocks = min(4 * n_images * math.prod(shape), max(backend.block_bytes, 1 << 25))
        n_shared = min(n_images, tuning.SHARED_BATCH) * bool(self.n_shared_steps)
        blocks = max(blocks, n_shared * math.prod(shape) // 4)
        indices = 8 * n_images * (8 + n_outputs // 4)
        inputs = zip(self.layers, shapes(self.layers, shape), strict=False)
        layers = sum(layer.work(s, min(n_images, self.batch_sizes[1])) for layer, s in inputs)
        work = 4 * n_features * max(joint, linear) + 4 * blocks + indices + layers
        work += 20 * n_images**2 * final.works_in_span(n_images, n_features)
        return Needs(features=4 * n_images * n_features, work=work)
