"""Training regions for groups of channels: all at once on a GPU, through joblib on CPUs."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import joblib
import numpy as np

from learnpool._utils.progress import Advance
from learnpool.backends import Array, Backend, open_backend, spans
from learnpool.layers import Layer
from learnpool.storage.tables import format_size
from learnpool.training.data import Job, TrainingSet
from learnpool.training.history import History, mean_curve
from learnpool.training.objective import Objective
from learnpool.training.recipe import Recipe


class Trained(NamedTuple):
    """Layers, and a curve for each group or their mean."""

    layers: tuple[Layer, ...]
    losses: Array
    validation_losses: Array


def channel_groups(n_channels: int, batch_size: int | None, n_splits: int, seed: int) -> Array:
    """Return channels as (splits, groups, width), with -1 where a group is one short.

    The first split keeps the channels' order, and each redundant one permutes it.
    """
    n_groups = -(-n_channels // (batch_size or n_channels))
    groups = np.full((n_splits, n_groups, -(-n_channels // n_groups)), -1)
    rng = np.random.default_rng(seed)
    for index, split in enumerate(groups):
        order = rng.permutation(n_channels) if index else np.arange(n_channels)
        for group, channels in zip(split, np.array_split(order, n_groups), strict=True):
            group[: len(channels)] = channels
    return groups


def train_groups(
    backend: Backend, data: TrainingSet, recipe: Recipe, n_groups: int, advance: Advance
) -> Trained:
    """Train the store's channels as ``n_groups`` equal, independent groups."""
    objective = Objective(backend, data, recipe, n_groups)
    history = History(objective)
    recipe.solver.minimise(objective, history, int(recipe.max_iter), advance)
    curves = (np.reshape(c, (-1, n_groups)).T for c in (history.losses, history.validation_losses))
    return Trained(history.best(), *curves)


class _Watch:
    """An ``Advance`` that stops tasks in threads, which joblib leaves running after an error."""

    abandoned = False

    def __call__(self, _: int) -> None:
        if self.abandoned:
            raise InterruptedError


@dataclass(frozen=True, eq=False, repr=False)
class GroupTask:
    """One group with its own codes, for a worker that shares nothing with the client.

    The codes are inside the callable because joblib scatters large *arguments* to Dask workers,
    and scattered data dies with its worker. The scheduler can send a task again.
    """

    data: TrainingSet
    recipe: Recipe
    watch: "_Watch"

    def __call__(self) -> Trained:
        with open_backend("cpu", 1) as backend:
            return train_groups(backend, self.data, self.recipe, 1, self.watch)


def _narrowed(recipe: Recipe, channels: Array) -> Recipe:
    """Return the recipe for some channels. Padding gets regions of zeros."""

    def select(arrays: list[Array]) -> Array:
        chosen = arrays[0][..., channels]
        return chosen * (channels >= 0) if chosen.ndim == 4 else chosen

    return replace(recipe, layers=tuple(layer.merged([], select) for layer in recipe.layers))


def _through_joblib(
    job: Job, data: TrainingSet, recipe: Recipe, groups: Array
) -> Iterator[Trained]:
    """Yield each group's result in order, holding as few groups' codes as the budget allows."""
    (backend, budget, _), table = job, data.store.table
    group_bytes = math.prod(table.shape[:3]) * groups.shape[1] * table.dtype.itemsize
    affordable = budget.free // group_bytes
    if affordable < 1:
        raise MemoryError(
            f"One batch of channels takes {format_size(group_bytes)}, but memory_budget leaves "
            f"{format_size(budget.free)}. Raise it, or lower channel_batch_size."
        )
    active, configured = joblib.parallel.get_active_backend(prefer="threads")
    # Dask's default is the whole cluster. Local back ends default to one job, where we take all.
    default = backend.n_threads if active.default_n_jobs == 1 else active.default_n_jobs
    n_jobs = default if configured in (None, 1) else configured
    # A cluster may have no workers yet. joblib holds up to three tasks for each that it has.
    n_workers = min(active.effective_n_jobs(n_jobs) or len(groups), max(1, affordable // 3))
    # A sweep of the store costs the same for one group as for several, most of all on disk.
    per_sweep = int(np.clip(affordable - 3 * n_workers, 1, 1 if table.array is not None else 16))

    watch = _Watch()

    def tasks() -> Iterator[Any]:
        for sweep in spans(len(groups), per_sweep):
            stores = data.store.extract(groups[sweep])
            for channels in groups[sweep]:
                group_data = replace(data, store=stores.pop(0))
                yield joblib.delayed(GroupTask(group_data, _narrowed(recipe, channels), watch))()

    with warnings.catch_warnings(), ExitStack() as stack:
        stack.callback(setattr, watch, "abandoned", True)
        warnings.filterwarnings("ignore", "Sending large graph")
        yield from joblib.Parallel(
            n_workers,
            prefer="threads",
            batch_size=1,
            pre_dispatch=2 * n_workers,
            max_nbytes=None,
            return_as="generator",
        )(tasks())


def _train_all(
    job: Job, data: TrainingSet, recipe: Recipe, groups: Array, advance: Advance
) -> Iterator[Trained]:
    if len(groups) == 1:
        yield train_groups(job.backend, data, recipe, 1, advance)
    elif job.backend.name == "cuda":
        for some in spans(len(groups), len(groups) if recipe.solver.keeps_groups_apart else 1):
            chosen = groups[some].reshape(-1)
            view = replace(data, store=data.store.select(chosen))
            yield train_groups(
                job.backend, view, _narrowed(recipe, chosen), len(groups[some]), advance
            )
    else:
        for part in _through_joblib(job, data, recipe, groups):
            advance(int(recipe.max_iter))
            yield part


def learn_layers(job: Job, recipe: Recipe, data: TrainingSet) -> Trained:
    """Train the groups of ``channel_groups`` and join their layers, split after split."""
    n_channels = data.store.map_shape[2]
    splits = channel_groups(
        n_channels, recipe.channel_batch_size, recipe.n_channel_splits, recipe.seed
    )
    groups = splits.reshape(-1, splits.shape[2])
    if recipe.max_iter == "auto":
        recipe = replace(recipe, max_iter=recipe.solver.default_passes(recipe, data))
    with job.monitor.stage("regions", int(recipe.max_iter) * len(groups)) as advance:
        parts = list(_train_all(job, data, recipe, groups, advance))
    # Sorting a split's channels puts its padding first.
    places = np.argsort(splits.reshape(len(splits), -1), axis=1)[:, -n_channels:]

    def join(arrays: list[Array]) -> Array:
        trained = np.concatenate(arrays, axis=-1)
        joined = [trained[..., i * splits[0].size + place] for i, place in enumerate(places)]
        # Each split adds regions. The functions' parameters are the first split's.
        return np.ascontiguousarray(np.concatenate(joined) if trained.ndim == 4 else joined[0])

    alike = zip(*(part.layers for part in parts), strict=True)
    return Trained(
        tuple(first.merged(rest, join) if len(groups) > 1 else first for first, *rest in alike),
        mean_curve([curve for part in parts for curve in part.losses]),
        mean_curve([curve for part in parts for curve in part.validation_losses]),
    )
