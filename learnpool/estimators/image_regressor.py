"""The estimator from images to numbers."""

from collections.abc import Sequence
from typing import Any

from learnpool.estimators.augmentation import Augmentation
from learnpool.estimators.defaults import DefaultRegressor
from learnpool.estimators.image_model import ImageModel
from learnpool.estimators.pooling_regressor import LearnedPoolingRegressor
from learnpool.estimators.prediction import Regressing


class ImageRegressor(Regressing, ImageModel):
    """``ImageClassifier`` for ``y`` of shape (n,) or (n, targets).

    ``regressor`` is a ``LearnedPoolingRegressor``, and ``regressor_`` the fitted one. The other
    parameters and attributes are the same. ``augment`` keeps the targets, so it must not mirror
    or move images whose target is an angle or a place.
    """

    regressor_: LearnedPoolingRegressor
    _head_name, _default_head = "regressor", DefaultRegressor

    def __init__(
        self,
        encoder: Any = None,
        regressor: LearnedPoolingRegressor | None = None,
        *,
        augment: str | Sequence[str] | Augmentation | None = None,
        image_size: str | int | tuple[int, int] = "auto",
        aspect: str = "auto",
        round_codes: bool = True,
        memory: Any = None,
        memory_budget: int | str | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())
