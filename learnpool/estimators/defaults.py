"""The parts that ``ImageClassifier`` chooses when it is given none."""

from typing import Any

import numpy as np
from sklearn.base import clone

from learnpool import tuning
from learnpool._utils.parts import Default
from learnpool.encoding import PatchEncoder
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.training.targets import Classes

_BRIGHTNESS_CHANNELS = 16
_PHOTOGRAPH_SIDE = 128


class DefaultEncoder(Default):
    """What ``set_params(encoder__...)`` leaves in a model that was given no encoder."""

    kind = PatchEncoder


class DefaultClassifier(Default):
    """The same for the classifier."""

    kind = LearnedPoolingClassifier


def _usual_encoder(image_shape: tuple[int, ...]) -> PatchEncoder:
    """Return an encoder with maps of about 9x9: 14x14 for photographs, and less for tiny images."""
    shorter, levels = min(image_shape[:2]), max(1, _BRIGHTNESS_CHANNELS // image_shape[2])
    encoder = PatchEncoder(brightness_levels=levels)
    if shorter >= _PHOTOGRAPH_SIDE:
        stride = int(np.clip(shorter // 96, 2, 4))
        return encoder.set_params(n_components=400, patch_size=8, stride=stride, grid_shape=14)
    encoder.patch_size = 6 if shorter >= 20 else 4 if shorter >= 12 else 3 if shorter >= 5 else 2
    positions = [max(1, side - encoder.patch_size + 1) for side in image_shape[:2]]
    if max(positions) <= 30:
        return encoder.set_params(prepool=max(1, round(max(positions) / 9)))
    return encoder.set_params(grid_shape=tuple(min(9, n) for n in positions))


def default_encoder(image_shape: tuple[int, ...], **changes: Any) -> PatchEncoder:
    """Return the encoder for such images, with ``changes``."""
    # A grid would take the place of the windows that were asked for.
    unset = {"grid_shape": None} if "prepool" in changes else {}
    return _usual_encoder(image_shape).set_params(**unset | changes)


def encoder_for(model: Any, image_shape: tuple[int, ...]) -> Any:
    """Return an ``ImageClassifier``'s own encoder, or else the default."""
    given = DefaultEncoder() if model.encoder is None else model.encoder
    return default_encoder(image_shape, **vars(given)) if isinstance(given, Default) else given


def default_classifiers(
    targets: Classes, map_shape: tuple[int, ...], **changes: Any
) -> list[LearnedPoolingClassifier]:
    """Return the usual choice for these targets and then its rivals, with ``changes``.

    Mixing suits textures and objects. A small defect drowns in it, and is best found by a maximum.
    """
    usual: list[dict[str, Any]] = [{}, {"pooling": "max"}]
    counts, n_axes = np.sort(np.bincount(targets.strata)), np.ndim(changes.get("init_regions", ""))
    # Batches, and regions with an axis of channels, are for the encoder's own channels.
    unmixed = changes.get("channel_batch_size") or n_axes == 4
    if counts.sum() >= tuning.FEWEST_IMAGES_TO_MIX and not unmixed:
        # Mixing learns a rare class by heart, however many images of one other class there are.
        n_telling = counts[:-1].sum() + counts[-2]
        widths = changes.get("n_mixed_channels", tuning.DEEP["n_mixed_channels"])
        deep = (
            n_telling >= tuning.FEWEST_IMAGES_FOR_DEPTH
            and np.median(counts) >= tuning.FEWEST_A_CLASS_FOR_DEPTH
            and min(map_shape[:2]) >= tuning.SMALLEST_GRID_FOR_DEPTH
            and (np.shape(widths), n_axes) == (np.shape(tuning.DEEP["n_mixed_channels"]), 0)
        )
        mixed = tuning.DEEP if deep else {"n_mixed_channels": tuning.MIXED_CHANNELS}
        usual.insert(0 if n_telling >= tuning.FEWEST_IMAGES_TO_MIX else len(usual), mixed)
    changed = [LearnedPoolingClassifier(**settings).set_params(**changes) for settings in usual]
    return list({repr((c.n_mixed_channels, c.pooling)): c for c in changed}.values())


def candidates(
    model: Any, targets: Classes, map_shape: tuple[int, ...] = (1, 1)
) -> list[LearnedPoolingClassifier]:
    """Return a copy of an ``ImageClassifier``'s own classifier, or else the defaults."""
    given = DefaultClassifier() if model.classifier is None else model.classifier
    if not isinstance(given, LearnedPoolingClassifier | Default):
        raise ValueError(
            f"classifier must be a LearnedPoolingClassifier, got {given!r}. For another, use a "
            "Pipeline of PatchEncoder, FixedPooling and that classifier."
        )
    found = (
        default_classifiers(targets, map_shape, **vars(given))
        if isinstance(given, Default)
        else [clone(given)]
    )
    return [c.set_params(class_weight=c.class_weight or model.class_weight) for c in found]
