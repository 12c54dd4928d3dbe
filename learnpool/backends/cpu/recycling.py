"""Lending a training step's large arrays to the next step."""

import math
import threading
import weakref

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cpu.winograd import aligned_empty

# The allocator keeps smaller blocks by itself, and larger ones are not those of a batch.
_SMALLEST, _LARGEST = 1 << 18, 1 << 25


class Recycler:
    """Freed memory goes back to the system, and faulting it in again takes a quarter of a step."""

    def __init__(self) -> None:
        self._idle: list[memoryview] = []
        self._lock = threading.Lock()

    def empty(self, *shape: int) -> Array:
        """Return float32 on a cache line, whose memory returns here once no view of it is left."""
        size = math.prod(shape)
        if not _SMALLEST <= size <= _LARGEST:
            return aligned_empty(*shape)
        with self._lock:
            # The last to return is the likeliest to be in a cache.
            fitting = [i for i, block in enumerate(self._idle) if size <= len(block) <= 2 * size]
            block = (
                self._idle.pop(fitting[-1]) if fitting else aligned_empty(size + size // 16).data
            )
        owner = np.frombuffer(block, np.float32, size)
        weakref.finalize(owner, self._idle.append, block)
        return owner.reshape(shape)
