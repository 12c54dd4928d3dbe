"""Maps that all channels share: few enough numbers for a few hundred images to fit.

    W[l, j, k] = start[l, j, k] * exp(a[j] + d[l, j]),    over its maximum
    gain[k] = exp(g[k]),    over its root mean square

A gain multiplies a channel once it is standardised. Neighbouring channels come from one layer or
encoder, which may suit the task or not. ``a``, ``d`` and ``g`` are smooth Gaussian fields.
They maximise their posterior under a ridge model of the targets, whose coefficients are integrated
out. A classifier that is fitted would know so few images by heart, and its gradient would say
little about where to look.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from learnpool import tuning
from learnpool._utils.progress import Advance
from learnpool.backends import Array, Backend, to_numpy
from learnpool.layers import Chain, Layer, Regions, Scaling, Site, shapes
from learnpool.layers.chain import coverage
from learnpool.pooling import Sum
from learnpool.training.data import TrainingSet
from learnpool.training.recipe import Recipe
from learnpool.training.variations import Variations


def _smoothing(n: int, n_free: int, width: float) -> Array:
    """Return the matrix (n, n_free) that makes a smooth line of variance 1 out of noise."""
    distances = np.subtract.outer(*((np.arange(side) + 0.5) / side for side in (n, n_free)))
    kernel = np.exp(-((distances / width) ** 2))
    return kernel / np.linalg.norm(kernel, axis=1, keepdims=True)


def _batches(strata: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Yield images of so few strata that each has fellows to be predicted from."""
    sizes = np.bincount(strata)
    while True:
        order = rng.permutation(len(strata))
        by_stratum = order[np.argsort(strata[order], kind="stable")]
        ranks = np.empty(len(strata))
        ranks[by_stratum] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        turns = ranks // tuning.SHARED_FELLOWS + rng.random(len(sizes))[strata]
        yield np.argsort(turns, kind="stable")[: tuning.SHARED_BATCH]


def surprise(backend: Backend, features: Array, targets: Array, noise: float) -> tuple[Any, ...]:
    """Return a ridge model's negative log evidence an image, at its best scale.

    Its gradients follow: for standardised ``features`` (n, width), and for ``log(noise)``. The
    ``targets`` (n, outputs) are centred.
    """
    xp, (n, width) = backend.xp, features.shape
    kernel = backend.matmul(features, features.T).astype(np.float64) / width + noise * xp.eye(n)
    inverse, (_, log_volume) = xp.linalg.inv(kernel), xp.linalg.slogdet(kernel)
    duals = inverse @ targets
    misfit = (duals * targets).sum() + 1e-30
    slope = inverse / n - duals @ duals.T / misfit
    gradient = backend.matmul((slope / width).astype(np.float32), features)
    return (
        (xp.log(misfit / n) + log_volume / n) / 2,
        gradient,
        noise * (slope * xp.eye(n)).sum() / 2,
    )


class _Objective:
    """``surprise``, as a function of maps on the regions' grid. It sums the codes themselves."""

    def __init__(self, backend: Backend, data: TrainingSet, recipe: Recipe) -> None:
        *ahead, _ = recipe.layers
        shape, n_regions = data.store.map_shape, shapes(recipe.layers, data.store.map_shape)[-1][1]
        self._backend, self._data, self._cover = backend, data, coverage(ahead, shape)
        self._blank = None if data.variations == Variations() else data.blank(backend)
        self._moves = recipe.shares_maps
        self._rng = np.random.default_rng(recipe.seed)
        ones = np.ones(n_regions * shape[2])
        layers = (Regions(np.zeros((n_regions, *shape)), Sum()), Scaling(2, ones, ones))
        self._chain = Chain(layers, Site(backend, shape))
        (self._weights,) = self._chain.stages[0].parameters

    def __call__(self, maps: Array, gains: Array, images: Array, noise: float) -> tuple[Any, ...]:
        """Return the value, and its gradients for the maps, ``log(gains)`` and ``log(noise)``."""
        backend, data, value = self._backend, self._data, self._weights.value
        value[...] = backend.asarray((maps @ self._cover).T, np.float32).reshape(-1, 1, 1)
        rows, whole = data.rows[images], [slice(None)]
        (codes,) = data.variations.varied(backend, data.store, rows, whole, self._blank, self._rng)
        (features,), backward = self._chain.forward(codes, training=True)
        some = data.targets[images]
        roots = np.sqrt(some.weights / some.weights.mean(), dtype=np.float32)[:, None]
        factors = backend.asarray(roots) * backend.asarray(np.tile(gains, len(maps)))
        targets = backend.asarray(roots * some.centred())
        loss, slopes, for_noise = surprise(backend, features * factors, targets, noise)
        slopes *= factors
        for_gains = to_numpy(backend.xp.einsum("nf,nf->f", slopes, features))
        for_gains = for_gains.reshape(len(maps), -1).sum(axis=0)
        for_gains -= gains**2 * for_gains.mean()
        if not self._moves:
            return float(loss), 0 * maps, for_gains, float(for_noise)
        backward(slopes[None])
        gradient = to_numpy(self._weights.gradient.sum(axis=(1, 2))).reshape(-1, len(maps))
        return float(loss), (self._cover @ gradient).T, for_gains, float(for_noise)


class _Field:
    """Numbers with a standard normal prior, and their steps of a steady length."""

    def __init__(self, shape: tuple[int, ...], prior: float) -> None:
        self.values, self._velocity = np.zeros((2, *shape))
        self._prior, self._mean_square, self._n_steps = prior, 0.0, 0

    def descend(self, gradient: Array, length: float) -> None:
        gradient, self._n_steps = gradient + self._prior * self.values, self._n_steps + 1
        self._mean_square += ((gradient**2).sum() - self._mean_square) / min(self._n_steps, 10)
        direction = gradient / (self._mean_square**0.5 + 1e-12)
        self._velocity += (1 - tuning.SHARED_MOMENTUM) * (direction - self._velocity)
        self.values -= length * self._velocity


def learn_shared(
    backend: Backend, recipe: Recipe, data: TrainingSet, advance: Advance
) -> tuple[tuple[Layer, ...], Array, Array]:
    """Return the recipe's layers with their regions moved, the gains, and each step's loss.

    Regions that stay as they were have no losses.
    """
    *ahead, regions = recipe.layers
    assert isinstance(regions, Regions)
    start, n_steps = regions.weights.mean(axis=3), recipe.n_shared_steps
    down, across = (_smoothing(side, side, tuning.SHARED_WIDTH) for side in start.shape[1:])
    along = _smoothing(data.store.map_shape[2], tuning.N_GAINS, 1 / tuning.N_GAINS)
    along *= tuning.GAIN_SPREAD * recipe.weighs_channels
    batches = _batches(data.targets.strata[: data.n_train], np.random.default_rng(recipe.seed))
    prior = 1 / (data.n_train * math.sqrt(max(data.n_outputs - 1, 1)))
    # The first field of places is common to all regions.
    places = _Field((1 + len(start), *start.shape[1:]), prior)
    channels = _Field((tuning.N_GAINS,), prior)
    spreads = np.reshape([tuning.COMMON_SPREAD, *[1] * len(start)], (-1, 1, 1))
    objective, noise, losses = _Objective(backend, data, recipe), tuning.SHARED_NOISE, []

    def factors() -> Array:
        smooth = spreads * (down @ places.values @ across.T)
        free = np.exp(smooth[0] + smooth[1:])
        return free / ((start * free).max(axis=(1, 2), keepdims=True) + 1e-30)

    def gains() -> Array:
        free = np.exp(along @ channels.values)
        return (free / np.mean(free**2) ** 0.5).astype(np.float32)

    for step, images in zip(range(n_steps), batches, strict=False):
        maps, rate = start * factors(), tuning.SHARED_RATE * min(1, 2 * (1 - step / n_steps))
        loss, slopes, for_gains, for_noise = objective(
            maps.reshape(len(maps), -1), gains(), images, noise
        )
        slopes = maps * slopes.reshape(maps.shape)
        slopes = np.concatenate([slopes.sum(axis=0, keepdims=True), slopes])
        places.descend(spreads * (down.T @ slopes @ across), rate)
        channels.descend(for_gains @ along, rate / 2)
        noise *= math.exp(-0.1 * rate * np.sign(for_noise))
        losses.append(loss)
        advance(1)

    def worthwhile() -> bool:
        some = list(islice(batches, tuning.SHARED_JUDGING_BATCHES))

        def loss(maps: Array) -> float:
            fresh = _Objective(backend, data, recipe)  # Both then see the same variations.
            flat = maps.reshape(len(maps), -1)
            return float(np.mean([fresh(flat, gains(), images, noise)[0] for images in some]))

        return loss(start) - loss(start * factors()) > tuning.LEAST_SHARED_GAIN

    if not recipe.shares_maps or (recipe.doubts_shared_maps and not worthwhile()):
        return recipe.layers, gains(), np.empty(0)
    weights = (regions.weights * factors()[..., None]).clip(0, 1).astype(np.float32)
    # Smaller weights pool nothing, and their products would be slow subnormal numbers.
    weights[weights > 0] = np.maximum(weights[weights > 0], 1e-12)
    return (*ahead, replace(regions, weights=weights)), gains(), np.array(losses)
