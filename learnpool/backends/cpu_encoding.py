"""CPU kernels from pixels to pre-pooled codes. ``Backend`` documents what each computes."""

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.jit import kernel


@kernel
def normalised_patches(
    images: Array, size: int, stride: int, regulariser: float, centre: Array, out: Array
) -> None:
    n_images, height, width, bands = images.shape
    _, n_rows, n_cols, length = out.shape
    pixels = images.reshape(-1)
    run = size * bands
    for image in range(n_images):
        for row in range(n_rows):
            for col in range(n_cols):
                patch = out[image, row, col]
                total = np.float32(0)
                for line in range(size):
                    start = ((image * height + row * stride + line) * width + col * stride) * bands
                    # Unsigned indices spare Numba's wrap-around test, which stops vectorisation.
                    for i in range(run):
                        value = pixels[np.uint64(start + i)]
                        patch[np.uint64(line * run + i)] = value
                        total += value
                mean = total / np.float32(length)
                squares = np.float32(0)
                for i in range(length):
                    squares += (patch[i] - mean) ** 2
                gain = np.float32(1 / np.sqrt(squares / (length - 1) + regulariser))
                for i in range(length):
                    patch[i] = (patch[i] - mean) * gain - centre[i]


@kernel
def _first_bin(position: int, n_positions: int, n_bins: int) -> tuple[int, float]:
    """Return the first bin that a position overlaps, and its share. The next bin has the rest."""
    first = position * n_bins // n_positions
    return first, min(1.0, ((first + 1) * n_positions - position * n_bins) / n_bins)


@kernel
def _add_to_bins(
    code: Array, threshold: float, row: int, col: int, n_rows: int, n_cols: int, out: Array
) -> None:
    """Add ``code`` to its bins or, where ``threshold >= 0``, ``max(0, threshold - code)``."""
    top, top_share = _first_bin(row, n_rows, out.shape[0])
    left, left_share = _first_bin(col, n_cols, out.shape[1])
    level = np.float32(threshold)
    for down in range(1 + (top_share < 1)):
        for right in range(1 + (left_share < 1)):
            share = np.float32(abs(down - top_share) * abs(right - left_share))
            cell = out[top + down, left + right]
            if threshold >= 0:
                for k in range(len(code)):
                    margin = level - code[k]
                    cell[k] += share * (margin if margin > 0 else np.float32(0))
            else:
                for k in range(len(code)):
                    cell[k] += share * code[k]


@kernel
def prepool(codes: Array, first_row: int, n_rows: int, out: Array) -> None:
    n_images, rows, n_cols, _ = codes.shape
    for image in range(n_images):
        for row in range(rows):
            for col in range(n_cols):
                code = codes[image, row, col]
                _add_to_bins(code, -1.0, first_row + row, col, n_rows, n_cols, out[image])


@kernel
def prepool_triangle(
    products: Array, patches: Array, atom_norms: Array, first_row: int, n_rows: int, out: Array
) -> None:
    n_images, rows, n_cols, n_atoms = products.shape
    distances = np.empty(n_atoms, np.float32)
    for image in range(n_images):
        for row in range(rows):
            for col in range(n_cols):
                patch, product = patches[image, row, col], products[image, row, col]
                norm = np.float32(0)
                for i in range(len(patch)):
                    norm += patch[i] * patch[i]
                total = np.float32(0)
                for k in range(n_atoms):
                    # Rounding can leave the square of a zero distance just below zero.
                    distances[k] = np.sqrt(abs(norm + atom_norms[k] - np.float32(2) * product[k]))
                    total += distances[k]
                mean = total / n_atoms
                _add_to_bins(distances, mean, first_row + row, col, n_rows, n_cols, out[image])


@kernel
def sum_by_label(rows: Array, labels: Array, weights: Array, out: Array) -> None:
    for i in range(len(rows)):
        row, total = rows[i], out[labels[i]]
        for j in range(len(row)):
            total[j] += weights[i] * row[j]


@kernel
def round_codes(maps: Array, floor: Array, gain: Array, out: Array) -> None:
    for i in range(len(maps)):
        values, levels = maps[i], out[i]
        for c in range(len(values)):
            value = (values[c] - floor[c]) * gain[c]
            root = np.sqrt(value if value > 0 else np.float32(0)) + np.float32(0.5)
            levels[c] = np.int32(root if root < 255 else np.float32(255))
