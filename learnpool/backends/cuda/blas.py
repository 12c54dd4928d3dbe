"""Matrix products through cuBLAS itself.

CuPy's own refuse to be captured in a graph, copy transposed stacks, and choose tensor cores only
for a whole process.
"""

import ctypes
import threading
import weakref
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np

from learnpool.backends.base import Array

# cudaDataType and cublasComputeType_t.
_TYPES = {"float32": (0, 68), "float64": (1, 70)}
_FAST_TF32, _DEFAULT_ALGORITHM = 77, -1
_WORK_BYTES = 8 << 20
_ZERO_AND_ONE = {name: np.array([0, 1], name) for name in _TYPES}

_threads = threading.local()


@cache
def _library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib  # CuPy finds its cuBLAS with it too.

    library: Any = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    matrix = (c_void_p, c_int, c_int, c_longlong)
    product = (c_void_p, *5 * [c_int], c_void_p, *matrix, *matrix, c_void_p, *matrix, *3 * [c_int])
    library.cublasGemmStridedBatchedEx.argtypes = product
    library.cublasSetStream_v2.argtypes = (c_void_p, c_void_p)
    library.cublasSetWorkspace_v2.argtypes = (c_void_p, c_void_p, c_size_t)
    return library


def _call(name: str, *args: Any) -> None:
    if status := getattr(_library(), name)(*args):
        raise RuntimeError(f"{name} failed with status {status}.")


class _Handle:
    """A handle serves one thread on one card."""

    def __init__(self) -> None:
        self.pointer = c_void_p()
        _call("cublasCreate_v2", ctypes.byref(self.pointer))
        weakref.finalize(self, _library().cublasDestroy_v2, self.pointer).atexit = False


def _operand(array: Array) -> tuple[Array, int, int, int]:
    """Return the array, whether it is transposed, and the steps between lines and matrices."""
    (rows, cols), size = array.shape[-2:], array.dtype.itemsize
    *outer, down, across = (stride // size for stride in array.strides)
    between = outer[0] if outer and len(array) > 1 else 0
    if between >= 0 and (across == 1 or cols == 1) and (down >= cols or rows == 1):
        return array, 0, down if rows > 1 else cols, between
    if between >= 0 and (down == 1 or rows == 1) and (across >= rows or cols == 1):
        return array, 1, across if cols > 1 else rows, between
    return _operand(array.copy(order="C"))


def product(xp: Any, a: Array, b: Array, rough: bool = False, out: Array = None) -> Array:
    """Return ``a @ b`` for float matrices or stacks. ``rough`` lets tensor cores round factors."""
    dtype, stack = np.result_type(a.dtype, b.dtype), max(a.shape[:-2], b.shape[:-2])
    (rows, inner), cols = a.shape[-2:], b.shape[-1]
    if inner != b.shape[-2] or {a.shape[:-2], b.shape[:-2]} - {(), (1,), stack[:1]}:
        raise ValueError(f"Arrays of shapes {a.shape} and {b.shape} have no product.")
    if not (a.size and b.size):
        return xp.zeros((*stack, rows, cols), dtype)
    out = xp.empty((*stack, rows, cols), dtype) if out is None else out
    handles, card = vars(_threads), str(out.device.id)
    handle = (handles.get(card) or handles.setdefault(card, _Handle())).pointer
    # Work space from the pool is the stream's own, also in a graph.
    work = xp.cuda.alloc(_WORK_BYTES)
    _call("cublasSetStream_v2", handle, xp.cuda.get_current_stream().ptr)
    _call("cublasSetWorkspace_v2", handle, work.ptr, _WORK_BYTES)
    (a, flip_a, *steps_a), (b, flip_b, *steps_b) = (
        _operand(array.astype(dtype, copy=False)) for array in (a, b)
    )
    single = dtype == np.float32
    name = "float32" if single else "float64"
    (kind, precision), zero = _TYPES[name], _ZERO_AND_ONE[name].ctypes.data
    # cuBLAS reads columns first, and so sees the transposes: it is given b' a'.
    _call(
        "cublasGemmStridedBatchedEx",
        *(handle, flip_b, flip_a, cols, rows, inner, zero + dtype.itemsize),
        *(b.data.ptr, kind, *steps_b, a.data.ptr, kind, *steps_a),
        *(zero, out.data.ptr, kind, cols, rows * cols, out.size // (rows * cols)),
        *(_FAST_TF32 if rough and single else precision, _DEFAULT_ALGORITHM),
    )
    return out
