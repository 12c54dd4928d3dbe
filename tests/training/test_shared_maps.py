"""Regions that few images can fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import finite_differences
from scipy.stats import multivariate_normal

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder, PoolingMapDisplay
from learnpool.backends import to_numpy
from learnpool.estimators.defaults import pools_whole
from learnpool.training.shared import surprise


def cluttered(n, cells, seed):
    """Each of nine cells shows one of three patterns, and ``cells`` show that of the class."""
    patterns = np.random.default_rng(0).random((3, 60))
    rng = np.random.default_rng(seed)
    shown, y = rng.integers(0, 3, (n, 3, 3)), rng.integers(0, 3, n)
    for row, col in cells:
        shown[:, row, col] = y
    maps = patterns[shown].repeat(3, axis=1).repeat(3, axis=2)
    return maps + 3 * rng.random(maps.shape), y


@pytest.mark.parametrize("mixed", [None, 16])
@pytest.mark.parametrize("cells", [[(1, 2)], [(1, 1)], [(0, 2), (2, 0)]])
def test_the_cells_that_matter_are_found(cells, mixed):
    train, test = cluttered(90, cells, 1), cluttered(300, cells, 2)
    model = LearnedPoolingClassifier(n_mixed_channels=mixed, calibrate=False, random_state=0)
    learned = model.fit(*train).score(*test)
    by_cell = model.shared_maps_.reshape(-1, 3, 3, 3, 3).sum(axis=(0, 2, 4))
    assert {np.unravel_index(i, (3, 3)) for i in np.argsort(-by_cell, None)[: len(cells)]} == {
        *cells
    }
    assert learned > max(0.9, model.set_params(freeze_regions=True).fit(*train).score(*test))


def test_both_devices_find_the_same_maps(cupy):
    train = cluttered(90, [(0, 0)], 1)
    on_host, on_card = (
        LearnedPoolingClassifier(1, calibrate=False, device=device, random_state=0).fit(*train)
        for device in ("cpu", "cuda")
    )
    assert on_host.shared_maps_[:, 3:, 3:].max() < 0.5
    assert_allclose(on_card.shared_maps_, on_host.shared_maps_, atol=0.05)


def test_surprise_is_a_gaussian_likelihood_and_has_its_gradients(backend):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(6, 4)), rng.normal(size=(6, 2))

    def reference(features, log_noise):
        kernel = features @ features.T / 4 + np.exp(log_noise) * np.eye(6)
        scale = (np.linalg.solve(kernel, targets) * targets).mean()
        likelihood = multivariate_normal(cov=scale * kernel).logpdf(targets.T).sum()
        return -likelihood / targets.size - (np.log(np.pi) + 1) / 2

    found = surprise(backend, backend.asarray(features, np.float32), backend.asarray(targets), 1.0)
    value, slopes, for_noise = map(to_numpy, found)
    assert_allclose(value, reference(features, 0), atol=1e-5)
    assert_allclose(slopes, finite_differences(lambda f: reference(f, 0), features), atol=1e-5)
    expected = finite_differences(lambda x: reference(features, x[0]), np.zeros(1))
    assert_allclose(for_noise, expected[0], atol=1e-5)


def test_the_display_leads_with_the_shared_maps():
    model = LearnedPoolingClassifier(2, calibrate=False).fit(*cluttered(40, [(0, 0)], 1))
    images = PoolingMapDisplay.from_estimator(model).ax_.get_images()
    assert_allclose([image.get_array() for image in images[:2]], model.shared_maps_)


def test_a_mark_that_may_lie_anywhere_is_pooled_over_the_whole_image():
    def marked(n, seed):
        rng = np.random.default_rng(seed)
        images, y = rng.normal(128, 12, (n, 64, 64)), np.arange(n) % 2
        for image, (row, col) in zip(images[1::2], rng.integers(2, 54, (n, 2)), strict=False):
            image[row + np.arange(7), col + np.arange(7)] += 70
        return images, y

    train, test = marked(200, 0), marked(200, 1)
    model = ImageClassifier(PatchEncoder(100, grid_shape=9, encoding="threshold"), random_state=0)
    chosen = model.fit(*train).score(*test)
    for pooling in ("sum", "max"):
        whole = LearnedPoolingClassifier(pooling=pooling, init_regions="whole", freeze_regions=True)
        assert pools_whole(whole)
        assert chosen > model.set_params(classifier=whole).fit(*train).score(*test) - 0.06
    assert chosen > 0.9


@pytest.mark.parametrize("mixed", [None, 8])
def test_a_stretch_of_channels_that_is_noise_is_turned_down(mixed):
    rng = np.random.default_rng(0)
    maps, y = rng.random((100, 2, 2, 512)), np.arange(100) % 2
    maps[..., :128] += 0.15 * y[:, None, None, None] * rng.choice([-1, 1], 128)
    model = LearnedPoolingClassifier(1, n_mixed_channels=mixed, calibrate=False).fit(maps, y)
    scale = model.mixing_.scale if mixed else model.feature_scale_
    assert scale[:128].mean() > 2 * scale[256:].mean()


def test_shared_maps_that_gain_little_give_way_to_the_channels():
    y = np.arange(300) % 10
    noise = np.random.default_rng(0).random((300, 4, 4, 100))
    model = LearnedPoolingClassifier(calibrate=False, random_state=0)
    for signal, share_maps, shared in ((0, "auto", False), (0, True, True), (1, "auto", True)):
        X = noise.copy()
        X[:, 0, 0] += signal * (np.arange(100) % 10 == y[:, None])
        weights = model.set_params(share_maps=share_maps).fit(X, y).pooling_weights_
        assert np.allclose(weights, weights[..., :1]) == shared
