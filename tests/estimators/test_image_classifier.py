import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_info

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder, compare_classifiers
from learnpool.estimators.defaults import default_encoder
from learnpool.estimators.filling import encoded


def test_the_defaults_learn_digits(digits):
    model = ImageClassifier(random_state=0).fit(*digits[:2])
    assert model.encoder_.map_shape_ == (6, 6, 216)
    assert model.score(*digits[2:]) > 0.97
    assert model.classifier_.n_mixed_channels


@pytest.mark.parametrize(
    "shape", [(3, 3, 1), (8, 8, 1), (28, 28, 1), (32, 32, 3), (10, 300, 2), (480, 640, 3)]
)
def test_the_default_encoder_gives_a_map_to_learn_on(shape):
    rows, cols, _ = default_encoder(shape).map_shape(shape)
    assert 2 <= min(rows, cols) <= max(rows, cols) <= 14


def test_a_prediction_ignores_the_other_images(digits, digits_model):
    X = digits[2]
    together = digits_model.decision_function(X)
    alone = np.vstack([digits_model.decision_function(image[None]) for image in X[:40]])
    assert_allclose(alone, together[:40], atol=1e-3)
    assert_allclose(digits_model.decision_function(X[::-1])[::-1], together, atol=1e-3)


def test_the_parts_predict_as_the_whole_does(digits, digits_model):
    maps = digits_model.encoder_.transform(digits[2])
    assert_allclose(
        digits_model.classifier_.decision_function(maps),
        digits_model.decision_function(digits[2]),
        atol=1e-4,
    )


def test_random_state_seeds_the_parts_and_leaves_the_given_ones_alone(digits, digits_model):
    again = clone(digits_model).fit(*digits[:2])
    assert_array_equal(again.predict_proba(digits[2]), digits_model.predict_proba(digits[2]))
    assert again.encoder.random_state is None
    assert not hasattr(again.encoder, "components_")


def test_rounding_costs_next_to_nothing(digits, digits_model):
    exact = clone(digits_model).set_params(round_codes=False).fit(*digits[:2])
    assert np.mean(exact.predict(digits[2]) == digits_model.predict(digits[2])) > 0.99


def test_any_transformer_can_encode(device, digits):
    signed = FunctionTransformer(lambda X: np.stack([np.diff(X, axis=1), -X[:, 1:]], axis=3))
    model = ImageClassifier(signed, device=device, random_state=0)
    model.set_params(classifier__calibrate=False).fit(digits[0][:300], digits[1][:300])
    assert model.score(*digits[2:]) > 0.75
    with pytest.raises(ValueError, match="shape"):
        model.predict(digits[2][:, :7])


class Spy(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.seen_ = X[:, 0, 0]
        return self

    def transform(self, X):
        return X


def test_the_encoder_never_sees_the_validation_images():
    X, y = np.arange(400.0)[:, None, None] * np.ones((3, 3)), np.arange(400) % 2
    with encoded([ImageClassifier(Spy(), round_codes=False)], X, y) as codes:
        held_out = codes.data.store.table.read(slice(codes.data.n_train, None))[:, 0, 0, 0]
        assert len(held_out) == 40
        assert_array_equal(np.sort([*held_out, *codes.encoder.seen_]), np.arange(400))


def test_a_bad_classifier_is_refused_before_encoding(digits, monkeypatch):
    monkeypatch.delattr(PatchEncoder, "fit_images")
    with pytest.raises(ValueError, match="n_regions"):
        ImageClassifier(classifier=LearnedPoolingClassifier(0)).fit(*digits[:2])


def test_a_comparison_equals_separate_fits(digits, digits_model):
    classifiers = {
        "fixed": LearnedPoolingClassifier(freeze_regions=True),
        "learned": LearnedPoolingClassifier(),
    }
    results = compare_classifiers(digits_model, classifiers, digits[:2], digits[2:])
    assert_array_equal(results["learned"].model.classifier_.coef_, digits_model.classifier_.coef_)
    assert results["learned"].accuracy == digits_model.score(*digits[2:])
    learning = set(results["learned"].seconds) - set(results["fixed"].seconds)
    assert learning == {"shared maps", "regions"}


def test_threads_can_fit_and_predict_at_once(digits, digits_model):
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(3) as pool:
        results = list(
            pool.map(
                lambda _: clone(digits_model).fit(*digits[:2]).predict_proba(digits[2]), range(3)
            )
        )
    for result in results:
        assert_array_equal(result, digits_model.predict_proba(digits[2]))
    assert [library["num_threads"] for library in threadpool_info()] == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_predict(digits, digits_model):
    model = copy.copy(digits_model).set_params(n_jobs=2)
    expected = model.predict(digits[0])
    assert any(thread.name == "learnpool" for thread in threading.enumerate())
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int((model.predict(digits[0]) != expected).any())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert not any(thread.name == "learnpool" for thread in threading.enumerate())


def test_changes_add_to_those_of_the_first_classifier(digits, digits_model):
    changes = {"two": {"n_regions": 2, "calibrate": False}, "fixed": {"freeze_regions": True}}
    results = compare_classifiers(digits_model, changes, [a[:99] for a in digits[:2]], digits[2:])
    fixed = results["fixed"].model.classifier_
    assert (fixed.n_regions, fixed.freeze_regions) == (2, True)
