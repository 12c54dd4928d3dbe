"""``learnpool run``: one data set, learned regions against fixed ones."""

import json
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from rich.table import Table
from scipy.special import softmax
from sklearn.base import BaseEstimator

from learnpool import __version__
from learnpool._utils.files import replacing
from learnpool.cli.baselines import LEARNED, console, quiet
from learnpool.cli.experiments import Experiment, Request, conduct
from learnpool.cli.outputs import printable
from learnpool.cli.report import Outcome, write_report
from learnpool.evaluation.metrics import Judged
from learnpool.io.model_files import save
from learnpool.training.targets import Classes

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "cupy-cuda12x", "cupy-cuda13x")


def _peak_memory() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _accuracies(experiment: Experiment) -> dict[str, list[float]]:
    return {name: [run[name].accuracy for run in experiment.runs] for name in experiment.runs[0]}


def _metrics(request: Request, experiment: Experiment, seconds: dict[str, float]) -> dict[str, Any]:
    model, accuracies = experiment.runs[0][LEARNED].model, _accuracies(experiment)
    installed = {
        d.name.lower(): d.version for name in _LIBRARIES for d in metadata.distributions(name=name)
    }
    settings = {
        k: v for k, v in model.get_params(deep=False).items() if not isinstance(v, BaseEstimator)
    }
    return {
        "dataset": request.dataset,
        "source": experiment.source,
        "accuracy": np.mean(accuracies[LEARNED]),
        "confidence": np.mean(
            [softmax(run[LEARNED].scores, axis=1).max(axis=1).mean() for run in experiment.runs],
            dtype=float,
        ),
        "baselines": {name: np.mean(each) for name, each in accuracies.items() if name != LEARNED},
        "splits": accuracies,
        "seconds": seconds,
        "peak_memory_bytes": _peak_memory(),
        "settings": vars(request)
        | settings
        | {"encoder": model.encoder_.get_params(), "classifier": model.classifier_.get_params()},
        "fitted": {"n_iter": model.classifier_.n_iter_, "alpha": model.classifier_.alpha_},
        "versions": {"learnpool": __version__, "python": sys.version.split()[0]} | installed,
    }


def _summary(request: Request, experiment: Experiment) -> str:
    classifier = experiment.runs[0][LEARNED].model.classifier_
    summary = (
        f"Data: {experiment.source}, {len(experiment.truth):,} test images. "
        f"Preset {request.preset}: {classifier.map_shape_[2]:,} channels"
    )
    if classifier.mixing_:
        summary += f", mixed into {classifier.n_mixed_channels}"
    if len(experiment.runs[0]) == 1:
        summary += ". --baselines trains the same model with fixed regions too"
    if len(experiment.runs) > 1:
        summary += f". Accuracies are over {len(experiment.runs)} splits; the model is the first's"
    return summary + "."


def _table(experiment: Experiment) -> Table:
    table = Table("Pooling")
    table.add_column("Features", justify="right")
    table.add_column("Accuracy", justify="right")
    for name, each in _accuracies(experiment).items():
        model = experiment.runs[0][name].model
        n_features = getattr(model, "classifier_", model).coef_.shape[1]
        spread = f" +/- {100 * np.std(each, ddof=1):.2f}" if len(each) > 1 else ""
        style = "bold" * (name == LEARNED)
        table.add_row(name, f"{n_features:,}", f"{np.mean(each):.2%}{spread}", style=style)
    return table


def run_experiment(request: Request, folder: Path, start: float) -> None:
    """Fit, score, print the table, and write the files. The command began at the time ``start``."""
    experiment = conduct(request)
    first, summary = experiment.runs[0][LEARNED], _summary(request, experiment)
    seconds = {s: sum(run[LEARNED].seconds[s] for run in experiment.runs) for s in first.seconds}
    seconds["loading and baselines"] = time.perf_counter() - start - sum(seconds.values())
    console().print(printable(summary), soft_wrap=True)
    console().print(_table(experiment))
    save(quiet(first.model), folder / "model.npz")
    means = {name: float(np.mean(each)) for name, each in _accuracies(experiment).items()}
    truth, names = experiment.truth, np.array(experiment.names)
    targets = Classes(names, truth, np.ones(len(truth)), np.ones(len(names)))
    judged = Judged.of(targets, first.model._outputs(first.scores), np.arange(len(truth)))
    scored = (means, "accuracy", experiment.images, judged)
    outcome = Outcome(experiment.source, summary, first.model, *scored)
    pictures = write_report(outcome, folder / "report.html")
    with replacing(folder / "maps.png") as file:
        file.write(pictures["Pooling maps"])
    seconds["report"] = time.perf_counter() - start - sum(seconds.values())
    seconds["total"] = time.perf_counter() - start
    with replacing(folder / "metrics.json") as file:
        file.write(
            json.dumps(_metrics(request, experiment, seconds), indent=2, default=str).encode()
        )
