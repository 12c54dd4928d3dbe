"""Keeping a training step's temporary arrays for the next step."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT = 32 << 20


def keep_freed_blocks() -> None:
    """Set glibc's thresholds to the values that it would reach by itself after one large ``free``.

    Below them, each step gives its arrays back to the system and faults them in again. That costs
    a tenth of the time. Only the command does this, because it owns its process.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT)
        mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_KEPT)
