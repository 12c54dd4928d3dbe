"""The parts that ``ImageClassifier`` chooses when it is given none."""

import numpy as np
from sklearn.base import clone

from learnpool.backends import Array
from learnpool.encoded import Encoded
from learnpool.encoding import PatchEncoder
from learnpool.progress import Monitor
from learnpool.training import SGD, LearnedPoolingClassifier
from learnpool.training.data import TrainingSet

FEWEST_IMAGES_TO_MIX = 500

_BRIGHTNESS_CHANNELS = 16
_PHOTOGRAPH_SIDE = 128
_TRIAL_IMAGES, _JUDGED_IMAGES, _N_FOLDS, _FEWEST_A_CLASS = 1500, 200, 3, 6
_TRIAL_STEPS, _TRIAL_PASSES = 60, (6, 30)
# A rival must win by this many standard errors, and avoid this share of the mistakes.
_CLEAR_GAIN, _LEAST_SHARE = 2, 0.25


def default_encoder(image_shape: tuple[int, ...]) -> PatchEncoder:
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


def default_classifiers(n_images: int) -> list[LearnedPoolingClassifier]:
    """Return the usual choice for so many images, and then its rivals.

    Mixing suits textures and objects. A small defect drowns in it, and is best found by a maximum.
    """
    plain = [LearnedPoolingClassifier(), LearnedPoolingClassifier(pooling="max")]
    mixed = [LearnedPoolingClassifier(n_mixed_channels=256)]
    return mixed + plain if n_images >= FEWEST_IMAGES_TO_MIX else plain


def _mistakes(encoded: Encoded, classifier: LearnedPoolingClassifier) -> Array:
    """Tell which of some training images the classifier gets wrong when they are held out."""
    backend, data = encoded.backend, encoded.data
    n = min(data.n_train, _TRIAL_IMAGES)
    # The images are in random order.
    folds = np.array_split(np.arange(n), _N_FOLDS)[: -(-_N_FOLDS * _JUDGED_IMAGES // n)]
    n_passes = int(np.clip(_TRIAL_STEPS // SGD().n_batches(n - len(folds[0])), *_TRIAL_PASSES))
    trial = clone(classifier).set_params(early_stopping=False, max_iter=n_passes, class_weight=None)
    wrong = []
    for held in folds:
        kept = np.setdiff1d(np.arange(n), held)
        part = TrainingSet(data.store, data.rows[kept], data.labels[kept], len(kept))
        monitor = Monitor(backend, verbose=0)
        trial.fit_codes(backend, encoded.budget, monitor, part, encoded.classes, encoded.seed)
        scores = trial.store_scores(backend, data.store, data.rows[held])
        wrong.append(scores.argmax(axis=1) != data.labels[held])
    return np.concatenate(wrong)


def choose_classifier(
    encoded: Encoded, classifiers: list[LearnedPoolingClassifier]
) -> LearnedPoolingClassifier:
    """Return the first classifier, unless a short trial shows that another is clearly better."""
    (best, *rivals), data = classifiers, encoded.data
    trains = min(data.n_train, _TRIAL_IMAGES) >= _FEWEST_A_CLASS * len(encoded.classes)
    if not (rivals and trains) or data.store.map_shape[:2] == (1, 1):
        return best
    with encoded.monitor.stage("choosing"):
        fewest = _mistakes(encoded, best)
        for rival in rivals:
            if fewest.sum() < _CLEAR_GAIN**2:
                break
            wrong = _mistakes(encoded, rival)
            gain, n_disputed = int(fewest.sum() - wrong.sum()), (fewest != wrong).sum()
            if gain >= max(_CLEAR_GAIN * n_disputed**0.5, _LEAST_SHARE * fewest.sum()):
                best, fewest = rival, wrong
    return best
