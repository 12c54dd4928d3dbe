"""Threads for the CPU kernels, with BLAS held to one thread while they run."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the libraries are listed.
from threadpoolctl import OpenBLASController, ThreadpoolController


@cache
def _blas_libraries() -> tuple[list[Any], list[Any]]:
    """Return the libraries whose limit is the whole process's, and those where it is a thread's."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    shared = [lib for lib in libraries if getattr(lib, "threading_layer", None) == "pthreads"]
    return shared, [lib for lib in libraries if lib not in shared]


def _set_limits(libraries: list[Any], limits: list[int]) -> list[int]:
    """Set the libraries' thread limits, and return the earlier ones."""
    earlier = [library.num_threads for library in libraries]
    # threadpoolctl heeds only the first thread that sets a limit, until that is cleared.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, limit in zip(libraries, limits, strict=True):
        library.set_num_threads(limit)
    OpenBLASController.clear_controlling_thread()
    return earlier


class _BlasLimit:
    """The first thread to arrive sets a process-wide limit, and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._shared_limits: list[int] = []

    @contextmanager
    def held(self) -> Iterator[int]:
        """Hold BLAS to one thread, and yield the number that it was allowed before."""
        shared, own = _blas_libraries()
        with self._lock:
            if not self._users:
                self._shared_limits = _set_limits(shared, [1] * len(shared))
            own_limits = _set_limits(own, [1] * len(own))
            self._users += 1
        try:
            yield min(self._shared_limits + own_limits, default=_cpu_count())
        finally:
            with self._lock:
                self._users -= 1
                _set_limits(own, own_limits)
                if not self._users:
                    _set_limits(shared, self._shared_limits)

    def renew_lock(self) -> None:
        """A forked child may inherit the lock from a thread that it does not have."""
        self._lock = threading.Lock()


_blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limit.renew_lock)

_cpu_count = cache(joblib.cpu_count)


class Team:
    """The calling thread and up to ``size - 1`` helpers.

    A training step hands work over a dozen times. Bare queues do that in a quarter of the time that
    ``concurrent.futures`` takes.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers: list[threading.Thread] = []
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._busy = False

    @property
    def available(self) -> int:
        """The threads that ``map`` would use now: one when called from inside a task."""
        return 1 if self._busy else self.size

    def _serve(self) -> None:
        with _blas_limit.held():
            while (job := self._jobs.get()) is not None:
                job()
                del job  # It holds on to its arrays.

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Return ``function(task)`` for each task. An error or Ctrl-C drops the waiting tasks."""
        n_helpers = min(self.available, len(tasks)) - 1
        if n_helpers < 1:
            return [function(task) for task in tasks]
        while len(self._helpers) < n_helpers:
            self._helpers.append(
                threading.Thread(target=self._serve, name="learnpool", daemon=True)
            )
            self._helpers[-1].start()
        results: list[Any] = [None] * len(tasks)
        waiting = iter(range(len(tasks)))
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

        def work() -> None:
            try:
                for index in waiting:
                    results[index] = function(tasks[index])
            except BaseException as error:
                deque(waiting, maxlen=0)
                outcomes.put(error)
            else:
                outcomes.put(None)

        self._busy = True
        try:
            for _ in range(n_helpers):
                self._jobs.put(work)
            work()
            errors = [outcomes.get() for _ in range(n_helpers + 1)]
        finally:
            self._busy = False
        for error in errors:
            if error is not None:
                raise error
        return results

    def close(self) -> None:
        """Stop the helpers."""
        for _ in self._helpers:
            self._jobs.put(None)
        for helper in self._helpers:
            helper.join()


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
        with closing(Team(size)) as team:
            yield team
