"""What joint training minimises:

mean softmax loss + alpha/2 |coef|^2 + the penalties on W,    0 <= W <= 1
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from learnpool.backends import Array, Backend, Codes, spans
from learnpool.layers.penalties import Penalty
from learnpool.layers.pooler import Pooler, PoolerChain
from learnpool.layers.stages import Chain, Linear, Scaling
from learnpool.training.data import TrainingSet
from learnpool.training.losses import Softmax
from learnpool.training.variations import Variations

SAMPLE_SIZE = 2048
"""The training images that stand for all of them in the scaling and the preconditioner."""


@dataclass(frozen=True)
class Terms:
    """The settings of the objective."""

    penalties: tuple[Penalty, ...]
    alpha: float
    root: int
    standardize: bool
    label_smoothing: float
    class_weights: Array
    n_joined_features: int
    """The features of all groups together, which the final classifier must not overfit."""


class Objective:
    """The objective of each of ``n_groups`` equal groups of a store's channels."""

    def __init__(
        self, backend: Backend, data: TrainingSet, start: Pooler, n_groups: int, terms: Terms
    ) -> None:
        n_regions, _, _, n_channels = start.regions.shape
        n_classes = len(terms.class_weights)
        self.backend, self.data, self.n_groups = backend, data, n_groups
        n_features = n_regions * n_channels // n_groups
        self._standardize, self.n_joined_features = terms.standardize, terms.n_joined_features
        self.loss = Softmax(backend, terms.class_weights, terms.label_smoothing)
        self.pooler = PoolerChain(backend, start, terms.penalties, n_groups, quick=True)
        # Unstandardised features keep the units of the codes. Padding has an infinite span.
        span = np.ones(n_channels) if start.mixer else data.store.scale.span
        units = np.tile(np.nan_to_num(span, posinf=0) ** (1 / terms.root), n_regions)
        self._scaling = Scaling(backend, terms.root, 0 * units, units, (n_regions, n_groups))
        mass = (
            np.bincount(data.labels[: data.n_train], minlength=n_classes) * terms.class_weights + 1
        )
        prior = np.tile(np.log(mass / mass.mean()), n_groups)
        self.linear = Linear(
            backend, np.zeros((n_groups, n_classes, n_features)), prior, terms.alpha
        )
        self._chain = Chain(self.pooler, self._scaling, self.linear)
        self.parameters = self._chain.parameters
        self.mixing_inputs = self._measure_mixing()
        """A sample (positions, channels) of what a mixing layer reads."""

    def _sample(self) -> Iterator[Codes]:
        return (codes for codes, _ in self.blocks(0, min(SAMPLE_SIZE, self.data.n_train)))

    def _measure_mixing(self) -> Array:
        window, mixing = self.pooler.window, self.pooler.mixing
        if mixing is None:
            return None
        return mixing.measure(window.forward(c)[0] if window else c for c in self._sample())

    @cached_property
    def _blank(self) -> Array:
        """The mean of each channel, as it is stored."""
        codes = next(self._sample())
        return codes.data[codes.rows].mean(axis=(0, 1)).astype(codes.data.dtype)

    def batches(
        self, images: Array, parts: list[slice], rng: np.random.Generator | None = None
    ) -> Iterator[tuple[Codes, Array]]:
        """Yield the codes and labels of ``images[part]`` for each part. ``rng`` varies them."""
        backend, data, rows = self.backend, self.data, self.data.rows[images]
        labels = backend.asarray(data.labels[images])
        if rng is None or data.variations == Variations():
            codes = data.store.batches(backend, rows, parts)
        else:
            codes = data.variations.varied(backend, data.store, rows, parts, self._blank, rng)
        return zip(codes, (labels[part] for part in parts), strict=True)

    def blocks(self, start: int, stop: int) -> Iterator[tuple[Codes, Array]]:
        """Yield ``batches`` of a range of images, in whatever size reads best."""
        size = self.data.store.block_size(self.backend)
        return self.batches(np.arange(start, stop), spans(stop - start, size))

    def mean_loss(self, codes: Codes, labels: Array, *, scale_by_batch: bool) -> Array:
        """Return each group's mean loss on a batch, and set the parameters' gradients."""
        self._scaling.measure = scale_by_batch and self._standardize
        scores, backward = self._chain.forward(codes)
        loss, gradient = self.loss(scores, labels)
        backward(gradient / len(labels))
        return loss / len(labels)

    def penalise(self) -> Array:
        """Add the penalties' gradients, and return their total over the groups."""
        return self._chain.penalise()

    def calibrate(self) -> Array:
        """Freeze the scaling on a sample of the training images, and return their features."""
        pooled = self.backend.xp.concatenate([self.pooler.forward(c)[0] for c in self._sample()])
        self._scaling.measure = self._standardize
        features, _ = self._scaling.forward(pooled)
        self._scaling.measure = False
        if not self._standardize:
            # Centring changes only the intercept, which has no penalty: the objective is the same.
            shift = pooled.mean(axis=0)
            self._scaling.mean += shift / self.backend.xp.maximum(self._scaling.scale, 1e-30)
            features = features - features.mean(axis=1, keepdims=True)
        return features

    def validation_loss(self) -> Array:
        """Return each group's mean loss on the held-out images. Call ``calibrate`` first."""
        blocks = self.blocks(self.data.n_train, len(self.data.rows))
        total = sum(self.loss(self._chain.forward(codes)[0], labels)[0] for codes, labels in blocks)
        return total / self.data.n_validation
