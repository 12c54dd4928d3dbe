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
from learnpool.layers.pooler import Pooler, combine
from learnpool.storage import Budget
from learnpool.storage.tables import format_size
from learnpool.training.data import TrainingSet
from learnpool.training.history import History, mean_curve
from learnpool.training.objective import Objective, Terms
from learnpool.training.solvers.base import Solver


@dataclass(frozen=True)
class Recipe:
    """How every group is trained."""

    terms: Terms
    solver: Solver
    n_passes: int
    early_stopping: bool
    seed: int


class Trained(NamedTuple):
    """A pooler, and a curve for each group or their mean."""

    pooler: Pooler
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
    backend: Backend,
    data: TrainingSet,
    start: Pooler,
    n_groups: int,
    recipe: Recipe,
    advance: Advance,
) -> Trained:
    """Train the store's channels as ``n_groups`` equal, independent groups."""
    objective = Objective(backend, data, start, n_groups, recipe.terms)
    history = History(objective, recipe.early_stopping, recipe.solver.patience)
    recipe.solver.minimise(objective, history, recipe.n_passes, recipe.seed, advance)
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
    start: Pooler
    recipe: Recipe
    watch: "_Watch"

    def __call__(self) -> Trained:
        with open_backend("cpu", 1) as backend:
            return train_groups(backend, self.data, self.start, 1, self.recipe, self.watch)


def _start_of(start: Pooler, channels: Array) -> Pooler:
    chosen = combine([start], lambda arrays: arrays[0][..., channels])
    return replace(chosen, regions=chosen.regions * (channels >= 0))


def _through_joblib(
    backend: Backend,
    budget: Budget,
    data: TrainingSet,
    start: Pooler,
    groups: Array,
    recipe: Recipe,
) -> Iterator[Trained]:
    """Yield each group's result in order, holding as few groups' codes as the budget allows."""
    table = data.store.table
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
                yield joblib.delayed(
                    GroupTask(group_data, _start_of(start, channels), recipe, watch)
                )()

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


def learn_regions(
    backend: Backend,
    budget: Budget,
    data: TrainingSet,
    start: Pooler,
    splits: Array,
    recipe: Recipe,
    advance: Advance,
) -> Trained:
    """Train the groups of ``channel_groups`` and join their regions, split after split."""
    groups = splits.reshape(-1, splits.shape[2])
    channels = groups.reshape(-1)
    if len(groups) == 1:
        pooler, losses, held_out = train_groups(backend, data, start, 1, recipe, advance)
        return Trained(pooler, mean_curve(list(losses)), mean_curve(list(held_out)))
    if backend.name == "cuda":
        parts = []
        for some in spans(len(groups), len(groups) if recipe.solver.keeps_groups_apart else 1):
            chosen = groups[some].reshape(-1)
            view, pooler = replace(data, store=data.store.select(chosen)), _start_of(start, chosen)
            parts.append(train_groups(backend, view, pooler, len(groups[some]), recipe, advance))
    else:
        parts = []
        for part in _through_joblib(backend, budget, data, start, groups, recipe):
            parts.append(part)
            advance(recipe.n_passes)
    # Sorting a split's channels puts its padding first.
    places = np.argsort(channels.reshape(len(splits), -1), axis=1)[:, -start.regions.shape[3] :]

    def join(arrays: list[Array]) -> Array:
        trained = np.concatenate(arrays, axis=-1)
        joined = [trained[..., i * splits[0].size + place] for i, place in enumerate(places)]
        # Each split adds regions. The functions' parameters are the first split's.
        return np.ascontiguousarray(np.concatenate(joined) if trained.ndim == 4 else joined[0])

    return Trained(
        combine([part.pooler for part in parts], join),
        mean_curve([curve for part in parts for curve in part.losses]),
        mean_curve([curve for part in parts for curve in part.validation_losses]),
    )
