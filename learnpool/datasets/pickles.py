"""Reading CIFAR's pickles without running anything that they name."""

import io
import pickle
from typing import Any

import numpy as np


def _as_bytes(raw: Any, _encoding: str = "latin1") -> bytes:
    """Python 2's byte strings arrive as Latin-1 text."""
    return raw.encode("latin1") if isinstance(raw, str) else memoryview(raw).tobytes()


class _Type:
    """Stands in for ``numpy.dtype``. The real one could make pointers of a file's bytes."""

    def __init__(self, code: str, *_: Any) -> None:
        if code != "u1":
            raise pickle.UnpicklingError(f"it holds an array of type {code!r}, not of bytes")

    def __setstate__(self, _: Any) -> None:
        """Bytes have no byte order."""


class _Array:
    """Stands in for ``numpy.ndarray`` and the function that rebuilds one."""

    def __init__(self, *_: Any) -> None:
        self.value: Any = None

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, fortran, raw = state
        self.value = _from_buffer(raw, dtype, shape, "F" if fortran else "C")


def _from_buffer(raw: Any, _: _Type, shape: tuple[int, ...], order: Any) -> Any:
    return np.frombuffer(_as_bytes(raw), np.uint8).reshape(shape, order=order)


_STAND_INS = {
    ("numpy", "dtype"): _Type,
    ("numpy", "ndarray"): _Array,
    ("numpy", "_reconstruct"): _Array,
    ("numpy", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _as_bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get((module.partition(".")[0], name))
        if stand_in is None:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        # A fresh wrapper each time: a pickle can set attributes on whatever it is given.
        return lambda *args: stand_in(*args)  # type: ignore[operator]


def read_pickle(content: bytes) -> dict[str, Any]:
    """Return a pickled dictionary of lists, text and byte arrays."""
    entries = _Unpickler(io.BytesIO(content), encoding="latin1").load()
    return {key: item.value if isinstance(item, _Array) else item for key, item in entries.items()}
