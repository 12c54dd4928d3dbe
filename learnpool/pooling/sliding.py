"""Pooling a user's maps over a sliding window."""

from collections.abc import Callable
from typing import Any

import numpy as np

from learnpool._utils.validation import as_real_array, check_maps, choose_part, draw_seed
from learnpool.backends import Array, open_backend, to_numpy
from learnpool.pooling.functions import Gradients, PoolingFunction
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.pooling.windows import Pool, sliding_windows


def pool2d_with_gradients(
    maps: Any,
    function: str | PoolingFunction,
    window: int | tuple[int, int] = 2,
    stride: int | tuple[int, int] | None = None,
    *,
    device: str = "auto",
    n_jobs: int | None = None,
    random_state: Any = None,
) -> tuple[Array, Callable[[Any], Gradients]]:
    """Return ``pool2d``'s result, and the backward step.

    That takes the gradient of a loss for the result. It returns the gradients for "maps" and for
    each trained parameter of the function, which has one value a channel. Leave ``maps`` unchanged
    until then.
    """
    given = as_real_array(maps)
    if given.ndim not in (3, 4):
        raise ValueError(f"maps must have shape (n, rows, cols[, channels]), got {given.shape}.")
    windows = sliding_windows(given.shape[1:3], window, stride, covering=False)
    n_channels = given.shape[3] if given.ndim == 4 else 1
    filled = choose_part("function", function, PoolingFunction, POOLING_FUNCTIONS).filled(
        windows.members.shape[1], n_channels, 0 if random_state is None else draw_seed(random_state)
    )
    shape = (len(given), *windows.grid, *given.shape[3:])
    with open_backend(device, n_jobs) as backend:
        data = backend.asarray(given, np.float32).reshape(len(given), -1, n_channels)
        pool, codes = Pool(backend, filled, windows), backend.plain(data)
        pooled, step_back = pool(codes)
        if not np.isfinite(float(backend.total(pooled))):
            check_maps(given)
    home = (lambda array: array) if backend.holds(given) else to_numpy

    def backward(upstream: Any) -> Gradients:
        upstream = as_real_array(upstream)
        if upstream.shape != shape:
            raise ValueError(f"The gradient must have shape {shape}, got {upstream.shape}.")
        with backend.resumed():
            gradients = step_back(upstream, ("x", *filled.trained))
        gradients["maps"] = gradients.pop("x").reshape(given.shape)
        return {name: home(gradient) for name, gradient in gradients.items()}

    return home(pooled).reshape(shape), backward


def pool2d(
    maps: Any,
    function: str | PoolingFunction,
    window: int | tuple[int, int] = 2,
    stride: int | tuple[int, int] | None = None,
    *,
    device: str = "auto",
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Array:
    """Pool maps (n, rows, cols[, channels]) over sliding windows, into float32.

    ``stride`` is by default the window. There is no padding: rows and columns that fill no window
    are left out. ``random_state`` seeds parameters that start at random, by default always alike.
    The result stays on the GPU if the maps are there.
    """
    settings = {"device": device, "n_jobs": n_jobs, "random_state": random_state}
    return pool2d_with_gradients(maps, function, window, stride, **settings)[0]
