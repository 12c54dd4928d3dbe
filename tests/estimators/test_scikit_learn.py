import numpy as np
import pytest
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from learnpool import (
    FixedPooling,
    ImageClassifier,
    ImageRegressor,
    LearnedPoolingClassifier,
    LearnedPoolingRegressor,
    PatchEncoder,
)


def as_images(adapter, X, reset):
    """Draw each feature as a bar of that height, so that flat data tests an image estimator."""
    X = validate_data(adapter, X, reset=reset, dtype=float)
    if reset:
        adapter.centre_, adapter.spread_ = X.mean(0), X.std(0) + 1e-9
    heights = np.tanh((X - adapter.centre_) / adapter.spread_ / 2) * 5 + 6
    bars = np.clip(heights[:, None] - np.arange(12)[:, None], 0, 1)
    return (255 * bars.repeat(3, axis=2)).astype(np.uint8)


class FlatEncoder(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.inner_ = PatchEncoder(4, patch_size=2, random_state=0).fit(as_images(self, X, True))
        return self

    def transform(self, X):
        check_is_fitted(self)
        maps = self.inner_.transform(as_images(self, X, False))
        return maps.reshape(len(maps), -1).astype(float)


class FlatModel(BaseEstimator):
    def fit(self, X, y):
        encoder = PatchEncoder(6, patch_size=2, prepool=1, n_patches=2000, brightness_levels=4)
        self.inner_ = self.around(encoder).fit(as_images(self, X, True), y)
        return self

    def predict(self, X):
        check_is_fitted(self)
        return self.inner_.predict(as_images(self, X, False))


class FlatClassifier(ClassifierMixin, FlatModel):
    classes_ = property(lambda self: self.inner_.classes_)

    def around(self, encoder):
        head = LearnedPoolingClassifier(calibrate=False, max_iter=2)
        return ImageClassifier(encoder, head, random_state=0)


class FlatRegressor(MultiOutputMixin, RegressorMixin, FlatModel):
    def around(self, encoder):
        return ImageRegressor(encoder, LearnedPoolingRegressor(max_iter=2), random_state=0)


@pytest.mark.filterwarnings("ignore:The maps are 1x1", "ignore:.*conflicting labels")
@pytest.mark.parametrize(
    ("estimator", "at_least"),
    [
        (LearnedPoolingClassifier(), 55),
        (LearnedPoolingClassifier(pooling="max", channel_batch_size=2, max_iter=3), 55),
        (LearnedPoolingRegressor(), 55),
        (FixedPooling(), 40),
        (FlatEncoder(), 40),
        (FlatClassifier(), 50),
        (FlatRegressor(), 45),
    ],
    ids=str,
)
def test_estimator_checks(estimator, at_least):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    for result in results:
        if result["status"] == "failed":
            raise result["exception"]
    assert sum(r["status"] == "passed" for r in results) >= at_least


@pytest.mark.parametrize(
    "estimator", [PatchEncoder(), ImageClassifier(), ImageRegressor()], ids=str
)
def test_image_estimators_follow_the_parameter_conventions(estimator):
    name = type(estimator).__name__
    estimator_checks.check_no_attributes_set_in_init(name, estimator)
    estimator_checks.check_parameters_default_constructible(name, estimator)
    estimator_checks.check_get_params_invariance(name, estimator)
    estimator_checks.check_set_params(name, estimator)


@pytest.mark.parametrize(
    "tail",
    [
        [LearnedPoolingClassifier(random_state=0)],
        [FixedPooling("soft"), StandardScaler(), LogisticRegression()],
    ],
)
def test_pipelines(digits, tail):
    pipeline = make_pipeline(PatchEncoder(16, patch_size=3, prepool=1, random_state=0), *tail)
    assert pipeline.fit(*digits[:2]).score(*digits[2:]) > 0.93


def test_a_parallel_grid_search_equals_a_serial_one(digits, digits_model):
    grid = {"classifier__n_regions": [1, 4], "encoder__n_components": [4]}
    serial, parallel = (
        GridSearchCV(digits_model, grid, cv=2, n_jobs=n).fit(*digits[:2]) for n in (1, 2)
    )
    assert parallel.best_params_["classifier__n_regions"] == 4
    assert list(parallel.cv_results_["mean_test_score"]) == list(
        serial.cv_results_["mean_test_score"]
    )
