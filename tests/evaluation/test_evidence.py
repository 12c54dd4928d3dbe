"""Inspection images, and the evidence for a class."""

import numpy as np
import pytest
from reference import planted_maps

from learnpool import ImageClassifier, LearnedPoolingClassifier, PatchEncoder, evidence_map


def default():
    """Calibration changes no prediction, and would take most of the time."""
    return ImageClassifier(random_state=0).set_params(classifier__calibrate=False)


def brief_if_deep(n):
    return default().set_params(classifier__max_iter=3) if n > 2000 else default()


def surfaces(n, side):
    return np.random.default_rng(0).normal(120, 10, (n, side, side)), np.arange(n) % 2


@pytest.mark.parametrize(("n", "side", "gap"), [(60, 32, 4), (60, 128, 4), (2600, 16, 6)])
def test_classes_that_differ_only_in_brightness(n, side, gap):
    X, y = surfaces(n + 100, side)
    X += gap * y[:, None, None]
    assert brief_if_deep(n).fit(X[:n], y[:n]).score(X[n:], y[n:]) > 0.95


def test_a_dark_class_is_not_taken_for_another_scale():
    X, y = surfaces(80, 16)
    X = X * np.where(y, 1, 0.05)[:, None, None]
    assert not default().fit(X, y).predict(X[y == 0]).any()


def plant(X, corners):
    for image, (top, left) in zip(X, corners, strict=True):
        image[top : top + 4, left : left + 4] += 80


@pytest.mark.parametrize(("n", "side"), [(80, 48), (80, 160), (400, 96), (2600, 24)])
def test_a_small_defect_whose_place_is_the_class(n, side):
    X, y = surfaces(n + 100, side)
    jitter = np.random.default_rng(1).integers(-1, 2, (len(X), 2))
    plant(X, np.array([[side // 8, side // 8], [side // 8, 3 * side // 8]])[y] + jitter)
    assert brief_if_deep(n).fit(X[:n], y[:n]).score(X[n:], y[n:]) > 0.95


@pytest.mark.parametrize(("n", "side"), [(100, 64), (1000, 24)])
def test_evidence_finds_a_defect_anywhere(n, side):
    X, y = surfaces(n + 20, side)
    corners = np.random.default_rng(1).integers(2, side - 6, (len(X) // 2, 2))
    plant(X[1::2], corners)
    model = default().fit(X[:n], y[:n])
    for image, corner in zip(X[n + 1 :: 2], corners[n // 2 :], strict=True):
        values, _, label = evidence_map(model, image)
        peak = np.unravel_index(values.argmax(), values.shape)
        assert (label, np.abs(peak - corner - 1.5).max() < side / 6) == (1, True)


@pytest.mark.parametrize(
    ("settings", "augment", "tolerance"),
    [
        ({"root": 1}, None, 1e-3),
        ({"root": 1, "window_pooling": "max"}, "mirror", 1e-3),
        ({"n_mixed_channels": 16, "mixing_window": 2}, "mirror", 0.02),
        ({"pooling": "max"}, None, 0.2),
    ],
)
def test_evidence_and_bias_add_up_to_the_score(device, digits, settings, augment, tolerance):
    encoder, classifier = (
        PatchEncoder(8, patch_size=3, prepool=1),
        LearnedPoolingClassifier(calibrate=False, max_iter=4, **settings),
    )
    model = ImageClassifier(encoder, classifier, augment=augment, device=device, random_state=0)
    scores = model.fit(digits[0][:80], digits[1][:80]).decision_function(digits[2][:1])[0]
    for label in (None, 3):
        values, bias, label = evidence_map(model, digits[2][0], label)
        assert values.shape == (8, 8)
        assert values.sum() + bias == pytest.approx(scores[label], abs=tolerance)


def test_evidence_in_a_map_of_two_classes():
    X, y = planted_maps(400)
    model = LearnedPoolingClassifier(root=1, random_state=0).fit(X, np.array(["no", "yes"])[y])
    example = X[y == 1][0]
    values, bias, _ = evidence_map(model, example, "yes")
    assert values.sum() + bias == pytest.approx(model.decision_function(example[None])[0], abs=1e-3)
    assert values[2:4, 2:4].sum() > 0.3 * values.sum() > 0
    with pytest.raises(ValueError, match="classes_"):
        evidence_map(model, example, "maybe")
