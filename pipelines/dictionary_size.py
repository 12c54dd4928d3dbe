"""The paper's figure of CIFAR-10 accuracy against the size of the dictionary."""

import matplotlib.pyplot as plt
import numpy as np
from study import cell, fixed, main, published, table

from learnpool import LearnedPoolingClassifier

CLASSIFIERS = {
    "Learned": LearnedPoolingClassifier(),
    "Batches": LearnedPoolingClassifier(channel_batch_size=40),
    "Redundant": LearnedPoolingClassifier(channel_batch_size=40, n_channel_splits=2),
    "Fixed soft": fixed("soft"),
    "Quadrants": published("quadrants"),
    "Random": published("random"),
    "Whole image": published("whole"),
}
PAPER = {
    16: (58.4, None, None, None, 46.9, 43.1, 38.7),
    32: (66.6, None, None, None, 57.0, 51.4, 45.5),
    64: (69.5, None, None, None, 61.8, 57.5, 49.6),
    128: (71.8, None, None, None, 66.5, 63.4, 55.0),
    200: (74.1, 73.7, 74.2, None, 69.3, 66.4, 58.9),
    400: (75.3, 76.5, 76.7, None, 72.4, 71.2, 64.5),
    800: (77.2, 77.8, 78.2, None, 75.4, 74.9, 68.6),
    1600: (None, 79.6, 80.02, None, 77.9, 76.8, 71.8),
}


def build(study):
    """Rebuild the table and figure of accuracy against dictionary size."""
    rows, means = [], {name: {} for name in CLASSIFIERS}
    for n_atoms, paper in PAPER.items():
        chosen = {
            n: c for n, c in CLASSIFIERS.items() if n_atoms >= 200 or not c.channel_batch_size
        }
        ours = study.accuracies(
            "cifar10", study.encoder(n_atoms), chosen, 3 if n_atoms <= 32 else 1
        )
        pairs = zip(CLASSIFIERS, paper, strict=True)
        rows.append([f"{n_atoms:,}", *(cell(ours[n], p) if n in ours else "" for n, p in pairs)])
        for name, accuracies in ours.items():
            means[name][n_atoms] = 100 * np.mean(accuracies)
    figure, ax = plt.subplots(figsize=(7.5, 4.8), layout="constrained")
    for column, (name, curve) in enumerate(means.items()):
        (line,) = ax.plot(list(curve), list(curve.values()), "o-", label=name, markersize=4)
        ax.plot(list(PAPER), [row[column] for row in PAPER.values()], ":", color=line.get_color())
    ax.set(
        xscale="log",
        xlabel="Atoms",
        ylabel="Test accuracy (%)",
        title="Ours, and the paper's (dotted)",
    )
    ax.set_xticks(list(PAPER), map(str, PAPER))
    ax.minorticks_off()
    ax.legend()
    return f"""## CIFAR-10 by dictionary size

"Learned" trains all channels jointly, with the defaults. "Batches" are of 40 channels, and
"Redundant" adds a second split, which doubles the features. "Fixed soft" has the same classifier as
those three. The last three columns have the published SVM. Published values are read from the
paper's figure, which has 58.4 at 16 atoms. Its text gives 57.07 there, and is not used.

{table(["Atoms", *CLASSIFIERS], rows)}
{study.figure(figure, "dictionary_size", "Accuracy against dictionary size")}"""


if __name__ == "__main__":
    main("dictionary_size", build)
