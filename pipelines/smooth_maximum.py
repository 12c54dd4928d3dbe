"""The paper's model, with a smooth maximum in place of its sums."""

import numpy as np
from study import cell, fixed, main, table

from learnpool import LearnedPoolingClassifier


def row(study, n_atoms, n_seeds, batch_size=None):
    size = batch_size and (2 if study.quick else batch_size)
    classifiers = {
        "Sums": LearnedPoolingClassifier(channel_batch_size=size),
        "Smooth max": LearnedPoolingClassifier(channel_batch_size=size, pooling="smooth_max"),
        "Fixed soft": fixed("soft"),
        "Fixed soft, smooth max": fixed("soft", channel_batch_size=size, pooling="smooth_max"),
    }
    found = study.accuracies("cifar10", study.encoder(n_atoms), classifiers, n_seeds)
    found["Gain"] = np.subtract(found["Smooth max"], found["Fixed soft"])
    title = f"{n_atoms:,}" + f", in batches of {batch_size}" * bool(batch_size)
    return {"Atoms": title} | {name: cell(values) for name, values in found.items()}


def build(study):
    """Compare smooth maxima with sums on CIFAR-10, in learned and in fixed regions."""
    rows = [row(study, 200, 3), row(study, 1600, 1, batch_size=40)]
    return f"""## With a smooth maximum

The paper's model on CIFAR-10, with `pooling="smooth_max"`. Batches were chosen on held-out training
images. The gain is that of learned smooth maxima over fixed soft sums, so it is the regions' and
the function's together.

{table(rows[0], [each.values() for each in rows])}"""


if __name__ == "__main__":
    main("smooth_maximum", build)
