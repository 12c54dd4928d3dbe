"""Claiming a place for a command's results before the work starts."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _new_folder(stem: str) -> Path:
    for number in itertools.count(1):
        folder = Path("runs") / f"{stem}-{number}"
        folder.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _check_writable(folder: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise PermissionError(f"Cannot write to {folder}: {error.strerror}.") from error


@contextmanager
def output_folder(out: Path | None, overwrite: bool, stem: str) -> Iterator[Path]:
    """Yield a writable folder. One that was made for a run that fails is removed again."""
    made = out is None or not out.exists()
    folder = _new_folder(stem) if out is None else out
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"--out {folder} is a file, but must be a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    if not overwrite and any(folder.iterdir()):
        raise FileExistsError(f"{folder} already exists. Choose another --out, or add --overwrite.")
    _check_writable(folder)
    try:
        yield folder
    finally:
        if made and not any(folder.iterdir()):
            folder.rmdir()


def claim_files(overwrite: bool, *paths: Path) -> None:
    """Refuse files that exist or cannot be written."""
    for path in paths:
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder, but must be a file.")
        if path.exists() and not overwrite:
            raise FileExistsError(
                f"{path} already exists. Choose another --out, or add --overwrite."
            )
        _check_writable(path.parent)
