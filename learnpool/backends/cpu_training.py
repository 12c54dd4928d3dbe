"""CPU kernels between the pooled features and the parameters' update."""

import numpy as np

from learnpool.backends.base import ROOT_OFFSET, VARIANCE_OFFSET, Array
from learnpool.backends.jit import kernel

_OFFSET = np.float32(ROOT_OFFSET)
_SQUARE_ROOT = np.sqrt(_OFFSET)
_FOURTH_ROOT = np.sqrt(_SQUARE_ROOT)


@kernel
def standardise(
    pooled: Array,
    root: int,
    mean: Array,
    scale: Array,
    measure: bool,
    out: Array,
    start: int,
    stop: int,
) -> None:
    n, width = len(pooled), stop - start
    mean, scale = mean[start:stop], scale[start:stop]
    sums, squares = np.zeros(width, np.float32), np.zeros(width, np.float32)
    first = out[0, start:stop]
    for i in range(n):
        a, r = pooled[i, start:stop], out[i, start:stop]
        if root == 4:
            for f in range(width):
                r[f] = np.copysign(np.sqrt(np.sqrt(abs(a[f]) + _OFFSET)) - _FOURTH_ROOT, a[f])
        elif root == 2:
            for f in range(width):
                r[f] = np.copysign(np.sqrt(abs(a[f]) + _OFFSET) - _SQUARE_ROOT, a[f])
        else:
            for f in range(width):
                r[f] = a[f]
        # Moments about the first image do not cancel when a feature is nearly constant.
        for f in range(width):
            deviation = r[f] - first[f]
            sums[f] += deviation
            squares[f] += deviation * deviation
    if measure:
        for f in range(width):
            mean[f] = first[f] + sums[f] / n
            variance = max(squares[f] / n - (sums[f] / n) ** 2, 0.0)
            scale[f] = 1 / np.sqrt(variance + VARIANCE_OFFSET)
    for i in range(n):
        r = out[i, start:stop]
        for f in range(width):
            r[f] = (r[f] - mean[f]) * scale[f]


@kernel
def standardise_gradient(
    pooled: Array,
    features: Array,
    upstream: Array,
    root: int,
    scale: Array,
    measure: bool,
    out: Array,
    start: int,
    stop: int,
) -> None:
    n, width = len(pooled), stop - start
    scale = scale[start:stop]
    through_mean, through_scale = np.zeros(width, np.float32), np.zeros(width, np.float32)
    share = np.float32(1 / n)
    for i in range(n if measure else 0):
        g, z = upstream[i, start:stop], features[i, start:stop]
        for f in range(width):
            through_mean[f] += share * g[f]
            through_scale[f] += share * g[f] * z[f]
    for i in range(n):
        g, z = upstream[i, start:stop], features[i, start:stop]
        a, result = pooled[i, start:stop], out[i, start:stop]
        for f in range(width):
            result[f] = (g[f] - through_mean[f] - z[f] * through_scale[f]) * scale[f]
        if root == 4:
            for f in range(width):
                magnitude = abs(a[f]) + _OFFSET
                result[f] *= np.sqrt(np.sqrt(magnitude)) / (np.float32(4) * magnitude)
        elif root == 2:
            for f in range(width):
                result[f] /= np.float32(2) * np.sqrt(abs(a[f]) + _OFFSET)


@kernel
def momentum_step(
    value: Array,
    velocity: Array,
    direction: Array,
    momentum: float,
    rates: Array,
    lower: float,
    upper: float,
) -> None:
    kept, low, high = np.float32(momentum), np.float32(lower), np.float32(upper)
    for outer in range(len(value)):
        for group in range(len(rates)):
            x, v, d = value[outer, group], velocity[outer, group], direction[outer, group]
            rate = rates[group]
            for i in range(len(x)):
                v[i] = d[i] + kept * (v[i] - d[i])
                moved = x[i] - rate * v[i]
                x[i] = low if moved < low else high if moved > high else moved
