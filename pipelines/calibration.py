"""How far the default model's confidence lies from its accuracy, on small and whole data sets."""

from functools import partial

import numpy as np
from sklearn.model_selection import train_test_split
from study import main, table

from learnpool import ImageClassifier
from learnpool.datasets import get_data_home, load_image_folder

TASKS = ("caltech101", "genki", "elpv", "spoken-digits")
SIZES, N_DRAWS, MOST_TRAINED, MOST_TESTED = (60, 300), 3, 3030, 1000


def parts(study, name):
    """Return training and test data from one source."""
    if name == "cifar10":
        return study.data(name)
    load = partial(load_image_folder, get_data_home(study.data_home) / name, return_X_y=True)
    if name != "spoken-digits":
        return load(), load(subset="test")
    # Its test part has other speakers.
    X, X_test, y, y_test = train_test_split(*load(), test_size=0.4, random_state=0)
    return (X, y), (X_test, y_test)


def some(data, n, seed):
    if n >= len(data[1]):
        return data
    strata = data[1] if np.bincount(data[1]).min() > 1 else None
    return train_test_split(*data, train_size=n, stratify=strata, random_state=seed)[::2]


def measure(train, test, seed):
    model = ImageClassifier(random_state=seed).fit(*train)
    probabilities = model.predict_proba(test[0])
    right = model.classes_[probabilities.argmax(axis=1)] == test[1]
    return right.mean(), probabilities.max(axis=1).mean()


def build(study):
    """Fit the default model on draws of each data set, and compare confidence with accuracy."""
    rows = []
    for name in ("cifar10",) if study.quick else ("cifar10", *TASKS):
        train, test = parts(study, name)
        test, whole = some(test, MOST_TESTED, 0), min(len(train[1]), MOST_TRAINED)
        for n in SIZES[:1] if study.quick else (*SIZES, whole):
            if n >= 2 * len(set(train[1])):
                draws = [
                    (some(train, n, seed), test, seed)
                    for seed in range(N_DRAWS if n < whole else 1)
                ]
                keys = ([name, *draw[0], draw[2]] for draw in draws)
                runs = [
                    study.remember(k, partial(measure, *d))
                    for k, d in zip(keys, draws, strict=True)
                ]
                gaps = ", ".join(f"{confidence - accuracy:+.3f}" for accuracy, confidence in runs)
                rows.append([f"`{name}`", f"{n:,}", f"{np.mean(runs, axis=0)[0]:.3f}", gaps])
    return f"""## Calibration

`ImageClassifier()` on stratified draws of the training images, scored on up to 1,000 others from
the same source. A gap is the mean confidence less the accuracy, for one draw. The folds of `n`
images tell an accuracy only to about `0.5 / sqrt(n)`, 0.06 at 60, and single gaps scatter as much.

{table(["Data", "Images", "Accuracy", "Gaps"], rows)}"""


if __name__ == "__main__":
    main("calibration", build)
