"""The paper's own recipe, under each of its penalties."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from study import cell, fixed, main, published, table

from learnpool import LearnedPoolingClassifier, PoolingMapDisplay

RECIPE = LearnedPoolingClassifier(
    solver="lbfgs",
    init_regions="quadrants",
    root=1,
    standardize=False,
    label_smoothing=0,
    early_stopping=False,
    loss="squared_hinge",
    final_alpha=0.01,
)
PAPER = {"None": 69.59, "L2": 68.39, "Smoothness": 73.96, "Both": 70.32}
GRID = {"alpha": (0.03, 0.3), "region_l2": (1e-5, 1e-4), "smoothness": (1e-4, 1e-3)}
VALIDATION = (15_000, 5_000)
SEARCH_PASSES, PASSES = 100, 200


def build(study):
    """Rebuild the table of penalties, at 200 atoms."""
    encoder = study.encoder(200)

    def recipe(passes, **penalties):
        return clone(RECIPE).set_params(max_iter=5 if study.quick else passes, **penalties)

    def choose(name, **others):
        candidates = {
            value: recipe(SEARCH_PASSES, **others, **{name: value}) for value in GRID[name]
        }
        runs = study.run("cifar10", encoder, candidates, validation=VALIDATION, round_codes=False)
        return {name: max(runs, key=lambda value: runs[value]["accuracy"])}

    alpha = choose("alpha")
    l2, smooth = choose("region_l2", **alpha), choose("smoothness", **alpha)
    settings = dict(
        zip(PAPER, (alpha, alpha | l2, alpha | smooth, alpha | l2 | smooth), strict=True)
    )
    runs = {}
    for name, penalties in settings.items():
        runs |= study.run(
            "cifar10", encoder, {name: recipe(PASSES, **penalties)}, round_codes=False
        )
    others = {"Quadrants, the start": published("quadrants"), "Fixed soft": fixed("soft")}
    others |= {"Learned, default solver": LearnedPoolingClassifier()}
    runs |= study.run("cifar10", encoder, others)
    rows = [
        [
            name,
            ", ".join(f"`{k}={v:g}`" for k, v in settings.get(name, {}).items()),
            cell(run["accuracy"], PAPER.get(name)),
        ]
        for name, run in runs.items()
    ]
    shown = [*PAPER, "Learned, default solver"]
    figure, axes = plt.subplots(2, 3, figsize=(10, 5), layout="constrained")
    axes[1, 2].remove()
    for ax, name in zip(axes.flat, shown, strict=False):
        PoolingMapDisplay(runs[name]["regions"][..., :4], np.arange(4)).plot(ax)
        ax.set_title(name)
    return f"""## The published recipe and its penalties

CIFAR-10 at 200 atoms: unrounded codes, quadrants as the start, the paper's objective without a root
or scaling, full-batch L-BFGS, and its SVM at the end. The paper allows 3,000 iterations; these runs
stop after {PASSES} passes. Each penalty was chosen in turn, with {SEARCH_PASSES} passes on
{VALIDATION[0]:,} training images, by the accuracy on {VALIDATION[1]:,} others.

{table(["Penalty on the regions", "Settings", "Accuracy"], rows)}
{study.figure(figure, "penalties", "The regions of four channels under each penalty")}"""


if __name__ == "__main__":
    main("penalties", build)
