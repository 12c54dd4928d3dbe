"""How much memory training may take, and so where each table goes."""

import math
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from learnpool.backends import Backend
from learnpool.storage.tables import ArrayTable, FileTable, Table, check_disk, format_size

_SAFE_SHARE = 0.7
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


class Needs(NamedTuple):
    """The bytes that a classifier needs besides the codes."""

    features: int
    work: int


def parse_size(size: Any) -> int:
    """Return the bytes in a number, or in a text such as ``"3GB"`` or ``"512 MiB"``."""
    if isinstance(size, Real) and 0 < float(size) < np.inf:
        return int(float(size))
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]i?|)b?\s*", str(size).lower())
    if match is None or not float(match[1]):
        raise ValueError(f"memory_budget must be bytes or a size such as '3GB', got {size!r}.")
    return int(float(match[1]) * _UNITS[match[2]])


def _cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the memory limits of a container or batch job, which the machine's totals ignore."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        if mount in controllers.split(","):
            path = Path(group.lstrip("/"))
            for folder in (path, *path.parents):
                file = root / "sys/fs/cgroup" / mount / folder / name
                if file.exists() and (text := file.read_text().strip()).isdigit():
                    yield int(text)


def usable_memory() -> int:
    """Return the bytes that this process may still take."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *(limit - used.rss for limit in _cgroup_limits())]
    if hasattr(psutil, "RLIMIT_AS"):
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        room += [limit - used.vms] if limit != psutil.RLIM_INFINITY else []
    return max(0, int(min(room)))


class Budget:
    """Gives each table the fastest place that has room: the GPU, memory, or disk."""

    def __init__(self, backend: Backend, memory_budget: Any = None) -> None:
        self._backend = backend
        default = memory_budget is None
        self._room = {
            "device": int(_SAFE_SHARE * backend.device_memory()),
            "host": int(_SAFE_SHARE * usable_memory()) if default else parse_size(memory_budget),
        }

    @property
    def free(self) -> int:
        """The bytes of memory that nothing has claimed."""
        return self._room["host"]

    @property
    def free_on_device(self) -> int:
        """The same for a GPU's own memory."""
        return self._room["device"]

    @contextmanager
    def claim(self, n_bytes: int, place: str = "host") -> Iterator[None]:
        """Count memory that is taken."""
        self._room[place] -= n_bytes
        try:
            yield
        finally:
            self._room[place] += n_bytes

    def _place(self, n_bytes: int) -> str | None:
        return next((place for place, room in self._room.items() if n_bytes <= room), None)

    @contextmanager
    def work_space(self, n_bytes: int) -> Iterator[None]:
        """Set aside memory that cannot move to disk, or refuse the job."""
        place = "host" if self._backend.name == "cpu" else "device"
        if n_bytes > self._room[place]:
            limit = "memory_budget" if place == "host" else "the GPU"
            raise MemoryError(
                f"Training needs {format_size(n_bytes)} of work space, but {limit} leaves "
                f"{format_size(self._room[place])}. Raise it, or lower n_components, n_regions or "
                "the size of the maps."
            )
        with self.claim(n_bytes, place):
            yield

    @contextmanager
    def table(
        self, shape: tuple[int, ...], dtype: Any, later: Needs | None = None
    ) -> Iterator[Table]:
        """Yield an empty table, and free it afterwards.

        What is needed ``later`` has first call on memory, and is checked against the disk now.
        """
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        features, work = later or (0, 0)
        with self.work_space(work):
            features_place = self._place(features)
            with self.claim(features if features_place else 0, features_place or "host"):
                place = self._place(n_bytes)
        check_disk((0 if place else n_bytes) + (0 if features_place else features))
        if place is None:
            with closing(FileTable(shape, dtype)) as file:
                yield file
        else:
            table = ArrayTable((self._backend.xp if place == "device" else np).empty(shape, dtype))
            try:
                with self.claim(n_bytes, place):
                    yield table
            finally:
                table.array = None
