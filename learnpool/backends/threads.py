"""Threads for the CPU kernels, with BLAS held to one thread while they run."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the libraries are listed.
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """The limit is process-wide, so the first user sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._allowed = 1
        self._limiter: Any = None

    @contextmanager
    def held(self) -> Iterator[int]:
        """Hold BLAS to one thread, and yield the number that it was allowed before."""
        with self._lock:
            if not self._users:
                counts = [library.num_threads for library in _blas().lib_controllers]
                self._allowed = min(counts, default=os.cpu_count() or 1)
                self._limiter = _blas().limit(limits=1)
            self._users += 1
        try:
            yield self._allowed
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limiter.restore_original_limits()

    def renew_lock(self) -> None:
        """A forked child may inherit the lock from a thread that it does not have."""
        self._lock = threading.Lock()


_blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limit.renew_lock)

_cpu_count = cache(joblib.cpu_count)


class Team:
    """The calling thread and ``size - 1`` helpers."""

    def __init__(self, size: int, helpers: ThreadPoolExecutor) -> None:
        self.size = size
        self._helpers = helpers
        self._busy = False

    @property
    def available(self) -> int:
        """The threads that ``map`` would use now: one when called from inside a task."""
        return 1 if self._busy else self.size

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """Return ``function(task)`` for each task. An error or Ctrl-C drops the waiting tasks."""
        n_threads = min(self.available, len(tasks))
        if n_threads <= 1:
            return [function(task) for task in tasks]
        results: list[Any] = [None] * len(tasks)
        waiting = iter(range(len(tasks)))

        def work() -> None:
            try:
                for index in waiting:
                    results[index] = function(tasks[index])
            finally:
                for _ in waiting:
                    pass

        self._busy = True
        futures = [self._helpers.submit(work) for _ in range(n_threads - 1)]
        try:
            work()
        finally:
            wait(futures)
            self._busy = False
        for future in futures:
            future.result()
        return results


@contextmanager
def open_team(n_jobs: int | None) -> Iterator[Team]:
    """Start a team for one call of an estimator, so that no thread outlives it or meets a fork.

    ``None`` takes as many threads as BLAS may use. That is every core, except inside joblib and
    Dask workers, which lower it to their share.
    """
    with _blas_limit.held() as allowed:
        if n_jobs is None:
            size = min(allowed, _cpu_count())
        else:
            size = n_jobs if n_jobs > 0 else max(1, _cpu_count() + 1 + n_jobs)
        with ThreadPoolExecutor(max(1, size - 1), "learnpool") as helpers:
            yield Team(size, helpers)
