"""How every CPU kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Reordering sums lets loops vectorise. The flags that assume away NaN and infinity stay off, so
# that a diverged model remains detectable.
_OPTIONS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial kernel that releases the GIL, cached on disk where a folder is writable."""
    njit: Any = numba.njit
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that becomes part of each kernel that calls it."""
    njit: Any = numba.njit
    return njit(forceinline=True, **_OPTIONS)(function)


def generated(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel that was made at run time: it has no file to be cached by.

    Its arithmetic stays in the order in which it was written.
    """
    njit: Any = numba.njit
    return njit(nogil=True)(function)
