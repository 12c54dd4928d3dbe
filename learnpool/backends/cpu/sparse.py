"""CPU kernels for sparse codes. They need only products with the atoms, and the Gram matrix."""

import numpy as np

from learnpool.backends.base import LEAST_PIVOT, Array
from learnpool.backends.cpu.encoding import first_index
from learnpool.backends.cpu.jit import inlined, kernel


@inlined
def _subtract_row(target: Array, factor: float, matrix: Array, row: int) -> None:
    for k in range(len(target)):
        target[k] -= factor * matrix[np.uint64(row), k]


@kernel
def lasso(
    products: Array, gram: Array, threshold: float, tolerance: float, max_sweeps: int, out: Array
) -> None:
    n_atoms, level = len(gram), np.float32(threshold)
    norms = np.diag(gram).copy()
    inverses = np.float32(1) / np.maximum(norms, np.float32(LEAST_PIVOT))
    residual, active = np.empty(n_atoms, np.float32), np.empty(n_atoms + 1, np.uint64)
    for i in range(len(products)):
        code = out[i]
        for k in range(n_atoms):
            residual[k], code[k] = products[i, k], 0
        for _ in range(max_sweeps):
            # Listing the atoms that can move takes no branch, and most cannot.
            n_active = 0
            for k in range(n_atoms):
                active[np.uint64(n_active)] = k
                n_active += (code[k] != 0) | (abs(residual[k]) > level)
            largest = np.float32(0)
            for a in range(n_active):
                k = active[a]
                pull = residual[k] + norms[k] * code[k]
                value = np.copysign(max(abs(pull) - level, np.float32(0)), pull) * inverses[k]
                change, code[k] = value - code[k], value
                if change:
                    _subtract_row(residual, change, gram, k)
                    largest = max(largest, abs(change))
            if largest <= tolerance:
                break


@kernel
def matching_pursuit(products: Array, gram: Array, n_nonzero: int, out: Array) -> None:
    """Row ``j`` of ``basis`` holds the atoms' products with the j-th orthonormalised choice."""
    n_atoms = len(gram)
    inverse_norms = np.float32(1) / np.sqrt(np.maximum(np.diag(gram), np.float32(LEAST_PIVOT)))
    basis, chosen = np.empty((n_nonzero, n_atoms), np.float32), np.empty(n_nonzero, np.int64)
    residual, scores = np.empty(n_atoms, np.float32), np.empty(n_atoms, np.float32)
    steps = np.empty(n_nonzero, np.float32)
    # Floats without a sign sort as their bits do, and integer reductions vectorise.
    ranks = scores.view(np.int32)
    for i in range(len(products)):
        for k in range(n_atoms):
            residual[k], out[i, k] = products[i, k], 0
        n_chosen = 0
        for j in range(n_nonzero):
            for k in range(n_atoms):
                scores[k] = abs(residual[k]) * inverse_norms[k]
            top = np.int32(0)
            for k in range(n_atoms):
                top = max(top, ranks[k])
            best = first_index(ranks, top)
            row = basis[j]
            for k in range(n_atoms):
                row[k] = gram[best, k]
            for m in range(j):
                _subtract_row(row, basis[m, best], basis, m)
            if row[best] <= LEAST_PIVOT * gram[best, best]:
                break
            gain = np.float32(1) / np.sqrt(row[best])
            chosen[j], steps[j], n_chosen = best, residual[best] * gain, j + 1
            for k in range(n_atoms):
                row[k] *= gain
            _subtract_row(residual, steps[j], basis, j)
        for j in range(n_chosen - 1, -1, -1):
            for m in range(j + 1, n_chosen):
                steps[j] -= basis[j, chosen[m]] * steps[m]
            steps[j] /= basis[j, chosen[j]]
            out[i, chosen[j]] = steps[j]
