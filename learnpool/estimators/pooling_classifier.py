"""The estimator that learns where to pool."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from learnpool._utils.parts import HasParts
from learnpool._utils.progress import Monitor
from learnpool._utils.validation import (
    check_choice,
    check_count,
    check_maps,
    check_number,
    check_same_shape,
    check_training_maps,
    choose_part,
    count_features,
    draw_seed,
)
from learnpool.backends import Array, Backend, Codes, open_backend, spans, to_numpy
from learnpool.estimators.prediction import ScoringClassifier
from learnpool.layers.mixing import Mixer
from learnpool.layers.penalties import Penalty, RegionL2, Smoothness
from learnpool.layers.pooler import Pooler, PoolerChain
from learnpool.layers.stages import Chain, Linear, Scaling
from learnpool.pooling import PoolingFunction, Sum, WindowPooling
from learnpool.pooling.features import pooled_features, units_of
from learnpool.pooling.layouts import make_regions
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.storage import Budget, CodeScale, CodeStore, Needs
from learnpool.storage.codes import store_of_maps
from learnpool.training.calibration import JUDGED_IMAGES, cross_fitted_temperature
from learnpool.training.copies import find_equal
from learnpool.training.data import TrainingSet, encode_labels, split
from learnpool.training.final import fill_features, fit_final, mean_map
from learnpool.training.groups import Recipe, Trained, channel_groups, learn_regions
from learnpool.training.losses import LOSSES
from learnpool.training.needs import estimate_needs
from learnpool.training.objective import Terms
from learnpool.training.solvers.base import Solver
from learnpool.training.solvers.bounded_lbfgs import LBFGS
from learnpool.training.solvers.sgd import SGD
from learnpool.training.splitting import join_groups

SOLVERS: dict[str, type[Solver]] = {"sgd": SGD, "lbfgs": LBFGS}


# Automatic penalties, in units of sqrt(features) / images: in training, and where the final starts.
_ALPHA, _MIXED_ALPHA = (0.5, 0.5), (4.0, 10.0)


def _resolve_alpha(
    alpha: float | str, pooler: Pooler, n_features: int, n_images: int, final: bool
) -> float:
    factor = (_MIXED_ALPHA if pooler.mixer else _ALPHA)[final]
    return float(factor * n_features**0.5 / n_images if alpha == "auto" else alpha)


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
    n_regions : int
        Regions for each channel.
    pooling : str or PoolingFunction
        The function rho: "sum", "average", "max", "gated", "ordinal", "learned_norm", "smooth_max",
        "fixed_smooth_max" or "excited_smooth_max". Its parameters train with the regions.
    window_pooling : str, PoolingFunction or WindowPooling, optional
        Such a function as a first stage, by default over windows of 2x2.
    n_mixed_channels : int, optional
        Add ``relu(B v + b)`` at every position, with ``v`` the standardised root of the codes, and
        learn regions for its output.
    mixing_window : int
        The side of the square of neighbouring positions whose channels make up ``v``.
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
        channels, with at most 20 classes or in batches, and otherwise 2.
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
        Divide the scores by a temperature that is fitted on held-out images. Below about 6,000
        images, that trains up to five more models. "auto" does so unless ``alpha`` is a number and
        nothing stops early.
    device, n_jobs, random_state, verbose
        As in ``PatchEncoder``.

    Attributes
    ----------
    pooling_weights_ : ndarray (regions * n_channel_splits, rows, cols, channels)
    pooling_ : PoolingFunction
    window_pooling_ : WindowPooling or None
    mixing_ : Mixer or None
        Its ``weights`` are (channels, mixed channels).
    map_shape_ : tuple
        The rows, columns and channels of the input.
    mean_map_ : ndarray (rows, cols, channels)
        The mean input of the regions, against which evidence is measured.
    code_scale_ : CodeScale
        Brings each channel to about [0, 1] before pooling.
    root_ : int
    feature_mean_, feature_scale_ : ndarray (features,)
        Standardise the roots, as ``(root - mean) * scale``.
    coef_, intercept_ : ndarray (classes, features) and (classes,)
    alpha_, temperature_ : float
        The final penalty, and what the coefficients were divided by to calibrate probabilities.
    loss_curve_, validation_loss_curve_ : ndarray (n_iter_,)
        The mean loss of each pass, without penalties. The second is empty without early stopping.
    n_iter_ : int
    classes_ : ndarray (classes,)
    """

    _parts: ClassVar = {
        "pooling": POOLING_FUNCTIONS,
        "window_pooling": POOLING_FUNCTIONS,
        "solver": SOLVERS,
    }

    def __init__(
        self,
        n_regions: int = 4,
        *,
        pooling: str | PoolingFunction = "sum",
        window_pooling: str | PoolingFunction | WindowPooling | None = None,
        n_mixed_channels: int | None = None,
        mixing_window: int = 1,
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
        classes, labels = encode_labels(y, len(maps))
        seed = draw_seed(self.random_state)
        groups = join_groups(find_equal(maps), groups)
        order, n_train = split(labels, groups, seed)
        with open_backend(self.device, self.n_jobs) as backend:
            budget = Budget(backend)
            needs = self.plan(backend, maps.shape[1:], classes, labels)
            sample = order[: min(n_train, CodeScale.sample_size(maps.shape[1:]))]
            scale = CodeScale.learn(maps[sample], rounded=False)
            with store_of_maps(backend, budget, maps, scale, needs) as store:
                data = TrainingSet(store, order, labels[order], groups[order], n_train)
                return self.fit_codes(
                    backend, budget, Monitor(backend, self.verbose), data, classes, seed
                )

    def plan(
        self, backend: Backend, map_shape: tuple[int, ...], classes: Array, labels: Array
    ) -> Needs:
        """Check every parameter, and return the memory that ``fit_codes`` takes."""
        for name in ("smoothness", "region_l2"):
            check_number(name, getattr(self, name))
        check_number("alpha", self.alpha, auto=True)
        check_number("final_alpha", self._final_alpha(), auto=True)
        check_number("label_smoothing", self.label_smoothing, below=1)
        check_choice("root", self.root, ("auto", 1, 2, 4))
        check_choice("loss", self.loss, LOSSES)
        check_choice("calibrate", self.calibrate, ("auto", True, False))
        for name in ("standardize", "freeze_regions", "early_stopping"):
            check_choice(name, getattr(self, name), (True, False))
        if not isinstance(self.penalties, Sequence) or not all(
            isinstance(p, Penalty) for p in self.penalties
        ):
            raise ValueError(
                f"penalties must be a list of Penalty objects, got {self.penalties!r}."
            )
        if self.max_iter != "auto":
            check_count("max_iter, unless 'auto',", self.max_iter)
        check_count("n_channel_splits", self.n_channel_splits)
        if self.channel_batch_size is not None:
            check_count("channel_batch_size", self.channel_batch_size)
        if self.n_channel_splits > 1 and (self.channel_batch_size is None or self.freeze_regions):
            raise ValueError(
                f"n_channel_splits={self.n_channel_splits} needs a channel_batch_size, and regions "
                "that are not frozen."
            )
        self._solver()
        self._class_weights(classes, labels)
        start = self.start(map_shape, seed=0)
        return estimate_needs(
            backend, len(labels), map_shape, start, self.n_channel_splits, len(classes)
        )

    def fit_codes(
        self,
        backend: Backend,
        budget: Budget,
        monitor: Monitor,
        data: TrainingSet,
        classes: Array,
        seed: int,
    ) -> Self:
        """Fit on codes that are already in a store."""
        map_shape = data.store.map_shape
        needs = self.plan(backend, map_shape, classes, data.labels)
        weights = self._class_weights(classes, data.labels)
        start = self.start(map_shape, seed)
        root, loss = self._root(start, len(classes)), LOSSES[self.loss]
        stops, automatic = start.trains and self.early_stopping, self._final_alpha() == "auto"
        calibrates = (stops or automatic) if self.calibrate == "auto" else self.calibrate
        # A mixing layer gains more from the validation images than its classifier's penalty does.
        search = automatic and (self.early_stopping or not start.mixer) and data.can_choose
        if not search and not (stops and data.can_choose):
            data = data.with_validation(JUDGED_IMAGES if calibrates else 0, seed)

        def fit(part: TrainingSet, monitor: Monitor, alpha: float | str, whole: bool) -> Any:
            trained, n = Trained(start, np.empty(0), np.empty(0)), len(part.rows)
            if start.trains:
                stop = whole and stops and part.can_choose
                trained = self._learn(backend, budget, monitor, part, start, weights, seed, stop)
            chain = PoolerChain(backend, trained.pooler)
            with budget.table((n, trained.pooler.n_features), np.float32) as table:
                with monitor.stage("pooling", n) as advance:
                    scaling = fill_features(backend, part, chain, root, table, advance)
                with monitor.stage("classifier"):
                    alpha = _resolve_alpha(alpha, start, table.shape[1], part.n_train, final=True)
                    terms = (loss(backend, weights, self.label_smoothing), weights, alpha)
                    final = fit_final(backend, table, part, *terms, whole and search, seed, whole)
            return trained, chain, scaling, final

        with budget.work_space(needs.work):
            trained, chain, (mean, scale), final = fit(data, monitor, self._final_alpha(), True)
            self.mean_map_, pooler, temperature = (
                mean_map(backend, data, chain),
                trained.pooler,
                1.0,
            )
            if calibrates:
                with monitor.stage("calibrating"):
                    quiet = Monitor(backend, verbose=0)
                    temperature = cross_fitted_temperature(
                        data,
                        final.scores,
                        lambda part: fit(part, quiet, final.alpha, False)[3].scores,
                        weights,
                        seed,
                    )
        self.pooling_weights_, self.pooling_ = pooler.regions, pooler.function
        self.window_pooling_, self.mixing_ = pooler.window, pooler.mixer
        _, self.loss_curve_, self.validation_loss_curve_ = trained
        self.coef_, self.intercept_ = final.coef / temperature, final.intercept / temperature
        self.alpha_, self.temperature_ = final.alpha, temperature
        self.root_, self.feature_mean_, self.feature_scale_ = root, mean, scale
        self.code_scale_, self.map_shape_, self.classes_ = data.store.scale, map_shape, classes
        self.n_iter_, self.n_features_in_ = len(trained.losses), count_features(map_shape)
        return self

    def _learn(
        self,
        backend: Backend,
        budget: Budget,
        monitor: Monitor,
        data: TrainingSet,
        start: Pooler,
        class_weights: Array,
        seed: int,
        stops: bool,
    ) -> Trained:
        if start.regions.shape[1:3] == (1, 1):
            warnings.warn(
                "The maps are 1x1, so there is nowhere to learn to pool. Pass maps of shape "
                "(n, rows, cols, channels), or encode with a smaller patch_size or prepool.",
                stacklevel=4,
            )
        splits = channel_groups(
            start.regions.shape[3], self.channel_batch_size, self.n_channel_splits, seed
        )
        n_features, solver = len(start.regions) * splits.shape[2], self._solver()
        named = (Smoothness(self.smoothness), RegionL2(self.region_l2))
        terms = Terms(
            penalties=(*(penalty for penalty in named if penalty.strength), *self.penalties),
            alpha=_resolve_alpha(self.alpha, start, n_features, data.n_train, final=False),
            root=self._root(start, len(class_weights)),
            standardize=self.standardize,
            label_smoothing=self.label_smoothing,
            class_weights=class_weights,
            n_joined_features=start.n_features,
        )
        automatic = self.max_iter == "auto"
        n_passes = (
            solver.default_passes(start.n_features, data.n_train)
            if automatic
            else int(self.max_iter)
        )
        recipe = Recipe(terms, solver, n_passes, stops, seed)
        with monitor.stage("regions", n_passes * splits[..., 0].size) as advance:
            return learn_regions(backend, budget, data, start, splits, recipe, advance)

    def _solver(self) -> Solver:
        return choose_part("solver", self.solver, Solver, SOLVERS)

    def start(self, map_shape: tuple[int, ...], seed: int) -> Pooler:
        """Return the stages ahead of the classifier, as training begins with them."""
        grid, n_channels, window, mixer = map_shape[:2], map_shape[2], None, None
        if (given := self.window_pooling) is not None:
            window = WindowPooling.of(given)
            members, grid, _ = window.windows(map_shape)
            filled = window.pooling_function.filled(members.shape[1], n_channels, seed)
            window = replace(window, function=filled)
        if self.n_mixed_channels is not None:
            check_count("n_mixed_channels", self.n_mixed_channels)
            check_count("mixing_window", self.mixing_window)
            mixer = Mixer.random(n_channels, self.n_mixed_channels, int(self.mixing_window), seed)
            grid, n_channels = mixer.windows(grid).grid, int(self.n_mixed_channels)
        function = choose_part("pooling", self.pooling, PoolingFunction, POOLING_FUNCTIONS)
        regions = make_regions(
            "init_regions", self.init_regions, self.n_regions, (*grid, n_channels), function, seed
        )
        function = function.filled(grid[0] * grid[1], n_channels, seed + 1)
        start = Pooler(map_shape[:2], regions, function, window, mixer, bool(self.freeze_regions))
        if self.channel_batch_size is not None and start.joins_channels:
            raise ValueError(
                "channel_batch_size keeps channels apart, so it cannot be combined with "
                "n_mixed_channels or with a pooling function that looks across channels."
            )
        if self.n_channel_splits > 1 and any(f.trained for f in start.functions):
            raise ValueError("n_channel_splits above 1 needs pooling functions that do not train.")
        return start

    def _root(self, start: Pooler, n_classes: int) -> int:
        many_codes = start.regions.shape[3] >= 64 and not start.mixer
        suits = n_classes <= 20 or self.channel_batch_size
        return (4 if many_codes and suits else 2) if self.root == "auto" else int(self.root)

    def _final_alpha(self) -> float | str:
        return self.alpha if self.final_alpha is None else self.final_alpha

    def _class_weights(self, classes: Array, labels: Array) -> Array:
        """Return weights whose mean over the images is 1, so that ``alpha`` keeps its meaning."""
        weights = compute_class_weight(self.class_weight, classes=classes, y=classes[labels])
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError(
                f"class_weight must hold weights of 0 or more, got {self.class_weight!r}."
            )
        return weights / weights[labels].mean()

    def chains(self, backend: Backend) -> tuple[PoolerChain, Chain]:
        """Return the fitted stages from codes to pooled features, and from those to scores."""
        parts = (self.pooling_weights_, self.pooling_, self.window_pooling_, self.mixing_)
        return PoolerChain(backend, Pooler(self.map_shape_[:2], *parts)), Chain(
            Scaling(backend, self.root_, self.feature_mean_, self.feature_scale_),
            Linear(backend, self.coef_[None], self.intercept_),
        )

    def scorer(self, backend: Backend) -> Callable[[Codes], Array]:
        """Return a thread-safe function from codes to scores (n, classes) on the device."""
        chain = Chain(*self.chains(backend))
        return lambda codes: chain.forward(codes)[0][0]

    def store_scores(self, backend: Backend, store: CodeStore, rows: Array) -> Array:
        """Return the scores of some images in a store."""
        scorer = self.scorer(backend)
        batches = store.batches(backend, rows, spans(len(rows), store.block_size(backend)))
        return np.concatenate([to_numpy(scorer(codes)) for codes in batches])

    def check_input(self, X: Any) -> Array:
        """Return ``X`` as maps, if they have the shape that was fitted."""
        check_is_fitted(self)
        maps = check_maps(X)
        check_same_shape(maps, self.map_shape_, self, "maps")
        return maps

    def class_scores(self, X: Any) -> Array:
        maps = self.check_input(X)
        store = CodeStore.of_array(maps, self.code_scale_)
        with open_backend(self.device, self.n_jobs) as backend:
            return self.store_scores(backend, store, np.arange(len(maps)))

    def transform(self, X: Any) -> Array:
        """Return the pooled features ``a`` (n, regions * channels), before the root and scaling.

        They are in the units of the maps, unless channels were mixed.
        """
        maps, scale = self.check_input(X), self.code_scale_
        units = CodeScale.identity(self.pooling_weights_.shape[3]) if self.mixing_ else scale
        if self.window_pooling_ and isinstance(self.window_pooling_.function, Sum):
            length = self.window_pooling_.windows(self.map_shape_).members.shape[1]
            units = replace(units, floor=length * units.floor)
        with open_backend(self.device, self.n_jobs) as backend:
            pooler, _ = self.chains(backend)
            undo = units_of(units, self.pooling_weights_, self.pooling_)
            return pooled_features(backend, maps, scale, lambda c: pooler.forward(c)[0], undo)

    def check_state(self) -> None:
        """Refuse fitted arrays that do not fit one another."""
        n_features, n_classes = self.pooling_weights_[:, 0, 0].size, len(self.classes_)
        parts = (self.pooling_weights_, self.pooling_, self.window_pooling_, self.mixing_)
        Pooler(self.map_shape_[:2], *parts).check(self.map_shape_[2])
        self.code_scale_.check(self.map_shape_[2])
        check_choice("root_", self.root_, (1, 2, 4))
        arrays = (self.feature_mean_, self.feature_scale_, self.coef_, self.intercept_)
        shapes = [(n_features,), (n_features,), (n_classes, n_features), (n_classes,)]
        pooled = self.pooling_weights_.shape[1:]
        if [array.shape for array in arrays] != shapes or self.mean_map_.shape != pooled:
            raise ValueError("LearnedPoolingClassifier's fitted arrays do not fit one another.")

    @property
    def _n_features_out(self) -> int:
        return int(self.coef_.shape[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
