import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.signal import correlate

from learnpool import ImageClassifier, LearnedPoolingClassifier, ObjectBank, load, save
from learnpool.encoding.object_bank.hog import _scaled, hog, hog_pyramid
from learnpool.errors import DataError

SHAPES = {"20": [(2, 3), (4, 2)], "10": [(3, 3), (1, 5)]}


def entry(name, array):
    array = np.atleast_2d(array)
    return f"{name}{list(array.shape)} = {array.ravel('F').tolist()},\n"


def write_detectors(folder, shapes_by_name=SHAPES):
    """Return the filters, offsets and paddings in order. Components cross their indices."""
    rng, expected = np.random.default_rng(0), []
    (folder / "models").mkdir(parents=True)
    for name, shapes in shapes_by_name.items():
        filters, offsets = [rng.normal(size=(*s, 31)) for s in shapes], rng.normal(size=2) - 2
        largest = np.max(shapes, axis=0)
        entries = [("w", w) for w in (*filters, *offsets)]
        entries += [("rootindex", 1), ("offsetindex", 2), ("rootindex", 2), ("offsetindex", 1)]
        text = "".join(entry(*pair) for pair in [*entries, ("maxsize", largest)])
        (folder / f"models/{name}_hard.text").write_text(f"model<> = <\n{text}>\n")
        padding = np.ceil(largest / 2 + 1).astype(int)
        expected.append([(filters[0], offsets[1], padding), (filters[1], offsets[0], padding)])
    (folder / "ModelList").write_text("".join(f"./models/{name}_hard.text\n" for name in SHAPES))
    (folder / "objectlist.txt").write_text("Object Names:\n10-t-shirt\n20-oar\n")
    return expected


@pytest.mark.parametrize("shapes", [SHAPES, SHAPES | {"20": [(13, 3), (4, 2)]}])
def test_responses_against_plain_correlation(device, tmp_path, shapes):
    detectors = write_detectors(tmp_path, shapes)
    image = np.random.default_rng(1).integers(0, 256, (50, 61, 3), np.uint8)
    bank = ObjectBank(tmp_path, grid_shape=(2, 3), device=device)
    maps, pyramid, levels = [], [], hog_pyramid(image / 255)
    for components in detectors:
        for features in levels:
            for weights, offset, (top, left) in components:
                padded = np.pad(features.astype(float), ((top, top), (left, left), (0, 0)))
                response = correlate(padded, weights, "valid")[..., 0] + offset
                rows, cols = response.shape
                fine = response.repeat(2, 0).repeat(3, 1)
                maps.append(fine.reshape(2, rows, 3, cols).max((1, 3)))
                for n in (1, 2, 4):
                    kept = response[: rows // n * n, : cols // n * n]
                    pyramid += list(kept.reshape(n, rows // n, n, -1).max((1, 3)).ravel())
    assert_allclose(bank.transform([image])[0], np.dstack(maps), atol=1e-4)
    assert_allclose(bank.pyramid_features(image[None] / 255)[0], pyramid, atol=1e-4)
    assert bank.fit().channel_names()[::12] == ["oar 0", "t-shirt 0"]


def test_the_hog_of_a_ramp():
    features = hog(np.tile(np.linspace(1, 0, 64), (1, 48, 1)))
    expected = np.zeros(31)
    expected[[9, 18]], expected[27:] = 0.4, 0.2357 * 0.2
    assert features.shape == (4, 6, 31)
    assert_allclose(features[1, 2], expected, atol=1e-6)


def test_shrinking_averages_areas_and_enlarging_repeats():
    image = np.arange(9.0).reshape(1, 3, 3)
    assert_allclose(
        _scaled(image, 0.5), image.repeat(2, 1).repeat(2, 2).reshape(1, 2, 3, 2, 3).mean((2, 4))
    )
    assert_array_equal(_scaled(image, 2), image.repeat(2, 1).repeat(2, 2))


def test_the_released_features():
    folder = Path(os.environ.get("LEARNPOOL_DATA", "data")) / "object-bank"
    if not (folder / "outputs/00000.jpg.feat").exists():
        pytest.skip("needs the release in $LEARNPOOL_DATA/object-bank")
    (ours,) = ObjectBank(folder).pyramid_features([folder / "inputs/00000.jpg"])
    assert np.abs(ours - np.loadtxt(folder / "outputs/00000.jpg.feat")).mean() < 0.001


def test_a_model_takes_any_sizes_and_holds_its_detectors(tmp_path):
    write_detectors(tmp_path / "bank")
    paths = [tmp_path / f"{i}.png" for i in range(6)]
    for i, path in enumerate(paths):
        stripes = np.indices((40 + 5 * i, 60))[i % 2] // 4 % 2
        Image.fromarray(np.uint8(200 * stripes)).save(path)
    model = ImageClassifier(ObjectBank(tmp_path / "bank"), LearnedPoolingClassifier(pooling="max"))
    save(model.fit(paths[:4], [0, 1, 0, 1]), tmp_path / "model.npz")
    (tmp_path / "bank").rename(tmp_path / "gone")
    assert load(tmp_path / "model.npz").predict(paths[4:]).tolist() == [0, 1]


def test_max_regions_on_negative_maps_find_the_place_that_matters():
    rng = np.random.default_rng(0)
    X, y = rng.normal(-5, 0.2, (1200, 6, 6, 3)), np.arange(1200) % 2
    X[y == 1, 1, 1, 0] += 2
    X[:, 2, 2, 0] += 4 * rng.random(1200)
    model = LearnedPoolingClassifier(1, pooling="max", max_iter=30, random_state=0).fit(
        X[:900], y[:900]
    )
    weights = model.pooling_weights_[0, ..., 0]
    assert weights[1, 1] > 1.5 * weights[2, 2]
    assert model.score(X[900:], y[900:]) > 0.9
    assert (model.transform(X) <= X.max((1, 2)) + 1e-4).all()


def test_missing_or_cut_detectors_and_odd_photographs(tmp_path):
    with pytest.raises(DataError, match=r"ModelList.*objectbank"):
        ObjectBank(tmp_path).fit()
    write_detectors(tmp_path)
    for image, message in [
        (np.ones((1, 4, 400)), "times as long"),
        (np.full((1, 9, 9), 4e3), "0-255"),
    ]:
        with pytest.raises(ValueError, match=message):
            ObjectBank(tmp_path).transform(image)
    file = tmp_path / "models/10_hard.text"
    file.write_text(file.read_text()[:900])
    with pytest.raises(DataError, match="10_hard"):
        ObjectBank(tmp_path).fit()
