"""Telling host arrays from device arrays."""

from typing import Any

import numpy as np

from learnpool.errors import GpuUnavailableError

type Array = Any
"""A NumPy or CuPy array."""

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def import_cupy() -> Any:
    """Return CuPy, or say how to get it."""
    try:
        import cupy
    except ImportError as error:
        raise GpuUnavailableError(
            "A GPU needs CuPy. Install learnpool with the extra for your CUDA version, as in "
            f'pip install ".[cuda12]" or ".[cuda13]". Importing it failed: {first_line(error)}'
        ) from error
    return cupy


def on_current_device(array: Array, dtype: Any = None, order: str = "K") -> Array:
    """Return a NumPy or CuPy array on the current card, the only one that CuPy computes on."""
    cupy = import_cupy()
    if not isinstance(array, cupy.ndarray) or array.device.id == cupy.cuda.runtime.getDevice():
        return cupy.asarray(array, dtype=dtype, order=order)
    # Only contiguous arrays cross between cards, and neither card waits for the other by itself.
    with array.device:
        array = cupy.asarray(array, order="C")
        array.device.synchronize()
    moved = cupy.asarray(array, dtype=dtype, order="C")
    moved.device.synchronize()
    return moved


def first_line(error: Exception) -> str:
    """Return the first words of one of CuPy's long messages."""
    return next((line for line in str(error).splitlines() if line.strip("= ")), repr(error))


def on_gpu(array: Any) -> bool:
    """Tell whether ``array`` is a DLPack tensor in a CUDA device's memory."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)


def namespace(array: Array) -> Any:
    """Return NumPy or CuPy, whichever works where ``array`` is."""
    return import_cupy() if on_gpu(array) else np


def readable(array: Any) -> Any:
    """Return a tensor without its gradient, and as float32 if it is bfloat16, which NumPy lacks."""
    tensor = array.detach() if hasattr(array, "detach") else array
    if isinstance(dtype := getattr(tensor, "dtype", None), np.dtype):
        return tensor.astype(np.float32) if dtype.type.__name__ == "bfloat16" else tensor
    return tensor.float() if str(dtype).endswith("bfloat16") else tensor


def _view(tensor: Any) -> Array:
    cupy = import_cupy()
    return tensor if isinstance(tensor, cupy.ndarray) else cupy.from_dlpack(tensor)


def to_cupy(array: Any) -> Array:
    """Return ``array`` on the current GPU, copying it only from the host or another card."""
    return on_current_device(_view(array) if on_gpu(array) else array)


def to_numpy(array: Any) -> Array:
    """Return ``array`` on the host. For a device array, this waits for the device."""
    return _view(array).get() if on_gpu(array := readable(array)) else np.asarray(array)
