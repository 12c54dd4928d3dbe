import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from learnpool.training.copies import find_copies, find_equal


def pictures(n):
    noise = np.random.default_rng(0).normal(size=(n, 32, 32, 4))
    smooth = gaussian_filter(noise, (0, 2, 2, 0))
    colours = 128 + 300 * smooth[..., 3:] + 60 * smooth[..., :3] + 4 * noise[..., 3:]
    return colours.clip(0, 255).astype(np.uint8)


def encoded(image, kind):
    Image.fromarray(image).save(file := io.BytesIO(), kind, quality=50)
    return np.asarray(Image.open(file))


def resized(image, side):
    other = Image.fromarray(image).resize((side, side))
    return np.asarray(other.resize((32, 32), Image.Resampling.BILINEAR))


@pytest.mark.parametrize("n", [5, 300])
def test_every_version_joins_its_original(n):
    X = pictures(n)
    versions = [[encoded(x, kind) for x in X] for kind in ("JPEG", "WEBP")]
    versions += [[resized(x, side) for x in X] for side in (16, 64)]
    assert_array_equal(find_copies(np.concatenate([X, X, *versions])), np.tile(np.arange(n), 6))


@pytest.mark.parametrize(
    "convert",
    [lambda x: x * 1e-40, lambda x: x + 1e9, lambda x: x[..., 1], lambda x: x.astype(">i2") - 99],
)
def test_scale_type_and_bands_do_not_matter(convert):
    X = pictures(40)
    both = convert(np.concatenate([X, [resized(x, 16) for x in X]]))
    assert_array_equal(find_copies(both), np.tile(np.arange(40), 2))


def parts(n, noise):
    rng = np.random.default_rng(0)
    X = pictures(1)[..., 0] + rng.normal(0, noise, (n, 32, 32))
    for image, (top, left) in zip(X[::2], rng.integers(29, size=(n, 2)), strict=False):
        image[top : top + 3, left : left + 3] += 80
    return X


LOOK_ALIKES = {
    "digits": lambda: load_digits().images,
    "parts": lambda: parts(1000, 2),
    "a few parts": lambda: parts(12, 3),
    "noise": lambda: np.random.default_rng(0).random((900, 16, 16)),
    "flat": lambda: np.arange(256, dtype=np.uint8)[:, None, None] * np.ones((9, 9), np.uint8),
    "recoloured": lambda: np.concatenate([pictures(30) + c for c in np.eye(3) * 60]),
    "one pixel": lambda: np.arange(900.0)[:, None, None],
    "one image": lambda: pictures(1),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alikes_stay_apart(name):
    X = LOOK_ALIKES[name]()
    assert_array_equal(find_copies(X), np.arange(len(X)))


def test_a_slow_fade_grows_no_large_group():
    (first, last), shares = pictures(2), np.linspace(0, 1, 1000)[:, None, None, None]
    assert np.bincount(find_copies(shares * first + (1 - shares) * last)).max() <= 16


def test_thousands_of_equal_images_hide_no_other_version():
    X = pictures(30)
    many = np.concatenate([X, X[:1].repeat(5000, axis=0), [encoded(X[0], "JPEG")]])
    assert_array_equal(find_copies(many), np.r_[np.arange(30), np.zeros(5001)])


def test_equal_means_every_value():
    maps = np.zeros((6, 9, 9, 200), np.float32)
    maps[[1, 4], 3, 3, 7], maps[2, 8, 1, 0], maps[5] = 1, 1e-30, -0.0
    assert_array_equal(find_equal(maps), [0, 1, 2, 0, 1, 0])
    assert_array_equal(find_equal(np.asfortranarray(maps > 0).reshape(6, -1)), [0, 1, 2, 0, 1, 0])


def test_images_may_be_on_the_gpu(cupy):
    X = pictures(20)
    both = cupy.asarray(np.concatenate([X, X, [resized(x, 16) for x in X]]))
    assert_array_equal(find_copies(both), np.tile(np.arange(20), 3))
