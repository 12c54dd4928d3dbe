"""What every estimator that learns where to pool does."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.parts import HasParts, keeping_fitted
from learnpool._utils.progress import Monitor
from learnpool._utils.validation import (
    check_maps,
    check_same_shape,
    check_training_maps,
    count_features,
    draw_seed,
)
from learnpool.backends import Array, Backend, Codes, open_backend, spans, to_numpy
from learnpool.estimators.prediction import Predicting
from learnpool.estimators.recipes import SOLVERS, recipe_of
from learnpool.estimators.samples import Samples
from learnpool.layers import (
    Chain,
    Layer,
    Linear,
    Mixing,
    Regions,
    Scaling,
    Site,
    Window,
    front,
    shapes,
)
from learnpool.pooling import PoolingFunction, Sum, WindowPooling
from learnpool.pooling.features import in_units, pooled_features
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.storage import Budget, CodeScale, CodeStore, Needs
from learnpool.storage.codes import store_of_maps
from learnpool.training import Penalty, Solver
from learnpool.training.data import Job, TrainingSet, split
from learnpool.training.fitting import fit_model
from learnpool.training.targets import Targets


def _view(kind: Any, field: str | None = None) -> Any:
    """Return an attribute that shows the first layer of a kind, or a field of it, or else None."""

    def get(model: Any) -> Any:
        layer = next((layer for layer in model.layers_ if isinstance(layer, kind)), None)
        return getattr(layer, field) if layer and field else layer

    def put(model: Any, value: Any) -> None:
        changes = {str(field): value}
        each = (replace(old, **changes) if isinstance(old, kind) else old for old in model.layers_)
        model.layers_ = tuple(each)

    return property(get, put if field else None)


class LearnedPooling(ClassNamePrefixFeaturesOutMixin, Predicting, TransformerMixin, HasParts):
    """The fit, the layers and the features that the classifier and the regressor share."""

    layers_: tuple[Layer, ...]
    code_scale_: CodeScale
    map_shape_: tuple[int, ...]
    mean_map_: Array
    _names: Array
    # Only a classifier has these as parameters.
    loss, label_smoothing, class_weight, calibrate = "softmax", 0.0, None, False
    window_pooling_, mixing_ = _view(Window, "pooling"), _view(Mixing)
    pooling_weights_, pooling_ = _view(Regions, "weights"), _view(Regions, "function")
    root_, feature_mean_, feature_scale_ = (_view(Scaling, f) for f in ("root", "mean", "scale"))
    coef_, intercept_, alpha_ = (_view(Linear, f) for f in ("coef", "intercept", "alpha"))
    _parts: ClassVar = {
        "pooling": POOLING_FUNCTIONS,
        "window_pooling": POOLING_FUNCTIONS,
        "inner_pooling": POOLING_FUNCTIONS,
        "solver": SOLVERS,
    }

    def __init__(
        self,
        n_regions: int | tuple[int, int] = 4,
        *,
        pooling: str | PoolingFunction = "sum",
        window_pooling: str | PoolingFunction | WindowPooling | None = None,
        n_mixed_channels: int | Sequence[int] | None = None,
        mixing_window: int | Sequence[int] = 1,
        inner_pooling: Any = "max",
        smoothness: float = 0.0,
        region_l2: float = 0.0,
        penalties: Sequence[Penalty] = (),
        alpha: float | str = "auto",
        final_alpha: float | str | None = None,
        root: int | str = "auto",
        standardize: bool = True,
        init_regions: Any = "soft",
        freeze_regions: bool = False,
        share_maps: bool | str = "auto",
        channel_batch_size: int | None = None,
        n_channel_splits: int = 1,
        solver: str | Solver = "sgd",
        max_iter: int | str = "auto",
        early_stopping: bool = True,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on maps (n, rows, cols[, channels]). Flat features (n, channels) are 1x1 maps.

        A ``sample_weight`` (n,) of 2 is a map that is given twice, and one of 0 is left out. Maps
        of one of the ``groups`` (n,), and equal maps, stay on one side of every inner split.
        """
        maps, seed = check_training_maps(X), draw_seed(self.random_state)
        rows, targets, groups = Samples.of(self, len(maps), y, sample_weight, groups).merged(maps)
        order, n_train = split(targets.strata, groups, seed)
        with open_backend(self.device, self.n_jobs) as backend:
            job = Job(backend, Budget(backend), Monitor(backend, self.verbose))
            needs = needs_of(self, backend, maps.shape[1:], targets)
            sample = rows[order[: min(n_train, CodeScale.sample_size(maps.shape[1:]))]]
            scale = CodeScale.learn(maps[sample], rounded=False)
            with store_of_maps(backend, job.budget, maps, scale, needs) as store:
                data = TrainingSet(store, rows[order], targets[order], groups[order], n_train)
                fit_store(self, job, data, seed)
        return self

    def _checked(self, X: Any) -> Array:
        check_is_fitted(self)
        check_same_shape(maps := check_maps(X), self.map_shape_, self, "maps")
        return maps

    def _scores(self, X: Any) -> Array:
        store = CodeStore.of_array(maps := self._checked(X), self.code_scale_)
        with open_backend(self.device, self.n_jobs) as backend:
            return store_scores(self, backend, store, np.arange(len(maps)))

    def transform(self, X: Any) -> Array:
        """Return the pooled features ``a`` (n, regions * channels), before the root and scaling.

        They are in the units of the maps, unless channels were mixed.
        """
        maps = self._checked(X)
        with open_backend(self.device, self.n_jobs) as backend:
            return pooled_features(backend, maps, self.code_scale_, self._pooler(backend))

    def _pooler(self, backend: Backend) -> Callable[[Codes], Array]:
        """Return the function from codes to what ``transform`` gives."""
        window, n_channels = self.window_pooling_, self.pooling_weights_.shape[3]
        units = CodeScale.identity(n_channels) if self.mixing_ else self.code_scale_
        if window and not self.mixing_ and isinstance(window.function, Sum):
            length = window.windows(self.map_shape_).members.shape[1]
            units = replace(units, floor=length * units.floor)
        chain = Chain(self.layers_[: len(front(self.layers_)) + 1], Site(backend, self.map_shape_))
        return in_units(backend, chain, units, self.pooling_weights_, self.pooling_)

    def __sklearn_clone__(self) -> Self:
        return keeping_fitted(super().__sklearn_clone__(), self, "init_regions")

    def _check_state(self) -> None:
        """Refuse fitted arrays that do not fit one another."""
        self.code_scale_.check(self.map_shape_[2])
        found, n_front = shapes(self.layers_, self.map_shape_), len(front(self.layers_))
        head = [type(layer) for layer in self.layers_[n_front:]] == [Regions, Scaling, Linear]
        if not head or (found[n_front], found[-1][2]) != (self.mean_map_.shape, len(self._names)):
            raise ValueError(f"{type(self).__name__}'s fitted arrays do not fit one another.")
        # Files of formats 1 and 2 do not hold the start.
        n_regions, *grid, n_channels = (weights := self.pooling_weights_).shape
        n_first, *shape = getattr(self, "initial_weights_", weights).shape
        if n_regions % n_first or shape not in ([*grid, 1], [*grid, n_channels]):
            raise ValueError("initial_weights_ does not fit pooling_weights_.")

    @property
    def shared_maps_(self) -> Array:
        """What the regions of all channels have in common."""
        return self.pooling_weights_.mean(axis=3)

    @property
    def _n_features_out(self) -> int:
        return int(self.coef_.shape[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def needs_of(
    model: LearnedPooling, backend: Backend, shape: tuple[int, ...], targets: Targets
) -> Needs:
    """Check every parameter, and return the memory that ``fit_store`` takes on such maps."""
    recipe = recipe_of(model, shape, targets.weighted(model.class_weight), 0)
    return recipe.needs(backend, len(targets), shape, len(targets.names))


def fit_store(model: LearnedPooling, job: Job, data: TrainingSet, seed: int) -> None:
    """Fit on codes that are already in a store, and set the model's fitted attributes."""
    shape, targets = data.store.map_shape, data.targets.weighted(model.class_weight)
    recipe = recipe_of(model, shape, targets, seed)
    if recipe.trains and shapes(front(recipe.layers), shape)[-1][:2] == (1, 1):
        warnings.warn(
            "The maps are 1x1, so there is nowhere to learn to pool. Pass maps of shape "
            "(n, rows, cols, channels), or encode with a smaller patch_size or prepool.",
            stacklevel=3,
        )
    fitted = fit_model(job, recipe, replace(data, targets=targets))
    start = cast(Regions, recipe.layers[-1]).weights
    model.__dict__.update(
        layers_=fitted.layers,
        temperature_=fitted.temperature,
        mean_map_=fitted.mean_map,
        loss_curve_=fitted.losses,
        validation_loss_curve_=fitted.validation_losses,
        n_iter_=len(fitted.losses),
        code_scale_=data.store.scale,
        map_shape_=shape,
        initial_weights_=start[..., :1] if (start == start[..., :1]).all() else start,
        **targets.attributes(),
        n_features_in_=count_features(shape),
    )


def store_scores(model: LearnedPooling, backend: Backend, store: CodeStore, rows: Array) -> Array:
    """Return the scores (n, classes) of some images in a store."""
    chain = Chain(model.layers_, Site(backend, model.map_shape_))
    batches = store.batches(backend, rows, spans(len(rows), store.block_size(backend)))
    return np.concatenate([to_numpy(chain(codes)[0]) for codes in batches])
