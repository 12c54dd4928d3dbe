"""The final classifier: a linear model on the pooled features, solved to convergence."""

import warnings
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from learnpool import tuning
from learnpool._utils.progress import Advance
from learnpool.backends import Array, Backend, Codes, spans, to_numpy
from learnpool.backends.base import VARIANCE_OFFSET
from learnpool.layers import Chain, Linear, Scaling
from learnpool.layers.preconditioners import Covariance
from learnpool.storage import Table
from learnpool.storage.tables import ArrayTable
from learnpool.training.data import TrainingSet
from learnpool.training.losses import Loss
from learnpool.training.solvers import lbfgs

N_TASKS = 16

_SEARCH_TOLERANCE, _FINAL_TOLERANCE = 1e-4, 2e-6
_MOST_ITERATIONS = 1000
_FEWEST_SPANNED, _MOST_SPANNING, _JITTER = 2048, 4096, 1e-3


def fill_features(
    backend: Backend,
    data: TrainingSet,
    pooler: Chain,
    root: int,
    gains: Array,
    table: Table,
    advance: Advance,
) -> Scaling:
    """Write every image's standardised features to ``table``. Return the layer that scales them.

    Each channel's are then multiplied by its gain. Averaging the features of an image's
    orientations is averaging their scores.
    """
    xp, (n, width) = backend.xp, table.shape
    size = data.store.block_size(backend)
    blocks = spans(data.n_train, size) + spans(n, size, start=data.n_train)
    zero, one = xp.zeros(width, np.float32), xp.ones(width, np.float32)
    sums, squares = xp.zeros((2, width))

    def roots_of(codes: Codes) -> Array:
        roots = pooler(codes)
        backend.standardise(roots, root, zero, one, False)
        return roots

    batches = data.variations.averaged(backend, data.store, data.rows, blocks)
    for block, views in zip(blocks, batches, strict=True):
        roots = reduce(add, map(roots_of, views)) / len(views)
        table.write(block.start, roots)
        if block.start < data.n_train:
            exact = roots.astype(np.float64)
            sums += exact.sum(axis=0)
            squares += xp.einsum("nf,nf->f", exact, exact)
        advance(len(roots))
    variance = xp.maximum(squares / data.n_train - (sums / data.n_train) ** 2, 0)
    mean = (sums / data.n_train).astype(np.float32)
    tiled = backend.asarray(np.resize(gains, width))
    scale = (tiled / xp.sqrt(variance + VARIANCE_OFFSET)).astype(np.float32)

    def standardise(block: slice) -> None:
        roots = backend.asarray(table.read(block))
        backend.standardise(roots, 1, mean, scale, False)
        table.write(block.start, roots)

    backend.map(standardise, blocks)
    return Scaling(root, to_numpy(mean), to_numpy(scale))


class LinearProblem:
    """``mean loss + alpha/2 |coef|^2`` on a table of features.

    A solution is (classes, features + 1), with the intercept, which is not penalised, last.
    """

    def __init__(
        self, backend: Backend, table: Table, data: TrainingSet, loss: Loss, seed: int
    ) -> None:
        self._backend, self._table, self._loss = backend, table, loss
        self._labels = backend.asarray(data.targets.packed())
        self._block_size = max(256, backend.block_bytes // (4 * table.shape[1]))
        sample = backend.asarray(table.read(slice(0, min(tuning.FINAL_SAMPLE_SIZE, data.n_train))))
        self._covariance = Covariance(backend, sample[None], tuning.FINAL_RANK, seed)

    def _scores(self, coef: Array, solution: Array, block: slice) -> tuple[Array, Array]:
        features = self._backend.asarray(self._table.read(block))
        return features, self._backend.matmul(features, coef.T) + solution[:, -1]

    def scores(self, solution: Array, start: int) -> Array:
        """Return the scores of the images from ``start`` on, on the host."""
        blocks = spans(self._table.shape[0], self._block_size, start)
        coef = self._backend.asarray(solution[:, :-1])
        scores = self._backend.map(lambda block: self._scores(coef, solution, block)[1], blocks)
        return to_numpy(self._backend.xp.concatenate(scores))

    def value_and_gradient(self, solution: Array, n: int, alpha: float) -> tuple[float, Array]:
        """Evaluate the objective on the first ``n`` images, reading each block once."""
        xp, coef = self._backend.xp, self._backend.asarray(solution[:, :-1])

        def accumulate(images: slice) -> tuple[Array, Array]:
            total, gradient = 0.0, xp.zeros_like(solution)
            for block in spans(images.stop, self._block_size, images.start):
                features, scores = self._scores(coef, solution, block)
                loss, slopes = self._loss(scores[None], self._labels[block])
                total = total + loss[0]
                gradient[:, :-1] += self._backend.matmul(slopes[0].T, features)
                gradient[:, -1] += self._backend.column_sums(slopes)[0]
            return total, gradient

        parts = self._backend.map(accumulate, spans(n, max(self._block_size, -(-n // N_TASKS))))
        total, gradient = (reduce(add, terms) / n for terms in zip(*parts, strict=True))
        gradient[:, :-1] += alpha * coef
        return float(total + alpha / 2 * (coef * coef).sum(dtype=np.float64)), gradient

    def solve(self, start: Array, n: int, alpha: float, tolerance: float) -> tuple[Array, bool]:
        """Minimise over the first ``n`` images. Return the solution and whether it converged."""
        curvature = self._loss.curvature
        inverse = self._covariance.inverse(alpha / curvature)

        def precondition(gradient: Array) -> Array:
            coef = inverse.times(self._backend, gradient[None, :, :-1])[0]
            return self._backend.xp.concatenate([coef, gradient[:, -1:]], axis=1) / curvature

        def function(solution: Array) -> tuple[float, Array]:
            return self.value_and_gradient(solution, n, alpha)

        return lbfgs.minimise(function, start, precondition, tolerance, _MOST_ITERATIONS)


class _Trial(NamedTuple):
    loss: float
    scores: Array
    alpha: float
    solution: Array


def _search_alpha(attempt: Callable[[float, Array], _Trial], best: _Trial) -> _Trial:
    """Walk downhill in ``log(alpha)``, to the vertex of a parabola through the last three."""
    factor, behind = tuning.ALPHA_STEP, attempt(best.alpha * tuning.ALPHA_STEP, best.solution)
    if behind.loss < best.loss:
        best, behind = behind, best
    else:
        factor = 1 / factor
    for _ in range(tuning.MOST_ALPHA_STEPS):
        ahead = attempt(best.alpha * factor, best.solution)
        if ahead.loss > best.loss:
            vertex = (behind.loss - ahead.loss) / (2 * (behind.loss - 2 * best.loss + ahead.loss))
            return best._replace(alpha=best.alpha * factor**vertex)
        if ahead.loss > best.loss * (1 - 1e-3):
            break
        best, behind = ahead, best
    return best


def works_in_span(n_images: int, n_features: int) -> bool:
    """Tell whether it pays to solve in the span of the images, where the solution lies."""
    return n_features >= _FEWEST_SPANNED and 2 * n_images <= min(n_features, 2 * _MOST_SPANNING)


def _spanned(backend: Backend, table: Table) -> tuple[Table, Callable[[Array], Array]]:
    """Return n features with the same inner products, and the way back for coefficients."""
    xp, (n, width) = backend.xp, table.shape
    blocks, gram = spans(n, max(256, (32 << 20) // (4 * width))), xp.zeros((n, n))
    for index, rows in enumerate(blocks):
        features = backend.asarray(table.read(rows))
        for cols in blocks[: index + 1]:
            gram[rows, cols] = backend.matmul(features, backend.asarray(table.read(cols)).T)
            gram[cols, rows] = gram[rows, cols].T.copy()
    # Copies and centring make the matrix singular, and rounding then takes it below zero.
    gram[xp.arange(n), xp.arange(n)] += _JITTER * width
    factor = xp.linalg.cholesky(gram)

    def lift(coef: Array) -> Array:
        duals = xp.linalg.solve(factor.T, coef.T.astype(np.float64)).astype(np.float32)
        return sum(backend.matmul(duals[b].T, backend.asarray(table.read(b))) for b in blocks)

    return ArrayTable(backend.asarray(factor, np.float32)), lift


def fit_final(
    backend: Backend,
    table: Table,
    data: TrainingSet,
    loss: Loss,
    alpha: float,
    seed: int,
    search: bool,
    refit: bool,
) -> tuple[Linear, Array]:
    """Score the validation images, at the best alpha if ``search``. Then ``refit`` on all."""
    table, lift = _spanned(backend, table) if works_in_span(*table.shape) else (table, None)
    problem = LinearProblem(backend, table, data, loss, seed)
    solution = backend.xp.zeros((data.n_outputs, table.shape[1] + 1), np.float32)
    scores, converged = np.empty((0, data.n_outputs)), True
    if data.n_validation:

        def attempt(alpha: float, start: Array) -> _Trial:
            found, _ = problem.solve(start, data.n_train, alpha, _SEARCH_TOLERANCE)
            scores = problem.scores(found, data.n_train)
            least = data.targets[data.n_train :].least_loss(scores)
            return _Trial(least, scores, alpha, found)

        best = attempt(alpha, solution)
        _, scores, alpha, solution = _search_alpha(attempt, best) if search else best
    if refit:
        solution, converged = problem.solve(solution, table.shape[0], alpha, _FINAL_TOLERANCE)
    if not converged:
        message = f"The final classifier did not converge with alpha={alpha:g}. Raise alpha."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    coef, intercept = solution[:, :-1], to_numpy(solution[:, -1]).copy()
    coef = to_numpy(lift(coef) if lift else coef).copy()
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise FloatingPointError("The final classifier diverged. Raise alpha, or clip the codes.")
    return Linear(coef, intercept, alpha), scores
