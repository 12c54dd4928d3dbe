"""The temperature that makes probabilities agree with how often a model is right."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from learnpool.backends import Array
from learnpool.training.data import TrainingSet

JUDGED_IMAGES = 600
"""So many held-out images tell an accuracy with a standard error of at most 0.02."""

_FEWEST_JUDGED = 20
_N_FOLDS = 5
_LOG_TEMPERATURES = (-4.0, 4.0)


def calibrate(scores: Array, labels: Array, class_weights: Array) -> tuple[float, float]:
    """Return the least loss of held-out scores over temperatures, and that temperature."""
    n, n_classes = scores.shape
    # As in Platt scaling, n images cannot show that an error is rarer than about 1 in 2n.
    targets = (n * (labels[:, None] == np.arange(n_classes)) + 0.5 / n_classes) / (n + 0.5)
    targets *= class_weights[labels, None] / n

    def loss(log_temperature: float) -> float:
        return -(targets * log_softmax(scores * np.exp(-log_temperature), axis=1)).sum()

    best = minimize_scalar(loss, bounds=_LOG_TEMPERATURES, options={"xatol": 1e-3})
    return float(best.fun), float(np.exp(best.x))


def cross_fitted_temperature(
    data: TrainingSet,
    validation_scores: Array,
    held_out_scores: Callable[[TrainingSet], Array],
    class_weights: Array,
    seed: int,
) -> float:
    """Calibrate on the validation images and, while they are too few, on folds of the others.

    ``held_out_scores`` trains anew, because no layer may have seen the images that judge it.
    """
    scores, labels = [validation_scores], [data.labels[data.n_train :]]
    fresh = np.arange(len(data.rows)) < data.n_train
    for held in data.splitter(seed + 1).folds(_N_FOLDS) if len(fresh) >= _FEWEST_JUDGED else ():
        if sum(map(len, labels)) >= 0.9 * JUDGED_IMAGES:
            break
        if (held := held & fresh).any():
            scores.append(held_out_scores(data.take(~held, held)))
            labels.append(data.labels[held])
    judged = np.concatenate(labels)
    if len(np.unique(judged)) < 2:
        return 1.0
    return calibrate(np.concatenate(scores), judged, class_weights)[1]
