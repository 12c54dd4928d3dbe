"""Encoding images block by block into a store, so that their maps are never all in memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from learnpool._utils.progress import Advance
from learnpool._utils.validation import check_maps
from learnpool.backends import Array, Backend, Pairing, spans
from learnpool.encoding import PatchEncoder
from learnpool.estimators.augmentation import View
from learnpool.storage import CodeScale, CodeStore, Table
from learnpool.storage.codes import CodeReader

Result = TypeVar("Result")

_FOREIGN_BLOCK_BYTES = 1 << 25
_AS_IT_IS = View()


class MapStream:
    """The maps that a fitted encoder, ours or any other transformer, makes of checked images."""

    def __init__(self, backend: Backend, encoder: Any, images: Array) -> None:
        self._backend, self._images = backend, images
        self._threaded = type(encoder) is PatchEncoder
        if self._threaded:
            self._encode, self._block_size = encoder.block_encoder(backend)
            self.map_shape = encoder.map_shape_
        else:
            self._encode = lambda block: backend.asarray(
                check_maps(encoder.transform(block)), np.float32
            )
            self.map_shape = self._encode(images[:1]).shape[1:]
            self._block_size = int(
                np.clip(_FOREIGN_BLOCK_BYTES // (4 * math.prod(self.map_shape)), 1, 256)
            )

    def map(
        self,
        function: Callable[[slice, Array], Result],
        order: Array,
        start: int = 0,
        view: View = _AS_IT_IS,
    ) -> list[Result]:
        """Return ``function(block, maps)`` for blocks of the images ``order[start:]``."""

        def run(block: slice) -> Result:
            maps = self._encode(view(self._images[order[block]]))
            if maps.shape != (block.stop - block.start, *self.map_shape):
                raise ValueError(
                    f"The encoder must give one map of shape {self.map_shape} for each image, but "
                    f"gave {maps.shape} for {block.stop - block.start}."
                )
            return function(block, maps)

        blocks = spans(len(order), self._block_size, start)
        return self._backend.map(run, blocks) if self._threaded else [run(b) for b in blocks]

    def write(
        self,
        table: Table,
        scale: CodeScale,
        order: Array,
        views: Sequence[View],
        advance: Advance,
        sample: Array = None,
    ) -> CodeStore:
        """Store each view of the images ``order`` in turn. The first maps may be a ``sample``."""
        reader = CodeReader(self._backend, scale)
        for index, view in enumerate(views):

            def write(block: slice, maps: Array, first: int = index * len(order)) -> None:
                table.write(first + block.start, reader.compact(maps))
                advance(len(maps))

            n_done = 0 if index or sample is None else len(sample)
            if n_done:
                write(slice(0, n_done), sample)
            self.map(write, order, n_done, view)
        return CodeStore(table, scale, compact=True)

    def fill(
        self,
        table: Table,
        order: Array,
        n_train: int,
        views: Sequence[View],
        pairing: Pairing | None,
        advance: Advance,
    ) -> CodeStore:
        """``write``, on a scale from the first ``n_train`` that paired channels share."""
        n_sample = min(n_train, CodeScale.sample_size(self.map_shape))
        sample = self._backend.xp.concatenate(self.map(lambda _, maps: maps, order[:n_sample]))
        partners = pairing.partners(self.map_shape[2]) if pairing else None
        scale = CodeScale.learn(sample, table.dtype == np.uint8, partners)
        return self.write(table, scale, order, views, advance, sample)
