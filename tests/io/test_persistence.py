import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted_maps
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import FunctionTransformer

from learnpool import FixedPooling, ImageClassifier, LearnedPoolingClassifier, load, save
from learnpool.errors import ModelFileError
from learnpool.training import SGD, Penalty, RegionL2

MODELS = Path(__file__).parents[1] / "models"


@pytest.fixture
def path(tmp_path, digits_model):
    save(digits_model, tmp_path / "model.npz")
    return tmp_path / "model.npz"


def test_a_model_comes_back_whole(path, digits, digits_model):
    loaded = load(path)
    assert repr(loaded) == repr(digits_model)
    assert vars(loaded.classifier_).keys() == vars(digits_model.classifier_).keys()
    assert_array_equal(loaded.predict_proba(digits[2]), digits_model.predict_proba(digits[2]))


@pytest.mark.parametrize(
    "labels", [np.array(["é", "=b"], object), np.array(["a", "b"]), np.array([True, False])]
)
def test_labels_and_parameters_keep_their_types(tmp_path, labels):
    X, y = planted_maps(50)
    model = LearnedPoolingClassifier(
        np.int64(2),
        class_weight={labels[0]: 2.0},
        init_regions=np.ones((2, 8, 8)),
        penalties=[RegionL2(0.1)],
        solver=SGD(blur=0.3),
        random_state=np.random.RandomState(0),
    ).fit(X, labels[y])
    save(model, tmp_path / "no extension")
    loaded = load(tmp_path / "no extension")
    assert (loaded.class_weight, loaded.penalties, loaded.solver) == (
        model.class_weight,
        model.penalties,
        model.solver,
    )
    assert loaded.random_state.rand() == model.random_state.rand()
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "name",
    [
        *("image_classifier", "mixed_files", "descriptors", "object_bank", "patch_encoder"),
        *("learned_pooling", "fixed_pooling", "gated_pooling", "ordinal_pooling", "branch_pooling"),
    ],
)
def test_files_of_format_1_open(name):
    model = load(MODELS / f"format1_{name}.npz")
    with np.load(MODELS / "format1_expected.npz") as expected:
        inputs = expected["maps" if "pooling" in name else "images"]
        outputs = getattr(model, "predict_proba", None) or model.transform
        assert_allclose(outputs(inputs), expected[name], atol=5e-3)


@pytest.mark.parametrize("name", ["format1_wide_window", "format2_deep"])
def test_mixed_models_of_each_format_keep_their_outputs(name, digits):
    expected = np.load(MODELS / f"{name}.npy")
    assert expected.argmax(axis=1).std() > 1
    assert_allclose(load(MODELS / f"{name}.npz").predict_proba(digits[2][:20]), expected, atol=5e-3)


@pytest.mark.parametrize("name", ["photographs", "tags", "numbers"])
def test_files_of_format_3_open(name):
    model = load(MODELS / f"format3_{name}.npz")
    with np.load(MODELS / "format3_expected.npz") as expected:
        outputs = getattr(model, "predict_proba", model.predict)(expected["images"])
        assert expected[name].std(axis=0).min() > 0.05
        assert_allclose(outputs, expected[name], atol=5e-3)


@dataclass
class Tilt(Penalty):
    strength: float

    def __call__(self, xp, weights):
        return self.strength * weights.sum(), xp.zeros_like(weights) + self.strength


def test_a_users_class_must_be_handed_to_load(path):
    save(LearnedPoolingClassifier(penalties=[Tilt(0.5)]).fit(*planted_maps(20)), path)
    with pytest.raises(ModelFileError, match=r"Tilt.*classes"):
        load(path)
    assert load(path, classes=[Tilt]).penalties == [Tilt(0.5)]


def rewrite(path, edit):
    with np.load(path) as file:
        arrays = dict(file)
    manifest = json.loads(arrays["learnpool"].tobytes())
    edit(manifest, arrays)
    np.savez(path, **arrays | {"learnpool": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, lambda manifest, _: manifest.update(format=99))
    with pytest.raises(ModelFileError, match="upgrade"):
        load(path)


@pytest.mark.parametrize(
    "damage", [lambda a: a[:-1], lambda a: a * np.nan, lambda a: a.astype(object)]
)
def test_every_array_that_a_kernel_reads_is_checked(path, digits_model, damage):
    original = path.read_bytes()
    curves = digits_model.classifier_.loss_curve_.shape
    with np.load(path) as file:
        keys = [
            key
            for key, array in file.items()
            if array.dtype == np.float32 and array.shape != curves
        ]
    assert len(keys) == 12
    for key in keys:
        path.write_bytes(original)
        rewrite(path, lambda _, arrays, key=key: arrays.update({key: damage(arrays[key])}))
        with pytest.raises(ModelFileError):
            load(path)


def test_foreign_and_truncated_files_are_refused(path):
    whole = path.read_bytes()
    for content in (
        b"",
        b"<html>",
        whole[: len(whole) // 2],
        whole[:900] + bytes(40) + whole[940:],
    ):
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match="not a learnpool model"):
            load(path)
    np.savez(path, weights=np.ones(3))
    with pytest.raises(ModelFileError, match="not a learnpool model"):
        load(path)


def test_a_failed_save_keeps_the_earlier_file(path, digits, digits_model, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(NotFittedError):
        save(FixedPooling(), path)
    with pytest.raises(TypeError, match="FunctionTransformer"):
        save(ImageClassifier(FunctionTransformer()).fit(digits[0][:30], digits[1][:30]), path)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(zipfile.ZipFile, "open", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(digits_model, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", ["temperature_", "map_shape_", "high"])
def test_a_fitted_number_that_is_not_finite_is_refused(path, number, place):
    def edit(manifest, _):
        parts = manifest["model"]["fitted"]
        scale = parts["encoder_"]["fitted"]["pixel_scale_"]["params"]
        fields = scale if place == "high" else parts["classifier_"]["fitted"]
        fields[place] = {"tuple": [6, [number], 16]} if place == "map_shape_" else number

    rewrite(path, edit)
    with pytest.raises(ModelFileError, match=rf"{place} holds a number that is not finite"):
        load(path)


@pytest.mark.parametrize("name", ["temperature_", "intercept_"])
def test_such_a_model_is_not_saved(path, name):
    before, model = path.read_bytes(), load(path)
    setattr(model.classifier_, name, getattr(model.classifier_, name) + np.inf)
    with pytest.raises(ValueError, match=rf"cannot be saved.*{name[:-1]}.*not finite"):
        save(model, path)
    assert path.read_bytes() == before


def test_a_parameter_may_be_infinite_but_not_nan(path):
    model = load(path)
    model.classifier_.penalties = [Tilt(np.inf), RegionL2(0.1)]
    save(model, path)
    assert load(path, classes=[Tilt]).classifier_.penalties == model.classifier_.penalties
    model.classifier_.penalties = [Tilt(np.nan)]
    with pytest.raises(ValueError, match="strength"):
        save(model, path)


def test_a_model_of_format_1_guards_its_scale_and_is_saved_in_the_present_format(path):
    old = load(MODELS / "format1_patch_encoder.npz")
    save(old, path)
    assert load(path).pixel_scale_ == old.pixel_scale_
    with (
        np.load(MODELS / "format1_expected.npz") as expected,
        pytest.raises(ValueError, match="pixel scale"),
    ):
        old.transform(expected["images"] / 255)
