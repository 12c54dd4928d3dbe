"""Tables of one row an image, in an array or in a file."""

import errno
import math
import os
import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from learnpool.backends import Array, on_gpu, to_cupy, to_numpy


def format_size(n_bytes: float) -> str:
    """Return a size in decimal units, as in ``6.48 GB``."""
    return f"{n_bytes / 1e9:,.2f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


class Table(ABC):
    """Rows of one shape and type. Threads may read and write different rows at once."""

    shape: tuple[int, ...]
    dtype: Any
    array: Array = None
    """All of the rows, if they are in an array."""

    @abstractmethod
    def read(self, rows: slice | Array) -> Array:
        """Return a slice of the rows, or those in a host array, on the table's own device."""

    @abstractmethod
    def write(self, start: int, block: Array) -> None:
        """Set the rows from ``start`` on."""


class ArrayTable(Table):
    """A table in a NumPy or CuPy array, which may be a user's own."""

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def read(self, rows: slice | Array) -> Array:
        return self.array[rows]

    def write(self, start: int, block: Array) -> None:
        move = to_cupy if on_gpu(self.array) else to_numpy
        self.array[start : start + len(block)] = move(block)


def scratch_folder() -> str:
    """Return ``$TMPDIR``, or else ``/var/tmp``: on many systems ``/tmp`` is held in memory."""
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return os.environ.get("TMPDIR") or tempfile.gettempdir()


def _disk_full(n_bytes: int) -> OSError:
    folder = scratch_folder()
    return OSError(
        errno.ENOSPC,
        f"Training needs {format_size(n_bytes)} of disk beyond its memory budget, but {folder} has "
        f"{format_size(shutil.disk_usage(folder).free)} free. Set TMPDIR to a larger disk, raise "
        "memory_budget or lower n_components",
    )


def check_disk(n_bytes: int) -> None:
    """Refuse work whose files would not fit in the scratch folder."""
    if n_bytes and n_bytes > shutil.disk_usage(scratch_folder()).free:
        raise _disk_full(n_bytes)


class FileTable(Table):
    """A table in a file that has no name, so that the system removes it however the process ends.

    The file is read, not mapped: mapped pages would count as the process's memory.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self._lock = threading.Lock()
        n_bytes = shape[0] * self._row_bytes
        check_disk(n_bytes)
        self._file = tempfile.TemporaryFile(prefix="learnpool-", dir=scratch_folder())  # noqa: SIM115
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), 0, n_bytes)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                self.close()
                raise _disk_full(n_bytes) from error

    def close(self) -> None:
        """Give the disk space back."""
        self._file.close()

    def read(self, rows: slice | Array) -> Array:
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        breaks = np.flatnonzero(np.diff(rows) != 1) + 1
        for start, stop in zip([0, *breaks], [*breaks, len(rows)], strict=True):
            with self._lock:
                self._file.seek(int(rows[start]) * self._row_bytes)
                if self._file.readinto(out[start:stop].data) != out[start:stop].nbytes:
                    raise OSError("The temporary file of codes is shorter than what was written.")
        return out

    def write(self, start: int, block: Array) -> None:
        block = np.ascontiguousarray(to_numpy(block), self.dtype)
        with self._lock:
            self._file.seek(start * self._row_bytes)
            self._file.write(block.data)
