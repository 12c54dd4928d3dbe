import json

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from reference import planted_maps
from sklearn.base import clone, is_regressor
from test_image_files import stripes
from test_networks import published
from typer.testing import CliRunner

from learnpool import (
    EncoderStack,
    ImageClassifier,
    ImageRegressor,
    LearnedPoolingClassifier,
    LearnedPoolingRegressor,
    NetworkEncoder,
    PatchEncoder,
    export_onnx,
    preset,
    save,
)
from learnpool.cli import app
from learnpool.datasets import load_image_folder
from learnpool.errors import MissingExtraError
from learnpool.torch import to_module

BRIEF = {"max_iter": 2, "alpha": 0.1, "early_stopping": False, "share_maps": False}


def patches(**settings):
    return PatchEncoder(8, **{"patch_size": 3, "n_patches": 2000} | settings)


def classifier(encoder, augment=None, **settings):
    return ImageClassifier(encoder, LearnedPoolingClassifier(**BRIEF | settings), augment=augment)


MODELS = {
    "preset": preset("cifar10").set_params(
        encoder__n_components=10,
        classifier__max_iter=2,
        classifier__calibrate=False,
        augment="mirror",
    ),
    "photographs": ImageClassifier(None, LearnedPoolingClassifier(**BRIEF)).set_params(
        encoder__n_components=8, encoder__n_patches=2000
    ),
    "turns": classifier(patches(encoding="threshold"), ["turn", "flip"], pooling="max"),
    "hard": classifier(patches(encoding="hard", stride=2), window_pooling="ordinal"),
    "stack": classifier(EncoderStack([("a", patches()), ("b", patches(prepool=2))])),
    "floats": classifier(
        patches(scales=(1, 0.7), patch_size=(3, 4)),
        n_mixed_channels=(6, 6),
        mixing_window=2,
        inner_pooling="excited_smooth_max",
        pooling="learned_norm",
    ).set_params(round_codes=False),
    "numbers": ImageRegressor(patches(), LearnedPoolingRegressor(**BRIEF)),
    "tags": classifier(patches()),
}


@pytest.fixture(scope="module")
def photographs(digits):
    rng = np.random.default_rng(0)
    images = 13 * np.kron(digits[0][:48], np.ones((5, 5)))[..., None] * rng.random((48, 1, 1, 3))
    return np.uint8(images + 30 * rng.random(images.shape)), digits[1][:48]


def fitted(name, X, y):
    y = {"numbers": np.c_[y, 100.0 * (y % 3)], "tags": np.c_[y % 2, y // 5]}.get(name, y % 3)
    return clone(MODELS[name]).set_params(random_state=0).fit(X[:40], y[:40])


def assert_same_scores(model, X):
    expected = model.predict(X) if is_regressor(model) else model.decision_function(X)
    scores = to_module(model)(torch.tensor(X)).detach().numpy()
    assert scores.shape == expected.shape
    assert np.abs(scores - expected).max() < 0.02 * expected.std(axis=0).max()


@pytest.mark.parametrize("name", MODELS)
def test_a_module_gives_the_models_scores(name, photographs):
    assert_same_scores(fitted(name, *photographs), photographs[0])


def test_a_model_of_maps_becomes_a_module_and_is_tuned():
    X, y = planted_maps(200)
    model = LearnedPoolingClassifier(n_mixed_channels=4, pooling="smooth_max", **BRIEF)
    assert_same_scores(model.fit(X, y % 2), X)
    coef, module, losses = model.coef_.copy(), to_module(model).train(), []
    optimiser, goals = torch.optim.Adam(module.parameters(), 0.01), torch.tensor(y % 2).float()
    for _ in range(20):
        optimiser.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(module(torch.tensor(X)), goals)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert all(parameter.grad.any() for parameter in module.parameters())
    assert_allclose(model.coef_, coef)


def run(path, images):
    session = onnxruntime.InferenceSession(path)
    notes = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    return session.get_outputs()[0].name, session.run(None, {"images": images})[0], notes


@pytest.mark.parametrize("name", ["preset", "floats", "numbers", "tags"])
def test_onnx_runtime_agrees(name, photographs, tmp_path):
    model, X = fitted(name, *photographs), photographs[0]
    assert export_onnx(model, tmp_path / "m.onnx") < 0.005
    for some in (X[:1], X):
        output, found, notes = run(tmp_path / "m.onnx", some)
        if name == "numbers":
            assert (output, notes["task"]) == ("predictions", "numbers")
            assert np.abs((found - model.predict(some)) / model.target_scale_).max() < 0.005
        else:
            assert (output, notes["classes"]) == ("probabilities", model.classes_.tolist())
            assert_allclose(found, model.predict_proba(some), atol=0.005)
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_the_command_exports_a_network(architecture, tmp_path):
    stripes(tmp_path / "photos", n=4)
    name, _ = published(tmp_path / "weights", architecture)
    data = load_image_folder(tmp_path / "photos", named=True)
    model = classifier(NetworkEncoder(name)).fit(data.data, data.target)
    save(model, tmp_path / "m.npz")
    command = ["export", f"{tmp_path}/m.npz", "--out", f"{tmp_path}/m.onnx"]
    result = CliRunner().invoke(app, [*command, "--check", f"{tmp_path}/photos"])
    assert result.exit_code == 0, result.exception
    _, found, notes = run(tmp_path / "m.onnx", np.zeros((3, *model.image_shape_), np.float32))
    assert (found.shape, notes["classes"]) == ((3, 2), model.classes_.tolist())
    assert (notes["range"], notes["resize"]["height"]) == ([0, 255], model.image_shape_[0])
    assert isinstance(CliRunner().invoke(app, command).exception, FileExistsError)
    assert not any(part.training for part in to_module(model).train().encoder.network.modules())


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"encoding": "omp"}, "OMP"),
        ({"encoding": "lasso"}, "Lasso"),
        ({"descriptor": "hog"}, "HOG"),
    ],
)
def test_what_has_no_graph_is_refused_by_name(settings, name, photographs, tmp_path):
    model = classifier(patches(prepool=1, **settings)).fit(photographs[0][:8], [0, 1] * 4)
    with pytest.raises(ValueError, match=f"with {name} cannot"):
        export_onnx(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_graph_that_disagrees_is_not_written(photographs, tmp_path, monkeypatch):
    model = fitted("tags", *photographs)
    monkeypatch.setattr("learnpool.torch.encoders.CONTRAST_REGULARISER", 1000.0)
    with pytest.raises(ValueError, match="Nothing was written"):
        export_onnx(model, tmp_path / "m.onnx")
    monkeypatch.setattr("learnpool.io.export.find_spec", lambda name: name != "onnxruntime")
    with pytest.raises(MissingExtraError, match=r"needs onnxruntime.*\[onnx\]"):
        export_onnx(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
