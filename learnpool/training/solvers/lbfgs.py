"""Preconditioned L-BFGS for a smooth convex function, on any device."""

from collections import deque
from collections.abc import Callable

import numpy as np

from learnpool.backends import Array

MEMORY = 10
_SUFFICIENT_DECREASE = 1e-4
_MOST_BACKTRACKS = 12


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum()


def minimise(
    function: Callable[[Array], tuple[float, Array]],
    x: Array,
    precondition: Callable[[Array], Array],
    tolerance: float,
    max_iter: int,
) -> tuple[Array, bool]:
    """Return the minimiser, and whether the expected gain fell below ``tolerance`` of the value.

    ``function`` returns a value and a gradient. ``precondition`` approximates the inverse Hessian.
    """
    value, gradient = function(x)
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    gain = 1.0
    for _ in range(max_iter):
        direction, shares = -gradient, []
        for step, change, curvature in reversed(pairs):
            shares.append(_dot(step, direction) / curvature)
            direction -= shares[-1] * change
        direction = gain * precondition(direction)
        for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
            direction += (share - _dot(change, direction) / curvature) * step
        slope = float(_dot(gradient, direction))
        if -slope <= tolerance * max(value, 1e-3):
            return x, True
        length = 1.0
        for _ in range(_MOST_BACKTRACKS):
            new_value, new_gradient = function(x + length * direction)
            if new_value <= value + _SUFFICIENT_DECREASE * length * slope:
                break
            parabola = -slope * length / (2 * (new_value - value - slope * length))
            length *= float(np.clip(np.nan_to_num(parabola), 0.05, 0.5))
        else:
            return x, True  # No step gains anything that float32 can resolve.
        step, change = length * direction, new_gradient - gradient
        curvature = float(_dot(step, change))
        if curvature > 0:
            pairs.append((step, change, curvature))
            gain = curvature / float(_dot(change, precondition(change)))
        x, value, gradient = x + step, new_value, new_gradient
    return x, False
