"""The estimator that pools over hand-made regions."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.parts import HasParts
from learnpool._utils.validation import (
    check_maps,
    check_same_shape,
    check_training_maps,
    choose_part,
    count_features,
    draw_seed,
)
from learnpool.backends import Array, open_backend, to_numpy
from learnpool.pooling.features import in_units, pooled_features
from learnpool.pooling.functions import PoolingFunction
from learnpool.pooling.layouts import make_regions, positions_first
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.pooling.windows import Pool
from learnpool.storage import CodeScale


class FixedPooling(ClassNamePrefixFeaturesOutMixin, TransformerMixin, HasParts):
    """Pool maps (n, rows, cols, channels) over hand-made regions into (n, regions * channels).

    Parameters
    ----------
    layout : str or array (regions, rows, cols[, channels])
        "whole"; "grid" of ``n_regions`` cells; "quadrants"; "pyramid" of 1x1, 2x2 and 4x4 cells;
        "soft", a grid of Gaussians whose sigma is half a cell; "random", with weights from
        N(0.5, 0.1); or weights in [0, 1], which are resampled if their grid is another.
    pooling : str or PoolingFunction
        As in ``LearnedPoolingClassifier``. Nothing is trained here.
    n_regions : int
        The number of regions of "grid", "soft" and "random".
    device, n_jobs, random_state
        As in ``PatchEncoder``.

    Attributes
    ----------
    pooling_weights_ : ndarray (regions, rows, cols, channels)
    pooling_ : PoolingFunction
    code_scale_ : CodeScale
        Holds the training minimum of each channel, from which a weighted maximum is measured.
    """

    _parts: ClassVar = {"pooling": POOLING_FUNCTIONS}

    def __init__(
        self,
        layout: Any = "grid",
        *,
        pooling: str | PoolingFunction = "sum",
        n_regions: int = 4,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.layout = layout
        self.pooling = pooling
        self.n_regions = n_regions
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Lay the regions out on maps of this shape. ``y`` is ignored."""
        maps = check_training_maps(X)
        function = choose_part("pooling", self.pooling, PoolingFunction, POOLING_FUNCTIONS)
        (_, rows, cols, n_channels), seed = maps.shape, draw_seed(self.random_state)
        self.pooling_weights_ = make_regions(
            "layout", self.layout, self.n_regions, maps.shape[1:], function, seed
        )
        self.pooling_ = function.filled(rows * cols, n_channels, seed)
        self.code_scale_ = CodeScale.identity(n_channels)
        if function.multiplies_codes:
            self.code_scale_.floor[:] = np.minimum(to_numpy(maps.min(axis=(0, 1, 2))), 0)
        self.n_features_in_ = count_features(maps.shape[1:])
        return self

    def transform(self, X: Any) -> Array:
        """Return the features, region by region. They stay on the GPU if ``X`` is there."""
        check_is_fitted(self)
        maps = check_maps(X)
        check_same_shape(maps, self.pooling_weights_.shape[1:], self, "maps")
        with open_backend(self.device, self.n_jobs) as backend:
            weights, scale = self.pooling_weights_, self.code_scale_
            pool = Pool(backend, self.pooling_, weights=positions_first(backend, weights))
            pooler = in_units(backend, lambda codes: pool(codes)[0], scale, weights, self.pooling_)
            return pooled_features(backend, maps, scale, pooler)

    def _check_state(self) -> None:
        """Refuse fitted arrays that do not fit one another."""
        _, rows, cols, n_channels = self.pooling_weights_.shape
        self.pooling_.check(rows * cols, n_channels)
        self.code_scale_.check(n_channels)

    @property
    def _n_features_out(self) -> int:
        return int(self.pooling_weights_[:, 0, 0].size)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
