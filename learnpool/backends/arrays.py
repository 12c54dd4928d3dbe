"""Telling host arrays from device arrays."""

from typing import Any

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cuda import import_cupy

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def on_gpu(array: Any) -> bool:
    """Tell whether ``array`` is a DLPack tensor in a CUDA device's memory."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)


def namespace(array: Array) -> Any:
    """Return NumPy or CuPy, whichever works where ``array`` is."""
    return import_cupy() if on_gpu(array) else np


def to_cupy(array: Any) -> Array:
    """View a tensor that is ``on_gpu`` as a CuPy array."""
    cupy = import_cupy()
    return array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)


def to_numpy(array: Any) -> Array:
    """Return ``array`` on the host. For a device array, this waits for the device."""
    return to_cupy(array).get() if on_gpu(array) else np.asarray(array)
