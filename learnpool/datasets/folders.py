"""Data sets that are folders of image files."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from learnpool.datasets.download import get_data_home
from learnpool.errors import DataError
from learnpool.validation import check_choice

# Camera formats that cannot be read are listed too, so that they are named and not passed over.
_EXTENSIONS = frozenset(
    "avif bmp btf gif j2k jfif jp2 jpe jpeg jpg mpo pbm pgm png pnm ppm tif tiff webp "  # noqa: SIM905
    "arw cr2 cr3 dng heic heif jxl nef".split()
)
_SYSTEM_NAMES = frozenset(
    {"$recycle.bin", "@eadir", "__macosx", "__pycache__", "lost+found", "system volume information"}
    | {"desktop.ini", "ehthumbs.db", "icon\r", "thumbs.db"}
)
_TRAIN, _TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")
_UIUC_URL = "http://vision.stanford.edu/lijiali/event_dataset/event_dataset.rar"


def _name(path: Path) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", path.name)


def _entries(folder: Path) -> list[Path]:
    visible = (
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_NAMES
    )
    return sorted(visible, key=_name)


def _folders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, except back to a folder that is being listed."""
    real = folder.resolve()
    for path in () if real in above else _entries(folder):
        yield from _files(path, (*above, real)) if path.is_dir() else [path]


def _is_image(path: Path) -> bool:
    return path.suffix[1:].lower() in _EXTENSIONS


def find_images(folder: Path) -> list[Path]:
    """Return the image files in a folder and below it, by name, without hidden and system files."""
    return sorted(filter(_is_image, _files(folder)), key=lambda path: (_name(path), path))


def _subsets(folder: Path) -> dict[str, Path]:
    """Return the folders of classes: "train", and "test" if there is one."""
    inside = {path.name.lower(): path for path in _folders(folder)}
    if len(inside) == 1 and _folders(*inside.values()):
        return _subsets(*inside.values())
    train, test = ([inside[name] for name in names if name in inside] for names in (_TRAIN, _TEST))
    if not (train and test) or (len(inside) > 2 and not _folders(train[0])):
        return {"train": folder}
    return {"train": train[0], "test": test[0]}


def has_test_classes(folder: str | os.PathLike[str]) -> bool:
    """Tell whether a folder has a ``train`` and a ``test`` part, with classes in both."""
    subsets = _subsets(Path(folder).expanduser())
    return "test" in subsets and bool(_classes(subsets["test"]))


def _classes(folder: Path) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    for path in _folders(folder):
        classes.setdefault(_name(path), []).extend(find_images(path))
    return {name: images for name, images in classes.items() if images}


def load_image_folder(
    folder: str | os.PathLike[str], *, subset: str = "train", return_X_y: bool = False
) -> Any:
    """List a folder with one sub-folder of images for each class. Nothing is decoded yet.

    If the folder holds ``train`` beside ``test`` or ``val``, ``subset`` chooses between them.

    Returns a ``Bunch`` of ``data`` (n,), the paths, also named ``filenames``; ``target`` (n,);
    ``target_names``; and ``ignored``, the visible files that are no images or are in no class. With
    ``return_X_y``, returns ``(data, target)``.
    """
    check_choice("subset", subset, ("train", "test"))
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise DataError(f"{root} is not a folder.")
    subsets = _subsets(root)
    if subset not in subsets:
        raise DataError(f"{root} has no test part: that needs the sub-folders train and test.")
    trained = _classes(subsets["train"])
    classes = trained if subset == "train" else _classes(subsets[subset])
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
    if return_X_y:
        return data, target
    ignored = sorted(map(str, set(_files(subsets[subset])) - set(paths)))
    return Bunch(data=data, filenames=data, target=target, target_names=names, ignored=ignored)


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
            return (data, target) if return_X_y else bunch
    raise DataError(
        f"UIUC Sports is not in {home}. Download {_UIUC_URL} and unpack it there, so that "
        f"{places[0]} holds its eight classes."
    )
