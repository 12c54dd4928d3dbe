"""Learned regions against the strongest hand-made ones."""

import numpy as np
from study import cell, fixed, main, table

from learnpool import LearnedPoolingClassifier

CLASSIFIERS = {"Learned": LearnedPoolingClassifier(), "Fixed soft": fixed("soft")}


def build(study):
    """Compare learned regions with a fixed soft 2x2 grid, on both data sets."""
    rows = []
    for data, title in [("cifar10", "CIFAR-10"), ("cifar100", "CIFAR-100")]:
        for n_atoms, n_seeds in [(200, 3), (1600, 1)]:
            learned, soft = study.accuracies(
                data, study.encoder(n_atoms), CLASSIFIERS, n_seeds
            ).values()
            gain = cell(np.subtract(learned, soft))
            rows.append([title, f"{n_atoms:,}", cell(learned), cell(soft), gain])
    return f"""## Against the strongest fixed regions

Quadrants are a weak baseline. A fixed 2x2 grid of Gaussians, with a square root of the pooled
features, is much stronger. Here both have four regions, the same codes, the same final classifier
and the same search for its penalty.

{table(["Data", "Atoms", *CLASSIFIERS, "Gain"], rows)}"""


if __name__ == "__main__":
    main("soft_baseline", build)
