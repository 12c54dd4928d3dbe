"""Gradients, scales and rectangles, and encoders that are made of others."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from learnpool import (
    EncoderStack,
    EncoderUnion,
    ImageClassifier,
    LearnedPoolingClassifier,
    PatchEncoder,
    evidence_map,
    load,
    save,
)
from learnpool.backends import to_numpy
from learnpool.encoding import Gradients
from learnpool.estimators.defaults import default_encoder

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 24, 30, 3), np.uint8)


def small(**settings):
    return PatchEncoder(**{"n_components": 6, "n_patches": 2000, "random_state": 0} | settings)


@pytest.mark.parametrize("angle", [0, 20, 45, 100, 200, 315, 350])
def test_a_gradient_is_shared_by_the_two_nearest_directions(backend, angle):
    down, across = np.mgrid[:24, :24]
    ramp = across * np.cos(np.radians(angle)) + down * np.sin(np.radians(angle))
    maps = Gradients().describe(backend, backend.asarray(ramp[None, ..., None], np.float32))
    shares = to_numpy(maps)[0, 2, 2] ** 2
    total = shares @ np.exp(1j * np.pi * np.arange(8) / 4)
    assert_allclose(total / abs(total), np.exp(1j * np.radians(angle)), atol=1e-4)
    assert {*np.flatnonzero(shares > 1e-3)} <= {angle // 45, (angle // 45 + 1) % 8}


def test_rectangular_patches_match_the_formula(device):
    encoder = small(patch_size=(2, 5), prepool=1, device=device).fit(IMAGES)
    expected = reference.triangle(reference.white_patches(encoder, IMAGES), encoder.components_)
    assert expected.shape == (12, 23, 26, 6)
    assert_allclose(encoder.transform(IMAGES), expected, atol=2e-3)


def test_a_second_scale_finds_a_pattern_of_twice_the_size():
    def stripes(period):
        wave = 128 + 100 * np.sin(2 * np.pi * np.arange(64) / period)
        return np.tile(wave, (1, 64, 1))

    train = np.concatenate([stripes(p) for p in (4, 8, 16)] + [stripes(8).swapaxes(1, 2)])

    def likeness(scales):
        encoder = small(n_components=40, encoding="hard", scales=scales, grid_shape=1).fit(train)
        fine, coarse = (encoder.transform(stripes(p)).ravel() for p in (8, 16))
        return fine @ coarse / np.linalg.norm(fine) / np.linalg.norm(coarse)

    assert likeness((1, 0.5)) > likeness(1) + 0.1


def test_a_union_joins_its_parts_channels(device):
    parts = [("a", small(grid_shape=3)), ("b", small(patch_size=3, grid_shape=3))]
    union = EncoderUnion(parts, device=device).set_params(b__n_components=4)
    expected = [clone(part).fit_transform(IMAGES) for _, part in union.encoders]
    assert_allclose(union.fit_transform(IMAGES), np.concatenate(expected, 3), rtol=0.02, atol=0.02)
    assert union.map_shape_ == (3, 3, 10)


def test_a_stack_encodes_the_roots_of_the_maps_below():
    stack = EncoderStack([("a", small(prepool=2)), ("b", small(patch_size=2))]).fit(IMAGES)
    first, second = stack.encoders_.values()
    expected = second.transform(np.sqrt(first.transform(IMAGES)))
    assert expected.std() > 0
    assert_allclose(stack.transform(IMAGES), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [EncoderUnion, EncoderStack])
def test_a_combination_is_trained_saved_and_explained(kind, digits, tmp_path):
    parts = [(name, small(n_components=16, patch_size=2, prepool=1)) for name in "ab"]
    model = ImageClassifier(kind(parts), LearnedPoolingClassifier(calibrate=False), random_state=0)
    assert model.fit(digits[0][:300], digits[1][:300]).score(*digits[2:]) > 0.8
    save(model, tmp_path / "model.npz")
    scores = load(tmp_path / "model.npz").decision_function(digits[2])
    assert_array_equal(scores, model.decision_function(digits[2]))
    values, bias, _ = evidence_map(model, digits[2][0])
    assert abs(values.sum() + bias - scores[0].max()) < 0.1


@pytest.mark.parametrize("parts", [[], [small()], [("a", small()), ("a", small())], [("a", "b")]])
def test_other_parts_are_refused(parts):
    with pytest.raises(ValueError, match="pairs of a name"):
        EncoderUnion(parts).fit(IMAGES)


@pytest.mark.parametrize("shape", [(40, 40, 1), (40, 900, 3), (700, 45, 4), (1000, 1000, 3)])
def test_the_default_suits_a_photograph_of_any_shape(shape):
    rows, cols, channels = default_encoder(shape).map_shape(shape)
    assert min(rows, cols) >= 3
    assert channels == (1280 if shape[0] * shape[1] <= 180**2 else 1680)
