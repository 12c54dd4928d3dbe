"""Where a command's results go: files that it claims before the work starts, and the terminal."""

import itertools
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

RUN_FILES = ("model.npz", "report.html", "maps.png", "metrics.json")

_LOCK, _STAGING = ".learnpool-lock", ".learnpool-staging"
# C0, C1, marks of direction, line separators, and the bytes of a name that is not UTF-8.
_CONTROLS = re.compile(
    r"[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal, line breaks too, as Python does."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    """Tell the user something that is no part of the results."""
    print(f"learnpool: {printable(message)}", file=sys.stderr)


def _taken(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} already exists. Choose another --out, or add --overwrite.")


@contextmanager
def _claimed(path: Path) -> Iterator[Path]:
    """Keep other runs from a file, and yield an empty folder beside it.

    The system holds the lock, so it ends with the process. What a killed run leaves is reused.
    """
    from filelock import FileLock, Timeout

    target = path.resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder, but must be a file.")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise PermissionError(f"Cannot write to {path.parent}: {error.strerror}.") from error
    lock, staging = (target.with_name(f".{target.name}{end}") for end in (_LOCK, _STAGING))
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"Another run is writing {path}. Choose another --out.") from None
    with held:
        try:
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):  # On Windows an open file stays, and filelock removes it.
                lock.unlink()


@contextmanager
def staged(paths: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Claim files, and yield drafts of the same names, which replace them if all goes well.

    The later files describe the first. Their old versions go before it is replaced, so that an
    interruption can leave it without them, but never beside the wrong ones.
    """
    with ExitStack() as stack:
        folders = [stack.enter_context(_claimed(path)) for path in paths]
        if not overwrite and (existing := next(filter(Path.exists, paths), None)):
            raise _taken(existing)
        drafts = [folders[0] / path.name for path in paths]
        yield drafts
        targets = [path.resolve() for path in paths]
        # Through a link, a target may lie on another disk.
        ready = [Path(shutil.move(d, f / d.name)) for d, f in zip(drafts, folders, strict=True)]
        for draft, target in zip(ready, targets, strict=True):
            if target.exists():
                shutil.copymode(target, draft)
        for target in targets[1:]:
            target.unlink(missing_ok=True)
        for draft, target in zip(ready, targets, strict=True):
            draft.replace(target)


def report_path(model: Path) -> Path:
    """Return where ``fit`` writes a model's report."""
    return model.with_suffix(".report.html" if model.suffix.lower() == ".html" else ".html")


def predictions_path(model: Path) -> Path:
    """Return where ``fit`` writes the predictions for the held-out images."""
    return report_path(model).with_suffix(".held-out.csv")


def _is_model(path: Path) -> bool:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "learnpool.npy" in archive.namelist()


def _check_neighbours(model: Path, page: Path) -> None:
    """Refuse to write one half of another pair of a model and its report, even to overwrite."""
    folder = model.parent
    pairs = [(path, report_path(path)) for path in folder.iterdir()]
    if (folder / "metrics.json").exists():
        pairs.append((folder / "model.npz", folder / "report.html"))
    for other, its_page in pairs:
        loses_model = other == model and its_page != page and its_page.exists()
        if (loses_model or (other != model and its_page == page)) and _is_model(other):
            raise FileExistsError(
                f"{its_page} would not describe {other} beside it. Choose another --out, or move "
                f"{its_page if loses_model else other} away."
            )


@contextmanager
def model_files(out: Path, overwrite: bool) -> Iterator[list[Path]]:
    """Yield where to write a model, its report and its predictions, as ``staged`` does."""
    with staged([out, report_path(out), predictions_path(out)], overwrite) as drafts:
        _check_neighbours(out, report_path(out))
        yield drafts


def _new_folder(stem: str) -> Path:
    for number in itertools.count(1):
        folder = Path("runs") / f"{stem}-{number}"
        folder.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


@contextmanager
def run_folder(out: Path | None, overwrite: bool, stem: str) -> Iterator[tuple[Path, Path]]:
    """Yield a run's folder, and where to draft ``RUN_FILES``. A failed run leaves no new folder."""
    made = out is None or not out.exists()
    folder = _new_folder(stem) if out is None else out
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"--out {folder} is a file, but must be a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name for name in RUN_FILES]
    try:
        with staged(paths, overwrite=True) as drafts:
            if not overwrite and any(p.suffix not in (_LOCK, _STAGING) for p in folder.iterdir()):
                raise _taken(folder)
            _check_neighbours(paths[0], paths[1])
            yield folder, drafts[0].parent
    finally:
        if made:
            with suppress(OSError):  # It stays unless it is empty.
                folder.rmdir()
