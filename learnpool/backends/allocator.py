"""Keeping a training step's temporary arrays for the next step."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT = 32 << 20


@cache
def keep_freed_blocks() -> None:
    """Set glibc's thresholds to the values that it would reach by itself after one large ``free``.

    Below them, each step gives its arrays back to the system and faults them in again. That costs
    a tenth of the time, and a third in Dask's workers, which pin the thresholds low.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT)
        mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_KEPT)
