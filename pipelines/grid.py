"""Whether regions find the cells that matter, in few images of nine pictures each."""

from functools import partial

import numpy as np
from study import FROZEN, main, table

from learnpool import ImageClassifier, compare_classifiers

CLASSES = (0, 1, 6, 7)
PLACES = {"Middle right": (5,), "Centre": (4,), "Top left": (0,), "Two opposite corners": (2, 6)}


def pictures(X, y, n, cells, rng):
    """Return (n, 9, height, width, bands), and the class that all of ``cells`` show."""
    drawn = rng.choice(np.flatnonzero(np.isin(y, CLASSES)), (n, 9))
    labels = y[drawn[:, cells[0]]]
    for cell in cells[1:]:
        drawn[:, cell] = [rng.choice(np.flatnonzero(y == label)) for label in labels]
    return X.reshape(*X.shape[:3], -1)[drawn], labels


def joined(tiles, n_columns):
    """Lay (n, tiles, height, width, bands) out in rows."""
    n, _, height, width, bands = tiles.shape
    rows = tiles.reshape(n, -1, n_columns, height, width, bands).swapaxes(2, 3)
    return rows.reshape(n, -1, n_columns * width, bands)


def measure(data, sizes, cells):
    rng, model = np.random.default_rng(0), ImageClassifier(random_state=0)
    parts = [pictures(*part, n, cells, rng) for part, n in zip(data, sizes, strict=True)]
    train, test = ((joined(tiles[:, cells], len(cells)), y) for tiles, y in parts)
    grids = ((joined(tiles, 3), y) for tiles, y in parts)
    results = compare_classifiers(model, {"learned": None, "frozen": FROZEN}, *grids)
    return [model.fit(*train).score(*test), *(result.accuracy for result in results.values())]


def build(study):
    """Fit the default model on grids of pictures, and on the cells that decide the class."""
    data, sizes, rows = study.data("cifar10"), (16, 16) if study.quick else (600, 1000), []
    for title, cells in list(PLACES.items())[: 1 if study.quick else None]:
        run = study.remember(["grid", data[0][1], cells], partial(measure, data, sizes, cells))
        rows.append([title, *(f"{100 * accuracy:.1f}" for accuracy in run)])
    return f"""## Finding the place

Each image is a 3x3 grid of CIFAR-10 pictures of four classes, and the named cells show its class.
`ImageClassifier()` is fitted on 600 images, and scored on 1,000 that are made of test pictures.

{table(["Cells", "Those cells, cropped", "The grid, learned", "The grid, frozen soft"], rows)}"""


if __name__ == "__main__":
    main("grid", build)
