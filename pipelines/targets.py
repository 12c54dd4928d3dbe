"""Numbers and tags beside a linear model on fixed regions, and how often an interval is right."""

import time
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import average_precision_score, mean_absolute_error
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from study import main, measured, processor

from learnpool import FixedPooling, ImageClassifier, ImageRegressor, estimate
from learnpool.datasets import get_data_home, load_image_table

NUMBERS = {"genki": ("yaw", "pitch", "roll"), "elpv": ("level",)}
N_PAIRS, N_FRESH, N_DRAWN, N_DRAWS = 3000, 2000, 100, 50
FIRST_SEED = 100
"""Earlier draws showed how much cross-validated intervals must be widened."""
POPULATIONS = {"Ten classes": range(10), "Aeroplanes and ships": (0, 8)}


def on_fixed_regions(model, linear):
    """Return a pipeline from the codes of a fitted model, through the soft grid, to ``linear``."""
    scaling = FunctionTransformer(np.sqrt), StandardScaler()
    return make_pipeline(FrozenEstimator(model.encoder_), FixedPooling("soft"), *scaling, linear)


def numbers(study, name):
    """Return training and test data, with a column of ``y`` for each of the task's numbers."""
    if study.quick:
        return [(X[:60], y[:60, None]) for X, y in study.data("cifar10")]
    read = partial(load_image_table, target=NUMBERS[name], regression=True)
    folder = get_data_home(study.data_home) / name
    parts = (read(folder / f"{part}.csv") for part in ("train", "test"))
    return [(part.data, part.target.reshape(len(part.data), -1)) for part in parts]


def errors(train, test):
    """Return each number's mean absolute error: ours, the ridge's, and the training median's."""
    model = ImageRegressor(random_state=0).fit(*train)
    ridge = on_fixed_regions(model, RidgeCV(np.logspace(1, 6, 21), alpha_per_target=True))
    median = np.broadcast_to(np.median(train[1], axis=0), test[1].shape)
    guesses = model.predict(test[0]), ridge.fit(*train).predict(test[0]), median
    return [mean_absolute_error(test[1], g, multioutput="raw_values").tolist() for g in guesses]


def pairs(X, y, n):
    """Return images of two pictures side by side, the classes in each, and the left one's class."""
    left, right = np.random.default_rng(0).choice(len(y), (2, n), replace=False)
    tags = np.eye(10, dtype=int)[y]
    return np.concatenate([X[left], X[right]], axis=2), tags[left] | tags[right], y[left]


def precisions(train, test):
    """Return the mean average precision of our tags, and of logistic regressions."""
    model = ImageClassifier(random_state=0).fit(*train[:2])
    each = OneVsRestClassifier(LogisticRegression(max_iter=500))
    grid = {"estimator__alpha": np.logspace(3, 1, 5)}
    logistic = on_fixed_regions(model, GridSearchCV(each, grid, scoring="average_precision", cv=3))
    fitted = model, logistic.fit(*train[:2])
    return [average_precision_score(test[1], one.predict_proba(test[0])) for one in fitted]


def seconds(X, tags, labels):
    """Time a fit on the tags, and one on a single label. The first fit loads the kernels."""
    model, times = ImageClassifier(random_state=0), []
    for y in (tags, tags, labels):
        start = time.perf_counter()
        clone(model).fit(X, y)
        times.append(time.perf_counter() - start)
    return times[1:]


def draw(train, test, classes, seed):
    """Return the interval from a few images, and the same model's accuracy on fresh ones."""
    (X, y), (X_fresh, y_fresh) = ([a[np.isin(p[1], classes)] for a in p] for p in (train, test))
    rows = np.random.default_rng(seed).permutation(len(y))[:N_DRAWN]
    found = estimate(ImageClassifier(random_state=seed), X[rows], y[rows])
    return *found.scores["accuracy"], found.model.score(X_fresh[:N_FRESH], y_fresh[:N_FRESH])


def error_rows(study):
    for name, columns in list(NUMBERS.items())[-1 if study.quick else 0 :]:
        train, test = numbers(study, name)
        runs = study.finished(([name, "numbers", train[1]], partial(errors, train, test)))
        for column, each in zip(columns, np.reshape(runs, (-1, len(columns))).T, strict=True):
            yield [f"`{name}`, {column}", *(f"{error:#.3g}" for error in each)]


def tag_rows(study):
    sizes = (60, 60) if study.quick else (N_PAIRS, N_FRESH)
    train, test = (pairs(*part, n) for part, n in zip(study.data("cifar10"), sizes, strict=True))
    scores = study.finished((["tags", train[0]], partial(precisions, train, test)))
    yield ["Mean average precision, learned", *(f"{100 * ours:.1f}" for ours, _ in scores)]
    yield ["The same, fixed with logistic regressions", *(f"{100 * s:.1f}" for _, s in scores)]
    times = study.finished((["seconds", train[0]], partial(seconds, *train)))
    yield ["Time of the fit", *(f"{tags:.1f} s, {tags / single:.2f}x" for tags, single in times)]


def coverage_rows(study):
    data = study.data("cifar10")
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if study.quick else N_DRAWS))
    for title, classes in list(POPULATIONS.items())[-1 if study.quick else 0 :]:
        fit = partial(draw, *data, classes)
        if runs := study.finished(*(([title, data[0][1], s], partial(fit, s)) for s in seeds)):
            value, low, high, fresh = 100 * np.transpose(runs)
            means = (f"{each.mean():.1f}" for each in (value, fresh, high - low))
            yield [title, *means, f"{((low <= fresh) & (fresh <= high)).sum()} of {len(runs)}"]
        else:
            yield [title]


def build(study):
    """Fit numbers and tags with the defaults, and count the intervals that hold."""
    return f"""## Numbers, tags and intervals

The models are `ImageRegressor()` and `ImageClassifier()`, from scratch. "Fixed" takes the same
codes through the fixed soft grid, a square root and scikit-learn's linear model, with a
cross-validated penalty.

Mean absolute errors on the test parts of [two tasks](../data/README.md#other-tasks). Angles are in
degrees, and `level` is from 0 to 1.

{measured(["Number", "Learned", "Fixed, ridge", "The training median"], error_rows(study))}
For tags, an image is two CIFAR-10 pictures side by side, and has the classes of both. The score is
the mean average precision on {N_FRESH:,} such images, after a fit on {N_PAIRS:,}. The time is
compared with a fit on the left picture's class alone, on {processor()}.

{measured(["Tags", "Result"], tag_rows(study))}
For intervals, `estimate` gets {N_DRAWN} random CIFAR-10 images. Its 95% interval holds if it
contains the accuracy of its final model on {N_FRESH:,} test images. The other cells are means over
the draws.

{measured(["Classes", "Estimate", "Fresh images", "Width", "Holds"], coverage_rows(study))}"""


if __name__ == "__main__":
    main("targets", build)
