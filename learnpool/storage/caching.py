"""Keeping a store of codes on disk, under a digest of the images, the settings and users' code."""

import builtins
import dataclasses
import io
import pickle
import sys
import sysconfig
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_memory

from learnpool import __version__
from learnpool._utils.files import replacing
from learnpool.backends import Array, on_gpu, spans, to_numpy
from learnpool.storage import Table

_BLOCK_BYTES = 1 << 25
_INSTALLED = (
    str(Path(__file__).parents[1]),
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)
RUN_SETTINGS = ("device", "n_jobs", "verbose")
"""These change how a result is reached, and not what it is."""


def digest(images: Array) -> str:
    """Identify images, or the files of some paths, by their content."""
    if hasattr(images, "paths"):
        return str(joblib.hash((digest(images.paths), images.format)))
    if images.dtype == object:
        contents = (i if hasattr(i, "mode") else Path(i).read_bytes() for i in images)
        return str(joblib.hash(list(map(joblib.hash, contents))))
    images = to_numpy(images) if on_gpu(images) else images
    return str(joblib.hash(np.ascontiguousarray(images)))


def _names(code: CodeType) -> list[str]:
    inner = (name for item in code.co_consts if isinstance(item, CodeType) for name in _names(item))
    return [*code.co_names, *inner]


def _installed_file(definition: Any) -> Path | None:
    file = getattr(sys.modules.get(definition.__module__), "__file__", None) or ""
    built_in = getattr(builtins, definition.__name__, None) is definition
    return Path(__file__ if built_in else file) if built_in or file.startswith(_INSTALLED) else None


def _contents(item: Any) -> Any:
    """Return what an object is made of: for a user's class or function, its code and helpers."""
    if isinstance(item, type | FunctionType) and (file := _installed_file(item)):
        return [item.__module__, item.__qualname__, file.stat().st_mtime]
    match item:
        case type():
            own = {k: v for k, v in vars(item).items() if k == "__call__" or k[:2] != "__"}
            return [item.__bases__, own | {"_abc_impl": None}]
        case FunctionType():
            names, cells = _names(item.__code__), item.__closure__ or ()
            used = [item.__globals__.get(name) for name in names]
            used += [vars(m).get(n) for m in used if isinstance(m, ModuleType) for n in names]
            defaults = item.__defaults__, item.__kwdefaults__
            return [item.__code__, defaults, used, [cell.cell_contents for cell in cells]]
        case MethodType():
            return [item.__func__, item.__self__]
        case CodeType():
            return [item.co_code, item.co_consts, item.co_names]
        case property():
            return [item.fget]
        case partial():
            return [item.func, item.args, item.keywords]
        case ModuleType():
            return [item.__name__]
        case list() | tuple():
            return item
        case dict():
            return [each for key in sorted(item, key=str) for each in (key, item[key])]
    if callable(wrapped := getattr(item, "__wrapped__", None)):  # As under functools.cache.
        return [wrapped]
    part = isinstance(item, BaseEstimator) or dataclasses.is_dataclass(item)
    if part or (hasattr(item, "__dict__") and not _installed_file(type(item))):
        return [type(item), {k: v for k, v in vars(item).items() if k not in RUN_SETTINGS}]
    return None


def _settings(item: Any, seen: dict[int, Any], above: tuple[int, ...] = ()) -> Any:
    """Return what decides a part's output, in a form whose digest is the same in every process."""
    if isinstance(item, type | FunctionType):
        if id(item) in seen:
            return item.__qualname__
        seen[id(item)] = item
    if (parts := _contents(item)) is not None:
        return [_settings(p, seen, (*above, id(item))) for p in parts if id(p) not in above]
    try:
        return joblib.hash(np.ascontiguousarray(item) if isinstance(item, np.ndarray) else item)
    except Exception:  # A lock or an open file, among what a user's code names.
        return type(item).__name__


def cache_folder(memory: Any) -> Path | None:
    """Return the folder of a path or a ``joblib.Memory``, if it has one."""
    location = check_memory(str(memory) if isinstance(memory, Path) else memory).location
    return None if location is None else Path(location).expanduser() / "learnpool"


def _blocks(table: Table) -> list[slice]:
    return spans(table.shape[0], _BLOCK_BYTES // int(np.prod(table.shape[1:])))


class CodeCache:
    """One entry: a table's rows and the fitted objects that go with them, under zip's checksums."""

    def __init__(self, folder: Path, *key: Any) -> None:
        self._path = folder / f"{joblib.hash(repr(_settings((__version__, *key), {})))}.zip"

    def read(self, table_for: Callable[[Any], Table]) -> Any:
        """Fill ``table_for(state)``, and return the state: None if it is missing or damaged."""
        try:
            with zipfile.ZipFile(self._path) as entry:
                state = pickle.loads(entry.read("state"))
                for block in _blocks(table := table_for(state)):
                    table.write(block.start, np.load(io.BytesIO(entry.read(str(block.start)))))
        except Exception:  # Zip, pickle and NumPy each fail in their own way.
            return None
        return state

    def write(self, table: Table, state: Any) -> None:
        """Make the entry. Other processes see all of it or none."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._path) as file, zipfile.ZipFile(file, "w") as entry:
            entry.writestr("state", pickle.dumps(state))
            for block in _blocks(table):
                with entry.open(str(block.start), "w") as member:
                    np.save(member, to_numpy(table.read(block)))
