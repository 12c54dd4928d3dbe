"""Networks of random weights, in timm's own format, stand in for pretrained ones."""

import sys

import numpy as np
import pytest
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from test_image_files import stripes
from timm.models._hub import save_for_hf
from typer.testing import CliRunner

from learnpool import ImageClassifier, NetworkEncoder, evidence_map, load, save
from learnpool.cli import app
from learnpool.errors import ModelFileError, NetworkUnavailableError

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 160, 160, 3), np.uint8)


def published(folder, architecture):
    torch.manual_seed(0)
    network = timm.create_model(architecture).eval()
    folder.mkdir()
    save_for_hf(network, folder, safe_serialization=True)
    return f"local-dir:{folder}", network


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_the_maps_are_the_networks_own(architecture, tmp_path):
    name, network = published(tmp_path / "network", architecture)
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        last = network.forward_features(((torch.tensor(IMAGES) / 255 - mean) / std).movedim(3, 1))
    last = last.movedim(1, 3) if last.ndim == 4 else last[:, 1:].reshape(6, 10, 10, -1)
    assert_allclose(NetworkEncoder(name, layers=[-1]).fit_transform(IMAGES), last, atol=1e-3)
    both = NetworkEncoder(name).fit(IMAGES)
    assert len(both.layers_) == 3
    assert both.map_shape_[:2] == (10, 10)
    assert both.map_shape_[2] > last.shape[3]


def test_a_dim_collection_of_bytes_keeps_its_brightness(tmp_path):
    name, _ = published(tmp_path / "network", "test_resnet")
    dim = IMAGES // 2 + 20
    expected = NetworkEncoder(name).fit(IMAGES).transform(dim)
    assert_allclose(NetworkEncoder(name).fit_transform(dim), expected, atol=1e-4)


def test_a_network_is_built_once_for_each_fit(tmp_path, monkeypatch):
    first, second = (published(tmp_path / name, name)[0] for name in ("test_resnet", "test_vit"))
    built, network = [], NetworkEncoder.network
    monkeypatch.setattr(NetworkEncoder, "network", lambda self: built.append(1) or network(self))
    encoder = NetworkEncoder(first, device="cpu").fit(IMAGES)
    assert_array_equal(encoder.transform(IMAGES), encoder.transform(IMAGES))
    assert len(built) == 1
    refitted = encoder.set_params(name=second).fit_transform(IMAGES)
    assert_array_equal(refitted, NetworkEncoder(second, device="cpu").fit_transform(IMAGES))


def test_a_model_file_holds_the_network_and_runs_no_code(tmp_path, digits):
    name, _ = published(tmp_path / "network", "test_vit")
    model = ImageClassifier(NetworkEncoder(name, input_size=64), random_state=0)
    assert model.fit(digits[0][:200], digits[1][:200]).score(*digits[2:]) > 0.6
    save(model, path := tmp_path / "model.npz")
    (tmp_path / "network").rename(tmp_path / "gone")
    scores = load(path).decision_function(digits[2][:9])
    assert_array_equal(scores, model.decision_function(digits[2][:9]))
    values, bias, _ = evidence_map(model, digits[2][0])
    assert abs(values.sum() + bias - scores[0].max()) < 0.1
    model.encoder_.arguments_["checkpoint_path"] = "anything.pth"
    save(model, path)
    with pytest.raises(ModelFileError, match="network"):
        load(path)


def test_the_command_fits_on_a_network(tmp_path):
    name, _ = published(tmp_path / "network", "test_resnet")
    stripes(tmp_path / "photos", n=10)
    out = tmp_path / "model.npz"
    arguments = ["fit", str(tmp_path / "photos"), "--encoder", name, "--out", str(out)]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert load(out).encoder_.architecture_ == "test_resnet"


def test_errors_say_what_is_missing(tmp_path, monkeypatch):
    name, _ = published(tmp_path / "network", "test_resnet")
    with pytest.raises(NetworkUnavailableError, match="list_pretrained"):
        NetworkEncoder("no_such_network").fit(IMAGES)
    with pytest.raises(ValueError, match="from -5 to 4"):
        NetworkEncoder(name, layers=[5]).fit(IMAGES)
    with pytest.raises(ValueError, match="grey or RGB"):
        NetworkEncoder(name).fit(IMAGES[..., :2])
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(NetworkUnavailableError, match=r"pip install .*torch"):
        NetworkEncoder(name).fit(IMAGES)
