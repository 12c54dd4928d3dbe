"""Finding the images that are copies of one another, so that no split parts them."""

import hashlib
import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from learnpool.backends import Array, namespace, spans, to_numpy
from learnpool.encoding.geometry import filtered
from learnpool.encoding.pixels import LUMA

# A block of this many values stays in cache.
_BLOCK_VALUES = 1 << 19
# Enough values to tell nearly all samples apart before any is read whole.
_SAMPLED_VALUES = 32
# Compression and halving leave this many smooth cells a side intact, even of 32 pixels.
_CELLS = 8
# Copies differ by less than these shares of their contrast: in pattern, and in a band's mean.
_PATTERN_TOLERANCE, _TONE_TOLERANCE = 0.2, 0.3
# More versions of a picture than this are look-alikes. Exact copies count once.
_MOST_VERSIONS = 16
# Copies are this many times closer to one another than to the look-alikes around them.
_GAP = 4
# A scratch or a spot in each of two images reaches no more than this share of the cells.
_BLEMISHED_SHARE = 0.4
# Each tree compares an image with this many others, and parts about one pair of copies in five.
_N_TREES, _N_COMPARED, _N_TREE_AXES = 5, 128, 12


def content_keys(array: Array) -> Array:
    """Return a hash of some values of each of ``array`` (n, ...)."""
    n, shape, xp = len(array), array.shape[1:], namespace(array)
    rng = np.random.default_rng(0)
    places = np.unravel_index(rng.integers(math.prod(shape), size=_SAMPLED_VALUES), shape)
    columns = tuple(xp.asarray(place) for place in places)
    factors = rng.integers(1 << 63, size=_SAMPLED_VALUES, dtype=np.uint64) * 2 + 1
    keys = np.empty(n, np.uint64)
    for block in spans(n, _BLOCK_VALUES // _SAMPLED_VALUES):
        # Adding 0 gives -0.0 the bits of 0.0.
        bits = (to_numpy(array[(block, *columns)]).astype(np.float64) + 0).view(np.uint64)
        keys[block] = (bits ^ (bits >> 32)) @ factors
    return keys


def find_equal(array: Array) -> Array:
    """Return, for each of ``array`` (n, ...), the index of the first that has the same values."""
    _, key, counts = np.unique(content_keys(array), return_inverse=True, return_counts=True)
    first, seen = np.arange(len(array)), dict[bytes, int]()
    for index in np.flatnonzero(counts[key] > 1).tolist():
        # Adding False does that too, in any type.
        digest = hashlib.sha256((to_numpy(array[index]) + False).tobytes()).digest()
        first[index] = seen.setdefault(digest, index)
    return first


def find_copies(images: Array) -> Array:
    """Return, for each of ``images`` (n, height, width[, bands]), the index of its first copy.

    Copies are equal, or were re-encoded or resized: their thumbnails then nearly agree, and agree
    far better than with those of any crowd of look-alikes. Parts under one camera, or digits, are
    such a crowd, and stay apart.
    """
    first = find_equal(images)
    distinct = np.flatnonzero(first == np.arange(len(first)))
    if len(distinct) < 3:
        return first
    patterns, contrasts, tones = _thumbnails(images, distinct)
    a, b = _close_pairs(patterns)
    change = np.maximum(abs(tones[a] - tones[b]).max(axis=1), abs(contrasts[a] - contrasts[b]))
    alike = change < _TONE_TOLERANCE * np.minimum(contrasts[a], contrasts[b])
    links = coo_array((alike[alike], (a[alike], b[alike])), shape=(len(distinct),) * 2)
    _, group = connected_components(links, directed=False)
    _, leaders, sizes = np.unique(group, return_index=True, return_counts=True)
    # A larger group is a chain of small steps, whose ends need not be alike.
    joined = np.where(sizes[group] <= _MOST_VERSIONS, distinct[leaders[group]], distinct)
    return joined[np.searchsorted(distinct, first)]


def _cell_weights(side: int) -> Array:
    """Return (cells, side): Gaussian windows, which blur and shifts of half a pixel hardly move."""
    n_cells = min(_CELLS, side)
    offsets = (np.arange(side) + 0.5) * n_cells / side - np.arange(n_cells)[:, None] - 0.5
    weights = np.exp(-2 * offsets**2) * (abs(offsets) < 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _thumbnails(images: Array, chosen: Array) -> tuple[Array, Array, Array]:
    """Return grey thumbnails (n, cells) of mean 0 and length 1, their contrast, and band means."""
    xp, (height, width), bands = namespace(images), images.shape[1:3], math.prod(images.shape[3:])
    exact = np.float32 if images.dtype.itemsize <= 2 else np.float64
    down, across = (_cell_weights(side).astype(exact) for side in (height, width))
    mixture = LUMA if bands == 3 else np.full(bands, 1 / bands)
    patterns = np.empty((len(chosen), len(down) * len(across)), np.float32)
    contrasts, tones = np.empty(len(chosen)), np.empty((len(chosen), bands))
    for block in spans(len(chosen), _BLOCK_VALUES // (height * width * bands)):
        pixels = images[xp.asarray(chosen[block])].astype(exact, copy=False)
        cells = to_numpy(filtered(pixels.reshape(-1, height, width, bands), down, across))
        cells = cells.swapaxes(2, 3).swapaxes(1, 2).reshape(len(cells), bands, -1)
        tones[block] = cells.mean(axis=2)
        grey = mixture @ (cells - tones[block, :, None])
        lengths = np.linalg.norm(grey, axis=1)
        contrasts[block] = lengths / math.sqrt(grey.shape[1])
        patterns[block] = grey / np.where(lengths, lengths, 1)[:, None]
    return patterns, contrasts, tones


def _neighbourhoods(patterns: Array) -> Iterator[Array]:
    """Yield indices (sets, members) of similar patterns: runs of the leaves of random k-d trees."""
    n, rng = len(patterns), np.random.default_rng(0)
    if n * n <= _BLOCK_VALUES:
        yield np.arange(n)[None]
        return
    axes = np.linalg.eigh(patterns.T @ patterns)[1][:, -_N_TREE_AXES:]
    leading = patterns @ axes
    for _ in range(_N_TREES):
        rotation = np.linalg.qr(rng.normal(size=(axes.shape[1],) * 2))[0]
        order = KDTree(leading @ rotation, _N_COMPARED // 4, compact_nodes=False).indices
        # Each tree's runs start elsewhere, and the last one wraps round.
        starts = np.arange(0, n, _N_COMPARED) + rng.integers(_N_COMPARED)
        for some in spans(len(starts), _BLOCK_VALUES // _N_COMPARED**2):
            yield order[(starts[some, None] + np.arange(_N_COMPARED)) % n]


def _close_pairs(patterns: Array) -> tuple[Array, Array]:
    """Return the pairs of patterns that are close, and far closer than the crowd around either."""
    n, n_cells = patterns.shape
    n_sound = n_cells - int(_BLEMISHED_SHARE * n_cells)
    reach, found = np.full(n, _PATTERN_TOLERANCE, np.float32), []
    for members in _neighbourhoods(patterns):
        some, size = patterns[members], members.shape[1]
        cosines = some @ np.ascontiguousarray(some.swapaxes(1, 2))
        cosines[:, np.arange(size), np.arange(size)] = -1
        sets, rows = np.nonzero(cosines.max(axis=2) > 1 - _PATTERN_TOLERANCE**2 / 2)
        cosines, own = cosines[sets, rows], members[sets, rows]
        rank = size - min(_MOST_VERSIONS, size - 1)
        nearest = np.argpartition(cosines, rank, axis=1)[:, rank:]
        # The crowd begins at the farthest of these, by the cells that agree best.
        differences = np.sort(some[sets, rows] - some[sets, nearest[:, 0]], axis=1)
        widths = differences[:, n_sound - 1 :] - differences[:, : n_cells - n_sound + 1]
        crowd = widths.min(axis=1) / 2 * math.sqrt(n_cells)
        np.minimum.at(reach, own, crowd / _GAP)
        distances = np.sqrt(abs(2 - 2 * np.take_along_axis(cosines, nearest, axis=1)))
        i, j = np.nonzero(distances < reach[own, None])
        a, b = own[i], members[sets[i], nearest[i, j]]
        found.append((a[a < b], b[a < b], distances[i, j][a < b]))
    a, b, distances = map(np.concatenate, zip(*found, strict=True))
    close = distances < np.minimum(reach[a], reach[b])
    return a[close], b[close]
