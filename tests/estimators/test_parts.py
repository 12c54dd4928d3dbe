"""Nested settings."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from learnpool import (
    Augmentation,
    ImageClassifier,
    LearnedPoolingClassifier,
    PatchEncoder,
    load,
    save,
)
from learnpool.encoding import KMeans, SoftThreshold
from learnpool.estimators.defaults import default_encoder, default_heads
from learnpool.estimators.recipes import recipe_of
from learnpool.pooling import LearnedNorm, SmoothMax, WindowPooling
from learnpool.training import SGD
from learnpool.training.targets import Classes


def test_a_nested_setting_changes_that_alone(digits, tmp_path):
    model = ImageClassifier(random_state=0).set_params(encoder__n_components=8)
    model = clone(model.set_params(classifier__n_regions=2)).fit(*digits[:2])
    expected = default_encoder((8, 8, 1)).get_params()
    changed = {k for k, v in model.encoder_.get_params().items() if v != expected[k]}
    assert changed == {"n_components", "random_state"}
    assert model.classifier_.pooling_weights_.shape == (2, 6, 6, 256)
    save(model, tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").get_params()["encoder__n_components"] == 8


def test_the_default_gives_way_to_a_setting_that_excludes_it(digits):
    assert default_encoder((38, 38, 3), prepool=3).map_shape((38, 38, 3))[:2] == (11, 11)
    settings = {"encoder__n_components": 8, "classifier__channel_batch_size": 12}
    assert ImageClassifier().set_params(**settings).fit(*digits[:2]).score(*digits[2:]) > 0.9


@pytest.mark.parametrize(
    ("model", "key", "value", "expected"),
    [
        (LearnedPoolingClassifier(pooling="learned_norm"), "pooling__p", 3, LearnedNorm(3)),
        (LearnedPoolingClassifier(solver=SGD(2.0)), "solver__blur", 0, SGD(2.0, 0)),
        (
            LearnedPoolingClassifier(window_pooling=WindowPooling("smooth_max", 3)),
            "window_pooling__function__tau",
            2,
            WindowPooling(SmoothMax(2), 3),
        ),
        (PatchEncoder(encoding="threshold"), "encoding__threshold", 1, SoftThreshold(1)),
        (PatchEncoder(), "dictionary__n_iter", 3, KMeans(3)),
        (ImageClassifier(augment="mirror"), "augment__mask", 0.2, Augmentation(True, mask=0.2)),
    ],
)
def test_a_part_is_replaced_by_a_changed_copy(model, key, value, expected):
    params = clone(model.set_params(**{key: value})).get_params()
    assert (repr(params[key.split("__")[0]]), params[key]) == (repr(expected), value)


@pytest.mark.parametrize("key", ["encoder__atoms", "classifier__pooling__tau", "augment__spin"])
def test_an_unknown_setting_is_refused_at_once(key):
    with pytest.raises(ValueError, match=key.rpartition("__")[2]):
        ImageClassifier().set_params(**{key: 1})


def test_a_search_reaches_the_parts_of_parts(digits):
    encoder = PatchEncoder(8, patch_size=3, prepool=1, encoding=SoftThreshold())
    model = ImageClassifier(encoder, LearnedPoolingClassifier(calibrate=False), random_state=0)
    search = GridSearchCV(model, {"encoder__encoding__threshold": [99, 0.1]}, cv=2)
    assert search.fit(digits[0][:200], digits[1][:200]).best_index_ == 1
    assert encoder.encoding == SoftThreshold()


@pytest.mark.parametrize(
    ("counts", "side", "changes", "expected"),
    [
        ([200, 200], 9, {}, None),
        ([5000, 5], 9, {}, None),
        ([500, 500], 9, {}, 256),
        (100 * [30], 9, {}, 256),
        ([1500, 1500], 4, {}, 256),
        ([1500, 1500], 9, {}, (64, 128, 256)),
        ([1500, 1500], 9, {"init_regions": "quadrants"}, (64, 128, 256)),
        ([1500, 1500], 9, {"n_mixed_channels": 32}, 32),
    ],
)
def test_the_default_takes_depth_where_the_data_bears_it(counts, side, changes, expected):
    y = np.repeat(np.arange(len(counts)), counts)
    first, *_ = default_heads(Classes.of(y, len(y)), (side, side, 20), **changes)
    assert first.n_mixed_channels == expected
    recipe_of(first, (side, side, 20), Classes.of(y, len(y)), seed=0)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([50, 50], (4, None)),
        ([300, 300], (4, 128)),
        ([1500, 1500], (4, 64)),
        (100 * [30], (9, None)),
    ],
)
def test_wide_maps_are_mixed_into_few_channels_unless_classes_are_many(counts, expected):
    y = np.repeat(np.arange(len(counts)), counts)
    first, *rivals = default_heads(Classes.of(y, len(y)), (9, 9, 1280))
    assert (first.n_regions, first.n_mixed_channels) == expected
    assert "whole" in [rival.init_regions for rival in rivals]
    on_network, *_ = default_heads(Classes.of(y, len(y)), (9, 9, 1280), True)
    assert on_network.n_mixed_channels == (expected[1] if len(y) >= 1000 else None)
