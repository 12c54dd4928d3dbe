"""Hand-made regions, as weights (regions, rows, cols, channels)."""

from typing import Any

import numpy as np

from learnpool._utils.validation import check_choice, check_count, check_pair
from learnpool.backends import Array, Backend, to_numpy
from learnpool.encoding.geometry import area_shares, resampled
from learnpool.pooling.functions import PoolingFunction

LAYOUTS = ("whole", "grid", "quadrants", "pyramid", "soft", "random")
_PYRAMID_SIDES = (1, 2, 4)


def _cells(n_regions: Any, rows: int, cols: int) -> list[tuple[int, int, int, int]]:
    """Arrange any number of cells in bands: (band, bands, place in the band, places)."""
    if np.ndim(n_regions):
        n_bands, size = check_pair("n_regions", n_regions)
        return [(band, n_bands, i, size) for band, i in np.ndindex(n_bands, size)]
    n_bands = 1 if rows == 1 else n_regions if cols == 1 else round(n_regions**0.5)
    sizes = map(len, np.array_split(np.arange(n_regions), n_bands))
    return [(band, n_bands, i, size) for band, size in enumerate(sizes) for i in range(size)]


def _share(cell: int, n_cells: int, length: int) -> Array:
    return area_shares(n_cells, length)[cell]


def _bell(cell: int, n_cells: int, length: int) -> Array:
    """Return a Gaussian on a cell's centre, with a sigma of half the cell."""
    offsets = (np.arange(length) + 0.5) * n_cells / length - (cell + 0.5)
    return np.exp(-2 * offsets**2) + np.finfo(np.float32).tiny


def _grid(profile: Any, n_regions: Any, rows: int, cols: int) -> Array:
    cells = _cells(n_regions, rows, cols)
    return np.array([np.outer(profile(*c[:2], rows), profile(*c[2:], cols)) for c in cells])


def make_regions(
    name: str,
    layout: Any,
    n_regions: Any,
    map_shape: tuple[int, ...],
    function: PoolingFunction,
    seed: int,
) -> Array:
    """Return the weights that the parameter ``name`` asks for, by a word or as an array."""
    (check_pair if np.ndim(n_regions) else check_count)("n_regions", n_regions)
    rows, cols, channels = map_shape
    if not isinstance(layout, str):
        weights = _check_weights(name, layout, map_shape)
    elif layout == "random":
        shape = (int(np.prod(n_regions)), *map_shape)
        weights = np.random.default_rng(seed).normal(0.5, 0.1, shape).clip(0, 1)
    elif layout == "soft":
        weights = _grid(_bell, n_regions, rows, cols)[..., None]
    else:
        check_choice(name, layout, LAYOUTS)
        named = {"whole": [1], "quadrants": [4], "pyramid": [side**2 for side in _PYRAMID_SIDES]}
        levels = [_grid(_share, n, rows, cols) for n in named.get(layout, [n_regions])]
        weights = np.concatenate(levels)[..., None]
        # A position on the edge of two cells counts half in each sum, but wholly in each maximum.
        weights = weights > 0 if function.multiplies_codes else weights
    return np.broadcast_to(weights, (len(weights), rows, cols, channels)).astype(np.float32, "C")


def _check_weights(name: str, layout: Any, map_shape: tuple[int, ...]) -> Array:
    given = to_numpy(layout).astype(np.float32)
    weights = given[..., None] if given.ndim == 3 else given
    if not weights.size or weights.shape[3:] not in (map_shape[2:], (1,)):
        raise ValueError(
            f"{name} must be one of {LAYOUTS}, or weights of shape (regions, rows, cols, "
            f"{map_shape[2]}) with or without the last axis, got {given.shape}."
        )
    if not (weights.min() >= 0 and weights.max() <= 1):
        raise ValueError(f"{name} must lie in [0, 1], got {weights.min()} to {weights.max()}.")
    return resampled(weights, map_shape[:2]).clip(0, 1)


def positions_first(backend: Backend, regions: Array) -> Array:
    """Return weights as the kernels read them: (positions, regions, channels), on the device."""
    flat = regions.reshape(len(regions), -1, regions.shape[3])
    return backend.asarray(flat.transpose(1, 0, 2).copy(), np.float32)


def regions_first(weights: Array, map_shape: tuple[int, ...]) -> Array:
    """Undo ``positions_first``."""
    return to_numpy(weights).transpose(1, 0, 2).reshape(-1, *map_shape).copy()
