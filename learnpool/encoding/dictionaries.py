"""Ways to learn atoms from whitened patches."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from learnpool.backends import Array, Backend, spans
from learnpool.validation import check_count


class Dictionary(ABC):
    """A way to learn atoms."""

    @abstractmethod
    def learn(
        self, backend: Backend, patches: Array, n_atoms: int, rng: np.random.Generator
    ) -> Array:
        """Return float32 atoms (n_atoms, length) for whitened ``patches`` (n, length)."""


def _random_patches(backend: Backend, patches: Array, n: int, rng: np.random.Generator) -> Array:
    return patches[backend.asarray(rng.choice(len(patches), n, replace=n > len(patches)))]


def _blocks(backend: Backend, patches: Array, n_atoms: int) -> list[slice]:
    return spans(len(patches), max(512, backend.block_bytes // (4 * n_atoms)))


@dataclass(frozen=True)
class KMeans(Dictionary):
    """Lloyd's algorithm. An atom that loses all its patches restarts as a random patch."""

    n_iter: int = 12

    def learn(
        self, backend: Backend, patches: Array, n_atoms: int, rng: np.random.Generator
    ) -> Array:
        check_count("n_iter", self.n_iter)
        xp = backend.xp
        # Short random atoms first divide the patches by direction. Atoms that start as patches
        # leave most of a whitened sample to the few that lie near the origin.
        atoms = backend.asarray(0.1 * rng.standard_normal((n_atoms, patches.shape[1])), np.float32)
        ones = xp.ones(len(patches), np.float32)
        for _ in range(self.n_iter):
            labels = self._nearest(backend, patches, atoms)
            sums = backend.sum_by_label(patches, labels, ones, n_atoms)
            counts = backend.sum_by_label(ones[:, None], labels, ones, n_atoms)
            spares = _random_patches(backend, patches, n_atoms, rng)
            atoms = xp.where(counts > 0, sums / xp.maximum(counts, 1), spares)
        return atoms

    @staticmethod
    def _nearest(backend: Backend, patches: Array, atoms: Array) -> Array:
        half_norms = (atoms * atoms).sum(axis=1) / 2

        def assign(block: slice) -> Array:
            closeness = patches[block] @ atoms.T
            closeness -= half_norms
            return closeness.argmax(axis=1)

        return backend.xp.concatenate(backend.map(assign, _blocks(backend, patches, len(atoms))))


DICTIONARIES: dict[str, type[Dictionary]] = {"kmeans": KMeans}
