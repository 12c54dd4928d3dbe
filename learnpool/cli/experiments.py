"""The data and the comparison of each ``learnpool run``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from learnpool import datasets
from learnpool.cli.baselines import LEARNED, MOST_IMAGES_TO_RETRAIN, fixed_baselines
from learnpool.errors import DataError
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.estimators.pooling_classifier import LearnedPoolingClassifier
from learnpool.evaluation.comparison import Result, compare_classifiers
from learnpool.evaluation.presets import preset
from learnpool.evaluation.repeated_splits import compare_on_splits, random_splits


@dataclass(frozen=True)
class Request:
    """The command's options."""

    dataset: str
    preset: str
    n_components: int | None
    seed: int
    data: Path | None
    detectors: Path | None
    device: str
    memory_budget: str | None
    baselines: bool | None


@dataclass(frozen=True)
class Experiment:
    """Results for each split, and the first split's test images with their classes' numbers."""

    source: str
    runs: list[dict[str, Result]]
    images: Any
    truth: Any
    names: list[str]


def _model(request: Request) -> ImageClassifier:
    detectors = request.detectors or datasets.get_data_home() / "object-bank"
    model = preset(request.dataset, request.preset, detectors=detectors)
    uses_bank = model.encoder.reads_files
    if request.detectors and not uses_bank:
        raise ValueError("--detectors applies only to uiuc-sports with --preset paper.")
    if request.n_components and uses_bank:
        raise ValueError("--n-components does not apply to Object Bank, which has no dictionary.")
    if request.n_components:
        model.encoder.n_components = request.n_components
    settings = {"memory_budget": request.memory_budget, "device": request.device}
    return model.set_params(random_state=request.seed, verbose=1, **settings)


def _digits(request: Request) -> tuple[Any, Any, list[str]]:
    if request.data is not None:
        raise ValueError("--data does not apply to digits, which come with scikit-learn.")
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    X, X_test, y, y_test = train_test_split(
        digits.images, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    return (X, y), (X_test, y_test), list("0123456789")


def _cifar(request: Request) -> tuple[Any, Any, list[str]]:
    fetch = datasets.fetch_cifar10 if request.dataset == "cifar10" else datasets.fetch_cifar100
    train, test = (fetch(subset=subset, data_home=request.data) for subset in ("train", "test"))
    return (train.data, train.target), (test.data, test.target), list(train.target_names)


def _one_split(request: Request, model: ImageClassifier) -> Experiment:
    train, test, names = (_digits if request.dataset == "digits" else _cifar)(request)
    classifiers: dict[str, Any] = {LEARNED: model.classifier}
    costly = classifiers[LEARNED].n_mixed_channels and len(train[1]) > MOST_IMAGES_TO_RETRAIN
    if not costly if request.baselines is None else request.baselines:
        classifiers |= fixed_baselines("soft", "quadrants", "whole")
    if request.preset == "paper" and len(classifiers) > 1:
        classifiers["Quadrants, published SVM"] = LearnedPoolingClassifier(
            init_regions="quadrants", freeze_regions=True, root=1, loss="squared_hinge", alpha=0.01
        )
    results = compare_classifiers(model, classifiers, train, test)
    classes = results[LEARNED].model.classes_
    known = np.isin(test[1], classes)
    if not known.all():
        raise DataError(f"The training images lack the class {names[test[1][~known][0]]}.")
    truth = np.searchsorted(classes, test[1])
    return Experiment(request.dataset, [results], test[0], truth, [names[c] for c in classes])


def _sports(request: Request, model: ImageClassifier) -> Experiment:
    try:
        data, source = datasets.load_uiuc_sports(data_home=request.data), "UIUC Sports"
    except DataError as missing:
        try:
            data = datasets.load_image_folder(request.data) if request.data else None
        except DataError:
            data = None
        if data is None:
            raise missing from None
        source = f"{request.data} (not UIUC Sports)"
    y = np.array(data.target_names)[data.target]
    splits = random_splits(y, seed=request.seed)
    classifiers: dict[str, Any] = {LEARNED: model.classifier}
    if request.baselines is not False:
        # Object Bank brings the pyramid of its release.
        classifiers |= fixed_baselines(*["pyramid"] * (request.preset != "paper"), "soft")
    runs = list(compare_on_splits(model, classifiers, data.data, y, splits))
    test = splits[0][1]
    return Experiment(source, runs, data.data[test], data.target[test], data.target_names)


def conduct(request: Request) -> Experiment:
    """Load the data, and fit and score the preset beside fixed regions."""
    return (_sports if request.dataset == "uiuc-sports" else _one_split)(request, _model(request))
