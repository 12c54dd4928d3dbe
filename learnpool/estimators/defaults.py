"""The parts that a model of images chooses when it is given none."""

import math
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from learnpool import tuning
from learnpool._utils.parts import Default, is_fitted
from learnpool.backends import Array
from learnpool.encoding import EncoderUnion, KMeans, NetworkEncoder, PatchEncoder, Rectified
from learnpool.encoding.patch_layout import PatchLayout
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.estimators.pooling_model import LearnedPooling
from learnpool.estimators.pooling_regressor import LearnedPoolingRegressor
from learnpool.estimators.recipes import source_of
from learnpool.storage.caching import RUN_SETTINGS
from learnpool.training.targets import Numbers, Targets

WHOLE_IMAGE = {"init_regions": "whole", "freeze_regions": True}
"""The settings for what may lie anywhere."""
_RUN_SETTINGS = (*RUN_SETTINGS, "random_state")


class DefaultEncoder(Default):
    """What ``set_params(encoder__...)`` leaves in a model that was given no encoder."""

    kind = PatchEncoder


class DefaultClassifier(Default):
    """The same for the classifier."""

    kind = LearnedPoolingClassifier


class DefaultRegressor(Default):
    """The same for the regressor."""

    kind = LearnedPoolingRegressor


def _for_small_images(image_shape: tuple[int, ...]) -> PatchEncoder:
    """Return the papers' encoder, with maps of up to about 9x9."""
    shorter = min(image_shape[:2])
    encoder = PatchEncoder(brightness_levels=max(1, tuning.BRIGHTNESS_CHANNELS // image_shape[2]))
    encoder.patch_size = 6 if shorter >= 20 else 4 if shorter >= 12 else 3 if shorter >= 5 else 2
    positions = [max(1, side - encoder.patch_size + 1) for side in image_shape[:2]]
    if max(positions) <= 30:
        return encoder.set_params(prepool=max(1, round(max(positions) / 9)))
    return encoder.set_params(grid_shape=tuple(min(tuning.GRID, n) for n in positions))


def _for_photographs(image_shape: tuple[int, ...]) -> dict[str, PatchEncoder]:
    """Return encoders of shapes at several scales, of colours and detail, and of any textures."""
    side, shorter = math.sqrt(image_shape[0] * image_shape[1]), min(image_shape[:2])
    described = min(max(side, tuning.PHOTOGRAPH_SIDE), tuning.FINE_SIDE)
    # A narrow image is not shrunk past the width that patches need.
    first = max(min(described / side, 2), 2 * tuning.SMALLEST_PHOTOGRAPH / shorter)
    gradients = PatchEncoder(
        descriptor="gradients",
        scales=tuple(round(round(first, 2) * factor, 3) for factor in tuning.GRADIENT_SCALES),
        encoding=Rectified(1.0),
    )
    n_levels = max(1, tuning.COLOUR_CHANNELS // image_shape[2])
    pixels = PatchEncoder(
        tuning.PIXEL_CHANNELS - min(n_levels * image_shape[2], tuning.COLOUR_CHANNELS),
        brightness_levels=n_levels,
        stride=min(math.ceil(side / tuning.PIXEL_POSITIONS), tuning.LONGEST_STRIDE),
        encoding=Rectified(0.5),
    )
    parts = {
        "gradients": gradients.set_params(dictionary=KMeans(8), **tuning.GRADIENT_PATCHES),
        "pixels": pixels.set_params(dictionary=KMeans(8), **tuning.PIXEL_PATCHES),
    }
    if side > tuning.LEAST_SIDE_FOR_TEXTURES:
        parts["textures"] = PatchEncoder(
            stride=min(max(2, shorter // 96), tuning.LONGEST_STRIDE),
            dictionary=KMeans(8),
            **tuning.TEXTURES,
        )
    return parts


def default_encoder(image_shape: tuple[int, ...], **changes: Any) -> PatchEncoder | EncoderUnion:
    """Return the encoder for such images, with ``changes`` to each ``PatchEncoder`` in it."""
    # A grid would take the place of the windows that were asked for.
    changes = ({"grid_shape": None} if "prepool" in changes else {}) | changes
    if min(image_shape[:2]) < tuning.SMALLEST_PHOTOGRAPH:
        return _for_small_images(image_shape).set_params(**changes)
    run = {name: changes.pop(name) for name in _RUN_SETTINGS if name in changes}
    parts = _for_photographs(image_shape)
    layouts = [PatchLayout.of(p.set_params(**changes), image_shape) for p in parts.values()]
    fewest = np.min([layout.fewest_positions for layout in layouts], axis=0)
    for part in () if "grid_shape" in changes else parts.values():
        part.grid_shape = tuple(fewest.clip(1, tuning.GRID).tolist())
    return EncoderUnion(list(parts.items()), **run)


def given_encoder(model: Any) -> Any:
    """Return a model's own encoder, or that for which its first layers were trained, or None."""
    start = getattr(model._head, "init_regions", None)
    if model.encoder is None and hasattr(start, "encoder_") and source_of(model._head).mixing_:
        return start.encoder_  # type: ignore[union-attr]
    if not isinstance(model.encoder, FrozenEstimator):
        return model.encoder
    if not is_fitted(model.encoder.estimator):
        raise ValueError(f"A frozen encoder must be fitted first, got {model.encoder!r}.")
    return model.encoder.estimator


def encoder_for(model: Any, image_shape: tuple[int, ...]) -> Any:
    """Return ``given_encoder``, or else the default."""
    given = DefaultEncoder() if (given := given_encoder(model)) is None else given
    return default_encoder(image_shape, **vars(given)) if isinstance(given, Default) else given


def pools_whole(classifier: LearnedPooling) -> bool:
    """Tell whether a classifier has the settings ``WHOLE_IMAGE``."""
    return classifier.freeze_regions and str(classifier.init_regions) == "whole"


def _mixing_for(counts: Array, map_shape: tuple[int, ...], changes: Any) -> dict[str, Any]:
    if map_shape[2] >= tuning.WIDE_MAPS:
        few = counts.sum() < tuning.FEWEST_TO_MIX_NARROWLY
        return {"n_mixed_channels": tuning.MIXED_FROM_WIDE * (2 if few else 1)}
    widths = changes.get("n_mixed_channels", tuning.DEEP["n_mixed_channels"])
    deep = (
        _n_telling(counts) >= tuning.FEWEST_IMAGES_FOR_DEPTH
        and np.median(counts) >= tuning.FEWEST_A_CLASS
        and min(map_shape[:2]) >= tuning.SMALLEST_GRID_FOR_DEPTH
        and np.shape(widths) == np.shape(tuning.DEEP["n_mixed_channels"])
        and not np.ndim(changes.get("init_regions", ""))
    )
    return tuning.DEEP if deep else {"n_mixed_channels": tuning.MIXED_CHANNELS}


def _n_telling(counts: Array) -> int:
    """Mixing learns a rare class by heart, however many images of one other class there are."""
    return int(counts.sum() - counts.max() + np.sort(counts)[-2:][0])


def default_heads(
    targets: Targets, map_shape: tuple[int, ...], pretrained: bool = False, /, **changes: Any
) -> list[LearnedPooling]:
    """Return the usual choice for these targets and then its rivals, with ``changes``.

    Mixing suits textures and objects. A small defect drowns in it, and is best found by a maximum,
    over the whole image if it may lie anywhere.
    """
    counts, start = np.bincount(targets.strata), changes.get("init_regions", "soft")
    usual: list[dict[str, Any]] = [{}, {"pooling": "max"}]
    if not changes.keys() & {"init_regions", "freeze_regions", "n_channel_splits"}:
        usual.append({"pooling": "max"} | WHOLE_IMAGE)
    # Batches, and regions with an axis of channels, are for the encoder's own channels.
    unmixed = changes.get("channel_batch_size") or np.ndim(start) == 4
    if hasattr(start, "fit"):  # A model brings its own layers.
        usual, unmixed = [{}], True
    thin = len(counts) > tuning.MANY_CLASSES and np.median(counts) < tuning.FEWEST_A_CLASS
    if thin and map_shape[2] >= tuning.WIDE_MAPS:
        usual[0] = {"n_regions": tuning.REGIONS_FOR_MANY} if str(start) == "soft" else {}
    elif counts.sum() >= tuning.FEWEST_IMAGES_TO_MIX and not unmixed:
        fewest = tuning.FEWEST_TO_MIX_NETWORKS if pretrained else tuning.FEWEST_IMAGES_TO_MIX
        leads = _n_telling(counts) >= fewest
        usual.insert(0 if leads else len(usual), _mixing_for(counts, map_shape, changes))
    kind = LearnedPoolingRegressor if isinstance(targets, Numbers) else LearnedPoolingClassifier
    changed = [kind(**settings).set_params(**changes) for settings in usual]
    return list(
        {repr((c.n_mixed_channels, c.pooling, pools_whole(c))): c for c in changed}.values()
    )


def candidates(
    model: Any, targets: Targets, map_shape: tuple[int, ...] = (1, 1, 1)
) -> list[LearnedPooling]:
    """Return a copy of a model's own classifier or regressor, or else the defaults."""
    given, kind = model._parts[model._head_name](model._head), model._default_head.kind
    if not isinstance(given, kind | model._default_head):
        raise ValueError(
            f"{model._head_name} must be a {kind.__name__}, got {given!r}. For another, use a "
            f"Pipeline of PatchEncoder, FixedPooling and that {model._head_name}."
        )
    pretrained = isinstance(given_encoder(model), NetworkEncoder)
    found = (
        default_heads(targets, map_shape, pretrained, **vars(given))
        if isinstance(given, Default)
        else [clone(given)]
    )
    for head in found if model.class_weight else ():
        head.class_weight = head.class_weight or model.class_weight
    return found
