"""Ways to turn whitened patches into codes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from learnpool.backends import Array, Backend

Prepool = Callable[[Array, Array, int, int, Array], None]
"""Takes whitened patches (n, rows, cols, length), their products with the atoms, and the other
arguments of ``Backend.prepool``."""


class Encoding(ABC):
    """A way to encode patches. Channel ``c`` belongs to atom ``c % n_atoms``."""

    channels_per_atom = 1

    @abstractmethod
    def prepare(self, backend: Backend, atoms: Array) -> Prepool:
        """Return a function that encodes patches and adds their codes to the pre-pooling bins."""


@dataclass(frozen=True)
class Triangle(Encoding):
    """``max(0, mean(z) - z_k)``, where ``z`` are the distances from the patch to the atoms."""

    def prepare(self, backend: Backend, atoms: Array) -> Prepool:
        norms = (atoms * atoms).sum(axis=1)

        def prepool(
            patches: Array, products: Array, first_row: int, n_rows: int, out: Array
        ) -> None:
            backend.prepool_triangle(products, patches, norms, first_row, n_rows, out)

        return prepool


ENCODINGS: dict[str, type[Encoding]] = {"triangle": Triangle}
