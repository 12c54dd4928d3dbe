"""The parts that ``ImageClassifier`` chooses when it is given none."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from learnpool._utils.parts import Default
from learnpool._utils.progress import Monitor
from learnpool.backends import Array
from learnpool.encoding import PatchEncoder
from learnpool.estimators.filling import Encoded
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.training import SGD
from learnpool.training.data import TrainingSet
from learnpool.training.variations import Variations

FEWEST_IMAGES_TO_MIX = 500

_BRIGHTNESS_CHANNELS = 16
_PHOTOGRAPH_SIDE = 128
_TRIAL_IMAGES, _JUDGED_IMAGES, _N_FOLDS, _FEWEST_A_CLASS = 1500, 200, 3, 6
_TRIAL_STEPS, _TRIAL_PASSES = 60, (6, 30)
# A rival must win by this many standard errors, and avoid this share of the mistakes.
_CLEAR_GAIN, _LEAST_SHARE = 2, 0.25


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


def default_classifiers(labels: Array, **changes: Any) -> list[LearnedPoolingClassifier]:
    """Return the usual choice for images of these labels, and then its rivals.

    Mixing suits textures and objects. A small defect drowns in it, and is best found by a maximum.
    """
    plain = [LearnedPoolingClassifier(), LearnedPoolingClassifier(pooling="max")]
    mixed = [LearnedPoolingClassifier(n_mixed_channels=256)]
    # These settings are for the encoder's own channels.
    unmixed = changes.get("channel_batch_size") or np.ndim(changes.get("init_regions", 0)) == 4
    mixed *= len(labels) >= FEWEST_IMAGES_TO_MIX and not unmixed
    # Mixing learns a rare class by heart, however many images of one other class there are.
    counts = np.sort(np.bincount(labels))
    usual = (
        mixed + plain if counts[:-1].sum() + counts[-2] >= FEWEST_IMAGES_TO_MIX else plain + mixed
    )
    changed = [classifier.set_params(**changes) for classifier in usual]
    return list({(c.n_mixed_channels, repr(c.pooling)): c for c in changed}.values())


def _trial_folds(encoded: Encoded) -> list[TrainingSet]:
    """Return folds of some training images that judge every class, or else none."""
    data = encoded.data.take(np.arange(len(encoded.data.rows)) < encoded.data.n_train)
    if data.n_train > _TRIAL_IMAGES:
        data = data.take(
            ~data.splitter(encoded.seed).hold_out(1 - _TRIAL_IMAGES / data.n_train) | _rare(data)
        )
    folds, judged = [], np.zeros(len(encoded.classes))
    for held in data.splitter(encoded.seed).folds(_N_FOLDS):
        if judged.sum() < _JUDGED_IMAGES or not judged.all():
            folds.append(replace(data.take(~held, held), variations=Variations()))
            judged += np.bincount(data.labels[held], minlength=len(judged))
    return folds if judged.all() and data.n_train >= _FEWEST_A_CLASS * len(judged) else []


def _rare(data: TrainingSet) -> Array:
    """Tell which images are of a class that a sample would leave too small."""
    return np.bincount(data.labels)[data.labels] * _TRIAL_IMAGES < _N_FOLDS * data.n_train


def _mistakes(
    encoded: Encoded, folds: list[TrainingSet], classifier: LearnedPoolingClassifier
) -> Array:
    """Tell which of the folds' held-out images the classifier gets wrong."""
    backend, wrong = encoded.backend, []
    n_passes = int(np.clip(_TRIAL_STEPS // SGD().n_batches(folds[0].n_train), *_TRIAL_PASSES))
    trial = clone(classifier).set_params(early_stopping=False, max_iter=n_passes, calibrate=False)
    for fold in folds:
        kept, monitor = np.arange(len(fold.rows)) < fold.n_train, Monitor(backend, verbose=0)
        trial.fit_codes(
            backend, encoded.budget, monitor, fold.take(kept), encoded.classes, encoded.seed
        )
        scores = trial.store_scores(backend, fold.store, fold.rows[~kept])
        wrong.append(scores.argmax(axis=1) != fold.labels[~kept])
    return np.concatenate(wrong)


def choose_classifier(
    encoded: Encoded, classifiers: list[LearnedPoolingClassifier]
) -> LearnedPoolingClassifier:
    """Return the first classifier, unless a short trial shows that another is clearly better."""
    (best, *rivals), data = classifiers, encoded.data
    if not rivals or data.store.map_shape[:2] == (1, 1) or not (folds := _trial_folds(encoded)):
        return best
    with encoded.monitor.stage("choosing"):
        fewest = _mistakes(encoded, folds, best)
        for rival in rivals:
            if fewest.sum() < _CLEAR_GAIN**2:
                break
            wrong = _mistakes(encoded, folds, rival)
            gain, n_disputed = int(fewest.sum() - wrong.sum()), (fewest != wrong).sum()
            if gain >= max(_CLEAR_GAIN * n_disputed**0.5, _LEAST_SHARE * fewest.sum()):
                best, fewest = rival, wrong
    return best
