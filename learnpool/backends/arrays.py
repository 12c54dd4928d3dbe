"""Telling host arrays from device arrays."""

from typing import Any

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cuda import import_cupy, on_current_device

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def on_gpu(array: Any) -> bool:
    """Tell whether ``array`` is a DLPack tensor in a CUDA device's memory."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)


def namespace(array: Array) -> Any:
    """Return NumPy or CuPy, whichever works where ``array`` is."""
    return import_cupy() if on_gpu(array) else np


def _view(tensor: Any) -> Array:
    cupy = import_cupy()
    return tensor if isinstance(tensor, cupy.ndarray) else cupy.from_dlpack(tensor)


def to_cupy(array: Any) -> Array:
    """Return ``array`` on the current GPU, copying it only from the host or another card."""
    return on_current_device(_view(array) if on_gpu(array) else array)


def to_numpy(array: Any) -> Array:
    """Return ``array`` on the host. For a device array, this waits for the device."""
    return _view(array).get() if on_gpu(array) else np.asarray(array)
