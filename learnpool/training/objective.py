"""What joint training minimises:

mean loss + alpha/2 |coef|^2 + the penalties on W,    0 <= W <= 1
"""

from collections.abc import Iterator
from functools import cached_property
from typing import cast

import numpy as np

from learnpool import tuning
from learnpool.backends import Array, Backend, Codes, spans
from learnpool.layers import Chain, Linear, Scaling, Site, shapes
from learnpool.layers.linear import LinearStage
from learnpool.training.data import TrainingSet
from learnpool.training.recipe import Recipe
from learnpool.training.variations import Variations


class Objective:
    """The objective of each of ``n_groups`` equal groups of a store's channels.

    ``stages`` end with a scaling and a classifier that serve this training alone. Those before
    them are ``kept``.
    """

    def __init__(self, backend: Backend, data: TrainingSet, recipe: Recipe, n_groups: int) -> None:
        self.backend, self.data, self.recipe, self.n_groups = backend, data, recipe, n_groups
        self.loss = data.targets.loss(backend, recipe.label_smoothing)
        _, n_regions, n_channels = shapes(recipe.layers, data.store.map_shape)[-1]
        # Unstandardised features keep the units of the codes. Padding has an infinite span.
        span = np.ones(n_channels) if recipe.depth else data.store.scale.span
        units = np.tile(np.nan_to_num(span, posinf=0) ** (1 / recipe.root), n_regions)
        prior = data.targets[: data.n_train].prior()
        alpha = recipe.penalty(len(units) // n_groups, data.n_train, data.targets, at_end=False)
        head = (
            Scaling(recipe.root, 0 * units, units, recipe.standardize),
            Linear(np.zeros((len(prior), len(units))), prior, alpha),
        )
        site = Site(backend, data.store.map_shape, n_groups, recipe.penalties, quick=True)
        self._chain = Chain((*recipe.layers, *head), site)
        self.stages, self.kept = self._chain.stages, self._chain.stages[: len(recipe.layers)]
        self.linear = cast(LinearStage, self.stages[-1])
        self.parameters = [parameter for stage in self.stages for parameter in stage.parameters]

    def _sample(self) -> Iterator[Codes]:
        return (codes for codes, _ in self.blocks(0, min(tuning.SAMPLE_SIZE, self.data.n_train)))

    @cached_property
    def _blank(self) -> Array:
        return self.data.blank(self.backend)

    def batches(
        self, images: Array, parts: list[slice], rng: np.random.Generator | None = None
    ) -> Iterator[tuple[Codes, Array]]:
        """Yield the codes and targets of ``images[part]`` for each part. ``rng`` varies them."""
        backend, data, rows = self.backend, self.data, self.data.rows[images]
        values = backend.asarray(data.targets[images].packed())
        if rng is None or data.variations == Variations():
            codes = data.store.batches(backend, rows, parts)
        else:
            codes = data.variations.varied(backend, data.store, rows, parts, self._blank, rng)
        return zip(codes, (values[part] for part in parts), strict=True)

    def blocks(self, start: int, stop: int) -> Iterator[tuple[Codes, Array]]:
        """Yield ``batches`` of a range of images, in whatever size reads best."""
        size = self.data.store.block_size(self.backend)
        return self.batches(np.arange(start, stop), spans(stop - start, size))

    def add_loss(self, codes: Codes, values: Array, totals: Array, scale_by_batch: bool) -> None:
        """Do ``Loss.add_mean`` for a batch, and set the parameters' gradients."""
        scores, backward = self._chain.forward(codes, scale_by_batch)
        backward(self.loss.add_mean(scores, values, totals))

    def mean_loss(self, codes: Codes, values: Array, *, scale_by_batch: bool) -> Array:
        """Return each group's mean loss on a batch, and set the parameters' gradients."""
        totals = self.backend.xp.zeros((self.n_groups, len(values)), np.float32)
        self.add_loss(codes, values, totals, scale_by_batch)
        return totals.sum(axis=1, dtype=np.float64)

    def penalise(self, valued: bool = True) -> Array:
        """Add the penalties' gradients. If ``valued``, return their total over the groups."""
        return sum(stage.penalise(valued) for stage in self.stages)

    def observe(self) -> None:
        """Show the stages a sample of the training images, on which their scalings settle."""
        self._chain.observe(self._sample())

    def validation_loss(self) -> Array:
        """Return each group's mean loss on the held-out images. Call ``observe`` first."""
        blocks = self.blocks(self.data.n_train, len(self.data.rows))
        total = sum(self.loss(self._chain(codes), values)[0] for codes, values in blocks)
        return total / self.data.n_validation
