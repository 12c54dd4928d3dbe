"""Products of overlapping patches with filters, by Winograd's minimal filtering F(3x3, 6x6).

An 8x8 tile of pixels holds nine 6x6 patches. Seen as polynomials and evaluated at 8x8 points, a
tile and a filter need 64 products a band where the nine patches need 324. The points are 0, 1, -1,
2, -2, 1/2, -1/2 and infinity (Lavin and Gray 2016).
"""

from typing import Any

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cpu.jit import inlined, kernel
from learnpool.backends.cpu.recycling import aligned_empty
from learnpool.backends.cpu.simd import load, store

WIDTH = 16
"""The filters in a vector."""
LARGEST_PATCH = 6

_SIDE, _STEP = 8, 3
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
# Tiles that share one pass over the filters: together with a vector of them, they fill a
# first-level cache.
_RUN = 18


def _evaluation(n_coefficients: int) -> Array:
    return np.vstack(
        [np.vander(_POINTS, n_coefficients, increasing=True), np.eye(n_coefficients)[-1]]
    )


_TILE_TRANSFORM = np.kron(*2 * [np.linalg.inv(_evaluation(_SIDE))]).astype(np.float32)


def transform_filters(filters: Array, size: int) -> Array:
    """From (size * size * bands, n) to (vectors, bands, 8, 8, WIDTH), with each mean removed.

    A filter of zero mean ignores a patch's mean, so patches need no centring. The last vector
    steps back to end at the last filter.
    """
    n = filters.shape[1]
    centred = (filters - filters.mean(axis=0, dtype=np.float64)).reshape(size * size, -1)
    evaluate = _evaluation(LARGEST_PATCH)[:, :size]
    points = (np.kron(evaluate, evaluate) @ centred).reshape(_SIDE, _SIDE, -1, n)
    columns = np.minimum(np.arange(0, n, WIDTH), n - WIDTH)[:, None] + np.arange(WIDTH)
    vectors = points[..., columns].transpose(3, 2, 0, 1, 4)
    out = aligned_empty(*vectors.shape)
    out[:] = vectors
    return out


def transform_tiles(images: Array, rows: int, cols: int) -> Array:
    """Return (n, tile rows, tile cols, bands, 64) for images with rows x cols patches."""
    shape = (len(images), -(-rows // _STEP), -(-cols // _STEP), images.shape[3], _SIDE**2)
    tiles = np.empty(shape, np.float32)
    _cut_tiles(images, tiles)
    return (tiles.reshape(-1, _SIDE**2) @ _TILE_TRANSFORM).reshape(shape)


@kernel
def _cut_tiles(images: Array, out: Array) -> None:
    """Tiles repeat the image's edge, and lose a pixel's value so that flat areas stay exact."""
    n_images, height, width, bands = images.shape
    pixels = images.reshape(-1)
    for image in range(n_images):
        for row in range(out.shape[1]):
            for col in range(out.shape[2]):
                top, left = row * _STEP, col * _STEP
                level = images[image, min(top + _STEP, height - 1), min(left + _STEP, width - 1), 0]
                inside = left + _SIDE <= width
                for band in range(bands):
                    for y in range(_SIDE):
                        line = (image * height + min(top + y, height - 1)) * width * bands + band
                        for x in range(_SIDE):
                            at = line + (left + x if inside else min(left + x, width - 1)) * bands
                            out[image, row, col, band, y * _SIDE + x] = (
                                pixels[np.uint64(at)] - level
                            )


@kernel
def contrast_gains(images: Array, size: int, regulariser: float, out: Array) -> None:
    """Set ``out`` (n, rows, cols) to ``1 / sqrt(var + regulariser)`` of each patch."""
    n_images, height, width, bands = images.shape
    lines = images.reshape(n_images, height, width * bands)
    run, length = size * bands, size * size * bands
    sums, squares = np.empty(width * bands), np.empty(width * bands)
    for image in range(n_images):
        for row in range(out.shape[1]):
            sums[:], squares[:] = 0, 0
            for y in range(row, row + size):
                line = lines[image, y]
                for i in range(len(line)):
                    sums[i] += line[i]
                    squares[i] += np.float64(line[i]) ** 2
            total, square = sums[: run - bands].sum(), squares[: run - bands].sum()
            for col in range(out.shape[2]):
                for i in range(col * bands, (col + 1) * bands):
                    total += sums[i + run - bands]
                    square += squares[i + run - bands]
                variance = max(square - total * total / length, 0.0) / (length - 1)
                out[image, row, col] = 1 / np.sqrt(np.float32(variance + regulariser))
                for i in range(col * bands, (col + 1) * bands):
                    total -= sums[i]
                    square -= squares[i]


@inlined
def _interpolate(m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any, m6: Any, m7: Any) -> Any:
    """From the products at the eight points to three neighbouring outputs."""
    ones, twos, halves = m1 + m2, m3 + m4, m5 + m6
    return (
        m0 + ones + twos + halves,
        (m1 - m2) + 2.0 * (m3 - m4) + 0.5 * (m5 - m6),
        ones + 4.0 * twos + 0.25 * halves + m7,
    )


@inlined
def _product(tiles: Array, tile: int, filters: Array, vector: int, point: int, bands: Any) -> Any:
    total = tiles[np.uint64(tile + point)] * load(filters, vector + point * WIDTH, WIDTH)
    for band in range(1, len(bands)):
        at = point + band * _SIDE * _SIDE
        total = total + tiles[np.uint64(tile + at)] * load(filters, vector + at * WIDTH, WIDTH)
    return total


@kernel
def filter_tiles(
    tiles: Array, filters: Array, gains: Array, offsets: Array, bands: Any, out: Array
) -> None:
    """Set ``out`` (n, rows, cols, filters) to ``gains * products - offsets``.

    ``bands`` is any tuple of that length, which makes the length a constant of the compiled code.
    """
    n_images, n_rows, n_cols, n_filters = out.shape
    _, tile_rows, tile_cols, _, _ = tiles.shape
    u, v, results = tiles.reshape(-1), filters.reshape(-1), out.reshape(-1)
    gains, length = gains.reshape(-1), len(bands) * _SIDE * _SIDE
    n_tiles = n_images * tile_rows * tile_cols
    places = np.empty((_RUN, 3), np.int64)
    half = np.empty((_STEP * _SIDE + 1) * WIDTH, np.float32)
    half = half[-np.int64(half.ctypes.data) // 4 % WIDTH :]
    for first in range(0, n_tiles, _RUN):
        n_run = min(_RUN, n_tiles - first)
        for i in range(n_run):
            line, col = divmod(first + i, tile_cols)
            image, row = divmod(line, tile_rows)
            places[i, 0] = (image * n_rows + row * _STEP) * n_cols + col * _STEP
            places[i, 1] = min(_STEP, n_rows - row * _STEP)
            places[i, 2] = min(_STEP, n_cols - col * _STEP)
        for vector in range(len(filters)):
            k, f = min(vector * WIDTH, n_filters - WIDTH), vector * length * WIDTH
            for i in range(n_run):
                t = (first + i) * length
                for y in range(_SIDE):
                    p = y * _SIDE
                    left, middle, right = _interpolate(
                        _product(u, t, v, f, p, bands),
                        _product(u, t, v, f, p + 1, bands),
                        _product(u, t, v, f, p + 2, bands),
                        _product(u, t, v, f, p + 3, bands),
                        _product(u, t, v, f, p + 4, bands),
                        _product(u, t, v, f, p + 5, bands),
                        _product(u, t, v, f, p + 6, bands),
                        _product(u, t, v, f, p + 7, bands),
                    )
                    store(half, y * WIDTH, left)
                    store(half, (_SIDE + y) * WIDTH, middle)
                    store(half, (2 * _SIDE + y) * WIDTH, right)
                offset = load(offsets, k, WIDTH)
                for x in range(places[i, 2]):
                    h = x * _SIDE * WIDTH
                    column = _interpolate(
                        load(half, h, WIDTH),
                        load(half, h + WIDTH, WIDTH),
                        load(half, h + 2 * WIDTH, WIDTH),
                        load(half, h + 3 * WIDTH, WIDTH),
                        load(half, h + 4 * WIDTH, WIDTH),
                        load(half, h + 5 * WIDTH, WIDTH),
                        load(half, h + 6 * WIDTH, WIDTH),
                        load(half, h + 7 * WIDTH, WIDTH),
                    )
                    for y in range(_STEP):
                        if y < places[i, 1]:
                            patch = places[i, 0] + y * n_cols + x
                            product = gains[np.uint64(patch)] * column[y] - offset
                            store(results, patch * n_filters + k, product)


def filtered(tiles: Array, filters: Array, gains: Array, offsets: Array) -> Array:
    """Return ``gains * products - offsets`` for transformed tiles and filters."""
    out = aligned_empty(*gains.shape, len(offsets))
    filter_tiles(tiles, filters, gains, offsets, (0,) * tiles.shape[3], out)
    return out
