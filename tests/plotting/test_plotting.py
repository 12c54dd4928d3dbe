import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from reference import planted_maps
from sklearn.pipeline import make_pipeline

from learnpool import (
    FixedPooling,
    ImageClassifier,
    ImageRegressor,
    LearnedPoolingClassifier,
    PatchEncoder,
    PoolingMapDisplay,
)
from learnpool.evaluation.evidence import Evidence
from learnpool.plotting import (
    ClassEvidenceDisplay,
    ConfusionDisplay,
    DictionaryDisplay,
    EvidenceDisplay,
    LossCurveDisplay,
    MistakesDisplay,
    PoolingFunctionDisplay,
    RegionChangeDisplay,
)
from learnpool.plotting.common import picture
from learnpool.plotting.evidence import evidence_picture


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_each_atom_stands_beside_its_regions(digits_model):
    display = PoolingMapDisplay.from_estimator(digits_model, channels=[5, 2])
    images = [image.get_array() for image in display.ax_.images]
    assert [image.shape for image in images] == 2 * [(3, 3, 3), *4 * [(6, 6)]]
    assert_array_equal(images[6:], digits_model.classifier_.pooling_weights_[..., 2])
    assert [text.get_text() for text in display.ax_.texts] == ["5", "2"]
    display.figure_.canvas.draw()


def test_the_most_useful_channels_come_first():
    X, y = planted_maps(600, channels=40)
    _, ax = plt.subplots()
    model = LearnedPoolingClassifier(random_state=0).fit(X[..., ::-1], y)
    display = PoolingMapDisplay.from_estimator(model, ax=ax)
    assert (display.ax_, display.atoms, len(display.channels), display.channels[0]) == (
        ax,
        None,
        24,
        39,
    )


def test_pipelines_and_images_of_many_bands():
    images = np.random.default_rng(0).random((4, 12, 30, 5))
    pipeline = make_pipeline(PatchEncoder(3), FixedPooling("pyramid")).fit(images)
    assert PoolingMapDisplay.from_estimator(pipeline).atoms.shape == (3, 6, 6, 3)
    with pytest.raises(ValueError, match="no pooling regions"):
        PoolingMapDisplay.from_estimator(pipeline[0])
    with pytest.raises(ValueError, match="from 0 to 2"):
        PoolingMapDisplay.from_estimator(pipeline, channels=[3])


def test_a_mixed_channel_shows_its_strongest_atoms(digits):
    encoder = PatchEncoder(8, patch_size=3, prepool=1)
    model = ImageClassifier(encoder, LearnedPoolingClassifier(n_mixed_channels=5, max_iter=1))
    model.fit(digits[0][:50], digits[1][:50])
    (row,) = PoolingMapDisplay.from_estimator(model, channels=[4]).atoms
    strongest = model.classifier_.mixing_.weights[:, 4].argmax()
    assert row.shape == (3, 11, 3)
    assert_allclose(row[:, :3], DictionaryDisplay.from_estimator(model).atoms[strongest], atol=1e-5)


@pytest.mark.parametrize(("descriptor", "side"), [("hog", 21), ("daisy", 14)])
def test_atoms_of_descriptors_are_drawn_as_lines(descriptor, side):
    encoder = PatchEncoder(3, descriptor=descriptor, patch_size=2)
    encoder.fit(np.random.default_rng(0).random((4, 40, 40)))
    assert DictionaryDisplay.from_estimator(encoder).atoms.shape == (3, side, side, 3)


def test_the_learned_functions():
    model = LearnedPoolingClassifier(pooling="learned_norm", window_pooling="ordinal", max_iter=1)
    display = PoolingFunctionDisplay.from_estimator(model.fit(*planted_maps(40, side=4)))
    ordinal, norm = display.axes_
    assert_allclose(
        ordinal.lines[0].get_ydata(), np.median(model.window_pooling_.function.weights, 1)
    )
    assert (norm.get_title(), sum(bar.get_height() for bar in norm.patches)) == (
        "LearnedNorm (regions): p",
        6,
    )
    with pytest.raises(ValueError, match="no parameters"):
        PoolingFunctionDisplay.from_estimator(FixedPooling().fit(np.ones((1, 2, 2))))


@pytest.mark.parametrize("n_classes", [2, 100, 1000])
def test_confusions_stay_readable_and_names_stay_text(n_classes):
    names = np.array([f"$\\no{i:04}$" for i in range(n_classes)])
    display = ConfusionDisplay.from_predictions([*names, names[0]], [*names, names[1]])
    display.figure_.canvas.draw()
    assert (display.counts[0, 1], display.counts.trace()) == (1, n_classes)
    assert len(display.ax_.get_yticklabels()) == (n_classes if n_classes <= 100 else 1)


def test_the_most_confident_mistake_comes_first():
    probabilities = np.array([[0.6, 0.4], [0.99, 0.01], [0.1, 0.9]])
    display = MistakesDisplay.from_probabilities(
        np.ones((3, 4, 4)), list("baa"), probabilities, ["a", "b"]
    )
    assert display.captions == ["a\nas b, 90%\n#2", "b\nas a, 60%\n#0"]


def test_curves_and_evidence(digits, digits_model):
    training, validation = LossCurveDisplay.from_estimator(digits_model).ax_.lines
    assert_array_equal(validation.get_ydata(), digits_model.classifier_.validation_loss_curve_)
    assert len(training.get_xdata()) == digits_model.classifier_.n_iter_
    display = EvidenceDisplay.from_estimator(digits_model, digits[2][0], 7)
    assert (display.ax_.get_title(), display.evidence.values.shape) == ("Evidence for\n7", (8, 8))


def shape_of(image):
    left, right, bottom, top = image.get_extent()
    return (right - left) / (bottom - top)


@pytest.fixture(scope="module")
def strips():
    """Return wide images, and whether each has stripes at its left end, and at its right."""
    rng, tags = np.random.default_rng(0), np.arange(80)[:, None] // [1, 2] % 2
    X = rng.normal(100, 10, (80, 12, 48))
    X[:, ::2, :8] += 80 * tags[:, :1, None]
    X[:, ::2, -8:] += 80 * tags[:, 1:, None]
    return X, tags


def fitted(kind, X, y):
    encoder = PatchEncoder(40, patch_size=(3, 5), grid_shape=6)
    return kind(encoder, random_state=0).fit(X, y)


def test_shared_maps_are_drawn_once_in_the_shape_of_the_images(strips):
    model = fitted(ImageClassifier, strips[0], strips[1][:, 0])
    display = PoolingMapDisplay.from_estimator(model)
    maps = [image for image in display.ax_.images if image.get_array().ndim == 2]
    assert_allclose([image.get_array() for image in maps], model.classifier_.shared_maps_)
    assert (display.ax_.get_title(), shape_of(maps[0])) == ("Every channel is pooled alike", 4)
    assert LossCurveDisplay.from_estimator(model).ax_.get_xlabel() == "Step of the shared maps"
    one = PoolingMapDisplay.from_estimator(model, channels=[0])
    assert one.ax_.get_title().startswith("Channel, its atom,")

    change = RegionChangeDisplay.from_estimator(model)
    start, learned, moved = np.reshape([ax.images[0].get_array() for ax in change.axes_], (3, -1))
    assert_allclose(start + moved, learned, atol=1e-5)
    assert abs(moved).max() > 0.1
    assert change.figure_.get_suptitle().endswith("alike in all channels")
    assert shape_of(change.axes_[0].images[0]) == 4


def test_regions_that_stayed_and_channels_that_went_their_own_way():
    frozen = LearnedPoolingClassifier(freeze_regions=True).fit(*planted_maps(40, side=4))
    assert "stayed" in RegionChangeDisplay.from_estimator(frozen).figure_.get_suptitle()
    start = np.full((16, 4, 4, 1), 0.5)
    learned = start.repeat(1600, axis=3)
    learned[0, 1, 2, 1234] = 1
    axes = RegionChangeDisplay(start, learned).plot().axes_
    assert [ax.get_ylabel() for ax in axes[::9]][2:] == ["Change", "Change in\nchannel 1234"]
    assert axes[27].images[0].get_array()[1, 2] == 0.5
    with pytest.raises(ValueError, match="began with"):
        RegionChangeDisplay.from_estimator(FixedPooling().fit(np.ones((1, 2, 2))))


@pytest.mark.parametrize(("n_regions", "aspect"), [(1, 0.1), (4, 1), (4, 20), (9, 20)])
def test_maps_fit_on_a_page(n_regions, aspect):
    weights = np.random.default_rng(0).random((n_regions, 3, 3, 24))
    display = PoolingMapDisplay(weights, 1500 + np.arange(24), aspect=aspect).plot()
    assert display.figure_.get_figwidth() < 14


@pytest.mark.parametrize(("side", "title"), [(6, "1,600 atoms"), (35, "229 of 1,600 atoms")])
def test_no_atom_is_drawn_smaller_than_it_is(side, title):
    display = DictionaryDisplay(np.zeros((1600, side, side, 3))).plot()
    assert display.ax_.get_title().startswith(title)
    assert display.ax_.images[0].get_array().shape[1] < 100 * display.figure_.get_figwidth()


@pytest.mark.parametrize("kind", [ImageClassifier, ImageRegressor])
def test_the_evidence_of_each_tag_or_number_lies_at_its_end(strips, kind):
    X, tags = strips
    model = fitted(kind, X, tags)
    display = ClassEvidenceDisplay.from_estimator(model, X, tags, n_images=6)
    (left_mean, left), (_, right) = display.means
    assert left.values.sum(axis=0).argmax() < 12
    assert right.values.sum(axis=0).argmax() >= 36
    assert left_mean[::2, :8].mean() > left_mean[1::2, :8].mean() + 0.3
    wrong = tags.copy()
    wrong[5, 1] = 1
    mistakes = MistakesDisplay.from_estimator(model, X, wrong)
    assert mistakes.indices[0] == 5
    assert mistakes.captions[0].startswith("1\n")


def test_the_evidence_of_padding_does_not_hide_the_rest():
    values = np.ones((100, 160))
    values[[0, -1]] = 20
    display = EvidenceDisplay(np.ones((100, 160, 3)), Evidence(values, 0, "a")).plot()
    opacity = 1 - display.ax_.images[0].get_array()[..., 1]
    assert 0.2 < opacity[50, 80] < opacity[0, 80] < 1


@pytest.mark.parametrize("shape", [(8, 8), (30, 3000), (2000, 900)])
def test_a_picture_of_evidence_is_red_for_and_blue_against(shape):
    found = [Evidence(np.full(shape, sign), 0, "$\\é") for sign in (1.0, -1.0)]
    page = np.asarray(evidence_picture(picture(np.zeros(shape)), found))
    left, right = (half[-1, 0].tolist() for half in np.split(page, 2, axis=1))
    assert (left, right) == ([191, 0, 0], [0, 0, 191])
    assert page[:24].min() < 100
    assert page.size < 3 * 1200**2
    red = (page == left).all(axis=2)
    height, width = red.any(axis=1).sum(), red.any(axis=0).sum()
    assert height / width == pytest.approx(shape[0] / shape[1], rel=0.05)


def test_classes_without_images_have_no_panel(digits, digits_model):
    X, y = (a[np.isin(digits[3], (3, 8))] for a in digits[2:])
    display = ClassEvidenceDisplay.from_estimator(digits_model, X, y, n_images=2)
    assert [evidence.label for _, evidence in display.means] == [3, 8]
    with pytest.raises(ValueError, match="None of these images"):
        ClassEvidenceDisplay.from_estimator(digits_model, X, y + 20)


def test_mistakes_in_tags_and_numbers():
    X = np.ones((3, 4, 4))
    probabilities = np.array([[0.9, 0.7], [0.1, 0.1], [0.2, 0.6]])
    tags = MistakesDisplay.from_tags(X, [[1, 0], [1, 0], [0, 1]], probabilities, "ab")
    assert tags.captions == ["a\ntagged, but 10%\n#1", "b\nnot tagged, but 70%\n#0"]
    y = np.array([[10_000, 1000.1], [20_000, 1000.2], [30_000, 1000.3]])
    numbers = MistakesDisplay.from_numbers(X, y, y + np.eye(3, 2) * [500, 0.1], "ab")
    assert numbers.captions == ["b\n1,000.2000 as 1,000.3000\n#1", "a\n10,000 as 10,500\n#0"]
    none = MistakesDisplay.from_numbers(X, y, y, "ab")
    assert [text.get_text() for text in none.ax_.texts] == ["No mistakes"]


@pytest.mark.parametrize(("width", "folder", "inches"), [(8, "", 1.6), (64, "first_batch/", 5)])
def test_mistakes_name_their_files_and_wide_ones_get_room(tmp_path, width, folder, inches):
    path = tmp_path / "first_batch" / "$^^$ camera 0012.png"
    path.parent.mkdir()
    Image.new("L", (width, 8)).save(path)
    display = MistakesDisplay.from_probabilities([path], ["a"], np.array([[0, 1.0]]), ["a", "b"])
    display.figure_.canvas.draw()
    assert display.captions == [f"a\nas b, 100%\n{folder}{path.name}"]
    assert np.diff(display.ax_.images[0].get_extent()[:2]) > inches
