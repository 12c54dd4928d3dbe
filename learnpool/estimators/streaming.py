"""Encoding images block by block into a store, so that their maps are never all in memory."""

from collections.abc import Callable, Sequence

import numpy as np

from learnpool._utils.progress import Advance
from learnpool.backends import Array, Backend, Pairing
from learnpool.encoding.base import ArrayEncoder, Encoder
from learnpool.estimators.augmentation import View
from learnpool.storage import CodeScale, Table
from learnpool.storage.codes import CodeReader

_AS_IT_IS = View()


class MapStream:
    """The maps that a fitted encoder makes of checked images."""

    def __init__(self, backend: Backend, encoder: Encoder, images: Array) -> None:
        self._backend, self._images = backend, images
        self._encoder = encoder.block_encoder(backend, images)
        self._reads_device = isinstance(encoder, ArrayEncoder)
        self.map_shape = self._encoder.map_shape

    def map[Result](
        self,
        function: Callable[[slice, Array], Result],
        order: Array,
        start: int = 0,
        view: View = _AS_IT_IS,
    ) -> list[Result]:
        """Return ``function(block, maps)`` for blocks of the images ``order[start:]``."""

        def run(block: slice) -> Result:
            images = self._images[order[block]]
            if self._reads_device and view != _AS_IT_IS:
                images = self._backend.asarray(images)
            maps = self._encoder.encode(view(images))
            if maps.shape != (block.stop - block.start, *self.map_shape):
                raise ValueError(
                    f"The encoder must give one map of shape {self.map_shape} for each image, but "
                    f"gave {maps.shape} for {block.stop - block.start}."
                )
            return function(block, maps)

        return self._encoder.over_blocks(self._backend, run, len(order), start)

    def write(
        self,
        table: Table,
        scale: CodeScale,
        order: Array,
        views: Sequence[View],
        advance: Advance,
        sample: Array = None,
    ) -> None:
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

    def fill(
        self,
        table: Table,
        order: Array,
        n_train: int,
        views: Sequence[View],
        pairing: Pairing | None,
        advance: Advance,
    ) -> CodeScale:
        """``write``, on a scale from the first ``n_train`` that paired channels share."""
        n_sample = min(n_train, CodeScale.sample_size(self.map_shape))
        sample = self._backend.xp.concatenate(self.map(lambda _, maps: maps, order[:n_sample]))
        partners = pairing.partners(self.map_shape[2]) if pairing else None
        scale = CodeScale.learn(sample, table.dtype == np.uint8, partners)
        self.write(table, scale, order, views, advance, sample)
        return scale
