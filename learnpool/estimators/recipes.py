"""From a ``LearnedPoolingClassifier``'s parameters to a checked recipe, and its first layers."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from learnpool import tuning
from learnpool._utils.parts import is_fitted
from learnpool._utils.validation import check_choice, check_count, check_number, choose_part
from learnpool.layers import Layer, Mixing, Regions, Window, front, shapes
from learnpool.layers.base import Shape
from learnpool.pooling import PoolingFunction, WindowPooling
from learnpool.pooling.layouts import make_regions
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.training import LBFGS, SGD, Penalty, RegionL2, Smoothness, Solver
from learnpool.training.losses import LOSSES
from learnpool.training.recipe import Recipe
from learnpool.training.targets import Targets

SOLVERS: dict[str, type[Solver]] = {"sgd": SGD, "lbfgs": LBFGS}

_PASSED_ON = (
    *("standardize", "alpha", "loss", "label_smoothing", "max_iter", "early_stopping", "calibrate"),
    *("channel_batch_size", "n_channel_splits"),
)


def _check_settings(model: Any) -> None:
    for name in ("smoothness", "region_l2"):
        check_number(name, getattr(model, name))
    check_number("alpha", model.alpha, auto=True)
    check_number("final_alpha", 0 if model.final_alpha is None else model.final_alpha, auto=True)
    check_number("label_smoothing", model.label_smoothing, below=1)
    check_choice("root", model.root, ("auto", 1, 2, 4))
    check_choice("loss", model.loss, LOSSES)
    for name in ("calibrate", "share_maps"):
        check_choice(name, getattr(model, name), ("auto", True, False))
    for name in ("standardize", "freeze_regions", "early_stopping"):
        check_choice(name, getattr(model, name), (True, False))
    penalties = model.penalties
    if not (isinstance(penalties, Sequence) and all(isinstance(p, Penalty) for p in penalties)):
        raise ValueError(f"penalties must be a list of Penalty objects, got {penalties!r}.")
    if model.max_iter != "auto":
        check_count("max_iter, unless 'auto',", model.max_iter)
    check_count("n_channel_splits", model.n_channel_splits)
    if model.channel_batch_size is not None:
        check_count("channel_batch_size", model.channel_batch_size)
    if model.n_channel_splits > 1 and (model.channel_batch_size is None or model.freeze_regions):
        raise ValueError(
            f"n_channel_splits={model.n_channel_splits} needs a channel_batch_size, and regions "
            "that are not frozen."
        )


def _each(name: str, value: Any, n: int, what: str) -> list[Any]:
    values = list(value) if isinstance(value, tuple | list | np.ndarray) else n * [value]
    if len(values) != n:
        raise ValueError(f"{name} must be one value, or one for each of the {n} {what}: {value!r}.")
    return values


def _mixing_settings(model: Any) -> Iterable[tuple[int, int, Any]]:
    """Return each mixing layer's width and window, and the pooling ahead of it."""
    if (given := model.n_mixed_channels) is None:
        return []
    n = max(1, np.size(given))
    widths = _each("n_mixed_channels", given, n, "layers")
    windows = _each("mixing_window", model.mixing_window, n, "mixing layers")
    poolings = _each("inner_pooling", model.inner_pooling, n - 1, "gaps between mixing layers")
    for width, window in zip(widths, windows, strict=True):
        check_count("n_mixed_channels", width)
        check_count("mixing_window", window)
    return zip(map(int, widths), map(int, windows), [None, *poolings], strict=True)


def source_of(model: Any) -> Any:
    """Return the learned-pooling estimator that ``init_regions`` gives, if it gives one."""
    if not hasattr(given := model.init_regions, "fit"):
        return None
    given = given[-1] if isinstance(given, Pipeline) else given
    if not (is_fitted(given) and hasattr(source := getattr(given, "_head_", given), "layers_")):
        raise ValueError(f"init_regions must be a fitted model that learns regions, got {given!r}.")
    return source


def _transferred(source: Any, map_shape: Shape, frozen: bool) -> list[Layer]:
    if source.map_shape_[2] != map_shape[2]:
        raise ValueError(
            f"init_regions was fitted on {source.map_shape_[2]} channels, but these maps have "
            f"{map_shape[2]}. Use its encoder, or pass its shared_maps_."
        )
    ahead, function = front(source.layers_), source.pooling_
    shape = shapes(ahead, map_shape)[-1]
    weights = make_regions("init_regions", source.pooling_weights_, 1, shape, function, 0)
    return [*ahead, Regions(weights, function, frozen)]


def _start(model: Any, map_shape: Shape, seed: int) -> list[Layer]:
    """Return the layers up to the pooled features. Their order is decided here alone."""
    if source := source_of(model):
        return _transferred(source, map_shape, bool(model.freeze_regions))
    layers: list[Layer] = []

    def shape() -> Shape:
        return shapes(layers, map_shape)[-1]

    def add_window(name: str, value: Any, seed: int) -> None:
        try:
            if value is not None:
                layers.append(Window.start(WindowPooling.of(value), shape(), seed))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    add_window("window_pooling", model.window_pooling, seed)
    for index, (width, window, pooling) in enumerate(_mixing_settings(model)):
        add_window("inner_pooling", pooling, seed + 2 * index)
        layers.append(Mixing.start(shape(), width, window, index > 0, seed + 3 * index))
    rows, cols, n_channels = shape()
    function = choose_part("pooling", model.pooling, PoolingFunction, POOLING_FUNCTIONS)
    weights = make_regions(
        "init_regions", model.init_regions, model.n_regions, shape(), function, seed
    )
    function = function.filled(rows * cols, n_channels, seed + 1)
    return [*layers, Regions(weights, function, bool(model.freeze_regions))]


def _shares_maps(model: Any, n_images: int, grid: Shape) -> bool:
    if model.freeze_regions or grid == (1, 1):
        return False
    if model.share_maps != "auto":
        return bool(model.share_maps)
    # These ask for the paper's own training, or for a start of the user's.
    papers = model.smoothness or model.region_l2 or model.penalties or model.channel_batch_size
    plain = isinstance(model.init_regions, str) and model.init_regions == "soft" and not papers
    by_sgd = isinstance(model.solver, SGD) or model.solver == "sgd"
    return plain and by_sgd and n_images <= tuning.MOST_IMAGES_TO_SHARE


def _weighs_channels(model: Any, n_images: int, shape: Shape) -> bool:
    # A gain changes a channel's penalty, which the user has then left to us.
    automatic = model.share_maps and model.alpha == "auto" and model.final_alpha in (None, "auto")
    wide = shape[2] >= tuning.WIDE_MAPS and shape[:2] != (1, 1) and not model.channel_batch_size
    return bool(automatic and wide and n_images <= tuning.MOST_IMAGES_TO_SHARE)


def recipe_of(model: Any, map_shape: Shape, targets: Targets, seed: int) -> Recipe:
    """Check every parameter, and settle what is automatic."""
    _check_settings(model)
    layers = _start(model, map_shape, seed)
    depth = sum(isinstance(layer, Mixing) for layer in layers)
    functions = [layer.function for layer in layers if hasattr(layer, "function")]
    transfers = source_of(model) is not None
    fixed = transfers and model.freeze_regions
    trained = any(function.trained for function in functions) and not fixed
    if model.channel_batch_size and (depth or any(f.joins_channels for f in functions)):
        raise ValueError(
            "channel_batch_size keeps channels apart, so it cannot be combined with "
            "n_mixed_channels or with a pooling function that looks across channels."
        )
    if model.n_channel_splits > 1 and trained:
        raise ValueError("n_channel_splits above 1 needs pooling functions that do not train.")
    named = (Smoothness(model.smoothness), RegionL2(model.region_l2))
    *_, maps, features = shapes(layers, map_shape)
    n_images, n_features = len(targets), math.prod(features)
    shares = _shares_maps(model, n_images, maps[:2])
    weighs = _weighs_channels(model, n_images, map_shape) and not (transfers and depth)
    wide = map_shape[2] >= tuning.WIDE_MAPS
    few = n_images < tuning.FEWEST_A_FEATURE_TO_REFINE * n_features
    many_codes = map_shape[2] >= tuning.FOURTH_ROOT_CHANNELS and not depth
    suits = len(targets.names) <= tuning.MANY_CLASSES or model.channel_batch_size or few
    root = 1 if depth > 1 else 4 if many_codes and suits else 2
    refines = not (model.freeze_regions or (shares and few and model.max_iter == "auto"))
    return Recipe(
        layers=tuple(layers),
        n_features=n_features,
        shares_maps=shares,
        doubts_shared_maps=shares and model.share_maps == "auto" and not wide,
        weighs_channels=weighs,
        n_shared_steps=tuning.SHARED_STEPS * (shares or weighs),
        trains=trained or (depth > 0 and not fixed) or refines or model.n_channel_splits > 1,
        depth=depth,
        seed=seed,
        root=root if model.root == "auto" else int(model.root),
        penalties=(*(penalty for penalty in named if penalty.strength), *model.penalties),
        final_alpha=model.alpha if model.final_alpha is None else model.final_alpha,
        solver=choose_part("solver", model.solver, Solver, SOLVERS),
        **{name: getattr(model, name) for name in _PASSED_ON},
    )
