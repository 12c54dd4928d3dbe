"""A model fitted on all images, with an honest score, for one encoding of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from learnpool import tuning
from learnpool._utils.parts import Default
from learnpool._utils.progress import Monitor
from learnpool._utils.validation import check_count
from learnpool.backends import Array, spans, to_numpy
from learnpool.encoding.base import Encoder, as_encoder
from learnpool.estimators.defaults import given_encoder
from learnpool.estimators.filling import Encoded, encoded
from learnpool.estimators.image_model import ImageModel, fit_encoded
from learnpool.evaluation.comparison import seed_of, variant
from learnpool.evaluation.intervals import Interval
from learnpool.evaluation.metrics import Judged
from learnpool.layers import Chain, Site
from learnpool.training.data import TrainingSet
from learnpool.training.targets import Numbers, Targets


@dataclass(frozen=True)
class Estimate:
    """The ``model`` of all images, and what models like it made of those that they had not seen.

    ``images`` (m,) index ``X``, and each was held out in one of the ``folds`` (m,).
    """

    model: Any
    images: Array
    folds: Array
    judged: Judged
    baselines: dict[str, Interval]
    """The first of ``scores``, for each baseline."""

    @property
    def outputs(self) -> Array:
        """(m, outputs): the probabilities, or the numbers."""
        return self.judged.outputs

    @property
    def scores(self) -> dict[str, Interval]:
        """Each score's ``value``, with the ``low`` and the ``high`` end of its 95% interval."""
        return self.judged.headlines()


def _folds(data: TrainingSet, n_folds: int | str, seed: int) -> list[Array]:
    if n_folds == "auto":
        n_folds = tuning.N_FOLDS if len(data.rows) <= tuning.MOST_IMAGES_TO_FOLD else 1
    splitter = data.splitter(seed + 2)
    masks = (
        splitter.folds(int(n_folds)) if n_folds != 1 else [splitter.hold_out(1 / tuning.N_FOLDS)]
    )
    folds = [held for held in masks if held.any()]
    if not folds:
        raise ValueError(
            "No image can be held out: that needs a class with two or more different images, "
            "which are not all of one group."
        )
    if isinstance(data.targets, Numbers) and np.sum(folds) < 2:
        raise ValueError("One held-out image cannot score numbers. Add images, or more folds.")
    return folds


def _held_out(model: ImageModel, codes: Encoded, held: Array) -> Array:
    """Fit on the other images, choices and all, and return the scores of these."""
    (backend, *_), data = codes.job, codes.data
    rest = data.take(~held).split_anew(codes.seed)
    quiet = codes.job._replace(monitor=Monitor(backend, verbose=0))
    fit_encoded(model, codes._replace(job=quiet, data=rest))
    chain = Chain(model._head_.layers_, Site(backend, data.store.map_shape))
    blocks = spans(int(held.sum()), data.store.block_size(backend))
    batches = data.variations.averaged(backend, data.store, data.rows[held], blocks)
    return np.concatenate(
        [to_numpy(sum(chain(v)[0] for v in views)) / len(views) for views in batches]
    )


def _calibrated(targets: Targets, scores: Array, folds: Array) -> Array:
    """Calibrate each fold on the others, which saves five more fits inside each."""
    result = scores.copy()
    for held in (folds == fold for fold in np.unique(folds)):
        if (~held).sum() >= tuning.FEWEST_TO_CALIBRATE:
            result[held] = targets[~held].calibration(scores[~held])(scores[held])
    return result


def estimate(
    model: ImageModel,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    n_folds: int | str = "auto",
    baselines: Mapping[str, dict[str, Any]] | None = None,
) -> Estimate:
    """Cross-validate a copy of an ``ImageClassifier`` or ``ImageRegressor``, and fit it on all.

    Folds keep ``groups`` and copies whole. ``n_folds=1`` holds out one fifth, and "auto" does so
    past 2,000 images and otherwise takes five folds. Each of the ``baselines`` is a dict of changes
    to the classifier or regressor that a fold chose.

    The encoder is fitted once, on images of all folds, so it must be one that takes no labels.
    """
    if not isinstance(model, ImageModel):
        raise ValueError(f"model must be an ImageClassifier or ImageRegressor, got {model!r}.")
    check_count("n_folds, unless 'auto',", 1 if n_folds == "auto" else n_folds)
    given, seed, baselines = given_encoder(model), seed_of(model), dict(baselines or {})
    if not isinstance(given, Default | None) and not (
        isinstance(given, Encoder) and as_encoder(given) is given
    ):
        raise ValueError(f"{given!r} may learn from labels. Use scikit-learn's cross_val_score.")
    final = variant(model, seed, model._head)
    others = [variant(final, seed, changes, model._head) for changes in baselines.values()]
    with encoded([final, *others], X, y, groups, sample_weight) as codes:
        masks, each = _folds(codes.data, n_folds, codes.seed), []
        crosses = len(masks) > 1 and hasattr(model, "predict_proba")
        with codes.job.monitor.stage("held-out fits", len(masks) * (1 + len(others))) as advance:
            for held in masks:
                fold = variant(final, seed, {"calibrate": False} if crosses else {}, model._head)
                scores = [_held_out(fold, codes, held)]
                for changes in baselines.values():
                    advance(1)
                    scores.append(
                        _held_out(variant(final, seed, changes, fold._head_), codes, held)
                    )
                advance(1)
                each.append(scores)
        fit_encoded(final, codes)
    rows = np.concatenate([np.flatnonzero(held) for held in masks])
    folds = np.repeat(np.arange(len(masks)), [held.sum() for held in masks])
    order = np.argsort(codes.images[rows])
    rows, folds = rows[order], folds[order]
    targets, judged = codes.data.targets[rows], []
    weighted = codes.data.targets.weighted(final._head_.class_weight)[rows]
    discount = tuning.FOLDED_WORTH if len(masks) > 1 else 1.0
    for scores in np.hstack(each)[:, order]:
        outputs = final._outputs(_calibrated(weighted, scores, folds))
        judged.append(Judged.of(targets, outputs, codes.data.groups[rows], discount))
    ranks = (next(iter(other.headlines().values())) for other in judged[1:])
    return Estimate(
        final, codes.images[rows], folds, judged[0], dict(zip(baselines, ranks, strict=True))
    )
