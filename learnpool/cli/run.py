"""``learnpool run``: one data set, learned regions against fixed ones."""

import json
import sys
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from rich.console import Console
from rich.table import Table
from sklearn.base import BaseEstimator, clone

from learnpool import __version__
from learnpool.comparison import Result, compare_classifiers
from learnpool.datasets import fetch_cifar10, fetch_cifar100
from learnpool.files import replacing
from learnpool.image_classifier import ImageClassifier, default_encoder
from learnpool.persistence import save
from learnpool.plotting import PoolingMapDisplay
from learnpool.training import LearnedPoolingClassifier

_LEARNED = "Learned regions"
_PAPER_ATOMS = 1600
_DIGITS_ATOMS = 32
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "cupy-cuda12x", "cupy-cuda13x")


@dataclass(frozen=True)
class Request:
    """The command's options."""

    dataset: str
    preset: str
    n_components: int | None
    seed: int
    data: Path | None
    device: str
    memory_budget: str | None


def _load(request: Request) -> tuple[Any, Any]:
    if request.dataset != "digits":
        fetch = fetch_cifar10 if request.dataset == "cifar10" else fetch_cifar100
        train, test = (
            fetch(subset=s, data_home=request.data, return_X_y=True) for s in ("train", "test")
        )
        return train, test
    if request.data is not None:
        raise ValueError("--data does not apply to digits, which come with scikit-learn.")
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    X, X_test, y, y_test = train_test_split(
        digits.images, digits.target, test_size=0.25, stratify=digits.target, random_state=0
    )
    return (X, y), (X_test, y_test)


def _classifiers(preset: str) -> dict[str, LearnedPoolingClassifier]:
    fixed = LearnedPoolingClassifier(freeze_regions=True)
    return {
        _LEARNED: LearnedPoolingClassifier(channel_batch_size=40 if preset == "paper" else None),
        # The square root suits fixed regions better than the fourth, on validation images.
        "Fixed soft 2x2": clone(fixed).set_params(root=2),
        "Quadrants": clone(fixed).set_params(root=2, init_regions="quadrants"),
        "Quadrants, published SVM": clone(fixed).set_params(
            root=1, init_regions="quadrants", loss="squared_hinge", alpha=0.01
        ),
        "Whole image": clone(fixed).set_params(root=2, init_regions="whole"),
    }


def _peak_memory() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _metrics(
    request: Request, results: dict[str, Result], seconds: dict[str, float]
) -> dict[str, Any]:
    model = results[_LEARNED].model
    installed = {
        d.name.lower(): d.version for name in _LIBRARIES for d in metadata.distributions(name=name)
    }
    settings = {
        k: v for k, v in model.get_params(deep=False).items() if not isinstance(v, BaseEstimator)
    }
    return {
        "dataset": request.dataset,
        "accuracy": results[_LEARNED].accuracy,
        "baselines": {name: r.accuracy for name, r in results.items() if name != _LEARNED},
        "seconds": seconds,
        "peak_memory_bytes": _peak_memory(),
        "settings": vars(request)
        | settings
        | {"encoder": model.encoder_.get_params(), "classifier": model.classifier_.get_params()},
        "fitted": {"n_iter": model.classifier_.n_iter_, "alpha": model.classifier_.alpha_},
        "versions": {"learnpool": __version__, "python": sys.version.split()[0]} | installed,
    }


def _table(request: Request, results: dict[str, Result], n_test: int) -> Table:
    n_atoms = results[_LEARNED].model.encoder_.n_components
    table = Table("Pooling", title=f"{request.dataset}: {n_atoms:,} atoms, {n_test:,} test images")
    table.add_column("Features", justify="right")
    table.add_column("Accuracy", justify="right")
    for name, result in results.items():
        n_features = result.model.classifier_.coef_.shape[1]
        table.add_row(
            name, f"{n_features:,}", f"{result.accuracy:.2%}", style="bold" * (name == _LEARNED)
        )
    return table


def _save_maps(model: ImageClassifier, path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    with replacing(path) as file:
        PoolingMapDisplay.from_estimator(model).figure_.savefig(file, format="png", dpi=110)


def run_experiment(request: Request, folder: Path) -> None:
    """Fit, score, print the table, and write the model, its picture and ``metrics.json``."""
    start = time.perf_counter()
    train, test = _load(request)
    seconds = {"loading": time.perf_counter() - start}
    encoder = default_encoder(train[0].shape[1:])
    usual = _DIGITS_ATOMS if request.dataset == "digits" else encoder.n_components
    encoder.n_components = request.n_components or (
        _PAPER_ATOMS if request.preset == "paper" else usual
    )
    model = ImageClassifier(
        encoder,
        memory_budget=request.memory_budget,
        device=request.device,
        random_state=request.seed,
        verbose=1,
    )
    results = compare_classifiers(model, _classifiers(request.preset), train, test)
    seconds |= results[_LEARNED].seconds
    seconds["baselines"] = time.perf_counter() - start - sum(seconds.values())
    console = Console(markup=False, highlight=False)
    console.print(_table(request, results, len(test[1])))
    learned = results[_LEARNED].model
    for estimator in (learned, learned.encoder_, learned.classifier_):
        estimator.verbose = 0
    save(learned, folder / "model.npz")
    _save_maps(learned, folder / "maps.png")
    seconds["total"] = time.perf_counter() - start
    with replacing(folder / "metrics.json") as file:
        file.write(json.dumps(_metrics(request, results, seconds), indent=2, default=str).encode())
    console.print(f"Wrote model.npz, maps.png and metrics.json to {folder}", soft_wrap=True)
