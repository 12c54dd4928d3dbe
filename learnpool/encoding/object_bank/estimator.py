"""The estimator that describes photographs by the responses of object detectors."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin

from learnpool._utils.parts import HasParts
from learnpool._utils.progress import Advance, Monitor, ignore
from learnpool._utils.validation import check_images, check_pair
from learnpool.backends import Array, Backend, open_backend, to_numpy
from learnpool.datasets.image_files import as_files, image_sizes, is_file, read_image
from learnpool.encoding.base import BlockEncoder, Encoder
from learnpool.encoding.object_bank.detectors import N_COMPONENTS, Detectors, read_detectors
from learnpool.encoding.object_bank.hog import N_LEVELS, hog_pyramid
from learnpool.encoding.object_bank.responses import (
    PYRAMID_SIDES,
    FilterBank,
    grid_bins,
    pyramid_bins,
)

_MOST_ELONGATED = 20
_BLOCK_SIZE = 64


def _in_unit_range(name: str, pixels: Array) -> Array:
    height, width, bands = pixels.shape
    if bands not in (1, 3) or max(height, width) > _MOST_ELONGATED * min(height, width):
        raise ValueError(
            f"Object Bank takes grey or RGB photographs, channels last, at most {_MOST_ELONGATED} "
            f"times as long as wide, but {name} has shape {pixels.shape}."
        )
    low, high = pixels.min(), pixels.max()
    white = 65535 if pixels.dtype == np.uint16 else 255
    # Resampled floats overshoot a little.
    white = 1 if pixels.dtype.kind in "bf" and high < 2 else white
    if low < -white / 4 or high > 2 * white:
        raise ValueError(
            f"Pixels must lie in 0-1, 0-255 or uint16, but {name} has {low} to {high}."
        )
    return pixels / white


class ObjectBank(Encoder, TransformerMixin, HasParts):
    """Describe photographs by how 177 object detectors respond at six scales (Li et al. 2010).

    Photographs are paths or arrays, of any sizes. Each gives 2,124 signed response maps, in the
    order detector, level, component, which are max-pooled to (n, rows, cols, 2124). Nothing is
    learned: ``fit`` only keeps the detectors, so that a saved model holds them.

    Parameters
    ----------
    detectors : path
        The folder of the C++ release, with ``ModelList`` and ``models``.
    grid_shape : int or (int, int)
        The rows and columns of the maps.
    device, n_jobs, verbose
        As in ``PatchEncoder``. The HOG is computed on the host.

    Attributes
    ----------
    detectors_ : Detectors
    map_shape_ : tuple
    """

    reads_files = True

    def __init__(
        self,
        detectors: str | os.PathLike[str],
        *,
        grid_shape: int | tuple[int, int] = 8,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.detectors = detectors
        self.grid_shape = grid_shape
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Read the detectors. ``X`` and ``y`` are ignored."""
        self.detectors_, self.map_shape_ = self._read()
        return self

    def _read(self) -> tuple[Detectors, tuple[int, int, int]]:
        grid = check_pair("grid_shape", self.grid_shape)
        detectors = read_detectors(Path(self.detectors).expanduser())
        detectors.check()
        return detectors, (*grid, N_LEVELS * len(detectors.offsets))

    def fit_images(self, backend: Backend, images: Array, chosen: Array, y: Array = None) -> Self:
        return self.fit()

    def transform(self, X: Any) -> Array:
        """Return the maps (n, rows, cols, channels)."""
        return self.maps_and_pyramid(X)[0]

    def pyramid_features(self, images: Any) -> Array:
        """Return the release's features (n, 44604): each map's maxima over 1 + 4 + 16 cells."""
        return self.maps_and_pyramid(images)[1]

    def maps_and_pyramid(self, images: Any) -> tuple[Array, Array]:
        """Return ``transform`` and ``pyramid_features``, for the time of one."""
        if (files := as_files(images)) is not None:
            image_sizes(images := files)
        elif not isinstance(images, list | tuple) or not images:
            images = check_images(images)
        with (
            open_backend(self.device, self.n_jobs) as backend,
            Monitor(backend, self.verbose).stage("Object Bank", len(images)) as advance,
        ):
            return self._describer(backend, advance)(images)

    def fixed_maps(self, paths: Array) -> tuple[Array, dict[str, Array]]:
        maps, pyramids = self.fit().maps_and_pyramid(paths)
        return maps, {"Released pyramid": pyramids}

    def block_encoder(self, backend: Backend, images: Array) -> BlockEncoder:
        describe = self._describer(backend, ignore)
        return BlockEncoder(
            lambda block: backend.asarray(describe(block)[0]), _BLOCK_SIZE, self.map_shape_
        )

    def _describer(
        self, backend: Backend, advance: Advance
    ) -> Callable[[Any], tuple[Array, Array]]:
        fitted = hasattr(self, "detectors_")
        detectors, shape = (self.detectors_, self.map_shape_) if fitted else self._read()
        bank, level = FilterBank(backend, detectors), np.repeat(PYRAMID_SIDES, PYRAMID_SIDES)

        def bins(sides: Array, axis: int) -> Array:
            return np.concatenate([grid_bins(sides, shape[axis]), pyramid_bins(sides)], axis=1)

        def describe_all(images: Any) -> tuple[Array, Array]:
            maps, from_files = np.empty((len(images), *shape), np.float32), is_file(images[0])
            pyramids = np.empty(
                (len(images), shape[2], sum(s * s for s in PYRAMID_SIDES)), np.float32
            )

            def describe(i: int) -> None:
                pixels = read_image(images[i]) if from_files else to_numpy(images[i])
                name = str(images[i]) if from_files else f"X[{i}]"
                pyramid = hog_pyramid(_in_unit_range(name, check_images(pixels[None])[0]))
                maxima = to_numpy(bank.maxima(pyramid, bins))
                maps[i] = np.moveaxis(maxima[:, : shape[0], : shape[1]], 0, 2)
                pyramids[i] = maxima[:, shape[0] :, shape[1] :][:, level[:, None] == level]
                advance(1)

            backend.map(describe, range(len(images)))
            return maps, pyramids.reshape(len(images), -1)

        return describe_all

    def channel_names(self) -> list[str]:
        """Return the object and the level of each channel."""
        levels = np.repeat(np.arange(N_LEVELS), N_COMPONENTS)
        return [f"{name} {level}" for name in self.detectors_.names for level in levels]

    def _check_state(self) -> None:
        """Refuse fitted arrays that do not fit one another."""
        self.detectors_.check()
        grid = check_pair("map_shape_", self.map_shape_[:2])
        if self.map_shape_ != (*grid, N_LEVELS * len(self.detectors_.offsets)):
            raise ValueError("ObjectBank's maps do not fit its detectors.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "detectors_")
