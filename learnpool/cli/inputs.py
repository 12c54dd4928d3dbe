"""What ``learnpool fit`` learns from: a folder of classes, or a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from learnpool._utils.validation import check_weights
from learnpool.backends import Array
from learnpool.cli.outputs import say
from learnpool.datasets import load_image_folder, load_image_table
from learnpool.datasets.folders import has_test_classes
from learnpool.datasets.image_files import image_sizes
from learnpool.errors import DataError

# With two, holding one out would take half of a class.
_FEWEST_GROUPS = 3
_FEWEST_MEASUREMENTS = 10


@dataclass(frozen=True)
class Inputs:
    """The arguments of ``fit``, and the paths and classes of any test images.

    A table also has the names of its target ``columns``, and the numbers of its ``rows``.
    """

    paths: Array
    y: Array
    groups: Array
    weights: Array = None
    test: tuple[Array, Array] | None = None
    columns: Any = None
    rows: Array = None


def folder_groups(sub_folders: Array, labels: Array) -> Array:
    """Return a group for each image: its sub-folder's name, in classes that have enough of them.

    Sub-folders of one name are one group, as a patient or a speaker in several classes is.
    """
    names = np.array([folder.rpartition("/")[2] for folder in sub_folders], dtype=object)
    groups = np.where(names == "", np.arange(len(names)), names)
    few = [k for k in np.unique(labels) if len(set(groups[labels == k])) < _FEWEST_GROUPS]
    loose = np.isin(labels, few)
    groups[loose] = np.flatnonzero(loose)
    if n_groups := len(set(names[~loose]) - {""}):
        say(f"taking {n_groups:,} sub-folders as groups: each stays on one side of every split.")
    if n_mixed := len(set(labels[loose & (names != "")])):
        say(
            f"{n_mixed:,} class(es) have fewer than {_FEWEST_GROUPS} sub-folders, too few to hold "
            "one out. If a sub-folder's images show one specimen, the scores will be too high."
        )
    return groups


def read_folder(folder: Path) -> Inputs:
    """List a folder with a sub-folder for each class."""
    data = load_image_folder(folder, named=True)
    if data.ignored:
        say(
            f"ignoring {len(data.ignored):,} file(s) that are no images, or are in no class or "
            f"in an unused split, such as {data.ignored[0]}"
        )
    test = None
    if has_test_classes(folder):
        test = load_image_folder(folder, subset="test", return_X_y=True)
    return Inputs(data.data, data.target, folder_groups(data.groups, data.target), test=test)


def _are_measurements(labels: Array) -> bool:
    """Tell numbers, of which most occur once, from the names of classes."""
    names = np.unique(labels)
    numeric = all(
        name.strip("+-").replace(",", ".").replace(".", "", 1).isdecimal() for name in names
    )
    return numeric and len(names) > max(_FEWEST_MEASUREMENTS, len(labels) / 2)


def read_table(path: Path, targets: list[str], regression: bool, **columns: Any) -> Inputs:
    """Read a table, less its rows of weight 0, and check every image's header."""
    data = load_image_table(path, targets, regression=regression, **columns)
    if not regression and data.target.ndim == 1 and _are_measurements(data.target):
        raise ValueError(f"{data.target_names[0]} holds numbers, not classes. Add --regression.")
    kept = np.flatnonzero(check_weights(data.sample_weight, len(data.data)))
    for file, row in zip(data.data[kept], data.rows[kept], strict=True):
        try:
            image_sizes([file])
        except DataError as error:
            raise DataError(f"{path}, row {row}: {error}") from None
    arrays = (data.data, data.target, data.groups, data.sample_weight)
    paths, y, groups, weights = (None if array is None else array[kept] for array in arrays)
    named = data.target_names if regression or data.target.ndim > 1 else None
    return Inputs(paths, y, groups, weights, None, named, data.rows[kept])
