import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted_maps
from sklearn.pipeline import make_pipeline

from learnpool import (
    FixedPooling,
    ImageClassifier,
    LearnedPoolingClassifier,
    PatchEncoder,
    PoolingMapDisplay,
)
from learnpool.plotting import (
    ConfusionDisplay,
    DictionaryDisplay,
    EvidenceDisplay,
    LossCurveDisplay,
    MistakesDisplay,
    PoolingFunctionDisplay,
)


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
    assert display.captions == ["a\nas b, 90%", "b\nas a, 60%"]


def test_curves_and_evidence(digits, digits_model):
    training, validation = LossCurveDisplay.from_estimator(digits_model).ax_.lines
    assert_array_equal(validation.get_ydata(), digits_model.classifier_.validation_loss_curve_)
    assert len(training.get_xdata()) == digits_model.classifier_.n_iter_
    display = EvidenceDisplay.from_estimator(digits_model, digits[2][0], 7)
    assert (display.ax_.get_title(), display.evidence.values.shape) == ("Evidence for\n7", (8, 8))
