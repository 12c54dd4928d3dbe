"""Chains of several layers, and the direction of the package's imports."""

import ast
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted_maps

import learnpool
from learnpool import (
    ImageClassifier,
    LearnedPoolingClassifier,
    PatchEncoder,
    PoolingMapDisplay,
    evidence_map,
    load,
    save,
)
from learnpool.layers import Mixing, Window
from learnpool.plotting import PoolingFunctionDisplay
from learnpool.pooling import WindowPooling
from learnpool.pooling.trainable import POOLING_FUNCTIONS
from learnpool.training.history import History

DEEP = {"n_mixed_channels": (8, 12), "mixing_window": (1, 3), "calibrate": False, "random_state": 0}
WHOLE = {"init_regions": "whole", "freeze_regions": True}


def far_pairs(n):
    """The class is whether two marks, too far apart for one window, lie in a row or a column."""
    rng = np.random.default_rng(0)
    X, y, i = 0.1 * rng.random((n, 8, 8, 2), np.float32), np.arange(n) % 2, np.arange(n)
    row, col = rng.integers(1, 5, size=(2, n))
    X[i, row, col, 0] = X[i, row + 2 * y, col + 2 * (1 - y), 1] = 1
    return X, y


@pytest.mark.parametrize("function", POOLING_FUNCTIONS)
def test_any_function_trains_between_two_layers(device, function):
    X, y = far_pairs(500)
    model = LearnedPoolingClassifier(
        inner_pooling=function, max_iter=16, device=device, **WHOLE, **DEEP
    )
    # The fixed smooth maximum leans to the minimum, which hides the marks from one start in four.
    seeds = range(4 if function == "fixed_smooth_max" else 1)
    fits = (model.set_params(random_state=seed).fit(X[:290], y[:290]) for seed in seeds)
    assert any(fit.score(X[290:], y[290:]) > 0.9 for fit in fits)
    assert model.pooling_weights_.shape == (1, 4, 4, 12)
    trained, start = model.layers_[1].function, Window.start(WindowPooling(function), (8, 8, 8), 0)
    for name in trained.trained:
        assert np.abs(getattr(trained, name) - getattr(start.function, name)).max() > 1e-3


def test_one_layer_cannot_do_that():
    X, y = far_pairs(500)
    model = LearnedPoolingClassifier(n_mixed_channels=12, mixing_window=2, random_state=0, **WHOLE)
    assert model.fit(X[:290], y[:290]).score(X[290:], y[290:]) < 0.7


def test_a_deep_model_is_saved_explained_and_drawn(digits, tmp_path):
    layers = {"n_mixed_channels": (16, 24, 32), "mixing_window": (2, 2, 3)}
    classifier = LearnedPoolingClassifier(inner_pooling=(None, "smooth_max"), **DEEP | layers)
    model = ImageClassifier(PatchEncoder(16, patch_size=3, prepool=1), classifier, random_state=0)
    assert model.fit(*digits[:2]).score(*digits[2:]) > 0.95
    save(model, tmp_path / "model.npz")
    scores = model.decision_function(digits[2])
    assert_array_equal(load(tmp_path / "model.npz").decision_function(digits[2]), scores)
    assert_allclose(model.decision_function(digits[2][:1]), scores[:1], atol=1e-3)
    values, bias, _ = evidence_map(model, digits[2][0])
    assert values.sum() + bias == pytest.approx(scores[0].max(), abs=0.1)
    display = PoolingMapDisplay.from_estimator(model, n_channels=32)
    assert (display.weights.shape, len(display.atoms)) == ((4, 3, 3, 32), 32)
    (tau,) = PoolingFunctionDisplay.from_estimator(model).parameters.values()
    assert tau.shape == (24,)
    plt.close("all")


def test_early_stopping_keeps_the_weights_of_the_best_pass(device, monkeypatch):
    passes, record = [], History.record

    def keeping(history, loss):
        record(history, loss)
        passes.append([stage.export() for stage in history._objective.kept])

    monkeypatch.setattr(History, "record", keeping)
    X, noise = planted_maps(400)[0], np.random.default_rng(0).integers(0, 2, 400)
    model = LearnedPoolingClassifier(max_iter=40, device=device, **DEEP).fit(X, noise)
    best = model.validation_loss_curve_.argmin()
    assert best < len(passes) - 1
    for kept, then, last in zip(model.layers_, passes[best], passes[-1], strict=False):
        for name in ("weights", "bias", "mean", "scale")[: 4 if isinstance(kept, Mixing) else 1]:
            assert_array_equal(getattr(kept, name, 0), getattr(then, name, 0))
        assert isinstance(kept, Window) or not np.array_equal(kept.weights, last.weights)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_mixed_channels": ()},
        {"n_mixed_channels": (8, 0)},
        {"mixing_window": (1, 2, 3)},
        {"inner_pooling": ("max", "max")},
        {"inner_pooling": "median"},
        {"inner_pooling": WindowPooling("max", 9)},
    ],
)
def test_bad_layers_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LearnedPoolingClassifier(**DEEP | setting).fit(*planted_maps(20))


def test_imports_point_down():
    order = "errors tuning _utils backends storage datasets encoding pooling layers training "
    order = (order + "estimators evaluation torch io plotting cli").split()
    root, upward = Path(learnpool.__file__).parent, []
    for path in root.glob("*/**/*.py"):
        home = order.index(path.relative_to(root).parts[0])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = (getattr(node, "module", None) or "").split(".")
            if names[0] == "learnpool" and names[1:] and order.index(names[1]) > home:
                upward.append((path.name, node.module))
    assert upward == []


def test_the_final_classifier_sees_the_features_that_prediction_gives(digits):
    classifier = LearnedPoolingClassifier(max_iter=2, early_stopping=False, **DEEP)
    model = ImageClassifier(PatchEncoder(8, patch_size=3, prepool=1), classifier).fit(*digits[:2])
    features = model.classifier_.transform(model.encoder_.transform(digits[0]))
    assert_allclose(features.mean(axis=0), model.classifier_.feature_mean_, rtol=1e-4, atol=1e-5)
