"""Augmentation of stored codes: each pass sees every image in another variation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from learnpool.backends import Array, Backend, Codes, Pairing
from learnpool.storage import CodeStore

Orientations = tuple[tuple[bool, int], ...]
"""Whether each is flipped, and its quarter turns."""
UPRIGHT: Orientations = ((False, 0),)


@dataclass(frozen=True)
class Variations:
    """The ways in which an image's codes may vary.

    The store holds ``n_views`` encodings of every image, one whole set after another.
    """

    n_views: int = 1
    mirror: bool = False
    pairing: Pairing | None = None
    """How mirroring permutes channels. Without one, the mirror images are the odd views."""
    shift: tuple[int, int] = (0, 0)
    """The most rows and columns by which a map moves."""
    mask: float = 0.0
    """The side of a blanked box, as a share of the map's."""
    orientations: Orientations = UPRIGHT
    """Those of the first views."""

    def _moves(self, n: int, grid: tuple[int, ...], rng: np.random.Generator) -> Array:
        mirrored = rng.integers(2, size=(n, 1)) * bool(self.mirror and self.pairing)
        shifts = rng.integers(np.negative(self.shift), self.shift, (n, 2), endpoint=True)
        box = (self.mask * np.array(grid) + rng.random((n, 2))).astype(int)
        corner = rng.integers(-(box // 2), grid - box // 2)
        return np.hstack([mirrored, shifts, corner, corner + box]).astype(np.int64)

    def _moved(
        self, backend: Backend, codes: Codes, grid: tuple[int, ...], moves: Array, blank: Array
    ) -> Codes:
        data = backend.rearrange(codes, grid, moves, self.pairing or Pairing(), blank)
        return replace(codes, data=data, rows=backend.first_rows(len(data)))

    def varied(
        self,
        backend: Backend,
        store: CodeStore,
        rows: Array,
        parts: list[slice],
        blank: Array,
        rng: np.random.Generator,
    ) -> Iterator[Codes]:
        """Yield ``store.batches``, each image in a random variation. A mask shows ``blank``."""
        grid, n_images = store.map_shape[:2], store.table.shape[0] // self.n_views
        # Neighbours share a view, so that they stay neighbours on a disk.
        views = rng.integers(self.n_views, size=n_images // 16 + 1)[rows // 16]
        batches = store.batches(backend, rows + n_images * views, parts)
        if not (self.pairing or any(self.shift) or self.mask):
            return batches
        moves = backend.asarray(self._moves(len(rows), grid, rng))
        return (
            self._moved(backend, codes, grid, moves[part], blank)
            for part, codes in zip(parts, batches, strict=True)
        )

    def averaged(
        self, backend: Backend, store: CodeStore, rows: Array, parts: list[slice]
    ) -> Iterator[list[Codes]]:
        """Yield what prediction averages over: a part's codes in every orientation."""
        n_images, grid = store.table.shape[0] // self.n_views, store.map_shape[:2]
        views = range(len(self.orientations) * (2 if self.mirror and not self.pairing else 1))
        for each in zip(
            *(store.batches(backend, rows + n_images * v, parts) for v in views), strict=True
        ):
            yield [both for codes in each for both in self.with_mirrors(backend, codes, grid)]

    def with_mirrors(
        self, backend: Backend, codes: Codes, grid: tuple[int, ...]
    ) -> tuple[Codes, ...]:
        """Return the codes, and those of the mirror images if a pairing gives them."""
        if not self.pairing:
            return (codes,)
        moves = backend.xp.zeros((len(codes.rows), 7), np.int64)
        moves[:, 0] = 1
        return codes, self._moved(backend, codes, grid, moves, codes.data[0, 0])
