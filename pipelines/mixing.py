"""The presets' accuracy against time beside a small CNN, and what each ingredient adds."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from sklearn.base import clone
from sklearn.model_selection import train_test_split
from study import ROOT, cell, main, table

from learnpool import preset

TITLES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100"}
# These hold Numba, OpenBLAS, NumPy and PyTorch to the instructions of most laptops.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+sse4.2,+popcnt,+lzcnt,+movbe",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def output_of(study, arguments, environment):
    options = ["--data", study.data_home] if study.data_home and not study.quick else []
    call = [sys.executable, *map(str, arguments), *options]
    return subprocess.check_output(call, env=os.environ | environment)


def run_preset(study, data, name, environment):
    """Time the whole command with its report, once its kernels are compiled."""
    model = f"learnpool.preset('{data}', '{name}').set_params(classifier__max_iter=1)"
    images = "numpy.random.default_rng(0).integers(0, 255, (99, 32, 32, 3), 'u1')"
    warm_up = f"import learnpool, numpy; {model}.fit({images}, numpy.arange(99) % 2)"
    if not study.quick:
        output_of(study, ["-c", warm_up], environment)
    arguments = ["digits"] if study.quick else [data, "--preset", name]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        output_of(study, ["-m", "learnpool", "run", *arguments, "--out", folder], environment)
        seconds = time.perf_counter() - start
        return json.loads((Path(folder) / "metrics.json").read_text()) | {"seconds": seconds}


def run_cnn(study, data, seconds, environment):
    arguments = [ROOT / "benchmarks/cnn.py", data, "--seconds", seconds]
    return json.loads(output_of(study, arguments, environment).splitlines()[-1])


def against_time(study, data, presets, environment):
    """Return the runs of some presets, and of the CNN in twice the time of the first."""
    runs, key = {}, [*study.data(data)[0], environment]
    for name in presets:
        run = partial(run_preset, study, data, name, environment)
        runs[f"`--preset {name}`"] = study.remember(
            ["quick"] if study.quick else [preset(data, name), *key], run
        )
    if not study.quick:
        seconds = round(2 * runs["`--preset fast`"]["seconds"])
        cnn = study.remember(
            ["cnn", seconds, *key], partial(run_cnn, study, data, seconds, environment)
        )
        runs[f"CNN of width {cnn['width']}, {cnn['precision']}"] = cnn
    return runs


def timed_rows(study):
    plans = [(data, ("fast", "best"), {}) for data in TITLES] + [("cifar10", ("fast",), AVX2)]
    for data, presets, environment in plans:
        for name, run in against_time(study, data, presets, environment).items():
            ours = "confidence" in run
            yield [
                TITLES[data],
                "AVX2" if environment else "AVX-512",
                name,
                cell(run["accuracy"]),
                cell(run["confidence"]) if ours else "",
                f"{run['seconds']:.0f}",
                f"{run['peak_memory_bytes'] / 1e9:.1f}" if ours else "",
            ]


def fast_model(study):
    model = preset("cifar10").set_params(classifier__calibrate=False)
    quick = {"encoder": study.encoder(16), "classifier__max_iter": 1, "augment__n_views": 2}
    return model.set_params(**quick) if study.quick else model


def few_images(study):
    (X, y), test = study.data("cifar10")

    def accuracy(n, seed):
        drawn = train_test_split(X, y, train_size=n, stratify=y, random_state=seed)[::2]
        model = fast_model(study).set_params(random_state=seed)
        return study.remember([model, *drawn], lambda: model.fit(*drawn).score(*test))

    sizes = {50: None} if study.quick else {500: 63.1, 1000: 70.1}
    return [[f"{n:,}", cell([accuracy(n, seed) for seed in range(3)], p)] for n, p in sizes.items()]


def ablation(study):
    model = fast_model(study)
    one = {"n_mixed_channels": 256, "mixing_window": 2, "inner_pooling": None}
    plain = {"n_mixed_channels": None, "root": 2}
    depths = {"Three": {}, "One, of 256 channels": one, "None": plain}
    classifiers = {
        (name, frozen): clone(model.classifier).set_params(freeze_regions=frozen, **settings)
        for name, settings in depths.items()
        for frozen in (False, True)
    }
    runs = study.run("cifar10", model.encoder, classifiers, augment=model.augment)
    return [[name, *(cell(runs[name, f]["accuracy"]) for f in (False, True))] for name in depths]


def build(study):
    """Run the presets and the CNN, and take the fast preset apart."""
    header = ["Data", "Instructions", "Model", "Accuracy", "Confidence", "Seconds", "Peak GB"]
    return f"""## With mixing and augmentation

These models go past the paper's, and do not compare with the tables above. Seconds are those of the
whole command with its report, on two cores of an AMD EPYC (Zen 5). "AVX-512" has
VNNI and bfloat16, and "AVX2" is the same processor with every library held to those instructions.
The CNN is `benchmarks/cnn.py`: six convolutions, with Muon steps, shifts and mirrors. It is given
twice the time of `fast`, and picks its width and passes to fill that.

{table(header, list(timed_rows(study)))}
The `fast` preset on stratified draws of CIFAR-10, beside learned scattering with a wide ResNet
(Gauthier et al. 2022):

{table(["Training images", "Accuracy"], few_images(study))}
The same preset on all of CIFAR-10, by the number of mixing layers. Without any, there are half as
many features.

{table(["Mixing layers", "Learned regions", "Fixed soft regions"], ablation(study))}"""


if __name__ == "__main__":
    main("mixing", build)
