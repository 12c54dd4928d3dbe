"""Replaying a training step as a CUDA graph. Python would take longer to queue it than it runs."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from learnpool.backends.base import Array

CAPTURING = threading.RLock()
"""Held during a capture. Giving memory back waits for the whole card, which would spoil it."""


class _Graph(NamedTuple):
    graph: Any
    inputs: list[Array]
    sources: list[Array]
    """What was last copied into each input."""


class Replay:
    """Does what ``Backend.replaying`` promises, with a graph for each shape of the arguments."""

    def __init__(self, xp: Any, step: Callable[..., None], resident: Array) -> None:
        self._xp, self._step, self._resident = xp, step, resident
        self._graphs: dict[Any, _Graph | None] = {}
        # A graph keeps using the memory of its temporary arrays, so no one else may be given it.
        self._memory: list[Any] = []
        self._pool: Any = xp.cuda.MemoryPool(self._reserve)
        self._streams: list[Any] = []
        self.capturing = False

    def _reserve(self, n_bytes: int) -> Any:
        """A pool that runs out lets go of its idle blocks, so they are held here too."""
        self._memory.append(self._xp.get_default_memory_pool().malloc(n_bytes))
        return self._memory[-1]

    def _stream(self, index: int) -> Any:
        while len(self._streams) <= index:
            self._streams.append(self._xp.cuda.Stream(non_blocking=True))
        return self._streams[index]

    def _stays(self, array: Array) -> bool:
        return self._resident is not None and array.data.ptr == self._resident.data.ptr

    def _capture(self, arrays: Sequence[Array]) -> _Graph:
        inputs = [array if self._stays(array) else array.copy() for array in arrays]
        with CAPTURING, self._xp.cuda.using_allocator(self._pool.malloc), self._stream(0) as stream:
            stream.begin_capture()
            self.capturing = True
            try:
                self._step(*inputs)
            finally:
                self.capturing, graph = False, stream.end_capture()
        return _Graph(graph, inputs, list(arrays))

    def __call__(self, *arrays: Array) -> None:
        key = tuple(array.shape for array in arrays), self._stays(arrays[0])
        if key not in self._graphs:
            # The first call compiles kernels and fills caches, which a capture may not.
            self._graphs[key] = None
            return self._step(*arrays)
        captured = self._graphs[key] = self._graphs[key] or self._capture(arrays)
        graph, inputs, sources = captured
        for index, array in enumerate(arrays):
            if array is not sources[index] and not self._stays(array):
                inputs[index].data.copy_from_device_async(array.data, array.nbytes)
                sources[index] = array
        graph.launch()
        return None

    def fork(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Capture each task as a branch of its own."""
        start, ends = self._stream(0).record(), []
        try:
            for index, task in enumerate(tasks, start=1):
                with self._stream(index) as branch:
                    branch.wait_event(start)
                    try:
                        task()
                    finally:
                        ends.append(branch.record())
        finally:
            for end in ends:
                self._stream(0).wait_event(end)

    def close(self) -> None:
        """Give the graphs' memory back."""
        self._xp.cuda.get_current_stream().synchronize()
        with CAPTURING:
            self._graphs, self._memory, self._pool = {}, [], None
