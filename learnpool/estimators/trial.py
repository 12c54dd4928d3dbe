"""A short trial on the training images, which picks one of the default classifiers."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from learnpool import tuning
from learnpool._utils.progress import Monitor
from learnpool.backends import Array
from learnpool.estimators.pooling_classifier import (
    LearnedPoolingClassifier,
    fit_store,
    store_scores,
)
from learnpool.training import SGD
from learnpool.training.data import Job, TrainingSet
from learnpool.training.variations import Variations


def _folds(data: TrainingSet, seed: int) -> list[TrainingSet]:
    """Return folds of some training images that judge every class, or else none."""
    data = data.take(np.arange(len(data.rows)) < data.n_train)
    if (share := tuning.TRIAL_IMAGES / data.n_train) < 1:
        strata = data.targets.strata
        rare = np.bincount(strata)[strata] * share < tuning.TRIAL_FOLDS
        data = data.take(rare | ~data.splitter(seed).hold_out(1 - share))
    strata, folds = data.targets.strata, []
    judged = np.zeros(strata.max() + 1)
    for held in data.splitter(seed).folds(tuning.TRIAL_FOLDS):
        if judged.sum() < tuning.TRIAL_JUDGED or not judged.all():
            folds.append(replace(data.take(~held, held), variations=Variations()))
            judged += np.bincount(strata[held], minlength=len(judged))
    return (
        folds if judged.all() and data.n_train >= tuning.TRIAL_FEWEST_A_CLASS * len(judged) else []
    )


def _mistakes(
    job: Job, folds: list[TrainingSet], classifier: LearnedPoolingClassifier, seed: int
) -> Array:
    """Tell which of the folds' held-out images the classifier gets wrong."""
    job, wrong = job._replace(monitor=Monitor(job.backend, verbose=0)), []
    n_passes = np.clip(
        tuning.TRIAL_STEPS // SGD().n_batches(folds[0].n_train), *tuning.TRIAL_PASSES
    )
    trial = clone(classifier).set_params(
        early_stopping=False, max_iter=int(n_passes), calibrate=False
    )
    for fold in folds:
        kept = np.arange(len(fold.rows)) < fold.n_train
        fit_store(trial, job, fold.take(kept), seed)
        scores = store_scores(trial, job.backend, fold.store, fold.rows[~kept])
        wrong.append(fold.targets[~kept].mistakes(scores))
    return np.concatenate(wrong)


def choose_classifier(
    job: Job, data: TrainingSet, classifiers: list[LearnedPoolingClassifier], seed: int
) -> LearnedPoolingClassifier:
    """Return the first classifier, unless another is clearly better."""
    best, *rivals = classifiers
    if not rivals or data.store.map_shape[:2] == (1, 1) or not (folds := _folds(data, seed)):
        return best
    with job.monitor.stage("choosing"):
        fewest = _mistakes(job, folds, best, seed)
        for rival in rivals:
            if fewest.sum() < tuning.CLEAR_GAIN**2:
                break
            wrong = _mistakes(job, folds, rival, seed)
            gain, n_disputed = int(fewest.sum() - wrong.sum()), (fewest != wrong).sum()
            if gain >= max(
                tuning.CLEAR_GAIN * n_disputed**0.5, tuning.LEAST_SHARE_AVOIDED * fewest.sum()
            ):
                best, fewest = rival, wrong
    return best
