"""The comparison of Bieder, Sandkühler and Cattin, in this pipeline."""

import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from study import cell, main, table

from learnpool import LearnedPoolingClassifier
from learnpool.pooling import WindowPooling

FUNCTIONS = {
    "Average": "average",
    "Max": "max",
    "Gated": "gated",
    "Ordinal": "ordinal",
    "Learned norm": "learned_norm",
    "Smooth max, fixed": "fixed_smooth_max",
    "Smooth max, trained": "smooth_max",
    "Smooth max, branch": "excited_smooth_max",
}
N_ATOMS, N_PASSES, N_RUNS = 64, 8, 4


def peak_megabytes(classifier, maps):
    """Return the most memory in arrays during a fit, after one that compiles the kernels."""
    short, labels = clone(classifier).set_params(max_iter=1), np.arange(len(maps)) % 10
    short.fit(maps[:20], labels[:20])
    tracemalloc.start()
    short.fit(maps, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def compare(study, ax, title, encoder, classifiers):
    runs = [study.run("cifar10", encoder, classifiers, seed) for seed in range(N_RUNS)]
    side, n = 27 // encoder.prepool, 20 if study.quick else 8192
    maps = np.random.default_rng(0).integers(
        0, 256, (n, side, side, encoder.n_components), np.uint8
    )
    rows, base = [], [run[next(iter(classifiers))]["accuracy"] for run in runs]
    for place, (name, classifier) in enumerate(classifiers.items()):
        accuracies = np.array([run[name]["accuracy"] for run in runs])
        seconds = np.median([run[name]["seconds"]["regions"] for run in runs])
        peak = study.remember(
            ["peak", classifier, maps], lambda c=classifier: peak_megabytes(c, maps)
        )
        gain = cell(accuracies - base) if place else ""
        rows.append([name, cell(accuracies), gain, f"{seconds:.1f}", f"{peak:.0f}"])
        ax.scatter(100 * accuracies, [place] * N_RUNS, c=[f"C{seed}" for seed in range(N_RUNS)])
    ax.set_yticks(range(len(classifiers)), classifiers)
    ax.set(title=title, xlabel="Test accuracy (%)", ylim=(len(classifiers) - 0.5, -0.5))
    return table([title, "Accuracy", "Gain over the first", "Seconds", "Peak MB"], rows)


def build(study):
    """Compare the pooling functions in sliding windows and as the function of the regions."""
    base = LearnedPoolingClassifier(max_iter=1 if study.quick else N_PASSES)
    chosen = dict(list(FUNCTIONS.items())[:3]) if study.quick else FUNCTIONS
    windows = {
        n: clone(base).set_params(window_pooling=WindowPooling(f, 3)) for n, f in chosen.items()
    }
    regions = {n: clone(base).set_params(pooling=f) for n, f in ({"Sum": "sum"} | chosen).items()}
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    unpooled = study.encoder(N_ATOMS).set_params(prepool=1)
    tables = [
        compare(study, axes[0], "In 3x3 windows", unpooled, windows),
        compare(study, axes[1], "In the regions", study.encoder(N_ATOMS), regions),
    ]
    return f"""## Pooling functions

CIFAR-10 at {N_ATOMS} atoms, with {N_PASSES} passes and {N_RUNS} seeds. In windows, the function
takes the place of the fixed pre-pooling, from 27x27 to 9x9, ahead of four sum regions. In the
regions, it follows that pre-pooling. Runs of one seed share their dictionary, so gains are paired
by seed. Seconds are those of training. Peak memory is that of arrays in a fit on 8,192 maps,
besides the maps.

The paper trained a VGG16, with five pooling layers and trained filters around them, on 200 classes
of Open Images. Here there is one such layer, on fixed codes, so nothing else can adapt to it.

{tables[0]}
{tables[1]}
{study.figure(figure, "pooling_functions", "Every run, with a colour for each seed")}"""


if __name__ == "__main__":
    main("pooling_functions", build)
