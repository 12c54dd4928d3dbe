"""Ways to turn whitened patches into codes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from learnpool._utils.validation import check_choice, check_count, check_number
from learnpool.backends import Array, Backend

Prepool = Callable[[Array, Array, int, int, Array], None]
"""Takes whitened patches (n, rows, cols, length), their products with the atoms, which it may
overwrite, and the other arguments of ``Backend.prepool``."""

_MOST_SWEEPS = 500


class Encoding:
    """A way to encode patches. Channel ``c`` belongs to atom ``c % n_atoms``.

    A subclass defines ``encode``. The built-in ones fuse it with pre-pooling in ``prepare``.
    """

    channels_per_atom = 1
    unit_atoms = False
    """Whether learned atoms are scaled to unit length for this encoding."""
    reads_patches = True
    """If not, the products are passed in their place, which spares whitening them."""
    bears_rounding = False
    """Whether codes change smoothly with the products, so that tensor cores may compute those."""

    def encode(self, xp: Any, patches: Array, products: Array, atoms: Array) -> Array:
        """Return codes (n, channels) of whitened ``patches`` (n, length).

        ``products`` is ``patches @ atoms.T``, and ``xp`` is NumPy or CuPy.
        """
        raise NotImplementedError(f"{type(self).__name__} must define encode.")

    def prepare(self, backend: Backend, atoms: Array) -> Prepool:
        """Return a function that encodes patches and adds their codes to the pre-pooling bins."""

        def prepool(
            patches: Array, products: Array, first_row: int, n_rows: int, out: Array
        ) -> None:
            codes = self.encode(backend.xp, _flat(patches), _flat(products), atoms)
            if codes.shape != (len(_flat(patches)), out.shape[3]):
                raise ValueError(
                    f"{type(self).__name__}.encode must return (n, {out.shape[3]}) codes, got "
                    f"{codes.shape}. Set channels_per_atom for more than one channel an atom."
                )
            codes = backend.asarray(codes, np.float32).reshape(*patches.shape[:3], -1)
            if not np.isfinite(float(codes.sum())):
                raise ValueError(f"{type(self).__name__}.encode gave codes that are not finite.")
            backend.prepool(codes, first_row, n_rows, out)

        return prepool


def _flat(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


@dataclass(frozen=True)
class Triangle(Encoding):
    """``max(0, mean(z) - z_k)``, where ``z`` are the distances from the patch to the atoms."""

    bears_rounding = True

    def prepare(self, backend: Backend, atoms: Array) -> Prepool:
        norms = (atoms * atoms).sum(axis=1)
        return lambda patches, products, *bins: backend.prepool_triangle(
            products, patches, norms, *bins
        )


@dataclass(frozen=True)
class Hard(Encoding):
    """1 for the nearest atom, and 0 for the others."""

    reads_patches = False

    def prepare(self, backend: Backend, atoms: Array) -> Prepool:
        half_norms = (atoms * atoms).sum(axis=1) / 2
        return lambda _, products, *bins: backend.prepool_labels(
            backend.nearest(products, half_norms), *bins
        )


@dataclass(frozen=True)
class SoftThreshold(Encoding):
    """``max(0, d.x - threshold)`` for every atom ``d``, and then ``max(0, -d.x - threshold)``."""

    threshold: float = 0.25
    channels_per_atom = 2
    bears_rounding = True
    unit_atoms = True
    reads_patches = False

    def __post_init__(self) -> None:
        check_number("threshold", self.threshold)

    def prepare(self, backend: Backend, atoms: Array) -> Prepool:
        return lambda _, products, *bins: backend.prepool_rectified(
            products, float(self.threshold), 1, *bins
        )


@dataclass(frozen=True)
class Rectified(Encoding):
    """``max(0, d.x - threshold)^power`` for every atom ``d``, with a power of 1, 2 or 4.

    Summed and then rooted, a high power acts as a soft maximum.
    """

    threshold: float = 1.0
    power: int = 2
    bears_rounding = True
    unit_atoms = True
    reads_patches = False

    def __post_init__(self) -> None:
        check_number("threshold", self.threshold)
        check_choice("power", self.power, (1, 2, 4))

    def prepare(self, backend: Backend, atoms: Array) -> Prepool:
        return lambda _, products, *bins: backend.prepool_rectified(
            products, float(self.threshold), int(self.power), *bins
        )


class SparseEncoding(Encoding, ABC):
    """Signed codes ``s`` for which ``s @ atoms`` is near the patch, split by sign."""

    channels_per_atom = 2
    unit_atoms = True
    reads_patches = False

    @abstractmethod
    def solve(self, backend: Backend, products: Array, gram: Array) -> Array:
        """Return the codes (n, atoms), given ``patches @ atoms.T`` and ``atoms @ atoms.T``."""

    def prepare(self, backend: Backend, atoms: Array) -> Prepool:
        gram = backend.matmul(atoms, atoms.T)

        def prepool(_: Array, products: Array, first_row: int, n_rows: int, out: Array) -> None:
            codes = self.solve(backend, _flat(products), gram).reshape(products.shape)
            backend.prepool_rectified(codes, 0.0, 1, first_row, n_rows, out)

        return prepool


@dataclass(frozen=True)
class OMP(SparseEncoding):
    """Orthogonal matching pursuit, with at most ``n_nonzero`` atoms a patch."""

    n_nonzero: int = 5

    def __post_init__(self) -> None:
        check_count("n_nonzero", self.n_nonzero)

    def solve(self, backend: Backend, products: Array, gram: Array) -> Array:
        return backend.matching_pursuit(products, gram, min(int(self.n_nonzero), len(gram)))


@dataclass(frozen=True)
class Lasso(SparseEncoding):
    """Minimises ``|x - s @ atoms|^2 + strength * |s|_1``, until no code moves by ``tolerance``."""

    strength: float = 1.0
    tolerance: float = 0.02

    def __post_init__(self) -> None:
        check_number("strength", self.strength)
        check_number("tolerance", self.tolerance)

    def solve(self, backend: Backend, products: Array, gram: Array) -> Array:
        return backend.lasso(products, gram, self.strength / 2, float(self.tolerance), _MOST_SWEEPS)


ENCODINGS: dict[str, type[Encoding]] = {
    "triangle": Triangle,
    "hard": Hard,
    "threshold": SoftThreshold,
    "rectified": Rectified,
    "omp": OMP,
    "lasso": Lasso,
}
