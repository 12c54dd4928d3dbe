"""Comparing classifiers on the same codes, which are computed once."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone
from sklearn.utils import check_consistent_length

from learnpool._utils.parts import keeping_fitted
from learnpool._utils.progress import Monitor
from learnpool._utils.validation import check_images, check_same_shape, draw_seed
from learnpool.backends import Array, to_numpy
from learnpool.datasets.image_files import as_files
from learnpool.estimators.filling import encoded
from learnpool.estimators.image_model import ImageModel, fit_encoded
from learnpool.estimators.pooling_model import LearnedPooling
from learnpool.estimators.scoring import shared_scores
from learnpool.estimators.source import Source


@dataclass(frozen=True)
class Result:
    """A fitted model, its test accuracy and scores (n, classes), and each stage's seconds.

    The stages "dictionary", "encoding" and "predicting" ran once for all of the results. For a
    regressor, ``accuracy`` is R^2 and the scores are standardised.
    """

    model: Any
    accuracy: float
    scores: Array
    seconds: dict[str, float]


def variant(model: Any, seed: int, head: Any, leader: Any = None) -> Any:
    """Return a copy of a model with another head, or with a dict of changes to ``leader``."""
    name, changes = model._head_name, {}
    if isinstance(head, dict):
        leader, head = (None, leader | head) if isinstance(leader, dict) else (leader, head)
        head, changes = leader and clone(leader), {f"{name}__{k}": v for k, v in head.items()}
    copy = keeping_fitted(clone(model), model, "encoder")
    return copy.set_params(random_state=seed, **{name: head}, **changes)


def seed_of(model: Any) -> int:
    """Return the ``random_state`` that a model's variants share."""
    given = model.random_state
    return given if isinstance(given, int) else draw_seed(given)


def compare_classifiers(
    model: ImageModel,
    classifiers: Mapping[str, LearnedPooling | dict[str, Any] | None],
    train: tuple[Any, ...],
    test: tuple[Any, Any],
) -> dict[str, Result]:
    """Fit a copy of ``model`` with each classifier on ``train = (X, y)``, and score it on ``test``.

    The results are those of separate fits, but every image is encoded only once. None stands
    for the default classifier, and a dict for the first one with those settings changed. ``train``
    may have the images' groups as a third item, and their weights as a fourth.
    """
    if not classifiers:
        raise ValueError("classifiers must name at least one classifier.")
    check_consistent_length(getattr(test[0], "copies", test[0]), test[1])
    if not isinstance(train[0], Source) and all(as_files(p[0]) is None for p in (train, test)):
        check_same_shape(check_images(test[0]), check_images(train[0]).shape[1:], model, "images")
    seed, leader = seed_of(model), next(iter(classifiers.values()))
    models = {name: variant(model, seed, head, leader) for name, head in classifiers.items()}
    first = next(iter(models.values()))
    seconds = {}
    with encoded(list(models.values()), *train) as codes:
        job = codes.job
        shared, quiet = job.monitor.seconds, Monitor(job.backend, verbose=0)
        for name, candidate in models.items():
            if isinstance(changes := classifiers[name], dict) and candidate is not first:
                models[name] = candidate = variant(model, seed, changes, first._head_)
            # The first classifier shows each of its stages, and the others one bar each.
            monitor = job.monitor if candidate is first else quiet
            seconds[name] = monitor.seconds = dict(shared)
            with nullcontext() if candidate is first else job.monitor.bar(name):
                fit_encoded(candidate, codes._replace(job=job._replace(monitor=monitor)))
    scores, predicting = shared_scores(list(models.values()), test[0])
    return {
        name: Result(
            fitted,
            float(fitted._metric(to_numpy(test[1]), fitted._predictions(score))),
            score,
            seconds[name] | predicting,
        )
        for (name, fitted), score in zip(models.items(), scores, strict=True)
    }
