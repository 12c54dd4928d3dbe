from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from learnpool import LearnedPoolingRegressor
from learnpool.evaluation.intervals import Interval, Share
from learnpool.evaluation.metrics import Judged
from learnpool.plotting import (
    AccuracyDisplay,
    PredictionDisplay,
    ReliabilityDisplay,
    ThresholdDisplay,
)
from learnpool.training.targets import Classes, Tags


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_marked_threshold_gives_the_marked_recall():
    y = np.array(["$^^$", "good"])[[0, 0, 1, 0, 1, 0, 1, 1]]
    p = np.array([0.95, 0.85, 0.75, 0.6251, 0.45, 0.35, 0.25, 0.15])
    judged = Judged.of(Classes.of(y, 8), np.column_stack([p, 1 - p]), np.arange(8))
    display = ThresholdDisplay.from_judged(judged, [0], recall=0.7)
    display.figure_.canvas.draw()
    (ax,) = display.axes_
    curve, mark = ax.lines
    assert ax.get_title() == "$^^$\nthreshold 0.625"
    assert_allclose(mark.get_xydata(), [[0.75, 0.75]])
    assert_allclose(curve.get_xydata()[[0, -1]], [[1, 0.5], [0, 1]])
    with pytest.raises(ValueError, match="recall"):
        ThresholdDisplay.from_judged(judged, [0], recall=90)


@pytest.mark.parametrize("kind", [Classes, Tags])
@pytest.mark.parametrize("honest", [True, False])
def test_only_honest_probabilities_lie_on_the_diagonal(kind, honest):
    rng, n = np.random.default_rng(0), 4000
    p = rng.random(n)
    y = (rng.random(n) < (p if honest else 0.25 + p / 2)).astype(int)
    targets = kind.of(y if kind is Classes else np.column_stack([1 - y, y]), n)
    judged = Judged.of(targets, np.column_stack([1 - p, p]), np.arange(n))
    ax = ReliabilityDisplay.from_judged(judged).ax_
    claimed, found = ax.lines[1].get_data()
    assert (abs(claimed - found).max() < 0.06) == honest
    assert (claimed.min() > 0.5) == (kind is Classes)
    low, high = np.array(ax.collections[0].get_segments())[..., 1].T
    assert ((low < found) & (found < high)).all()
    folded = ReliabilityDisplay.from_judged(replace(judged, discount=0.25)).ax_
    widths = np.ptp(np.array(folded.collections[0].get_segments())[..., 1], axis=1)
    assert widths == pytest.approx(2 * (high - low), rel=0.1)


def test_each_number_is_plotted_against_its_truth():
    X = np.random.default_rng(0).random((40, 3, 3, 2))
    y = X.mean(axis=(1, 2)) * [1, 1000]
    model = LearnedPoolingRegressor(random_state=0).fit(X, y)
    _, second = PredictionDisplay.from_estimator(model, X, y).axes_
    expected = np.column_stack([y[:, 1], model.predict(X)[:, 1]])
    assert_allclose(second.collections[0].get_offsets(), expected)


@pytest.mark.parametrize(
    ("score", "text", "label"),
    [
        (0.5, "50.00", "Score (%)"),
        (Share(0.5, 0.4, 0.6), "50.0", "Score (%)"),
        (Interval(-3.0, -np.inf, 1.0), "-3.000", "Score"),
    ],
)
def test_a_bar_is_labelled_with_its_own_score(score, text, label):
    display = AccuracyDisplay({"model": score}, "Score").plot()
    display.figure_.canvas.draw()
    assert (display.ax_.texts[0].get_text(), display.ax_.get_xlabel()) == (text, label)
