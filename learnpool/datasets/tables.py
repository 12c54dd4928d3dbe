"""Images that a table names, with their labels, tags or numbers."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from learnpool.backends import Array
from learnpool.datasets.spreadsheets import Sheet, loose
from learnpool.errors import DataError

_PATH, _LABEL = "path", "label"


def _files(sheet: Sheet) -> Array:
    """Find each row's file, also where it is spelt as on Windows or macOS."""

    @cache
    def listing(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in folder.iterdir() if folder.is_dir() else ():
            found.setdefault(loose(path.name), []).append(path)
        return found

    def find(index: int, text: str) -> str:
        if os.path.isfile(path := sheet.path.parent / text):  # noqa: PTH113  Any text is safe here.
            return str(path)
        if (windows := PureWindowsPath(text)).drive:
            raise sheet.error(
                index, f"{text} is on a Windows drive. Make it relative to the table."
            )
        path = Path("/") if windows.root else sheet.path.parent
        for part in windows.parts[bool(windows.root) :]:
            alike = listing(path).get(loose(part), [])
            path = alike[0] if len(alike) == 1 else path / part
        if not os.path.isfile(path):  # noqa: PTH113
            raise sheet.error(index, f"there is no file {text}, relative to the table.")
        return str(path)

    return np.array([find(*row) for row in enumerate(sheet.texts(_PATH))], dtype=object)


def _only_target(sheet: Sheet, taken: Sequence[str | None]) -> str:
    used = {"", _PATH, *(loose(name) for name in taken if name)}
    rest = [name for name in sheet.header if loose(name) not in used]
    if len(found := [name for name in rest if name.casefold() == _LABEL] or rest) != 1:
        raise DataError(f"Name the target of {sheet.path}. Its columns: {', '.join(sheet.header)}.")
    return found[0]


def load_image_table(
    path: str | os.PathLike[str],
    target: str | Sequence[str] = (),
    *,
    group: str | None = None,
    weight: str | None = None,
    regression: bool = False,
) -> Any:
    """Read a CSV file whose column ``path`` names images, relative to it. Nothing is decoded yet.

    One ``target`` column holds classes, which stay text, and several hold tags. With
    ``regression`` they hold numbers. By default it is the column ``label``, or the only other one.

    Returns a ``Bunch`` of ``data`` (n,), the paths; ``target`` (n,) or (n, columns);
    ``target_names``, the columns; ``groups`` and ``sample_weight``, each (n,) or None; and ``rows``
    (n,), as a spreadsheet numbers them.
    """
    sheet = Sheet.read(Path(path).expanduser(), _PATH)
    wanted = [target] if isinstance(target, str) else list(target)
    names = [sheet.name(name) for name in wanted or [_only_target(sheet, (group, weight))]]
    if len(set(names)) < len(names):
        raise DataError(f"A target is named twice: {', '.join(names)}.")
    read = sheet.reals if regression else sheet.marks if len(names) > 1 else sheet.labels
    weights = None if weight is None else sheet.reals(weight)
    if weights is not None and weights.min() < 0:
        raise sheet.error(int(weights.argmin()), f"{weight} must be 0 or more.")
    return Bunch(
        data=_files(sheet),
        target=np.column_stack([*map(read, names)]) if len(names) > 1 else read(names[0]),
        target_names=names,
        groups=None if group is None else sheet.labels(group),
        sample_weight=weights,
        rows=np.array(sheet.numbers),
    )
