"""Checks on what users pass in."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_random_state

from learnpool._utils.arrays import Array, on_gpu, readable, to_cupy, to_numpy

# Pooling runs in float32, and needs room for sums and squares.
_LARGEST_CODE = 1e18
# Tokens ahead of a transformer's grid: none, class, class and distillation, class and registers.
_EXTRA_TOKENS = (0, 1, 2, 5)
# A last axis this short holds colours and alpha, and is no image's width.
_MOST_COLOURS = 4


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    """Refuse anything but an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def check_length(name: str, values: Any, n_images: int) -> None:
    """Refuse anything but one entry for each image."""
    if len(values) != n_images:
        raise ValueError(f"X has {n_images} samples, but {name} has {len(values)} entries.")


def check_weights(sample_weight: Any, n_images: int) -> Array:
    """Return a weight (n,) for each image."""
    given = to_numpy(1 if sample_weight is None else sample_weight)
    weights = given.astype(float) if given.ndim else np.full(n_images, float(given))
    check_length("sample_weight", weights, n_images)
    if weights.ndim > 1 or not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("sample_weight must hold one finite number of 0 or more for each sample.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, which leaves nothing to fit.")
    return weights


def check_pair(name: str, value: Any) -> tuple[int, int]:
    """Return one count, or two, as (rows, cols)."""
    pair = tuple(value) if isinstance(value, tuple | list | np.ndarray) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one integer, or two for rows and columns, got {value!r}.")
    for side in pair:
        check_count(f"Each side of {name}", side)
    return int(pair[0]), int(pair[1])


def check_number(name: str, value: Any, *, auto: bool = False, below: float = np.inf) -> None:
    """Refuse anything but a number in ``[0, below)`` or, if ``auto``, that word."""
    if auto and isinstance(value, str) and value == "auto":
        return
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        word = "'auto' or " if auto else ""
        raise ValueError(f"{name} must be {word}a number in [0, {below:g}), got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse anything but one of ``choices``."""
    if not np.isscalar(value) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def choose_part[Part](name: str, value: Any, base: type, named: Mapping[str, type[Part]]) -> Part:
    """Return ``value`` if it is an instance of ``base``, or else the part that it names."""
    if isinstance(value, base):
        return value  # type: ignore[return-value]
    check_choice(name, value, named)
    return named[value]()


def draw_seed(random_state: Any) -> int:
    """Turn any of scikit-learn's ``random_state`` values into one integer."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def as_real_array(X: Any) -> Array:
    """Return ``X`` as a NumPy or CuPy array, without copying one that already is."""
    if on_gpu(X := readable(X)):
        array = to_cupy(X)
        if array.dtype.kind not in "biuf" or array.ndim < 2 or not len(array):
            raise ValueError(f"X must hold real samples, got {array.dtype} of shape {array.shape}.")
    elif type(X) is np.ndarray and X.dtype.kind in "biuf" and X.ndim > 2 and len(X):
        array = X  # check_array would take longer than a small prediction.
    else:
        if isinstance(X, list | tuple) and len({getattr(item, "shape", None) for item in X}) > 1:
            shapes = sorted({np.shape(item) for item in X})
            raise ValueError(f"All of X must have one shape, got {shapes[0]} and {shapes[-1]}.")
        if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
            raise ValueError("X has masked values. Fill them first, as with X.filled(0).")
        array = check_array(X, allow_nd=True, ensure_all_finite=False, input_name="X")
    if not array.size:
        raise ValueError(f"X of shape {array.shape} is empty.")
    return array


def _check_values(array: Array, largest: float) -> None:
    if array.dtype.kind != "f":
        return
    low, high = float(array.min()), float(array.max())
    if np.isnan(low) or np.isnan(high):
        raise ValueError("Input X contains NaN. Fill in or drop the missing values.")
    if np.isinf(low) or np.isinf(high):
        raise ValueError("Input X contains infinity. Clip or drop those values.")
    if max(-low, high) > largest:
        raise ValueError(f"X reaches {max(-low, high):.3g}. Scale it to within {largest:g}.")


def check_maps(X: Any) -> Array:
    """Return maps (n, rows, cols, channels). Flat features are 1x1, and 3 axes are one channel."""
    array = as_real_array(X)
    if array.ndim > 4:
        raise ValueError(f"Maps must have shape (n, rows, cols, channels), got {array.shape}.")
    _check_values(array, _LARGEST_CODE)
    return (
        array[:, None, None] if array.ndim == 2 else array[..., None] if array.ndim == 3 else array
    )


def _looks_channels_first(first: int, second: int, third: int) -> bool:
    """Tell whether these are the axes of (channels, rows, cols), as networks make them."""
    short, long = sorted((second, third))
    if short != long:  # An oblong grid, beside far more channels.
        return long <= 2 * short and first >= max(64, 4 * long)
    many, colours = first >= 32 or first > max(15, 2 * long), first in (1, 3) and long >= 16
    return first != long and (many or colours)


def _token_grid(n_tokens: int, width: int) -> tuple[int, int] | None:
    """Return the extra tokens and the grid's side, if these are a vision transformer's axes."""
    side = math.isqrt(n_tokens)
    # Their widths are multiples of 32, and the narrowest have many tokens.
    wide = width % 32 == 0 and width >= 64 and max(n_tokens, width) >= 192
    square = side >= 4 and n_tokens - side**2 in _EXTRA_TOKENS
    return (n_tokens - side**2, side) if wide and square and n_tokens != width else None


def check_training_maps(X: Any) -> Array:
    """Return maps as ``check_maps`` does, unless their axes evidently mean something else."""
    array = as_real_array(X)
    if array.ndim == 4 and _looks_channels_first(*array.shape[1:]):
        raise ValueError(
            f"Maps of shape {array.shape} look channels-first. They must be (n, rows, cols, "
            f"channels): use numpy.moveaxis(X, 1, -1). If they really have {array.shape[1]} rows "
            f"and {array.shape[3]} channels, pass them on their side, as X.swapaxes(1, 2)."
        )
    if array.ndim == 3 and (grid := _token_grid(*array.shape[1:])):
        raise ValueError(
            f"Maps of shape {array.shape} look like a transformer's tokens. They must be (n, rows, "
            f"cols, channels): use X[:, {grid[0]}:].reshape(-1, {grid[1]}, {grid[1]}, "
            f"{array.shape[2]}). If they really are maps of one channel, pass X[..., None]."
        )
    return check_maps(array)


def check_images(X: Any, *, as_given: bool = False) -> Array:
    """Return images (n, height, width, bands). With ``as_given``, grey ones keep three axes."""
    array = as_real_array(X)
    if array.ndim not in (3, 4):
        raise ValueError(
            "Images must have shape (n, height, width) or (n, height, width, channels), got "
            f"{array.shape}. Reshape flattened images, and pass a single image as image[None]."
        )
    _check_values(array, np.inf)
    return array[..., None] if array.ndim == 3 and not as_given else array


def check_batch(X: Any, fitted: tuple[int, ...]) -> Array:
    """Return images of any size for a model of ``fitted`` images, but never one image's rows."""
    array = check_images(X, as_given=True)
    if array.ndim == 4:
        return array
    shape = (*array.shape[1:], 1)
    if shape != tuple(fitted) and (shape[1] <= _MOST_COLOURS or shape[1:2] == tuple(fitted[2:])):
        raise ValueError(
            f"X of shape {array.shape} looks like one image, not a batch. Pass a single one as "
            f"X[None]. If these really are {len(array)} grey images, pass X[..., None]."
        )
    return array[..., None]


def count_features(map_shape: tuple[int, ...]) -> int:
    """Return scikit-learn's ``n_features_in_``: the second axis of the input as users give it."""
    return map_shape[2] if tuple(map_shape[:2]) == (1, 1) else map_shape[0]


def check_same_shape(array: Array, fitted: tuple[int, ...], owner: object, noun: str) -> None:
    """Refuse images or maps of another shape than ``owner`` was fitted on."""
    shape, name = tuple(array.shape[1:]), type(owner).__name__
    if shape == tuple(fitted):
        return
    if shape[:2] == tuple(fitted[:2]) == (1, 1):
        raise ValueError(
            f"X has {shape[2]} features, but {name} is expecting {fitted[2]} features as input."
        )
    advice = "Resize or reshape them."
    # Axes of length 1 may be those that check_maps or check_images added.
    given, one = ([side for side in each if side > 1] for each in (array.shape, fitted))
    colours_last = noun == "images" and shape[2] == 1 and shape[1] <= _MOST_COLOURS < fitted[1]
    if (
        (len(array) > 1 and sorted(given) == sorted(one))
        or array.shape[:2] == tuple(fitted[:2])
        or colours_last
    ):
        advice = f"X looks like one of the {noun}, not a batch. Pass a single one as X[None]."
    if (*shape[1:], shape[0]) == tuple(fitted):
        advice = "They look channels-first: use numpy.moveaxis(X, 1, -1)."
    raise ValueError(
        f"{name} was fitted on {noun} of shape {tuple(fitted)}, but these are {shape}. {advice}"
    )
