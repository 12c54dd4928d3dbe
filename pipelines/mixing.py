"""The presets' accuracy against time beside a small CNN, and what each ingredient adds."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.base import clone
from study import ROOT, cell, main, table

from learnpool import preset

TITLES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}
CNN_PASSES = (3, 12)


def run_preset(study, data, name):
    """Time the whole command, with its baselines and its report."""
    options = ["--data", study.data_home] if study.data_home else []
    arguments = ["digits"] if study.quick else [data, "--preset", name, *options]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "learnpool", "run", *arguments, "--out", folder], check=True
        )
        seconds = time.perf_counter() - start
        return json.loads((Path(folder) / "metrics.json").read_text()) | {"seconds": seconds}


def run_cnn(study, data, n_passes):
    options = ["--data", study.data_home] if study.data_home else []
    call = [sys.executable, ROOT / "benchmarks/cnn.py", data, "--passes", str(n_passes), *options]
    return json.loads(subprocess.check_output(call).splitlines()[-1])


def against_time(study, data, ax):
    ours = {
        f"`--preset {name}`": study.remember(
            ["quick"] if study.quick else [preset(data, name), *study.data(data)[0]],
            partial(run_preset, study, data, name),
        )
        for name in ("fast", "best")
    }
    cnn = {
        f"CNN, {n} passes": study.remember(
            ["cnn", n, *study.data(data)[0]], partial(run_cnn, study, data, n)
        )
        for n in (() if study.quick else CNN_PASSES)
    }
    for label, runs in (("learnpool: fast, best", ours), ("Small CNN in PyTorch", cnn)):
        accuracies = [100 * run["accuracy"] for run in runs.values()]
        ax.plot([run["seconds"] for run in runs.values()], accuracies, "o-", label=label)
    ax.set(title=TITLES[data], xlabel="Seconds on two cores", ylabel="Test accuracy (%)", xlim=0)
    ax.legend()
    for name, run in (ours | cnn).items():
        peak = f"{run['peak_memory_bytes'] / 1e9:.1f}" if name in ours else ""
        yield [TITLES[data], name, cell(run["accuracy"]), f"{run['seconds']:.0f}", peak]


def ablation(study):
    model = preset("cifar10")
    encoder, mixed = study.encoder(16) if study.quick else model.encoder, model.classifier
    mixed.set_params(**{"max_iter": 1, "n_mixed_channels": 8} if study.quick else {})
    plain = clone(mixed).set_params(n_mixed_channels=None, max_iter="auto", early_stopping=True)
    classifiers = {
        "Mixing, learned regions": mixed,
        "Mixing, fixed soft regions": clone(mixed).set_params(freeze_regions=True),
        "Learned regions": plain,
        "Fixed soft regions": clone(plain).set_params(freeze_regions=True, root=2),
    }
    runs = [study.run("cifar10", encoder, classifiers, augment=a) for a in (model.augment, None)]
    return [[name, *(cell(run[name]["accuracy"]) for run in runs)] for name in classifiers]


def build(study):
    """Run the presets and the CNN, and take the fast preset apart."""
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    rows = [row for pair in zip(TITLES, axes, strict=True) for row in against_time(study, *pair)]
    return f"""## With mixing and augmentation

These models go past the paper's, and do not compare with the tables above. Seconds are those of the
whole command, with its baselines and its report, on the [two cores](performance.md) of the
benchmarks. The CNN is `benchmarks/cnn.py`: six convolutions, in bfloat16, with shifts and mirrors,
and a learning rate that was chosen on validation images.

{table(["Data", "Model", "Accuracy", "Seconds", "Peak GB"], rows)}
{study.figure(figure, "mixing", "Accuracy against time")}
The `fast` preset on CIFAR-10, with each ingredient taken out. Without mixing, there are half as
many features.

{table(["", "With augmentation", "Without"], ablation(study))}"""


if __name__ == "__main__":
    main("mixing", build)
