"""The mixing layer, and augmentation."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import FunctionTransformer

from learnpool import (
    Augmentation,
    ImageClassifier,
    LearnedPoolingClassifier,
    PatchEncoder,
    load,
    save,
)
from learnpool.backends import Codes, Pairing, open_backend, to_numpy
from learnpool.backends.cpu import byte_products
from learnpool.estimators.augmentation import View
from learnpool.layers.mixing import Mixer, Mixing


@pytest.mark.parametrize("window", [1, 2])
def test_value_and_gradients(backend, window):
    rng = np.random.default_rng(0)
    x, upstream = rng.normal(size=(3, 6, 5)), rng.normal(size=(3, (3 - window) * (4 - window), 2))
    n = 5 * window**2
    weights, bias, mean, scale = (rng.normal(size=shape) for shape in [(n, 2), 2, n, n])

    def expected(x, weights, bias):
        x = sliding_window_view(x.reshape(3, 2, 3, 5), (window, window), (1, 2))
        x = np.moveaxis(x, 3, 5).reshape(3, -1, n)
        roots = np.sign(x) * (np.sqrt(np.abs(x) + 1e-3) - np.sqrt(1e-3))
        return np.maximum((roots - mean) * scale @ weights + bias, 0)

    stage = Mixing(backend, Mixer(weights, bias, mean, scale, window), (2, 3))
    stage.passes_gradient = True
    mixed, backward = stage.forward(Codes.plain(backend.xp, backend.asarray(x, np.float32)))
    point = {"x": x, "weights": weights, "bias": bias}
    assert_allclose(to_numpy(mixed.data), expected(**point), atol=1e-5)
    found = [
        backward(backend.asarray(upstream, np.float32)),
        *(p.gradient for p in stage.parameters),
    ]
    for gradient, (name, value) in zip(found, point.items(), strict=True):
        slopes = reference.finite_differences(
            lambda v, n=name: (expected(**point | {n: v}) * upstream).sum(), value
        )
        assert_allclose(to_numpy(gradient).ravel(), slopes.ravel(), atol=1e-3, rtol=1e-3)


@pytest.mark.skipif(not byte_products.SUPPORTED, reason="needs AVX-512 VNNI")
@given(st.integers(1, 90), st.integers(6, 20), st.integers(4, 70), st.integers(64, 200))
def test_the_byte_kernels_are_within_their_rounding(n, n_positions, n_channels, n_mixed):
    rng = np.random.default_rng(0)
    data, rows = (
        rng.integers(0, 256, (50, n_positions, n_channels), np.uint8),
        rng.integers(0, 50, n),
    )
    weights, bias, upstream = (
        rng.standard_normal(shape, np.float32)
        for shape in [(n_channels, n_mixed), n_mixed, (n, 1 + n % 5, n_mixed)]
    )
    regions = rng.random((n_positions, *upstream.shape[1:]), np.float32)
    mean, scale = np.float32([[128], [0.01]]) * rng.uniform(0.5, 1.5, (2, n_channels)).astype("f4")
    q = data[rows].astype(float)
    with open_backend("cpu", 2) as backend:
        mixer = backend.byte_mixer(Codes(data, rows, mean, mean), regions)
        found = (mixer.pool(mean, scale, weights, bias), *mixer.gradients(upstream))
    mixed = np.maximum((q - mean) * scale @ weights + bias, 0)
    slopes = np.einsum("ilm,jlm->ijm", upstream, regions) * (mixed > 0)
    expected = (
        np.einsum("ijm,jlm->ilm", mixed, regions),
        np.tensordot(q, slopes, ([0, 1], [0, 1])),
        slopes.sum((0, 1)),
        np.einsum("ijm,ilm->jlm", mixed, upstream),
    )
    # Rounding also moves a few mixed codes across the rectifier's kink.
    for ours, exact, tolerance in zip(found, expected, (0.01, 0.1, 0.1, 0.01), strict=True):
        assert np.linalg.norm(ours - exact) < tolerance * np.linalg.norm(exact)
        assert np.median(np.abs(ours - exact)) < 0.03 * np.abs(exact).mean()


def exclusive_or(n):
    """The class is whether two channels fire at the same place, which no sum over places tells."""
    rng = np.random.default_rng(0)
    X, y = 0.1 * rng.random((n, 3, 3, 4), np.float32), np.arange(n) % 2
    first = rng.integers(0, 9, n)
    second = np.where(y, first, (first + rng.integers(1, 9, n)) % 9)
    X.reshape(n, 9, 4)[np.arange(n), first, 0] = X.reshape(n, 9, 4)[np.arange(n), second, 1] = 1
    return X, y


@pytest.mark.parametrize("frozen", [False, True])
def test_mixing_learns_what_regions_alone_cannot(device, tmp_path, frozen):
    X, y = exclusive_or(900)
    model = LearnedPoolingClassifier(1, freeze_regions=frozen, device=device, random_state=0)
    assert model.fit(X[:600], y[:600]).score(X[600:], y[600:]) < 0.8
    assert model.set_params(n_mixed_channels=8).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.97
    assert (model.pooling_weights_.shape, model.transform(X).shape) == ((1, 3, 3, 8), (900, 8))
    assert (model.pooling_weights_.std(axis=3).max() < 1e-6) == frozen
    save(model, tmp_path / "model.npz")
    assert_allclose(
        load(tmp_path / "model.npz").predict_proba(X), model.predict_proba(X), atol=1e-4
    )


def test_mixing_refuses_channel_batches():
    with pytest.raises(ValueError, match=r"channel_batch_size.*n_mixed_channels"):
        LearnedPoolingClassifier(n_mixed_channels=8, channel_batch_size=2).fit(*exclusive_or(20))


def test_the_threads_do_not_change_a_mixed_model(digits):
    encoder, classifier = PatchEncoder(16, patch_size=3, prepool=1), LearnedPoolingClassifier()
    model = ImageClassifier(encoder, classifier.set_params(n_mixed_channels=200, max_iter=2))
    one, two = (
        model.set_params(n_jobs=n, random_state=0).fit(*digits[:2]).classifier_.coef_
        for n in (1, 2)
    )
    assert_array_equal(one, two)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_rearranging_codes(backend, dtype):
    maps = np.random.default_rng(0).integers(1, 255, (3, 4, 5, 9)).astype(dtype)
    moves, blank = np.array([[1, 1, -2, 0, 0, 0, 0], [0, 0, 0, -1, 3, 2, 9]]), np.zeros(9, dtype)
    data, rows, moves, blank = map(
        backend.asarray, (maps.reshape(3, 20, 9), np.array([2, 0]), moves, blank)
    )
    moved = backend.rearrange(Codes(data, rows, None, None), (4, 5), moves, Pairing(2, 2), blank)
    mirrored = maps[2, :, ::-1][..., [2, 3, 0, 1, 6, 7, 4, 5, 8]]
    maps[0, :2, 3:] = 0
    expected = [mirrored[[0, 0, 1, 2]][:, [2, 3, 4, 4, 4]], maps[0]]
    assert_array_equal(to_numpy(moved).reshape(2, 4, 5, 9), expected)


@pytest.mark.parametrize("dictionary", ["kmeans", "omp1"])
@pytest.mark.parametrize("encoding", ["triangle", "threshold"])
def test_mirroring_permutes_a_closed_dictionarys_channels(device, dictionary, encoding):
    images = np.random.default_rng(0).random((20, 13, 16, 3))
    encoder = PatchEncoder(6, dictionary=dictionary, encoding=encoding, device=device)
    maps = encoder.set_params(mirror_closed=True, brightness_levels=2).fit_transform(images)
    permuted = maps[:, :, ::-1][..., encoder.pairing.partners(maps.shape[3])]
    assert_allclose(encoder.transform(images[:, :, ::-1]), permuted, atol=2e-3)


def test_a_view_shifts_zooms_and_mirrors():
    image = np.arange(12).reshape(1, 3, 4)
    expected = image[:, [1, 0, 1]][:, :, [2, 3, 2, 1]]
    assert_allclose(View((1, -1), mirrored=True)(image), expected, atol=1e-5)
    ramp = np.tile(np.arange(21.0)[:, None], (1, 5, 1, 2))
    assert_allclose(View(zoom=(1, 2))(ramp), 5 + ramp / 2, atol=1e-4)


@pytest.mark.parametrize(
    ("encoder", "settings", "n_encodings"),
    [
        (
            PatchEncoder(16, patch_size=3, prepool=1),
            {"n_mixed_channels": 64, "mixing_window": 2},
            2,
        ),
        (PatchEncoder(15, patch_size=3, prepool=1), {}, 4),
        (PatchEncoder(16, patch_size=3, prepool=1), {"channel_batch_size": 8}, 4),
        (FunctionTransformer(), {"n_regions": 16, "n_mixed_channels": 4}, 4),
    ],
)
def test_a_mirrored_model_scores_mirror_images_alike(
    device, digits, encoder, settings, n_encodings
):
    X, y, X_test, y_test = digits
    model = ImageClassifier(
        encoder,
        LearnedPoolingClassifier(max_iter=3, **settings),
        augment=Augmentation(mirror=True, shift=0.1, n_views=2, zoom=0.1, mask=0.3),
        device=device,
        random_state=0,
    )
    with model.encode(X[:400], y[:400]) as encoded:
        assert encoded.data.store.table.shape[0] == n_encodings * 400
        model.fit_encoded(encoded)
    assert model.score(X_test, y_test) > 0.6
    assert_allclose(model.predict_proba(X_test[:, :, ::-1]), model.predict_proba(X_test), atol=0.03)


def test_nothing_mirrors_unless_asked(digits, digits_model):
    assert digits_model.score(digits[2][:, :, ::-1], digits[3]) < 0.7
    with pytest.raises(ValueError, match="augment must"):
        ImageClassifier(augment="rotate").fit(*digits[:2])
