"""Shapes, orientations, and files that are streamed."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder, evidence_map


def model_of(**settings):
    encoder = PatchEncoder(8, patch_size=4, stride=2, grid_shape=4, n_patches=2000)
    classifier = LearnedPoolingClassifier(calibrate=False)
    return ImageClassifier(encoder, classifier, random_state=0, **settings)


def written(folder, sizes):
    rng, paths = np.random.default_rng(0), [folder / f"{i}.png" for i in range(len(sizes))]
    for path, size in zip(paths, sizes, strict=True):
        Image.fromarray(rng.integers(0, 256, size, np.uint8)).save(path)
    return paths, np.arange(len(paths)) % 2


@pytest.mark.parametrize(
    ("sizes", "aspect", "padded"),
    [
        ([(20, 40), (40, 20)], "auto", True),
        ([(20, 40), (40, 20)], "stretch", False),
        ([(30, 40), (32, 38)], "auto", False),
        ([(30, 40), (32, 38)], "keep", True),
    ],
)
def test_shapes_are_kept_where_they_vary(tmp_path, sizes, aspect, padded):
    paths, y = written(tmp_path, 10 * sizes)
    model = model_of(aspect=aspect).fit(paths, y)
    assert model.image_format_.padded == padded
    values, bias, _ = evidence_map(model, paths[0], label=1)
    assert values.shape == sizes[0]
    assert abs(values.sum() + bias - model.decision_function(paths[:1])[0]) < 0.1
    array = np.asarray(Image.open(paths[0]))[None]
    assert_array_equal(model.predict_proba(array), model.predict_proba(paths[:1]))


@pytest.mark.parametrize(
    ("augment", "change"),
    [("flip", lambda X: X[:, ::-1]), ("turn", lambda X: np.rot90(X, 1, (1, 2)))],
)
def test_a_prediction_does_not_depend_on_which_side_is_up(digits, device, augment, change):
    model = model_of(augment=augment, device=device).set_params(encoder__stride=1)
    scores = model.fit(digits[0][:60], digits[1][:60]).decision_function(X := digits[2][:5])
    assert scores.std() > 0.1
    assert_allclose(model.decision_function(change(X)), scores, atol=1e-3)
    expected = change(evidence_map(model, X[0]).values[None])[0]
    assert_allclose(evidence_map(model, change(X)[0]).values, expected, atol=1e-3)


@pytest.mark.parametrize(("most", "side"), [(6, 256), (5, 160)])
def test_few_files_keep_finer_detail(tmp_path, monkeypatch, most, side):
    monkeypatch.setattr("learnpool.tuning.MOST_IMAGES_TO_KEEP_FINE", most)
    model = ImageClassifier(random_state=0).set_params(encoder__n_components=8)
    model.fit(*written(tmp_path, 6 * [(300, 300)]))
    assert model.image_shape_ == (side, side, 1)
    assert dict(model.encoder_.encoders)["gradients"].scales[0] == 1


def test_turns_need_squares():
    with pytest.raises(ValueError, match="square"):
        model_of(augment="turn").fit(np.random.default_rng(0).random((4, 12, 16)), [0, 1, 0, 1])


def test_files_past_the_budget_are_streamed_and_give_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr("learnpool.encoding.base.SAMPLE_BYTES", 2_000_000)
    paths, y = written(tmp_path, 400 * [(256, 256)])
    model = model_of(n_jobs=1).set_params(encoder__stride=8)
    expected = model.fit(paths, y).predict_proba(paths[:9])
    tracemalloc.start()
    model.set_params(memory_budget="50MB").fit(paths, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 256 * 256 * 2
    assert_allclose(model.predict_proba(paths[:9]), expected, atol=1e-3)
