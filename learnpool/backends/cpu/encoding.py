"""CPU kernels from pixels to pre-pooled codes. ``Backend`` documents what each computes."""

from typing import Any

import numpy as np

from learnpool.backends.base import Array
from learnpool.backends.cpu.jit import inlined, kernel


@kernel
def normalised_patches(
    images: Array, tall: int, wide: int, stride: int, regulariser: float, centre: Array, out: Array
) -> None:
    n_images, height, width, bands = images.shape
    _, n_rows, n_cols, length = out.shape
    pixels = images.reshape(-1)
    run = wide * bands
    for image in range(n_images):
        for row in range(n_rows):
            for col in range(n_cols):
                patch = out[image, row, col]
                total = np.float32(0)
                for line in range(tall):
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
def bin_table(
    shape: tuple[int, ...], first_row: int, n_rows: int, out_shape: tuple[int, ...]
) -> Any:
    """List the one to four bins of each position: how many, which, and the position's shares."""
    _, rows, n_cols, _ = shape
    _, row_bins, col_bins, _ = out_shape
    counts = np.zeros(rows * n_cols, np.int64)
    cells, shares = np.empty((len(counts), 4), np.int64), np.empty((len(counts), 4), np.float32)
    for row in range(rows):
        top, top_share = _first_bin(first_row + row, n_rows, row_bins)
        for col in range(n_cols):
            left, left_share = _first_bin(col, n_cols, col_bins)
            j = row * n_cols + col
            for down in range(1 + (top_share < 1)):
                for right in range(1 + (left_share < 1)):
                    cells[j, counts[j]] = (top + down) * col_bins + left + right
                    shares[j, counts[j]] = abs(down - top_share) * abs(right - left_share)
                    counts[j] += 1
    return counts, cells, shares


@inlined
def _first_bin(position: int, n_positions: int, n_bins: int) -> tuple[int, float]:
    """Return the first bin that a position overlaps, and its share. The next bin has the rest."""
    first = position * n_bins // n_positions
    return first, min(1.0, ((first + 1) * n_positions - position * n_bins) / n_bins)


@inlined
def _rectify(value: float) -> float:
    return value if value > 0 else np.float32(0)  # type: ignore[return-value]


@kernel
def prepool(codes: Array, bins: Any, out: Array) -> None:
    counts, cells, shares = bins
    for image in range(len(codes)):
        for j in range(len(counts)):
            for n in range(counts[j]):
                cell, share = cells[j, n], shares[j, n]
                for k in range(codes.shape[2]):
                    out[image, cell, k] += share * codes[image, j, k]


@kernel
def prepool_triangle(
    products: Array, patches: Array, atom_norms: Array, bins: Any, out: Array
) -> None:
    counts, cells, shares = bins
    n_images, _, n_atoms = products.shape
    distances = np.empty(n_atoms, np.float32)
    for image in range(n_images):
        for j in range(len(counts)):
            norm = np.float32(0)
            for i in range(patches.shape[2]):
                norm += patches[image, j, i] * patches[image, j, i]
            total = np.float32(0)
            for k in range(n_atoms):
                # Rounding can leave the square of a zero distance just below zero.
                square = norm + atom_norms[k] - np.float32(2) * products[image, j, k]
                distances[k] = np.sqrt(abs(square))
                total += distances[k]
            mean = total / np.float32(n_atoms)
            for n in range(counts[j]):
                cell, share = np.uint64(cells[j, n]), shares[j, n]
                for k in range(n_atoms):
                    out[image, cell, k] += share * _rectify(mean - distances[k])


@inlined
def _raised(value: float, power: int) -> float:
    square = value * value
    return value if power == 1 else square if power == 2 else square * square


@kernel
def prepool_rectified(codes: Array, threshold: float, power: int, bins: Any, out: Array) -> None:
    counts, cells, shares = bins
    level, n_atoms = np.float32(threshold), codes.shape[2]
    for image in range(len(codes)):
        for j in range(len(counts)):
            values = codes[image, j]
            for n in range(counts[j]):
                for side in range(out.shape[2] // n_atoms):
                    share, sign = shares[j, n], np.float32(1 - 2 * side)
                    sums = out[image, cells[j, n], side * n_atoms : (side + 1) * n_atoms]
                    for k in range(n_atoms):
                        sums[k] += share * _raised(_rectify(sign * values[k] - level), power)


@kernel
def prepool_labels(labels: Array, bins: Any, out: Array) -> None:
    counts, cells, shares = bins
    for image in range(len(labels)):
        for j in range(len(counts)):
            for n in range(counts[j]):
                out[image, cells[j, n], labels[image, j]] += shares[j, n]


@kernel
def nearest(products: Array, half_norms: Array, out: Array) -> None:
    closeness = np.empty(products.shape[1], np.float32)
    ranks = closeness.view(np.int32)
    for i in range(len(products)):
        for k in range(len(ranks)):
            closeness[k] = products[i, k] - half_norms[k]
        # Flipping the bits of negative floats makes all sort as integers, which vectorises.
        top = np.int32(-(2**31))
        for k in range(len(ranks)):
            ranks[k] ^= np.int32(ranks[k] >> 31) & np.int32(0x7FFFFFFF)
            top = max(top, ranks[k])
        out[i] = first_index(ranks, top)


@inlined
def first_index(values: Array, wanted: int) -> int:
    """Find a value that is there, without a branch."""
    index = np.int32(len(values) - 1)
    for k in range(len(values)):
        index = min(index, np.int32(k if values[k] == wanted else len(values)))
    return index  # type: ignore[return-value]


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
            root = np.sqrt(_rectify((values[c] - floor[c]) * gain[c])) + np.float32(0.5)
            levels[c] = np.int32(root if root < 255 else np.float32(255))
