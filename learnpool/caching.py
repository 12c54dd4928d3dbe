"""Keeping a store of codes on disk, under a digest of the images and the settings."""

import dataclasses
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_memory

from learnpool import __version__
from learnpool.backends import Array, on_gpu, spans, to_numpy
from learnpool.files import replacing
from learnpool.storage import Table

_BLOCK_BYTES = 1 << 25


def digest(images: Array) -> str:
    """Identify images, or the files of some paths, by their content."""
    if images.dtype == object:
        return str(joblib.hash([joblib.hash(Path(path).read_bytes()) for path in images]))
    images = to_numpy(images) if on_gpu(images) else images
    return str(joblib.hash(np.ascontiguousarray(images)))


def settings_of(part: Any) -> Any:
    """Return what decides a part's output, in a form whose digest is the same in every process."""
    if isinstance(part, np.ndarray):
        return joblib.hash(np.ascontiguousarray(part))
    if isinstance(part, list | tuple):
        return [settings_of(item) for item in part]
    if not (isinstance(part, BaseEstimator) or dataclasses.is_dataclass(part)):
        return joblib.hash(part)
    state = {k: v for k, v in vars(part).items() if k not in ("device", "n_jobs", "verbose")}
    return joblib.hash([type(part), *((k, settings_of(state[k])) for k in sorted(state))])


def cache_folder(memory: Any) -> Path | None:
    """Return the folder of a path or a ``joblib.Memory``, if it has one."""
    location = check_memory(str(memory) if isinstance(memory, Path) else memory).location
    return None if location is None else Path(location).expanduser() / "learnpool"


class CodeCache:
    """One entry: a table's rows, and the fitted objects that go with them."""

    def __init__(self, folder: Path, *key: Any) -> None:
        self._codes = folder / f"{joblib.hash((__version__, *map(settings_of, key)))}.codes"
        self._state = self._codes.with_suffix(".pickle")

    def state(self) -> Any:
        """Return the objects, or None if the entry is not there."""
        return joblib.load(self._state) if self._state.exists() and self._codes.exists() else None

    def _blocks(self, table: Table) -> list[slice]:
        return spans(table.shape[0], _BLOCK_BYTES // int(np.prod(table.shape[1:])))

    def read(self, table: Table) -> None:
        """Fill a table with the entry's rows."""
        with self._codes.open("rb") as file:
            for block in self._blocks(table):
                table.write(block.start, np.load(file))

    def write(self, table: Table, state: Any) -> None:
        """Make the entry. Other processes see all of it or none."""
        self._codes.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._codes) as file:
            for block in self._blocks(table):
                np.save(file, to_numpy(table.read(block)))
        with replacing(self._state) as file:
            joblib.dump(state, file)
