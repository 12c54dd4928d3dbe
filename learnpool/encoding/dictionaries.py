"""Ways to learn atoms from whitened patches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from learnpool import tuning
from learnpool._utils.validation import check_count, check_number
from learnpool.backends import Array, Backend, spans
from learnpool.encoding.encodings import Lasso


class Dictionary(ABC):
    """A way to learn atoms."""

    @abstractmethod
    def learn(
        self, backend: Backend, patches: Array, n_atoms: int, rng: np.random.Generator
    ) -> Array:
        """Return float32 atoms (n_atoms, length) for whitened ``patches`` (n, length)."""

    def learn_closed(
        self,
        backend: Backend,
        patches: Array,
        n_atoms: int,
        rng: np.random.Generator,
        mirror: Array,
    ) -> Array:
        """Return atoms whose second half is the first with its values in the order ``mirror``."""
        return _with_mirrors(backend, self.learn(backend, patches, n_atoms // 2, rng), mirror)


def _with_mirrors(backend: Backend, half: Array, mirror: Array) -> Array:
    return backend.xp.concatenate([half, half.take(mirror, axis=1)])


def unit_length(backend: Backend, atoms: Array) -> Array:
    """Scale each atom to length 1. An atom of zeros stays so."""
    return atoms / (backend.xp.sqrt((atoms * atoms).sum(axis=1, keepdims=True)) + 1e-12)


def _random_patches(backend: Backend, patches: Array, n: int, rng: np.random.Generator) -> Array:
    return patches[backend.asarray(rng.choice(len(patches), n, replace=n > len(patches)))]


def _random_directions(backend: Backend, patches: Array, n: int, rng: np.random.Generator) -> Array:
    return unit_length(
        backend, backend.asarray(rng.standard_normal((n, patches.shape[1])), np.float32)
    )


def _from_products(
    backend: Backend, patches: Array, atoms: Array, function: Callable[[Array], Array]
) -> Array:
    """Return ``function(patches @ atoms.T)``, computed block by block."""
    blocks = spans(len(patches), max(512, backend.block_bytes // (8 * len(atoms))))
    return backend.xp.concatenate(
        backend.map(lambda block: function(patches[block] @ atoms.T), blocks)
    )


@dataclass(frozen=True)
class _Iterative(Dictionary):
    """A dictionary that is refined for ``n_iter`` rounds."""

    n_iter: int = 12

    def __post_init__(self) -> None:
        check_count("n_iter", self.n_iter)


@dataclass(frozen=True)
class KMeans(_Iterative):
    """Lloyd's algorithm. An atom that loses all its patches restarts as a random patch.

    Where patches are plenty, a round is up to ``max_steps`` steps on parts of them. Four reach the
    same inertia in half the time or less, but cost about 0.2 points on CIFAR-10.
    """

    max_steps: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_steps", self.max_steps)

    def learn(
        self, backend: Backend, patches: Array, n_atoms: int, rng: np.random.Generator
    ) -> Array:
        return self.learn_closed(backend, patches, n_atoms, rng, None)

    def learn_closed(
        self,
        backend: Backend,
        patches: Array,
        n_atoms: int,
        rng: np.random.Generator,
        mirror: Array,
    ) -> Array:
        """An atom and its mirror image pool their patches."""
        xp, ones = backend.xp, backend.xp.ones(len(patches), np.float32)
        n = n_atoms if mirror is None else n_atoms // 2

        def whole(atoms: Array) -> Array:
            return atoms if mirror is None else _with_mirrors(backend, atoms, mirror)

        # Short atoms first divide the patches by direction. Atoms that start as patches leave most
        # of a whitened sample to the few that lie near the origin.
        atoms = whole(_random_directions(backend, patches, n, rng))
        plenty = math.isqrt(len(patches) // (tuning.PATCHES_AN_ATOM * n))
        n_steps, sums, counts = min(max(plenty, 1), int(self.max_steps)), 0.0, 0.0
        n_parts = n_steps**2
        for step in range(self.n_iter * n_steps):
            part = backend.asarray(patches[step % n_parts :: n_parts])
            nearest = partial(backend.nearest, half_norms=(atoms * atoms).sum(axis=1) / 2)
            labels, weights = _from_products(backend, part, atoms, nearest), ones[: len(part)]
            more = backend.sum_by_label(part, labels, weights, n_atoms)
            seen = backend.sum_by_label(weights[:, None], labels, weights, n_atoms)
            if mirror is not None:
                more, seen = more[:n] + more[n:].take(mirror, axis=1), seen[:n] + seen[n:]
            memory = 1 - 1 / min(max(tuning.STEPS_REMEMBERED * step, 1), n_parts)
            sums, counts = memory * sums + more, memory * counts + seen
            spares = _random_patches(backend, patches, n, rng)
            atoms = whole(xp.where(counts > 0.5, sums / xp.maximum(counts, 0.5), spares))
        return atoms


class OMP1(_Iterative):
    """Each patch joins the atom of its largest absolute product, weighted by that product."""

    def learn(
        self, backend: Backend, patches: Array, n_atoms: int, rng: np.random.Generator
    ) -> Array:
        xp, atoms = backend.xp, _random_directions(backend, patches, n_atoms, rng)
        for _ in range(self.n_iter):
            labels = _from_products(
                backend, patches, atoms, lambda p: xp.abs(p, out=p).argmax(axis=1)
            )
            weights = xp.einsum("nd,nd->n", patches, atoms[labels])
            sums = backend.sum_by_label(patches, labels, weights, n_atoms)
            atoms = _renewed(backend, sums, patches, rng)
        return atoms


def _renewed(backend: Backend, atoms: Array, patches: Array, rng: np.random.Generator) -> Array:
    """Return unit atoms, with random patches in place of the unused ones."""
    used = backend.xp.abs(atoms).max(axis=1, keepdims=True) > 0
    spares = _random_patches(backend, patches, len(atoms), rng)
    return unit_length(backend, backend.xp.where(used, atoms, spares))


@dataclass(frozen=True)
class SparseCoding(Dictionary):
    """Alternates ``Lasso(strength)`` codes of fresh patches with least squares for the atoms."""

    strength: float = 1.0
    n_iter: int = 20
    batch_size: int = 20_000

    def __post_init__(self) -> None:
        check_number("strength", self.strength)
        check_count("n_iter", self.n_iter)
        check_count("batch_size", self.batch_size)

    def learn(
        self, backend: Backend, patches: Array, n_atoms: int, rng: np.random.Generator
    ) -> Array:
        xp, atoms = backend.xp, OMP1(n_iter=3).learn(backend, patches, n_atoms, rng)
        for _ in range(self.n_iter):
            batch = _random_patches(backend, patches, min(self.batch_size, len(patches)), rng)
            solve = partial(
                Lasso(self.strength).solve, backend, gram=backend.matmul(atoms, atoms.T)
            )
            codes = _from_products(backend, batch, atoms, solve)
            # The ridge keeps the system regular when an atom goes unused.
            scatter = backend.matmul(codes.T, codes).astype(np.float64) + 0.01 * xp.eye(n_atoms)
            fitted = xp.linalg.solve(scatter, backend.matmul(codes.T, batch).astype(np.float64))
            atoms = _renewed(backend, backend.asarray(fitted, np.float32), patches, rng)
        return atoms


@dataclass(frozen=True)
class RandomPatches(Dictionary):
    """Whitened patches, drawn at random and scaled to unit length."""

    def learn(
        self, backend: Backend, patches: Array, n_atoms: int, rng: np.random.Generator
    ) -> Array:
        return unit_length(backend, _random_patches(backend, patches, n_atoms, rng))


DICTIONARIES: dict[str, type[Dictionary]] = {
    "kmeans": KMeans,
    "omp1": OMP1,
    "sparse": SparseCoding,
    "random": RandomPatches,
}
