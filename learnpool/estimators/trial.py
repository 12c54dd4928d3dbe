"""A short trial on the training images, which picks one of the default heads."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn.base import clone

from learnpool import tuning
from learnpool.backends import Array
from learnpool.estimators.defaults import WHOLE_IMAGE, pools_whole
from learnpool.estimators.pooling_model import LearnedPooling
from learnpool.estimators.recipes import recipe_of
from learnpool.training import SGD
from learnpool.training.data import Job, TrainingSet
from learnpool.training.fitting import held_out_scores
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


def _errors(job: Job, folds: list[TrainingSet], classifier: LearnedPooling, seed: int) -> Array:
    """Return the weighted error of a brief fit, for each of the folds' held-out images."""
    n_passes, wrong = tuning.TRIAL_STEPS // SGD().n_batches(folds[0].n_train), []
    for fold in folds:
        targets = fold.targets.weighted(classifier.class_weight)
        recipe = recipe_of(classifier, fold.store.map_shape, targets, seed)
        recipe = replace(
            recipe,
            max_iter=int(np.clip(n_passes, *tuning.TRIAL_PASSES)),
            n_shared_steps=min(recipe.n_shared_steps, tuning.TRIAL_SHARED_STEPS),
        )
        scores = held_out_scores(job, recipe, replace(fold, targets=targets))
        wrong.append(targets[fold.n_train :].errors(scores) * targets.weights[fold.n_train :])
    return np.concatenate(wrong)


def _clearly_fewer(wrong: Array, before: Array) -> bool:
    gain, error = (before - wrong).sum(), np.linalg.norm(before - wrong)
    least = max(tuning.CLEAR_GAIN * error, tuning.LEAST_SHARE_AVOIDED * before.sum())
    return bool(gain >= least)


def choose_head(
    job: Job, data: TrainingSet, classifiers: list[LearnedPooling], seed: int
) -> LearnedPooling:
    """Return the first classifier, unless another is clearly better.

    If any pools the whole image, so does a last rival that is otherwise like the best until then.
    """
    best, *rivals = classifiers
    if not rivals or data.store.map_shape[:2] == (1, 1) or not (folds := _folds(data, seed)):
        return best

    def in_turn() -> Iterator[LearnedPooling]:
        yield from rivals
        if any(map(pools_whole, rivals)) and not pools_whole(best):
            yield clone(best).set_params(**WHOLE_IMAGE)

    with job.monitor.stage("choosing"):
        fewest = _errors(job, folds, best, seed)
        for rival in in_turn():
            if fewest.sum() < tuning.CLEAR_GAIN**2:
                break
            if _clearly_fewer(wrong := _errors(job, folds, rival, seed), fewest):
                best, fewest = rival, wrong
    return best
