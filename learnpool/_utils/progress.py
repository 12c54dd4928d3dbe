"""Progress bars and the time of each stage."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Advance = Callable[[int], None]


def ignore(_: int) -> None:
    """An ``Advance`` that nobody watches."""


class Monitor:
    """Adds up the ``seconds`` of each stage and, if ``verbose``, draws its bar on stderr."""

    def __init__(self, backend: Any, verbose: int) -> None:
        self._backend = backend
        self._verbose = verbose
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        """Yield a function to call, from any thread, with each amount of ``total`` that is done."""
        start = time.perf_counter()
        with self.bar(name, total) as advance:
            yield advance
            self._backend.synchronize()
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start

    @contextmanager
    def bar(self, name: str, total: int | None = None) -> Iterator[Advance]:
        """Like ``stage``, without keeping the time."""
        if not self._verbose:
            yield ignore
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description:<26}", markup=False),
            progress.BarColumn(bar_width=30),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        console = Console(stderr=True)
        with progress.Progress(*columns, console=console, refresh_per_second=4) as bars:
            task = bars.add_task(str(name), total=total)
            yield lambda amount: bars.advance(task, amount)
            bars.update(task, total=1, completed=1)
