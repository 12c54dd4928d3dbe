"""The splitter, and the estimates and probabilities that rest on it."""

import numpy as np
import pandas
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference import planted_maps
from sklearn.model_selection import GroupKFold, cross_validate

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder
from learnpool.estimators.filling import encoded
from learnpool.training.data import split
from learnpool.training.solvers.sgd import Descent
from learnpool.training.splitting import Splitter, join_groups


@given(st.integers(2, 200), st.integers(1, 8), st.integers(1, 100), st.integers(0, 99))
def test_no_part_cuts_a_group_or_takes_a_whole_class(n, n_classes, n_groups, seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.geometric(1 / n_classes, n) % n_classes, rng.integers(n_groups, size=n)
    splitter = Splitter(labels, groups, seed)
    folds = list(splitter.folds(5))
    assert np.max(sum(folds), initial=0) <= 1
    for held in (splitter.hold_out(0.2), *folds):
        assert not set(groups[held]) & set(groups[~held])
        assert set(labels[~held]) == set(labels)


def test_validation_holds_a_tenth_and_some_of_every_class_that_can_spare_any():
    labels = np.repeat([0, 1, 2, 3, 4], [500, 100, 5, 2, 1])
    order, n_train = split(labels, np.arange(608), seed=0)
    assert_array_equal(np.sort(order), np.arange(608))
    assert_array_equal(np.bincount(labels[order[n_train:]], minlength=5), [50, 10, 1, 1, 0])


def test_tiny_classes_lose_their_images_in_the_same_folds():
    labels = np.arange(300) // 3
    folds = Splitter(labels, np.arange(300), 0).folds(5)
    assert [set(np.bincount(labels[held], minlength=100)) for held in folds] == 3 * [{1}]


def test_groups_and_copies_link_up():
    joined = join_groups(np.array([0, 0, 2, 3, 4]), ["a", "b", "b", "c", "c"])
    assert (len(set(joined[:3])), len(set(joined[3:])), len(set(joined))) == (1, 1, 2)
    for groups, message in [
        ([1, 2], "2 entries"),
        ([1, np.nan, 2], "miss"),
        ([1, None, 2], "miss"),
    ]:
        with pytest.raises(ValueError, match=message):
            join_groups(np.arange(3), groups)


def test_groups_may_be_any_column():
    for groups in (
        np.array([np.int64(5), "a", 5], object),
        pandas.Series(list("bab"), dtype="string"),
    ):
        first, second, third = join_groups(np.arange(3), groups)
        assert first == third != second
    with pytest.raises(ValueError, match="missing"):
        join_groups(np.arange(2), pandas.Series(["a", None], dtype="string"))


def test_folds_train_no_longer_than_the_model_that_stopped_early(monkeypatch):
    passes, run_pass = [], Descent.run_pass
    monkeypatch.setattr(Descent, "run_pass", lambda *args: passes.append(1) or run_pass(*args))
    model = LearnedPoolingClassifier(max_iter=500, random_state=0)
    model.fit(planted_maps(400)[0], np.random.default_rng(0).integers(0, 2, 400))
    assert model.n_iter_ < len(passes) <= 6 * model.n_iter_ < 500


def noisy_maps(n, seed):
    X, y = planted_maps(n, seed=seed)
    return X + np.random.default_rng(seed).normal(0, 0.7, X.shape), y


def gap(model, X, y):
    return model.predict_proba(X).max(axis=1).mean() - model.score(X, y)


@pytest.mark.parametrize(
    ("n", "settings"),
    [
        (250, {}),
        (700, {"n_mixed_channels": 16}),
        (700, {"alpha": 3.0, "early_stopping": False, "calibrate": True}),
        (7000, {"n_mixed_channels": 16, "early_stopping": False, "max_iter": 3}),
    ],
)
def test_confidence_matches_accuracy(n, settings):
    model, test = LearnedPoolingClassifier(random_state=0, **settings), noisy_maps(3000, 9)
    assert abs(np.mean([gap(model.fit(*noisy_maps(n, draw)), *test) for draw in range(3)])) < 0.05


@pytest.mark.parametrize("exact", [True, False])
def test_repeated_shots_do_not_sharpen_the_probabilities(exact):
    rng = np.random.default_rng(0)
    X, specimens = rng.random((1150, 4, 4, 60)), np.arange(600) % 150
    shots, y = X[specimens] + (not exact) * rng.normal(0, 0.01, X[:600].shape), np.arange(1150) % 2
    model = LearnedPoolingClassifier(random_state=0)
    model.fit(shots, y[specimens], groups=None if exact else specimens)
    assert model.predict_proba(X[150:]).max(axis=1).mean() < 0.58


def test_groups_are_routed(digits):
    X, y, groups = digits[0][:400], digits[1][:400], np.arange(400) // 4
    model = ImageClassifier(PatchEncoder(4, patch_size=3), random_state=0)
    with encoded([model], X, y, groups) as codes:
        train, held = np.split(codes.data.groups, [codes.data.n_train])
        assert (len(held) > 0, set(train) & set(held)) == (True, set())
    model.set_params(classifier__calibrate=False, classifier__pooling="sum")
    with sklearn.config_context(enable_metadata_routing=True):
        routed = {"params": {"groups": groups}, "return_estimator": True, "return_indices": True}
        run = cross_validate(model.set_fit_request(groups=True), X, y, cv=GroupKFold(8), **routed)
    train = run["indices"]["train"][0]
    expected = model.fit(X[train], y[train], groups=groups[train]).classifier_.coef_
    assert_array_equal(run["estimator"][0].classifier_.coef_, expected)


def test_a_rare_class_is_still_found(digits):
    X, y = np.concatenate(digits[::2]), np.concatenate(digits[1::2]) == 6
    rare = np.random.default_rng(0).permutation(np.flatnonzero(y))
    train = np.r_[np.flatnonzero(~y)[:900], rare[:5]]
    assert ImageClassifier(random_state=0).fit(X[train], y[train]).predict(X[rare[5:]]).mean() > 0.6


def test_nothing_is_chosen_without_a_class():
    X, y = planted_maps(500)
    y[0] = 2
    model = LearnedPoolingClassifier(random_state=0).fit(X, y)
    assert len(model.validation_loss_curve_) == 0
    assert model.alpha_ == pytest.approx(0.5 * 24**0.5 / 500)


def test_copies_with_conflicting_labels_are_named(digits):
    X, y = digits[0][[*range(20), 3]], digits[1][[*range(20), 4]]
    with pytest.warns(UserWarning, match=r"X\[3\] \(3\) and X\[20\] \(4\)"):
        ImageClassifier(PatchEncoder(4, patch_size=3)).fit(X, y)


def test_many_tiny_classes_are_calibrated():
    rng = np.random.default_rng(0)
    y = np.arange(2280) % 70
    X = rng.random((70, 2, 2, 16))[y] + rng.normal(0, 0.7, (2280, 2, 2, 16))
    model = LearnedPoolingClassifier(init_regions="grid", random_state=0).fit(X[:280], y[:280])
    assert 0.2 < model.score(X[280:], y[280:]) < 0.9
    assert abs(gap(model, X[280:], y[280:])) < 0.05
