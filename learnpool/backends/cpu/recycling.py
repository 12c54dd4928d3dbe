"""Lending a training step's large arrays to the next step."""

import math
import threading
import weakref

import numpy as np

from learnpool.backends.base import Array

# The allocator keeps smaller blocks by itself, and larger ones are not those of a batch.
_SMALLEST, _LARGEST = 1 << 18, 1 << 25
# The floats in a cache line.
_LINE = 16


def aligned_empty(*shape: int) -> Array:
    """Return float32 that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    padded = np.empty(size + _LINE, np.float32)
    return padded[-padded.ctypes.data // 4 % _LINE :][:size].reshape(shape)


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
