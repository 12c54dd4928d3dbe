"""Data sets that are folders of image files."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import Bunch

from learnpool._utils.validation import check_choice
from learnpool.datasets.download import get_data_home
from learnpool.datasets.split_names import choose_splits
from learnpool.errors import DataError

# Camera formats that cannot be read are listed too, so that they are named and not passed over.
_EXTENSIONS = frozenset(
    "avif bmp btf gif j2k jfif jp2 jpe jpeg jpg mpo pbm pgm png pnm ppm tif tiff webp "  # noqa: SIM905
    "arw cr2 cr3 dng heic heif jxl nef".split()
)
_SYSTEM_NAMES = frozenset(
    {"$recycle.bin", "@eadir", "__macosx", "__pycache__", "lost+found", "system volume information"}
    | {"desktop.ini", "ehthumbs.db", "icon\r", "thumbs.db"}
)
_UIUC_URL = "http://vision.stanford.edu/lijiali/event_dataset/event_dataset.rar"


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def _visible(names: Iterable[str]) -> list[str]:
    shown = (n for n in names if not n.startswith(".") and n.lower() not in _SYSTEM_NAMES)
    return sorted(shown, key=_composed)


def _folders(folder: Path) -> list[Path]:
    names = _visible(path.name for path in folder.iterdir())
    return [folder / name for name in names if (folder / name).is_dir()]


def _raise(error: OSError) -> NoReturn:
    raise error


def _files(folder: Path) -> Iterator[Path]:
    """List each real folder once. Links are followed last, and never up the tree."""
    above = {parent.resolve() for parent in folder.absolute().parents} | {*folder.resolve().parents}
    tops, seen = [folder], set()
    for top in tops:
        for place, inner, names in os.walk(top, onerror=_raise):
            here = Path(place)
            if (real := here.resolve()) in seen:
                inner.clear()
                continue
            seen.add(real)
            inner[:] = _visible(inner)
            links = filter(Path.is_symlink, map(here.joinpath, inner))
            tops += [link for link in links if link.resolve() not in {*above, *real.parents}]
            yield from map(here.joinpath, _visible(names))


def _is_image(path: Path) -> bool:
    return path.suffix[1:].lower() in _EXTENSIONS


def find_images(folder: Path) -> list[Path]:
    """Return the image files in a folder and below it, by name, without hidden and system files."""
    return sorted(filter(_is_image, _files(folder)), key=lambda path: (_composed(path.name), path))


def _image_folders(folder: Path) -> list[Path]:
    return [path for path in _folders(folder) if any(map(_is_image, _files(path)))]


def _class_names(folder: Path) -> set[str]:
    return {_composed(path.name) for path in _image_folders(folder)}


def _unwrapped(folder: Path, classes: Collection[str] = ()) -> Path:
    """Enter a lone folder of folders, as archives leave it, unless it is one of ``classes``."""
    match _folders(folder):
        case [lone] if _folders(lone) and _composed(lone.name) not in classes:
            return _unwrapped(lone, classes)
    return folder


def _subsets(root: Path) -> dict[str, Path]:
    """Return the folders of classes: "train", and "test" if there is a labelled one."""
    root = _unwrapped(root)
    splits = choose_splits({path: bool(_image_folders(path)) for path in _image_folders(root)})
    if not splits:
        return {"train": root}
    train = _unwrapped(splits[0])
    classes = _class_names(train)
    for test in (_unwrapped(split, classes) for split in splits[1:]):
        # A lone folder such as "unknown" is no label.
        if (names := _class_names(test)) & classes or len(names) > 1:
            return {"train": train, "test": test}
    return {"train": train}


def has_test_classes(folder: str | os.PathLike[str]) -> bool:
    """Tell whether a folder has a training part, and a test or validation part with classes."""
    return "test" in _subsets(Path(folder).expanduser())


def _classes(folder: Path) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    for path in find_images(folder):
        if len(inside := path.parts[len(folder.parts) :]) > 1:
            classes.setdefault(_composed(inside[0]), []).append(path)
    return classes


def _group(path: Path, folder: Path) -> str:
    inside = path.parts[len(folder.parts) :]
    return _composed("/".join(inside[:2])) if len(inside) > 2 else ""


def _unused(root: Path, used: Iterable[Path]) -> list[str]:
    real = cache(Path.resolve)
    taken = {(real(path.parent), path.name) for path in used}
    return sorted(str(path) for path in _files(root) if (real(path.parent), path.name) not in taken)


def load_image_folder(
    folder: str | os.PathLike[str],
    *,
    subset: str = "train",
    named: bool = False,
    return_X_y: bool = False,
) -> Any:
    """List a folder with one sub-folder of images for each class. Nothing is decoded yet.

    If the folder holds splits, such as ``train`` beside ``test`` or ``val``, ``subset`` chooses
    between the training part and the first labelled one of the test and validation parts.

    Returns a ``Bunch`` of ``data`` (n,), the paths, also named ``filenames``; ``target`` (n,);
    ``target_names``; ``groups`` (n,), "class/sub" for an image in a sub-folder of its class and
    otherwise ""; and ``ignored``, the visible files in all of ``folder`` that neither subset uses.
    With ``return_X_y``, returns ``(data, target)``. If ``named``, ``target`` holds the classes'
    names and not their numbers, so that a model predicts names.
    """
    check_choice("subset", subset, ("train", "test"))
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise DataError(f"{root} is not a folder.")
    subsets = _subsets(root)
    if subset not in subsets:
        raise DataError(
            f"{root} has no test part: that needs train and test, with classes in both."
        )
    listed = {name: _classes(place) for name, place in subsets.items()}
    trained, classes = listed["train"], listed[subset]
    if len(trained) < 2 or not classes:
        place = subsets["train" if len(trained) < 2 else subset]
        raise DataError(
            f"{place} must hold a sub-folder of images for each of two or more classes."
        )
    names = sorted(trained)
    if unknown := sorted(classes.keys() - trained.keys()):
        raise DataError(f"{subsets[subset]} has the class {unknown[0]!r}, which train lacks.")
    paths = [path for name in names for path in classes.get(name, ())]
    data = np.array([str(path) for path in paths], dtype=object)
    target = np.repeat(np.arange(len(names)), [len(classes.get(name, ())) for name in names])
    target = np.array(names)[target] if named else target
    if return_X_y:
        return data, target
    used = (path for part in listed.values() for images in part.values() for path in images)
    return Bunch(
        data=data,
        filenames=data,
        target=target,
        target_names=names,
        groups=np.array([_group(path, subsets[subset]) for path in paths]),
        ignored=_unused(root, used),
    )


def load_uiuc_sports(
    *, data_home: str | os.PathLike[str] | None = None, return_X_y: bool = False
) -> Any:
    """List the 1,579 photographs of UIUC Sports (Li and Fei-Fei 2007), as ``load_image_folder``.

    ``data_home`` holds the unpacked ``event_img``, or is that folder. There is no official split.
    """
    home = get_data_home(data_home)
    places = (home / "event_img", home / "event_dataset" / "event_img", home)
    for place in filter(Path.is_dir, places):
        if {"badminton", "bocce", "rowing"} <= {path.name.lower() for path in _folders(place)}:
            bunch = load_image_folder(place)
            # Some copies spell it "Rowing", which sorts elsewhere.
            names, numbers = np.unique(np.char.lower(bunch.target_names), return_inverse=True)
            order = np.argsort(numbers[bunch.target], kind="stable")
            data, target = bunch.data[order], numbers[bunch.target][order]
            bunch.update(data=data, filenames=data, target=target, target_names=names.tolist())
            bunch.groups = bunch.groups[order]
            return (data, target) if return_X_y else bunch
    raise DataError(
        f"UIUC Sports is not in {home}. Download {_UIUC_URL} and unpack it there, so that "
        f"{places[0]} holds its eight classes."
    )
