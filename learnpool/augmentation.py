"""Augmentation: what users ask for, and how it is divided between images and stored codes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from learnpool.backends import Array, Pairing, namespace
from learnpool.training.variations import Variations
from learnpool.validation import check_choice, check_count, check_number

_USUAL_SHIFT = 0.1
# Steps along two irrational slopes spread any number of views evenly over the shifts.
_SLOPES = np.array([0.7548776662, 0.5698402910])


class View(NamedTuple):
    """An image moved ``down`` and ``right`` by some pixels, and perhaps mirrored."""

    down: int = 0
    right: int = 0
    mirrored: bool = False

    def __call__(self, images: Array) -> Array:
        if self == View():
            return images
        xp = namespace(images)
        for axis, shift in ((1, self.down), (2, self.right)):
            lines = np.pad(np.arange(images.shape[axis]), abs(shift), "reflect")
            lines = lines[abs(shift) - shift :][: images.shape[axis]]
            lines = lines[::-1] if self.mirrored and axis == 2 else lines
            images = images.take(xp.asarray(lines), axis=axis)
        return images


@dataclass(frozen=True)
class Augmentation:
    """How training images vary from pass to pass.

    Parameters
    ----------
    mirror : bool
        Mirror left and right, and average each prediction with that of the mirror image.
    shift : float
        Move the maps by whole cells, up to this share of each side. That costs nothing.
    n_views : int
        Encode every image this many times, at shifts smaller than a cell. Each takes the time and
        the memory of the first.
    mask : float
        Blank a random box, whose sides are this share of the map's.
    """

    mirror: bool = False
    shift: float = 0.0
    n_views: int = 1
    mask: float = 0.0

    def __post_init__(self) -> None:
        check_choice("mirror", self.mirror, (True, False))
        check_count("n_views", self.n_views)
        check_number("shift", self.shift, below=1)
        check_number("mask", self.mask, below=1)

    @classmethod
    def of(cls, augment: Any) -> "Augmentation":
        """Read ``ImageClassifier``'s ``augment``."""
        if isinstance(augment, cls):
            return augment
        names = [] if augment is None else [augment] if isinstance(augment, str) else augment
        if not isinstance(names, list | tuple) or not all(n in ("mirror", "shift") for n in names):
            raise ValueError(
                "augment must be None, 'mirror', 'shift', a list of those or an Augmentation, got "
                f"{augment!r}."
            )
        return cls(mirror="mirror" in names, shift=_USUAL_SHIFT * ("shift" in names))

    def n_encodings(self, pairing: Pairing | None) -> int:
        """Return how many times an image is encoded."""
        return self.n_views * (2 if self.mirror and not pairing else 1)

    def plan(
        self, image_shape: tuple[int, ...], map_shape: tuple[int, ...], pairing: Pairing | None
    ) -> tuple[list[View], Variations]:
        """Return the views to encode, and what training does to their codes."""
        cell = np.array(image_shape[:2] or (0, 0)) / map_shape[:2]
        phases = (np.arange(self.n_views)[:, None] * _SLOPES + 0.5) % 1 - 0.5
        shifts = np.rint(phases * np.maximum(cell, 3)).astype(int).tolist()
        sides = (False, True)[: self.n_encodings(pairing) // self.n_views]
        views = [View(down, right, mirrored) for down, right in shifts for mirrored in sides]
        rows, cols = (int(np.ceil(self.shift * side - 0.2)) for side in map_shape[:2])
        return views, Variations(len(views), self.mirror, pairing, (rows, cols), self.mask)
