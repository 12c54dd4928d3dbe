"""The released detectors: two root filters each, in nested text files."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from learnpool.backends import Array
from learnpool.encoding.object_bank.hog import N_FEATURES
from learnpool.errors import DataError

RELEASE = "http://vision.stanford.edu/projects/objectbank/"
N_COMPONENTS = 2

_LARGEST_SIDE = 64
_ENTRY = re.compile(r"\b(w|rootindex|offsetindex|maxsize)\[([\d, ]+)\] = \[([^\]]*)\]")


@dataclass(frozen=True, eq=False)
class Detectors:
    """Filters in the order detector, component.

    ``weights`` holds them one after another, each as (rows, cols, 31). ``shapes`` are their rows
    and columns, and ``padding`` the cells of zeros around the maps that they see.
    """

    weights: Array
    shapes: Array
    padding: Array
    offsets: Array
    names: list[str]

    def check(self) -> None:
        """Refuse arrays that do not fit one another, before a kernel reads them."""
        n = N_COMPONENTS * len(self.names)
        sides = np.concatenate([self.shapes, self.padding])
        if not (
            (self.shapes.shape, self.padding.shape, self.offsets.shape) == ((n, 2), (n, 2), (n,))
            and sides.dtype.kind == "i"
            and 0 < sides.min() <= sides.max() <= _LARGEST_SIDE
            and (self.shapes <= 2 * self.padding).all()
            and self.weights.shape == (N_FEATURES * self.shapes.prod(axis=1).sum(),)
        ):
            raise ValueError("The detectors' arrays do not fit one another.")


def _components(text: str) -> list[tuple[Array, float, Array]]:
    """Return each component's filter, offset and padding."""
    found: dict[str, list[Array]] = {}
    for name, sides, numbers in _ENTRY.findall(text):
        shape = [int(side) for side in sides.split(",")]
        array = np.array(numbers.split(","), np.float32).reshape(shape, order="F")
        found.setdefault("filter" if len(shape) == 3 else name, []).append(array)
    padding = np.ceil(found["maxsize"][0][0] / 2 + 1).astype(np.int64)
    components = [
        (found["filter"][int(root.item()) - 1], found["w"][int(offset.item()) - 1].item(), padding)
        for root, offset in zip(found["rootindex"], found["offsetindex"], strict=True)
    ]
    if [weights.shape[2] for weights, _, _ in components] != [N_FEATURES] * N_COMPONENTS:
        raise ValueError(f"it must have {N_COMPONENTS} components of {N_FEATURES} features")
    return components


def _lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
    return [line.strip() for line in lines if line.strip()]


def read_detectors(folder: Path) -> Detectors:
    """Read the release's folder, or its ``models``, in the order of its ``ModelList``."""
    root = folder if (folder / "models").is_dir() or folder.name != "models" else folder.parent
    files = [root / "models" / PurePosixPath(line).name for line in _lines(root / "ModelList")]
    if not files:
        raise DataError(
            f"{folder} does not hold Object Bank's ModelList and models. Get the C++ release from "
            f"{RELEASE} and name its folder."
        )
    titles = dict(line.split("-", 1) for line in _lines(root / "objectlist.txt") if "-" in line)
    components = []
    for file in files:
        try:
            components += _components(file.read_text(encoding="utf-8"))
        except (LookupError, OSError, ValueError) as error:
            raise DataError(f"Cannot read the detector {file}: {error!r}.") from error
    filters, offsets, padding = zip(*components, strict=True)
    numbers = [file.name.partition("_")[0] for file in files]
    return Detectors(
        np.concatenate([weights.reshape(-1) for weights in filters]),
        np.array([weights.shape[:2] for weights in filters], np.int64),
        np.array(padding),
        np.array(offsets, np.float32),
        [titles.get(number, number) for number in numbers],
    )
