import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import planted_maps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.svm import LinearSVC

from learnpool import LearnedPoolingClassifier
from learnpool.training import SGD

TRAIN, TEST = planted_maps(1000), planted_maps(600, seed=1)


def fit(X=TRAIN[0], y=TRAIN[1], **settings):
    return LearnedPoolingClassifier(**{"random_state": 0} | settings).fit(X, y)


@pytest.mark.parametrize("pooling", ["sum", "max"])
@pytest.mark.parametrize("n_regions", [1, 3])
def test_regions_find_what_fixed_ones_miss(device, pooling, n_regions):
    learned = fit(pooling=pooling, n_regions=n_regions, device=device)
    fixed = fit(pooling=pooling, init_regions="quadrants", freeze_regions=True)
    assert fixed.score(*TEST) < 0.6
    assert learned.score(*TEST) > 0.8
    weights = learned.pooling_weights_
    assert weights.shape == (n_regions, 8, 8, 6)
    assert 0 <= weights.min() < weights.max() <= 1
    assert learned.loss_curve_[-1] < learned.loss_curve_[0]
    assert len(learned.loss_curve_) == len(learned.validation_loss_curve_) == learned.n_iter_


@pytest.mark.parametrize("pooling", ["sum", "max"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x - 50,
        lambda x: x * 1e-12,
        lambda x: x * 10.0 ** np.arange(-6, 6, 2) + np.arange(6),
        lambda x: (x * 150).astype(np.uint8),
        lambda x: np.asfortranarray(x, np.float16),
        lambda x: np.concatenate([x, 0 * x[..., :1], 0 * x[..., :1] - 3], axis=3),
    ],
    ids=["negative", "tiny", "mixed units", "bytes", "half", "dead channels"],
)
def test_any_maps_train_alike(pooling, convert):
    accuracy = fit(convert(TRAIN[0].astype(float)), pooling=pooling).score(
        convert(TEST[0].astype(float)), TEST[1]
    )
    assert accuracy > fit(pooling=pooling).score(*TEST) - 0.03


def test_transform_is_the_papers_equation(device):
    model, maps = fit(TRAIN[0] - 2, max_iter=2, device=device), TEST[0][:9] - 2
    expected = np.einsum("nrck,lrck->nlk", maps, model.pooling_weights_).reshape(9, -1)
    assert_allclose(model.transform(maps), expected, rtol=1e-5)


@pytest.mark.parametrize("loss", ["softmax", "squared_hinge"])
def test_the_final_classifier_converges(device, loss):
    X, y = TRAIN[0], TRAIN[1] + (TRAIN[0][..., 1].mean((1, 2)) > 0.5)
    model = fit(
        X, y, freeze_regions=True, root=2, alpha=0.01, label_smoothing=0, loss=loss, device=device
    )
    features = reference.standardised_root(
        (model.transform(X).reshape(1000, 4, 6) / model.code_scale_.span).reshape(1000, -1), 2
    )
    if loss == "softmax":
        peer = LogisticRegression(alpha=10, tol=1e-9, max_iter=5000)
    else:
        peer = LinearSVC(C=0.1, tol=1e-9, intercept_scaling=100, max_iter=50_000)
    assert_allclose(
        model.decision_function(X), peer.fit(features, y).decision_function(features), atol=0.03
    )


def test_penalties_do_what_they_say():
    def roughness(model):
        return (np.diff(model.pooling_weights_, axis=1) ** 2).sum()

    plain = fit(early_stopping=False)
    assert roughness(fit(smoothness=1.0, early_stopping=False)) < roughness(plain) / 5
    assert (
        fit(region_l2=1.0, early_stopping=False).pooling_weights_.mean()
        < plain.pooling_weights_.mean() / 2
    )


def test_early_stopping_keeps_the_best_pass():
    noise = np.random.default_rng(0).integers(0, 2, 1000)
    stopped = fit(y=noise, max_iter=40)
    assert stopped.n_iter_ == stopped.validation_loss_curve_.argmin() + 5 < 40
    whole = fit(y=noise, max_iter=12, early_stopping=False)
    assert (whole.n_iter_, len(whole.validation_loss_curve_)) == (12, 0)


def test_probabilities_are_calibrated_and_agree_with_predictions():
    model = fit(y=np.array(["up", "down"])[TRAIN[1]])
    probabilities, predicted = model.predict_proba(TEST[0]), model.predict(TEST[0])
    assert_array_equal(model.classes_[probabilities.argmax(1)], predicted)
    assert_array_equal(model.decision_function(TEST[0]) > 0, predicted == "up")
    accuracy = np.mean(predicted == np.array(["up", "down"])[TEST[1]])
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.03)
    assert log_loss(TEST[1], probabilities[:, 0]) < 0.2


def test_class_weight_helps_a_rare_class():
    X, y = planted_maps(3000)
    keep = (y == 0) | (np.arange(3000) < 150)
    noisy = X + np.random.default_rng(0).normal(0, 0.8, X.shape)
    recalls = [
        recall_score(y[~keep], fit(noisy[keep], y[keep], class_weight=weight).predict(noisy[~keep]))
        for weight in (None, "balanced")
    ]
    assert recalls[1] > recalls[0] + 0.2


def test_data_sorted_by_class_trains_as_well():
    order = np.argsort(TRAIN[1])
    assert fit(TRAIN[0][order], TRAIN[1][order]).score(*TEST) > fit().score(*TEST) - 0.02


def test_regions_transfer_frozen_or_as_a_start():
    source = fit(n_regions=2).pooling_weights_
    X, y = planted_maps(100, seed=2)
    frozen = fit(X, y, init_regions=source, freeze_regions=True)
    assert_array_equal(frozen.pooling_weights_, source)
    assert frozen.score(*TEST) > 0.9
    assert 0 < np.abs(fit(X, y, init_regions=source).pooling_weights_ - source).mean() < 0.1


def test_the_seed_alone_decides_the_result():
    X, y = planted_maps(600, channels=160)
    first, second = (
        fit(X, y, n_jobs=1, solver=SGD(batch_size=256)),
        fit(X, y, n_jobs=2, solver=SGD(batch_size=256)),
    )
    assert_array_equal(first.pooling_weights_, second.pooling_weights_)
    assert_array_equal(first.coef_, second.coef_)
    assert not np.array_equal(fit().coef_, fit(random_state=1).coef_)


@pytest.mark.parametrize("X", [np.zeros((40, 3, 3, 2)), np.eye(2)[:, None].repeat(3, 1)])
def test_degenerate_maps_give_finite_results(X):
    assert np.isfinite(fit(X, np.arange(len(X)) % 2).predict_proba(X + 1)).all()


def test_a_1x1_map_warns():
    with pytest.warns(UserWarning, match="1x1"):
        fit(TRAIN[0][:, :1, :1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_is_an_error():
    with pytest.raises(FloatingPointError, match="diverged"):
        fit(smoothness=1e300)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_regions": 0},
        {"pooling": "mean"},
        {"smoothness": -1},
        {"alpha": "big"},
        {"root": 3},
        {"label_smoothing": 1},
        {"class_weight": {0: -1, 1: 1}},
        {"init_regions": np.ones((4, 8, 8, 5))},
        {"max_iter": 0},
        {"penalties": [0.1]},
        {"n_channel_splits": 2},
        {"channel_batch_size": 0},
        {"solver": "newton"},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fit(**setting)


def test_a_changed_map_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(8, 8, 6\).*\(8, 7, 6\)"):
        fit(max_iter=1).predict(TEST[0][:, :, :7])


def test_the_published_recipe_reaches_a_stationary_point(device):
    X, y = TRAIN[0][:200, :4, :4, :2], TRAIN[1][:200]
    model = fit(
        X,
        y,
        solver="lbfgs",
        root=1,
        standardize=False,
        label_smoothing=0,
        alpha=0.1,
        smoothness=0.01,
        region_l2=0.01,
        init_regions="random",
        early_stopping=False,
        device=device,
    )
    weights = model.pooling_weights_.astype(float)

    def objective(weights):
        """Two softmax columns are one logistic column with half the penalty."""
        features = np.einsum("nrck,lrck->nlk", X, weights).reshape(200, -1)
        linear = LogisticRegression(alpha=0.1 * 200 / 2, tol=1e-10).fit(features, y)
        roughness = (np.diff(weights, axis=1) ** 2).sum() + (np.diff(weights, axis=2) ** 2).sum()
        penalties = 0.1 / 4 * (linear.coef_**2).sum() + 0.01 / 2 * ((weights**2).sum() + roughness)
        return log_loss(y, linear.predict_proba(features)) + penalties

    assert weights.max() > 0.5
    for nudge in np.random.default_rng(0).normal(0, 0.01, (5, *weights.shape)):
        assert objective(weights) < min(
            objective((weights + s * nudge).clip(0, 1)) for s in (1, -1)
        )


def test_lbfgs_counts_passes_and_trains_channel_batches(device):
    model = fit(solver="lbfgs", max_iter=25, channel_batch_size=4, device=device)
    assert model.n_iter_ == 25
    assert model.score(*TEST) > 0.9
