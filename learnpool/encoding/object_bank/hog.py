"""Felzenszwalb's 31 HOG features, on Object Bank's pyramid. They are computed on the host."""

import math

import numpy as np

from learnpool.backends import Array
from learnpool.backends.cpu.jit import kernel

N_FEATURES, N_LEVELS = 31, 6

_SHORTER_SIDE, _CELL = 400, 8
_DIRECTIONS = 9
_CAP, _LEAST_ENERGY, _TEXTURE_GAIN = 0.2, 1e-4, 0.2357
# The release rounds these to four places, which decides the direction of some gradients.
_COS, _SIN = (f(np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS).round(4) for f in (np.cos, np.sin))


@kernel
def _scale_lines(image: Array, n_lines: int) -> Array:
    """Resize the second axis of (bands, lines, length), and exchange it with the third."""
    bands, height, width = image.shape
    out, line = np.empty((bands, width, n_lines)), np.empty(width)
    for band in range(bands):
        for i in range(n_lines):
            line[:] = 0
            first, last = i * height // n_lines, ((i + 1) * height - 1) // n_lines
            if n_lines > height:
                first = last = (2 * i + 1) * height // (2 * n_lines)
            for y in range(first, last + 1):
                overlap = min((y + 1) * n_lines, (i + 1) * height) - max(y * n_lines, i * height)
                share, source = 1.0 if first == last else overlap / height, image[band, y]
                for x in range(width):
                    line[x] += share * source[x]
            for x in range(width):
                out[band, x, i] = line[x]
    return out


def _scaled(image: Array, factor: float) -> Array:
    """Shrink by area, or enlarge by the nearest pixel. Sizes round half up."""
    height, width = (math.floor(side * factor + 0.5) for side in image.shape[1:])
    return _scale_lines(_scale_lines(image, height), width)


@kernel
def _histograms(image: Array, rows: int, cols: int) -> Array:
    """Return (rows + 2, cols + 2, 18): the votes of the gradients, with a margin of one cell."""
    bands, height, width = image.shape
    votes = np.zeros((rows + 2, cols + 2, 2 * _DIRECTIONS))
    dx, dy, energy = np.empty((3, width - 2))
    best, direction = np.empty(width - 2), np.empty(width - 2)
    for y in range(1, _CELL * rows - 1):
        line = min(y, height - 2)
        energy[:], best[:], direction[:] = -1, 0, 0
        for band in range(bands):
            above, here, below = image[band, line - 1], image[band, line], image[band, line + 1]
            for x in range(width - 2):
                u, v = here[x + 2] - here[x], below[x + 1] - above[x + 1]
                wins = u * u + v * v > energy[x]
                dx[x], dy[x] = u if wins else dx[x], v if wins else dy[x]
                energy[x] = max(energy[x], u * u + v * v)
        for o in range(_DIRECTIONS):
            for x in range(width - 2):
                along = _COS[o] * dx[x] + _SIN[o] * dy[x]
                signed = float(o) if along > 0 else float(o + _DIRECTIONS)
                direction[x] = signed if abs(along) > best[x] else direction[x]
                best[x] = max(best[x], abs(along))
        row, down = (y + _CELL // 2) // _CELL, ((y + _CELL // 2) % _CELL + 0.5) / _CELL
        for x in range(1, _CELL * cols - 1):
            at = min(x, width - 2) - 1
            col, right = (x + _CELL // 2) // _CELL, ((x + _CELL // 2) % _CELL + 0.5) / _CELL
            size, o = math.sqrt(energy[at]), int(direction[at])
            votes[row, col, o] += size * (1 - down) * (1 - right)
            votes[row, col + 1, o] += size * (1 - down) * right
            votes[row + 1, col, o] += size * down * (1 - right)
            votes[row + 1, col + 1, o] += size * down * right
    return votes


@kernel
def _normalise(votes: Array, factors: Array) -> Array:
    """Cap each inner cell's votes under the factors of its four blocks."""
    out = np.zeros((votes.shape[0] - 2, votes.shape[1] - 2, N_FEATURES), np.float32)
    for row in range(len(out)):
        for col in range(out.shape[1]):
            cell, features = votes[row + 1, col + 1], out[row, col]
            for block in range(4):
                factor = factors[row + 1 - block % 2, col + 1 - block // 2]
                texture = 0.0
                for o in range(2 * _DIRECTIONS):
                    capped = min(cell[o] * factor, _CAP)
                    features[o] += capped / 2
                    texture += capped
                for o in range(_DIRECTIONS):
                    unsigned = cell[o] + cell[o + _DIRECTIONS]
                    features[2 * _DIRECTIONS + o] += min(unsigned * factor, _CAP) / 2
                features[3 * _DIRECTIONS + block] = _TEXTURE_GAIN * texture
    return out


def hog(image: Array) -> Array:
    """Return (rows, cols, 31) for a float64 image (bands, height, width) in [0, 1]."""
    rows, cols = (math.floor(side / _CELL + 0.5) for side in image.shape[1:])
    votes = _histograms(image, rows, cols)[1:-1, 1:-1]
    energy = ((votes[..., :_DIRECTIONS] + votes[..., _DIRECTIONS:]) ** 2).sum(axis=2)
    blocks = energy[:-1, :-1] + energy[1:, :-1] + energy[:-1, 1:] + energy[1:, 1:]
    return _normalise(np.ascontiguousarray(votes), 1 / np.sqrt(blocks + _LEAST_ENERGY))


def hog_pyramid(photograph: Array) -> list[Array]:
    """Return the six levels for a photograph (height, width, bands) in [0, 1]."""
    planes = np.ascontiguousarray(np.moveaxis(photograph, 2, 0), np.float64)
    levels = [_scaled(planes, _SHORTER_SIDE / min(planes.shape[1:]))]
    levels.append(_scaled(levels[0], 2**-0.5))
    while len(levels) < N_LEVELS:
        levels.append(_scaled(levels[-2], 0.5))
    return [hog(level) for level in levels]
