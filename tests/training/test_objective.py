"""The objective against the paper's equation, and its gradients against finite differences."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from learnpool import LearnedPoolingClassifier
from learnpool.backends import to_numpy
from learnpool.estimators.recipes import recipe_of
from learnpool.layers.preconditioners import Covariance
from learnpool.pooling import Max, Sum
from learnpool.storage import CodeScale, CodeStore
from learnpool.training.data import TrainingSet
from learnpool.training.losses import SquaredHinge
from learnpool.training.objective import Objective
from learnpool.training.targets import Classes


@pytest.mark.parametrize("function", [Sum(), Max()])
@pytest.mark.parametrize(("root", "standardize"), [(4, True), (2, True), (1, False)])
@pytest.mark.parametrize("n_groups", [1, 2])
def test_value_and_gradients(backend, function, root, standardize, n_groups):
    rng = np.random.default_rng(0)
    maps, labels = rng.random((12, 3, 2, 4), np.float32), np.arange(12) % 3
    weights, class_weights = rng.uniform(0.1, 0.9, (2, 3, 2, 4)), np.array([0.5, 1, 1.5])
    coef, intercept = (
        rng.normal(size=(n_groups, 3, 8 // n_groups)),
        rng.normal(size=(n_groups, 1, 3)),
    )

    def expected(weights, coef, intercept):
        pooled = (np.sum if function == Sum() else np.max)(maps[:, None] * weights, axis=(2, 3))
        features = reference.standardised_root(pooled, root) if standardize else pooled
        grouped = np.stack([part.reshape(12, -1) for part in np.split(features, n_groups, axis=2)])
        targets = (0.9 * np.eye(3)[labels] + 0.1 / 3) * class_weights[labels, None]
        loss = -(targets * log_softmax(grouped @ coef.mT + intercept, axis=2)).sum() / 12
        roughness = (np.diff(weights, axis=1) ** 2).sum() + (np.diff(weights, axis=2) ** 2).sum()
        return loss + 0.1 / 2 * (coef**2).sum() + 0.2 / 2 * (weights**2).sum() + 0.3 / 2 * roughness

    store = CodeStore.of_array(
        maps, CodeScale(np.zeros(4), np.full(4, 1 if standardize else 3), False)
    )
    model = LearnedPoolingClassifier(
        pooling=function,
        smoothness=0.3,
        region_l2=0.2,
        alpha=0.1,
        root=root,
        standardize=standardize,
        init_regions=weights,
    )
    data = TrainingSet(
        store,
        np.arange(12),
        Classes(np.arange(3), labels, np.ones(12), class_weights),
        np.arange(12),
        12,
    )
    objective = Objective(
        backend, data, recipe_of(model, (3, 2, 4), data.targets, seed=0), n_groups
    )
    objective.linear.coef[:] = backend.asarray(coef, np.float32)
    objective.linear.intercept[:] = backend.asarray(intercept, np.float32)
    loss = objective.mean_loss(*next(objective.blocks(0, 12)), scale_by_batch=True).sum()
    assert float(loss + objective.penalise()) == pytest.approx(
        expected(weights, coef, intercept), rel=1e-5
    )
    gradients = [
        reference.finite_differences(lambda x: expected(x, coef, intercept), weights).transpose(
            1, 2, 0, 3
        ),
        reference.finite_differences(lambda x: expected(weights, x, intercept), coef),
        reference.finite_differences(lambda x: expected(weights, coef, x), intercept),
    ]
    for parameter, gradient in zip(objective.parameters, gradients, strict=True):
        assert_allclose(
            to_numpy(parameter.gradient).ravel(), gradient.ravel(), atol=2e-4, rtol=1e-3
        )


def test_squared_hinge_gradient(backend):
    scores, labels = np.random.default_rng(0).normal(size=(1, 6, 3)), np.arange(6) % 3
    targets = Classes.of(labels, 6).with_weights(np.arange(1, 7))

    def expected(scores):
        slack = np.maximum(0, 1 - (2 * np.eye(3)[labels] - 1) * scores)
        return (targets.weights[:, None] * slack**2).sum()

    loss = SquaredHinge(backend, np.ones(3), 0.1)
    value, gradient = loss(backend.asarray(scores, np.float32), backend.asarray(targets.packed()))
    assert_allclose(to_numpy(value), expected(scores), rtol=1e-5)
    assert_allclose(to_numpy(gradient), reference.finite_differences(expected, scores), atol=1e-4)


@pytest.mark.parametrize("rank", [12, 40])
def test_the_preconditioner_inverts_a_low_rank_covariance(backend, rank):
    rng = np.random.default_rng(0)
    features, gradient = (
        rng.normal(size=(2, 200, 5)) @ rng.normal(size=(2, 5, 30)),
        rng.normal(size=(2, 30, 3)),
    )
    covariance = Covariance(backend, backend.asarray(features, np.float32), rank, seed=0)
    expected = np.linalg.solve(features.mT @ features / 200 + 0.5 * np.eye(30), gradient).mT
    assert_allclose(
        to_numpy(covariance.solve(backend.asarray(gradient.mT, np.float32), 0.5)),
        expected,
        atol=5e-3,
    )
