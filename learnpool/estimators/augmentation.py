"""Augmentation: what users ask for, and how it is divided between images and stored codes."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from learnpool import tuning
from learnpool._utils.validation import check_choice, check_count, check_number
from learnpool.backends import Array, Pairing, namespace
from learnpool.training.variations import Orientations, Variations

_SWITCHES = ("mirror", "flip", "turn")
_USUAL_SHIFT = 0.1
# Steps along irrational slopes spread any number of views evenly over shifts and aspects.
_SLOPES = np.array([0.8191725134, 0.6710436067, 0.5497004779])
_LOBES = 3


@lru_cache(maxsize=64)
def _resampling(side: int, zoom: float, shift: float) -> Array:
    """Return the matrix that moves a line by Lanczos' filter. A blur would change the codes."""
    sources = (np.arange(side) - (side - 1) / 2 - shift) / zoom + (side - 1) / 2
    taps = np.floor(sources).astype(int)[:, None] + np.arange(1 - _LOBES, _LOBES + 1)
    weights = np.sinc(taps - sources[:, None]) * np.sinc((taps - sources[:, None]) / _LOBES)
    margin = np.abs(taps).max()
    reflected = np.pad(np.arange(side), margin, "reflect")[taps + margin]
    matrix = np.zeros((side, side), np.float32)
    np.add.at(matrix, (np.arange(side)[:, None], reflected), weights / weights.sum(1)[:, None])
    return matrix


class View(NamedTuple):
    """An image zoomed and moved by some pixels, each down and across, and then reoriented."""

    shift: tuple[float, ...] = (0, 0)
    zoom: tuple[float, ...] = (1, 1)
    mirrored: bool = False
    flipped: bool = False
    turns: int = 0

    def oriented(self, orientations: Orientations, mirror: bool) -> list["View"]:
        """Return this view in each orientation, followed by any mirror image of it."""
        return [
            self._replace(mirrored=mirrored, flipped=flipped, turns=turns)
            for flipped, turns in orientations
            for mirrored in (False, True)[: 1 + mirror]
        ]

    def restored(self, images: Array) -> Array:
        """Undo the change of orientation."""
        return np.rot90(self._reflected(images), -self.turns, (1, 2))

    def _reflected(self, images: Array) -> Array:
        images = images[:, ::-1] if self.flipped else images
        return images[:, :, ::-1] if self.mirrored else images

    def __call__(self, images: Array) -> Array:
        if (self.shift, self.zoom) != ((0, 0), (1, 1)):
            xp, (n, height, width) = namespace(images), images.shape[:3]
            settings = zip((height, width), self.zoom, self.shift, strict=True)
            down, across = (xp.asarray(_resampling(*each)) for each in settings)
            lines = (down @ images.reshape(n, height, -1)).reshape(n, height, width, -1)
            columns = lines.swapaxes(1, 2).reshape(n, width, -1)
            moved = (across @ columns).reshape(n, width, height, -1).swapaxes(1, 2)
            images = moved.reshape(images.shape)
        for _ in range(self.turns):
            images = images.swapaxes(1, 2)[:, ::-1]
        return self._reflected(images)


@dataclass(frozen=True)
class Augmentation:
    """How training images vary from pass to pass.

    Parameters
    ----------
    mirror : bool
        Mirror left and right, and average each prediction with that of the mirror image.
    shift : float
        Move the maps by whole cells, up to this share of each side. That costs nothing.
    n_views : int or "auto"
        Encode every image this many times, at shifts within a cell. Each takes the time and the
        memory of the first. "auto" aims at 200,000 encodings in all, with 2 to 32 views.
    zoom : float
        The views after the first are enlarged by up to about this share, or shrunk a little less.
    mask : float
        Blank a random box, whose sides are this share of the map's.
    flip, turn : bool
        Flip top and bottom, or turn square images by quarters, where no side is up. Each
        orientation is encoded, and predictions are averaged over them.
    """

    mirror: bool = False
    shift: float = 0.0
    n_views: Any = 1
    zoom: float = 0.0
    mask: float = 0.0
    flip: bool = False
    turn: bool = False

    def __post_init__(self) -> None:
        for name in _SWITCHES:
            check_choice(name, getattr(self, name), (True, False))
        check_count("n_views, unless 'auto',", 1 if self.n_views == "auto" else self.n_views)
        check_number("shift", self.shift, below=1)
        check_number("mask", self.mask, below=1)
        check_number("zoom", self.zoom, below=1)
        if self.zoom and self.n_views == 1:
            raise ValueError(
                "zoom applies to the views after the first, so n_views must be above 1."
            )

    @classmethod
    def of(cls, augment: Any) -> "Augmentation":
        """Read ``ImageClassifier``'s ``augment``."""
        if isinstance(augment, cls):
            return augment
        names = [] if augment is None else [augment] if isinstance(augment, str) else augment
        if not isinstance(names, list | tuple) or not all(
            n in (*_SWITCHES, "shift") for n in names
        ):
            raise ValueError(
                "augment must be None, 'mirror', 'flip', 'turn', 'shift', a list of those or an "
                f"Augmentation, got {augment!r}."
            )
        switches = {name: name in names for name in _SWITCHES}
        return cls(shift=_USUAL_SHIFT * ("shift" in names), **switches)

    def check(self, image_shape: tuple[int, ...]) -> None:
        """Refuse images that would change their shape."""
        if self.turn and len(set(image_shape[:2])) > 1:
            raise ValueError(
                f"Quarter turns need square images, but these are {image_shape[0]} high and "
                f"{image_shape[1]} wide. Give files a square image_size, or mirror and flip."
            )

    @property
    def orientations(self) -> Orientations:
        """Those besides mirroring."""
        return tuple(product((False, True)[: 1 + self.flip], range(4 if self.turn else 1)))

    def settled(self, n_images: int) -> "Augmentation":
        """Return a copy whose ``n_views`` is a number, and which has no orientation twice."""
        # A flip is a mirror image that is turned twice.
        plain = replace(self, mirror=True, flip=False) if self.flip and self.turn else self
        n_turned = n_images * len(plain.orientations)
        usual = int(np.clip(tuning.AUTOMATIC_ENCODINGS // n_turned, *tuning.AUTOMATIC_VIEWS))
        return replace(plain, n_views=usual) if self.n_views == "auto" else plain

    def n_encodings(self, pairing: Pairing | None) -> int:
        """Return how many times an image is encoded."""
        return self.n_views * len(self.orientations) * (2 if self.mirror and not pairing else 1)

    def plan(
        self, image_shape: tuple[int, ...], map_shape: tuple[int, ...], pairing: Pairing | None
    ) -> tuple[list[View], Variations]:
        """Return the views to encode, and what training does to their codes."""
        cell = np.maximum(np.array(image_shape[:2] or (0, 0)) / map_shape[:2], 3)
        moves = [View()]
        for index, size in enumerate(np.linspace(1, -0.6, self.n_views - 1), start=1):
            *phases, aspect = (index * _SLOPES + 0.5) % 1 - 0.5
            zoom = np.exp(self.zoom * (size + 0.8 * aspect * np.array([1, -1])))
            shift = cell * phases if self.zoom else np.rint(cell * phases)
            moves.append(View(tuple(shift.tolist()), tuple(zoom.tolist())))
        mirror, orientations = self.mirror and not pairing, self.orientations
        views = [view for move in moves for view in move.oriented(orientations, mirror)]
        rows, cols = (int(np.ceil(self.shift * side - 0.2)) for side in map_shape[:2])
        return views, Variations(
            len(views), self.mirror, pairing, (rows, cols), self.mask, orientations
        )
