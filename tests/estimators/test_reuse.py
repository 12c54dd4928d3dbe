"""Features, fitted parts that are used again, and the forms in which images come."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from reference import planted_maps
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from test_image_files import stripes

from learnpool import (
    ImageClassifier,
    ImageRegressor,
    LearnedPoolingClassifier,
    PatchEncoder,
    load,
    save,
)
from learnpool.datasets import load_image_folder


def quick(encoder=None, **settings):
    encoder = encoder or PatchEncoder(16, patch_size=3, grid_shape=4, n_patches=5000)
    head = LearnedPoolingClassifier(calibrate=False, **settings)
    return ImageClassifier(encoder, head, random_state=0)


@pytest.fixture
def photos(tmp_path):
    stripes(tmp_path / "photos")
    return load_image_folder(tmp_path / "photos", named=True, return_X_y=True)


def test_transform_gives_the_pooled_features(digits, digits_model):
    maps = digits_model.encoder_.transform(digits[2])
    expected = np.einsum("nrck,lrck->nlk", maps, digits_model.classifier_.pooling_weights_)
    features = digits_model.transform(digits[2])
    assert features.shape == (len(maps), len(digits_model.get_feature_names_out()))
    assert_allclose(features, expected.reshape(len(maps), -1), atol=0.01 * expected.max())


@pytest.mark.parametrize("wrap", [lambda encoder: encoder, FrozenEstimator])
def test_a_fitted_encoder_is_reused_and_saved(digits, digits_model, wrap, tmp_path):
    model = quick(wrap(digits_model.encoder_)).fit(digits[2][:200], digits[3][:200])
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict_proba(digits[0]), model.predict_proba(digits[0]))
    loaded.fit(digits[0][:50], digits[1][:50])
    assert_array_equal(loaded.encoder_.components_, digits_model.encoder_.components_)
    with pytest.raises(ValueError, match="another pixel scale"):
        model.fit(digits[0][:50] * 255, digits[1][:50])
    with pytest.raises(ValueError, match="shape"):
        model.fit(digits[0][:50, 1:], digits[1][:50])


def test_a_fitted_encoder_whose_settings_change_is_fitted_again(digits, digits_model):
    model = quick(digits_model.encoder_).set_params(encoder__n_components=5)
    assert model.fit(digits[0][:50], digits[1][:50]).encoder_.map_shape_[2] == 5
    assert digits_model.encoder_.n_components == 16


def test_an_encoder_only_counts_as_fitted_if_all_of_it_is(digits, digits_model):
    X, y, blank = digits[0][:50], digits[1][:50], clone(digits_model.encoder_)
    fresh, reused = (
        quick(make_pipeline(first, FunctionTransformer(np.sqrt))).fit(X, y).encoder_[0].components_
        for first in (blank, digits_model.encoder_)
    )
    assert_array_equal(reused, digits_model.encoder_.components_)
    assert not np.allclose(fresh, reused)
    with pytest.raises(ValueError, match="must be fitted first"):
        quick(FrozenEstimator(blank)).fit(X, y)
    with pytest.raises(ValueError, match="channels-first"):
        quick(FunctionTransformer(lambda X: np.ones((len(X), 64, 4, 4)))).fit(X, y)


def test_a_model_hands_on_its_mixing_layers(digits, tmp_path):
    first = quick(n_mixed_channels=(24, 32), inner_pooling=None).fit(*digits[:2])
    few = digits[2][:30], digits[3][:30]
    head = LearnedPoolingClassifier(init_regions=first, freeze_regions=True)
    second = clone(ImageClassifier(classifier=head)).fit(*few)
    assert_array_equal(second.classifier_.mixing_.weights, first.classifier_.mixing_.weights)
    assert_array_equal(second.classifier_.pooling_weights_, first.classifier_.pooling_weights_)
    assert second.score(digits[2], digits[3]) > quick().fit(*few).score(digits[2], digits[3])
    tuned = clone(ImageRegressor().set_params(regressor__init_regions=first)).fit(*few)
    pair = (model._head_.mixing_.weights.ravel() for model in (first, tuned))
    assert 0.3 < np.corrcoef(*pair)[0, 1] < 1
    save(second, tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict(digits[0]), second.predict(digits[0]))


def test_regions_move_to_another_grid():
    first = LearnedPoolingClassifier(random_state=0).fit(*planted_maps(300))
    X, y = planted_maps(40, seed=1)
    for start in (first, first.pooling_weights_):
        second = LearnedPoolingClassifier(init_regions=start, freeze_regions=True)
        halved = second.fit(X.repeat(2, 1).repeat(2, 2), y).pooling_weights_[:, ::2, ::2]
        assert abs(halved - first.pooling_weights_).mean() < 0.05
    with pytest.raises(ValueError, match="fitted on 6 channels"):
        second.set_params(init_regions=first).fit(X[..., :3], y)
    with pytest.raises(ValueError, match="fitted model"):
        second.set_params(init_regions=clone(first)).fit(X, y)


@pytest.mark.parametrize(
    "form",
    [
        lambda paths: pd.Series(paths, index=np.arange(len(paths))[::-1]),
        lambda paths: pd.DataFrame({"path": paths}),
        lambda paths: [Image.open(path) for path in paths],
    ],
)
def test_files_come_in_many_forms(photos, form, tmp_path):
    paths, y = photos
    Image.open(paths[0]).resize((50, 20)).save(paths[0])
    expected = quick().fit(paths, y).predict_proba(paths)
    model = quick().set_params(memory=tmp_path / "cache").fit(form(paths), y)
    assert_array_equal(model.predict_proba(form(paths)), expected)
    assert set(model.predict(paths)) == {"flat", "upright"}


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (["a.png", np.nan], "entry 1 is nan"),
        (pd.DataFrame({"label": [0, 1], "path": ["a.png", "b.png"]}), "column of paths alone"),
        (Image.new("L", (8, 8)), r"as \[image\]"),
    ],
)
def test_what_is_no_list_of_files_is_named(X, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(X, [0, 1])


def test_an_encoder_takes_paths_and_keeps_their_format(photos):
    paths, y = photos
    for path in paths:
        Image.open(path).resize((30, 20)).save(path)
    encoder = PatchEncoder(8, n_patches=2000, random_state=0).fit(paths)
    arrays = np.array([Image.open(path) for path in paths])
    assert_allclose(encoder.transform(paths), clone(encoder).fit_transform(arrays), atol=0.01)
    for fitted in (encoder, clone(encoder).fit(arrays)):
        assert quick(fitted).fit(paths, y).score(arrays, y) == 1


def test_bfloat16_tensors_with_gradients():
    X, y = planted_maps(60)
    tensor = torch.tensor(X, requires_grad=True).bfloat16()
    model = LearnedPoolingClassifier(calibrate=False, random_state=0)
    expected = model.fit(tensor.detach().float().numpy(), y).predict_proba(X)
    assert_array_equal(model.fit(tensor, torch.tensor(y)).predict_proba(X), expected)
