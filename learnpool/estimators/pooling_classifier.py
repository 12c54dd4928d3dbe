"""The estimator that learns where to pool."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.parts import HasParts
from learnpool._utils.progress import Monitor
from learnpool._utils.validation import (
    check_maps,
    check_same_shape,
    check_training_maps,
    count_features,
    draw_seed,
)
from learnpool.backends import Array, Backend, open_backend, spans, to_numpy
from learnpool.estimators.prediction import ScoringClassifier
from learnpool.estimators.recipes import SOLVERS, recipe_of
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
from learnpool.pooling.features import pooled_features, units_of
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.storage import Budget, CodeScale, CodeStore, Needs
from learnpool.storage.codes import store_of_maps
from learnpool.training import Penalty, Solver
from learnpool.training.copies import find_equal
from learnpool.training.data import Job, TrainingSet, split
from learnpool.training.fitting import fit_model
from learnpool.training.splitting import join_groups
from learnpool.training.targets import Classes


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


class LearnedPoolingClassifier(
    ClassNamePrefixFeaturesOutMixin, ScoringClassifier, TransformerMixin, HasParts
):
    """Learn pooling regions for each channel together with a classifier (Malinowski and Fritz).

    Maps ``u`` (n, rows, cols, channels) are pooled as ``a[l, k] = rho_j(W[l, j, k] u[j, k])``, and
    the standardised roots of ``a`` are scored linearly. Training minimises::

        mean softmax loss + alpha/2 |coef|^2 + region_l2/2 |W|^2
            + smoothness/2 (|dW/dx|^2 + |dW/dy|^2),    0 <= W <= 1

    and then solves for the linear classifier to convergence, with the regions fixed.

    Parameters
    ----------
    n_regions : int or (int, int)
        Regions for each channel, or the rows and columns that they start in. They are numbered
        row by row.
    pooling : str or PoolingFunction
        The function rho: "sum", "average", "max", "gated", "ordinal", "learned_norm", "smooth_max",
        "fixed_smooth_max" or "excited_smooth_max". Its parameters train with the regions.
    window_pooling : str, PoolingFunction or WindowPooling, optional
        Such a function as a first stage, by default over windows of 2x2.
    n_mixed_channels : int or tuple of int, optional
        Add ``relu(B v + b)`` at every position, with ``v`` the standardised root of the codes, and
        learn regions for its output. A tuple gives several such layers.
    mixing_window : int or tuple of int
        The side of the square of neighbouring positions whose channels make up ``v``. Layers after
        the first pad their input, and so keep its grid.
    inner_pooling : str, PoolingFunction, WindowPooling, None or a tuple of those
        What lies between two mixing layers. A function pools windows of 2x2.
    smoothness, region_l2 : float
        The penalties above. The default solver keeps regions smooth without them.
    penalties : sequence of Penalty
        Further penalties on ``W``.
    alpha : "auto" or float
        "auto" follows the size of the data, and is tuned on the validation split at the end.
    final_alpha : "auto" or float, optional
        The final classifier's penalty, where it is not ``alpha``.
    root : {"auto", 1, 2, 4}
        The degree of the root of the pooled features. "auto" is 4 for 64 or more unmixed
        channels (with at most 20 classes, fewer images than features, or batches), 1 after several
        mixing layers, and otherwise 2.
    standardize : bool
        Whether features are standardised while regions train. The final classifier's always are.
    loss : {"softmax", "squared_hinge"}
        The loss of the final classifier.
    label_smoothing : float
        The share of each softmax target that is spread over all classes.
    class_weight : "balanced" or dict, optional
    init_regions : str or array (regions, rows, cols[, channels])
        Any layout of ``FixedPooling``, or another model's ``pooling_weights_``.
    freeze_regions : bool
        Keep ``init_regions`` as they are.
    share_maps : "auto" or bool
        First learn one smooth map for each region, which all channels share. With
        ``max_iter="auto"``, channels then refine it only if there are more images than pooled
        features. "auto" does so up to 5,000 images, from the soft start, without penalties on ``W``
        or channel batches.
    channel_batch_size : int, optional
        Train independent groups of at most this many channels, and join their regions.
    n_channel_splits : int
        Divide the channels into groups this many times. Each split adds ``n_regions`` regions.
    solver : {"sgd", "lbfgs"} or Solver
    max_iter : "auto" or int
        The most passes over the data while regions train.
    early_stopping : bool
        Keep the regions of the best pass on the validation split, a tenth of each class, and stop
        after four passes (L-BFGS: 100) without a better one. Fewer than about 300 images are
        not split.
    calibrate : "auto" or bool
        Divide the scores by a temperature that is fitted on held-out images. Below about 5,400
        images, that trains up to five more models. "auto" does so unless ``alpha`` is a number and
        nothing stops early.
    device, n_jobs, random_state, verbose
        As in ``PatchEncoder``.

    Attributes
    ----------
    layers_ : tuple of Layer
        The model, from codes to scores. The attributes down to ``alpha_`` are views of it.
    pooling_weights_ : ndarray (regions * n_channel_splits, rows, cols, channels)
    shared_maps_ : ndarray (regions * n_channel_splits, rows, cols)
        Their mean over the channels.
    pooling_ : PoolingFunction
    window_pooling_ : WindowPooling or None
    mixing_ : Mixing or None
        The first mixing layer. Its ``weights`` are (channels, mixed channels).
    root_ : int
    feature_mean_, feature_scale_ : ndarray (features,)
        Standardise the roots, as ``(root - mean) * scale``.
    coef_, intercept_ : ndarray (classes, features) and (classes,)
    alpha_ : float
        The final penalty.
    temperature_ : float
        What the coefficients were divided by, to calibrate probabilities.
    map_shape_ : tuple
        The rows, columns and channels of the input.
    mean_map_ : ndarray (rows, cols, channels)
        The mean input of the regions, against which evidence is measured.
    code_scale_ : CodeScale
        Brings each channel to about [0, 1] before pooling.
    loss_curve_, validation_loss_curve_ : ndarray (n_iter_,)
        The mean loss of each pass, without penalties. The second is empty without early stopping.
        Where only shared maps train, the first has their loss at each step.
    n_iter_ : int
    classes_ : ndarray (classes,)
    """

    layers_: tuple[Layer, ...]
    code_scale_: CodeScale
    map_shape_: tuple[int, ...]
    mean_map_: Array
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
        loss: str = "softmax",
        label_smoothing: float = 0.1,
        class_weight: str | dict[Any, float] | None = None,
        init_regions: Any = "soft",
        freeze_regions: bool = False,
        share_maps: bool | str = "auto",
        channel_batch_size: int | None = None,
        n_channel_splits: int = 1,
        solver: str | Solver = "sgd",
        max_iter: int | str = "auto",
        early_stopping: bool = True,
        calibrate: bool | str = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_regions = n_regions
        self.pooling = pooling
        self.window_pooling = window_pooling
        self.n_mixed_channels = n_mixed_channels
        self.mixing_window = mixing_window
        self.inner_pooling = inner_pooling
        self.smoothness = smoothness
        self.region_l2 = region_l2
        self.penalties = penalties
        self.alpha = alpha
        self.final_alpha = final_alpha
        self.root = root
        self.standardize = standardize
        self.loss = loss
        self.label_smoothing = label_smoothing
        self.class_weight = class_weight
        self.init_regions = init_regions
        self.freeze_regions = freeze_regions
        self.share_maps = share_maps
        self.channel_batch_size = channel_batch_size
        self.n_channel_splits = n_channel_splits
        self.solver = solver
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.calibrate = calibrate
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Fit on maps (n, rows, cols[, channels]). Flat features (n, channels) are 1x1 maps.

        Maps of one of the ``groups`` (n,), and equal maps, stay on one side of every inner split.
        """
        maps = check_training_maps(X)
        targets, seed = Classes.of(y, len(maps)), draw_seed(self.random_state)
        groups = join_groups(find_equal(maps), groups)
        order, n_train = split(targets.strata, groups, seed)
        with open_backend(self.device, self.n_jobs) as backend:
            job = Job(backend, Budget(backend), Monitor(backend, self.verbose))
            needs = needs_of(self, backend, maps.shape[1:], targets)
            sample = order[: min(n_train, CodeScale.sample_size(maps.shape[1:]))]
            scale = CodeScale.learn(maps[sample], rounded=False)
            with store_of_maps(backend, job.budget, maps, scale, needs) as store:
                fit_store(
                    self,
                    job,
                    TrainingSet(store, order, targets[order], groups[order], n_train),
                    seed,
                )
        return self

    def _checked(self, X: Any) -> Array:
        check_is_fitted(self)
        check_same_shape(maps := check_maps(X), self.map_shape_, self, "maps")
        return maps

    def _class_scores(self, X: Any) -> Array:
        store = CodeStore.of_array(maps := self._checked(X), self.code_scale_)
        with open_backend(self.device, self.n_jobs) as backend:
            return store_scores(self, backend, store, np.arange(len(maps)))

    def transform(self, X: Any) -> Array:
        """Return the pooled features ``a`` (n, regions * channels), before the root and scaling.

        They are in the units of the maps, unless channels were mixed.
        """
        maps, scale = self._checked(X), self.code_scale_
        units = CodeScale.identity(self.pooling_weights_.shape[3]) if self.mixing_ else scale
        if (
            self.window_pooling_
            and not self.mixing_
            and isinstance(self.window_pooling_.function, Sum)
        ):
            length = self.window_pooling_.windows(self.map_shape_).members.shape[1]
            units = replace(units, floor=length * units.floor)
        with open_backend(self.device, self.n_jobs) as backend:
            pooler = Chain(
                self.layers_[: len(front(self.layers_)) + 1], Site(backend, self.map_shape_)
            )
            undo = units_of(units, self.pooling_weights_, self.pooling_)
            return pooled_features(backend, maps, scale, pooler, undo)

    def _check_state(self) -> None:
        """Refuse fitted arrays that do not fit one another."""
        self.code_scale_.check(self.map_shape_[2])
        found, n_front = shapes(self.layers_, self.map_shape_), len(front(self.layers_))
        head = [type(layer) for layer in self.layers_[n_front:]] == [Regions, Scaling, Linear]
        if not head or (found[n_front], found[-1][2]) != (self.mean_map_.shape, len(self.classes_)):
            raise ValueError("LearnedPoolingClassifier's fitted arrays do not fit one another.")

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
    model: LearnedPoolingClassifier, backend: Backend, shape: tuple[int, ...], targets: Classes
) -> Needs:
    """Check every parameter, and return the memory that ``fit_store`` takes on such maps."""
    recipe = recipe_of(model, shape, targets.weighted(model.class_weight), 0)
    return recipe.needs(backend, len(targets.values), shape, len(targets.names))


def fit_store(model: LearnedPoolingClassifier, job: Job, data: TrainingSet, seed: int) -> None:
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
    model.__dict__.update(
        layers_=fitted.layers,
        temperature_=fitted.temperature,
        mean_map_=fitted.mean_map,
        loss_curve_=fitted.losses,
        validation_loss_curve_=fitted.validation_losses,
        n_iter_=len(fitted.losses),
        code_scale_=data.store.scale,
        map_shape_=shape,
        classes_=targets.names,
        n_features_in_=count_features(shape),
    )


def store_scores(
    model: LearnedPoolingClassifier, backend: Backend, store: CodeStore, rows: Array
) -> Array:
    """Return the scores (n, classes) of some images in a store."""
    chain = Chain(model.layers_, Site(backend, model.map_shape_))
    batches = store.batches(backend, rows, spans(len(rows), store.block_size(backend)))
    return np.concatenate([to_numpy(chain(codes)[0]) for codes in batches])
