import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import planted_maps
from sklearn.pipeline import make_pipeline

from learnpool import FixedPooling, LearnedPoolingClassifier, PatchEncoder, PoolingMapDisplay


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
