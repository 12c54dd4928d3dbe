"""Threads for the CPU kernels, with BLAS held to one thread while they run."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue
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
        self.lock = threading.Lock()
        self._users = 0
        self._shared_limits: list[int] = []

    @contextmanager
    def held(self) -> Iterator[int]:
        """Hold BLAS to one thread, and yield the number that it was allowed before."""
        shared, own = _blas_libraries()
        with self.lock:
            if not self._users:
                self._shared_limits = _set_limits(shared, [1] * len(shared))
            own_limits = _set_limits(own, [1] * len(own))
            self._users += 1
        try:
            yield min(self._shared_limits + own_limits, default=_cpu_count())
        finally:
            with self.lock:
                self._users -= 1
                _set_limits(own, own_limits)
                if not self._users:
                    _set_limits(shared, self._shared_limits)


_blas_limit = _BlasLimit()
_cpu_count = cache(joblib.cpu_count)


class _Helper(threading.Thread):
    """A thread that runs its ``jobs``, and waits in ``_idle`` between teams."""

    def __init__(self) -> None:
        super().__init__(name="learnpool", daemon=True)
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.working = threading.Lock()
        self.start()

    def run(self) -> None:
        own = _blas_libraries()[1]
        with _blas_limit.lock:
            _set_limits(own, [1] * len(own))
        while (job := self.jobs.get()) is not None:
            with self.working:
                job()
            del job  # It holds on to its arrays.


_idle: SimpleQueue[_Helper] = SimpleQueue()


def _borrow() -> _Helper:
    try:
        return _idle.get_nowait()
    except Empty:
        return _Helper()


def _stop_idle_helpers() -> None:
    """Python warns of a fork while other threads are alive."""
    with suppress(Empty):
        while helper := _idle.get_nowait():
            helper.jobs.put(None)
            helper.join()


def _start_child() -> None:
    """Other threads may have held the lock, or given helpers back, just before the fork."""
    global _idle
    _idle, _blas_limit.lock = SimpleQueue(), threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_idle_helpers, after_in_child=_start_child)


class Team:
    """The calling thread and up to ``size - 1`` helpers.

    A training step hands work over a dozen times. Bare queues do that in a quarter of the time that
    ``concurrent.futures`` takes.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers: list[_Helper] = []
        self._busy = False

    @property
    def available(self) -> int:
        """The threads that ``map`` would use now: one when called from inside a task."""
        return 1 if self._busy else self.size

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Return ``function(task)`` for each task. An error or Ctrl-C drops the waiting tasks."""
        n_helpers = min(self.available, len(tasks)) - 1
        if n_helpers < 1:
            return [function(task) for task in tasks]
        while len(self._helpers) < n_helpers:
            self._helpers.append(_borrow())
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
            for helper in self._helpers[:n_helpers]:
                helper.jobs.put(work)
            work()
            errors = [outcomes.get() for _ in range(n_helpers + 1)]
        finally:
            self._busy = False
        for error in errors:
            if error is not None:
                raise error
        return results

    def close(self) -> None:
        """Give the helpers back, once they have finished: Ctrl-C may have left them at work."""
        for helper in self._helpers:
            with helper.working:
                _idle.put(helper)


@contextmanager
def open_team(n_jobs: int | None) -> Iterator[Team]:
    """Gather a team for one call of an estimator.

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
