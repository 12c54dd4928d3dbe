"""Comparing classifiers on the same codes, which are computed once."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone
from sklearn.metrics import accuracy_score
from sklearn.utils import check_consistent_length

from learnpool._utils.progress import Monitor
from learnpool._utils.validation import check_images, check_same_shape, draw_seed
from learnpool.backends import Array, to_numpy
from learnpool.datasets.image_files import are_paths
from learnpool.estimators.filling import encoded
from learnpool.estimators.image_classifier import ImageClassifier, fit_encoded
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.estimators.scoring import shared_scores
from learnpool.estimators.source import Source


@dataclass(frozen=True)
class Result:
    """A fitted model, its test accuracy and scores (n, classes), and each stage's seconds.

    The stages "dictionary", "encoding" and "predicting" ran once for all of the results.
    """

    model: Any
    accuracy: float
    scores: Array
    seconds: dict[str, float]


def _settings(leader: Any, classifier: Any) -> dict[str, Any]:
    if not isinstance(classifier, dict):
        return {"classifier": classifier}
    if isinstance(leader, dict):
        leader, classifier = None, leader | classifier
    changes = {f"classifier__{k}": v for k, v in classifier.items()}
    return {"classifier": leader and clone(leader)} | changes


def compare_classifiers(
    model: ImageClassifier,
    classifiers: Mapping[str, LearnedPoolingClassifier | dict[str, Any] | None],
    train: tuple[Any, ...],
    test: tuple[Any, Any],
) -> dict[str, Result]:
    """Fit a copy of ``model`` with each classifier on ``train = (X, y)``, and score it on ``test``.

    The results are those of separate fits, but every image is encoded only once. None stands
    for the default classifier, and a dict for the first one with those settings changed. ``train``
    may have the images' groups as a third item.
    """
    if not classifiers:
        raise ValueError("classifiers must name at least one classifier.")
    check_consistent_length(getattr(test[0], "copies", test[0]), test[1])
    if not (isinstance(train[0], Source) or are_paths(train[0]) or are_paths(test[0])):
        check_same_shape(check_images(test[0]), check_images(train[0]).shape[1:], model, "images")
    seed = (
        model.random_state if isinstance(model.random_state, int) else draw_seed(model.random_state)
    )
    leader = next(iter(classifiers.values()))
    models = {
        name: clone(model).set_params(random_state=seed, **_settings(leader, classifier))
        for name, classifier in classifiers.items()
    }
    first = next(iter(models.values()))
    seconds = {}
    with encoded(list(models.values()), *train) as codes:
        job = codes.job
        shared, quiet = job.monitor.seconds, Monitor(job.backend, verbose=0)
        for name, candidate in models.items():
            if isinstance(changes := classifiers[name], dict) and candidate is not first:
                candidate.set_params(**_settings(first.classifier_, changes))
            # The first classifier shows each of its stages, and the others one bar each.
            monitor = job.monitor if candidate is first else quiet
            seconds[name] = monitor.seconds = dict(shared)
            with nullcontext() if candidate is first else job.monitor.bar(name):
                fit_encoded(candidate, codes._replace(job=job._replace(monitor=monitor)))
    scores, predicting = shared_scores(list(models.values()), test[0])
    return {
        name: Result(
            fitted,
            float(accuracy_score(to_numpy(test[1]), fitted.classes_[score.argmax(axis=1)])),
            score,
            seconds[name] | predicting,
        )
        for (name, fitted), score in zip(models.items(), scores, strict=True)
    }
