import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_image

from learnpool import FixedPooling, ImageClassifier, PatchEncoder, load, save
from learnpool._utils.validation import check_training_maps
from learnpool.encoding import KMeans
from learnpool.encoding.pixels import PixelScale

SCALES = {
    "uint8": lambda x: x,
    "0 to 255": lambda x: x.astype(np.float32),
    "wide 8 bits": lambda x: x.astype(np.uint16),
    "12 bits": lambda x: x.astype(np.uint16) * 16,
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "0 to 1": lambda x: x / 255,
    "divided twice": lambda x: x / 255 / 255,
    "-1 to 1": lambda x: x / 127.5 - 1,
    "standardised": lambda x: (x - 120.0) / 60,
    "tiny": lambda x: x * 1e-40,
    "offset": lambda x: x + 1e9,
}
BYTES = ("uint8", "0 to 255", "wide 8 bits")


@pytest.fixture(scope="module")
def photos():
    tiles = load_sample_image("china.jpg")[:384].reshape(6, 64, 10, 64, 3).swapaxes(1, 2)
    return tiles.reshape(60, 64, 64, 3)[:, ::2, ::2]


def learn(images):
    return PixelScale.learn(images, np.arange(len(images)))


def small_encoder(**settings):
    return PatchEncoder(8, n_patches=3000, dictionary=KMeans(1), random_state=0, **settings)


@pytest.mark.parametrize("scale", SCALES)
def test_any_pixel_scale_trains_alike(photos, scale):
    expected = small_encoder().fit_transform(photos)
    assert_allclose(small_encoder().fit_transform(SCALES[scale](photos)), expected, atol=0.05)


def test_photographs_keep_one_range_that_hot_pixels_do_not_set(photos):
    ordered = np.sort(photos, axis=None)
    assert (learn(photos).low, learn(photos).high) == (ordered[184], ordered[-185])
    images = photos.astype(np.uint16) * 16
    images[:, 5, 5, 0] = 65535
    assert np.max(learn(images).high) == pytest.approx(16.0 * ordered[-185], rel=0.02)


@pytest.mark.parametrize(
    "other",
    [lambda x: 800 + 2000 * x, lambda x: 300 + x, lambda x: 5000 + 0 * x],
    ids=["spread", "offset", "constant"],
)
def test_a_band_in_other_units_drowns_nothing(other):
    rng, y = np.random.default_rng(0), np.arange(140) % 2
    grain = [gaussian_filter(rng.normal(size=(24, 24)), [(0.5, 2), (2, 0.5)][k]) for k in y]
    terrain = gaussian_filter(rng.normal(size=(140, 24, 24)), (0, 3, 3))
    X = np.float32(np.stack([0.3 + 0.2 * np.array(grain), other(terrain)], axis=3))
    model = ImageClassifier(PatchEncoder(32, n_patches=5000), random_state=0).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > 0.95


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
def test_the_units_of_bands_do_not_change_the_maps(photos, device, dtype, tmp_path):
    first = (photos * [1, 200, 1] + [0, 0, 9000]).astype(dtype)
    second = (photos * [100, 1, 3] + [7, 30000, 0]).astype(dtype)
    save(small_encoder(device=device).fit(first), tmp_path / "model")
    expected = small_encoder(device=device).fit_transform(second)
    assert_allclose(load(tmp_path / "model").transform(first), expected, atol=0.05)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        *((a, b) for a in BYTES for b in ("0 to 1", "16 bits")),
        *((a, b) for a in ("0 to 1", "16 bits") for b in BYTES),
        *(("uint8", b) for b in ("-1 to 1", "tiny", "offset")),
        *(("0 to 1", b) for b in ("divided twice", "16 bits")),
        *((a, "uint8") for a in ("12 bits", "-1 to 1", "standardised", "tiny", "offset")),
    ],
)
def test_another_scale_is_refused_alone_and_in_company(photos, fitted, given):
    right, wrong = SCALES[fitted](photos), SCALES[given](photos)
    scale = learn(right)
    for image in wrong:
        with pytest.raises(ValueError, match=r"X\[0\].*pixel scale.*Convert"):
            scale.check(image[None])
    if fitted != "12 bits":  # Only their type tells bytes from dark images of 12 bits.
        with pytest.raises(ValueError, match=r"X\[60\]"):
            scale.check(np.concatenate([right, wrong[:2]]))


@pytest.mark.parametrize("fitted", ["0 to 1", "uint8"])
@pytest.mark.parametrize("given", ["-1 to 1", "standardised"])
def test_centred_pixels_are_refused_after_plain_ones(photos, fitted, given):
    with pytest.raises(ValueError, match="pixel scale"):
        learn(SCALES[fitted](photos)).check(SCALES[given](photos))


@pytest.mark.parametrize("name", SCALES)
def test_dark_bright_and_blank_images_pass_alone_and_in_company(photos, name):
    photo, scale = photos[25], learn(SCALES[name](photos[30:] // 2))
    odd = [photo // 12, photo // 60, photo // 128, 255 - photo // 12, photo * 0, photo * 0 + 255]
    images = SCALES[name](np.stack([*odd, photo * 0 + 1, *photos]))
    scale.check(images)
    scale.check(images[:1].repeat(40, axis=0))
    for image in images:
        scale.check(image[None])


def test_masks_of_0_and_1_differ_from_masks_of_0_and_255(photos):
    masks = (photos > 128).astype(np.uint8)
    for fitted, given in ((masks, masks * 255), (masks * 255, masks)):
        with pytest.raises(ValueError, match="pixel scale"):
            learn(fitted).check(given)


def test_no_training_image_is_refused_even_if_it_was_held_out(photos):
    images = np.concatenate([photos, photos[20:21] / 300, photos[:1] * 99.0, photos[:1] - 999.0])
    PixelScale.learn(images, np.arange(50)).check(images)


def test_a_glint_is_no_other_scale(photos):
    images = photos / 255
    scale = learn(images)
    images[:, :2, :2] = 500
    scale.check(images)


def test_images_on_the_gpu_are_judged_alike(photos, cupy):
    scale = learn(cupy.asarray(photos))
    assert scale == learn(photos)
    with pytest.raises(ValueError, match="pixel scale"):
        scale.check(cupy.asarray(photos / 255))


def write(folder, images):
    folder.mkdir()
    paths = [folder / f"{i}.png" for i in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    return paths


def test_a_model_of_files_refuses_8_bit_values_in_a_wider_type(photos, tmp_path):
    grey, y = photos[:20, ..., 1], [0, 1] * 10
    wide = grey.astype(np.uint16)
    model = ImageClassifier(small_encoder()).fit(write(tmp_path / "bytes", grey), y)
    assert_allclose(model.predict_proba(wide * 257), model.predict_proba(grey))
    model.predict(write(tmp_path / "dark", np.eye(96, dtype=np.uint8)[None]))
    with pytest.raises(ValueError, match="scale"):
        model.predict(np.concatenate([wide * 257, wide[:1]]))
    paths = write(tmp_path / "words", wide * 257)
    with pytest.raises(ValueError, match=r"wide.0\.png.*scale"):
        model.fit(paths, y).predict(paths + write(tmp_path / "wide", wide[:1]))


@pytest.mark.parametrize("from_files", [False, True])
def test_one_image_is_no_batch(photos, tmp_path, from_files):
    X = write(tmp_path / "photos", photos[:8]) if from_files else photos[:8]
    model = ImageClassifier(small_encoder()).fit(X, [0, 1] * 4)
    for image in (photos[0], photos[0, :20], photos[0, ..., 0], photos[0, ..., :1]):
        with pytest.raises(ValueError, match=r"single.*\[None\]"):
            model.predict(image)


@pytest.mark.parametrize(
    "shape", [(512, 7, 7), (64, 56, 56), (64, 112, 112), (256, 7, 10), (2048, 1, 1), (3, 32, 32)]
)
def test_channels_first_maps_are_refused_and_both_fixes_work(shape):
    X = np.zeros((2, *shape), np.float32)
    with pytest.raises(ValueError, match=r"channels-first.*moveaxis.*swapaxes\(1, 2\)"):
        FixedPooling("whole").fit(X)
    check_training_maps(np.moveaxis(X, 1, -1))
    check_training_maps(X.swapaxes(1, 2))


@pytest.mark.parametrize(
    ("shape", "extra", "side"),
    [((197, 768), 1, 14), ((196, 384), 0, 14), ((50, 768), 1, 7), ((261, 1024), 5, 16)],
)
def test_tokens_are_refused_and_both_fixes_work(shape, extra, side):
    X = np.zeros((2, *shape), np.float32)
    with pytest.raises(ValueError, match=rf"tokens.*X\[:, {extra}:\].reshape\(-1, {side}, {side}"):
        FixedPooling().fit(X)
    check_training_maps(X[:, extra:].reshape(-1, side, side, shape[1]))
    assert FixedPooling().fit(X[..., None]).transform(X).shape == (2, 4)


@pytest.mark.parametrize(
    "shape",
    [(9, 9, 200), (27, 27, 3), (8, 8), (14, 7, 7), (100, 1, 16), (64, 64, 64), (256, 256), (768,)],
)
def test_other_maps_pass(shape):
    check_training_maps(np.zeros((2, *shape)))
