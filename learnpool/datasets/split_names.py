"""Telling folders that are the splits of a data set from folders that are its classes."""

import re
from pathlib import Path

from learnpool.errors import DataError

# Training; then the parts to score on, the best first; then parts that are never labelled.
_ROLES = (
    "train|training|trainval",
    "test|testing",
    "val|valid|validation|validate|eval|evaluation|dev|holdout",
    "pred|predict|prediction|inference|unlabell?ed",
)
_TRAIN, _UNLABELLED = 0, len(_ROLES) - 1
_FILLER = "(?:data|dataset|set|image|img|split)?s?"


def _parse(name: str) -> tuple[int, list[str]] | None:
    """Return the role that a word of a name gives it, and the other words that mean something."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)]
    for role, pattern in enumerate(_ROLES):
        rest = [word for word in words if not re.fullmatch(f"(?:{pattern}){_FILLER}", word)]
        if rest != words and "trains" not in words:
            return role, [word for word in rest if not re.fullmatch(_FILLER, word)]
    return None


def choose_splits(nested: dict[Path, bool]) -> list[Path]:
    """Return the training folder and then those to score on, or nothing if these are classes.

    ``nested`` tells, for each folder of images, whether it has sub-folders of images. As ``train``
    and ``test tube`` may be classes, it takes two of three signs to make splits: every name has a
    role, two names differ in their role alone, and the training folder has sub-folders.
    """
    parsed = {path: found for path in nested if (found := _parse(path.name))}
    if not parsed:
        return []
    first, *others = sorted(parsed, key=lambda path: (parsed[path][0], len(path.name), path))
    role, rest = parsed[first]
    others = [path for path in others if parsed[path][0] != role]
    if len(nested) == 1 and role == _TRAIN:
        return [first]
    signs = (len(parsed) == len(nested), any(parsed[p][1] == rest for p in others), nested[first])
    if not others or sum(signs) < 2:
        return []
    if role != _TRAIN:
        raise DataError(f"{first.parent} holds splits such as {first.name}, but none for training.")
    return [first, *(path for path in others if parsed[path][0] != _UNLABELLED)]
