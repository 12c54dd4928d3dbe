"""Folders and files as people have them."""

import shutil
import unicodedata

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from learnpool import ImageClassifier, PatchEncoder, load, save
from learnpool.backends import open_backend
from learnpool.datasets import load_image_folder, load_uiuc_sports
from learnpool.encoding.resizing import ImageFormat
from learnpool.errors import DataError
from learnpool.progress import ignore

RGB = np.random.default_rng(0).integers(0, 4, (12, 20, 3), np.uint8) * np.uint8(85)
GREY = RGB[..., 0]


def read(*paths, size=(6, 10)):
    with open_backend("cpu", 2) as backend:
        return ImageFormat.learn(backend, paths, size, ignore)[1]


def pillow(convert=lambda image: image):
    return lambda path, pixels: convert(Image.fromarray(pixels)).save(path)


def words(pixels):
    return pixels.astype(np.uint16) * 257


def with_alpha(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], np.iinfo(pixels.dtype).max, pixels.dtype)])


@pytest.mark.parametrize("pixels", [RGB, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("palette.png", pillow(lambda image: image.convert("RGB").quantize(64))),
        ("palette.tif", pillow(lambda image: image.convert("RGB").quantize(64))),
        ("rgb.BMP", pillow(lambda image: image.convert("RGB"))),
        ("alpha.png", pillow(lambda image: image.convert("RGBA" if image.mode == "RGB" else "LA"))),
        ("alpha.tif", pillow(lambda image: image.convert("RGBA"))),
        ("cmyk.tif", pillow(lambda image: image.convert("CMYK"))),
        ("deep.png", lambda path, x: path.write_bytes(imagecodecs.png_encode(words(x).copy()))),
        (
            "deep alpha.png",
            lambda path, x: path.write_bytes(imagecodecs.png_encode(with_alpha(words(x)))),
        ),
        (
            "deep.tif",
            lambda path, x: tifffile.imwrite(path, words(x), byteorder=">", compression="lzw"),
        ),
        ("a png.jpg", lambda path, x: Image.fromarray(x).save(path, "PNG")),
    ],
)
def test_every_mode_reads_as_the_clean_file(tmp_path, pixels, name, write):
    Image.fromarray(pixels).save(tmp_path / "clean.png")
    write(tmp_path / name, pixels)
    assert_array_equal(read(tmp_path / name), read(tmp_path / "clean.png"), strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.tif", "RGB"), ("a.tif", "CMYK")])
def test_exif_rotation(tmp_path, orientation, name, mode):
    image, exif = Image.fromarray(RGB), Image.Exif()
    exif[274] = orientation
    image.convert(mode).save(tmp_path / name, exif=exif)
    image.getexif()[274] = orientation
    assert_array_equal(read(tmp_path / name, size="auto")[0] // 257, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32", "float16", "float64"])
@pytest.mark.parametrize("bands", [1, 2, 4, 7])
@pytest.mark.parametrize("layout", ["contig", "separate", "pages", "unnamed"])
def test_scientific_tiffs_keep_their_values(tmp_path, dtype, bands, layout):
    pixels = np.random.default_rng(0).integers(1, 2000, (12, 20, bands)).astype(dtype)
    stored = np.moveaxis(pixels, 2, 0) if layout in ("separate", "pages") else pixels
    options = {"photometric": "rgb" if (layout, bands) == ("unnamed", 4) else "minisblack"}
    options |= {"planarconfig": layout} if layout in ("contig", "separate") and bands > 1 else {}
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert_array_equal(read(tmp_path / "a.tif", size="auto")[0], pixels)


def test_transparency_shows_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 90, 200, 0)).save(tmp_path / "a.png")
    assert (read(tmp_path / "a.png") == 65535).all()


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (np.ones((9, 9), np.float32), "one type"),
        (np.full((9, 9), 4000, np.uint16), "one depth"),
        (np.ones((5, 9, 9), np.uint8), "5 band"),
        (np.full((9, 9), np.nan, np.float32), "NaN"),
    ],
)
def test_a_file_that_cannot_join_the_others_is_named(tmp_path, odd, message):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "odd.tif", odd)
    with pytest.raises(DataError, match=rf"odd\.tif.*{message}"):
        read(tmp_path / "a.png", tmp_path / "a.png", tmp_path / "odd.tif")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("kept", [0, 0.05, 0.8])
def test_a_corrupt_image_is_named(tmp_path, name, kept):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)).save(
        tmp_path / name
    )
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(DataError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize("side", [9000, 12000, 20000])
def test_a_huge_image_is_refused_by_its_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(DataError, match=r"huge\.pgm.*limit"):
        read(tmp_path / "huge.pgm")


def stripes(folder, names=("flat", "upright"), n=8):
    """Write two classes of images of mixed sizes."""
    rng = np.random.default_rng(0)
    for axis, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for i in range(n):
            pixels = 150 * (np.indices((30 + i, 40))[axis] // 3 % 2) + rng.integers(
                0, 90, (30 + i, 40)
            )
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{i}.png")
    return folder


def test_a_messy_folder_lists_as_the_clean_one(tmp_path):
    clean = load_image_folder(stripes(tmp_path / "clean", ("café au lait", "train")))
    accent = unicodedata.normalize("NFD", "café au lait")
    messy = stripes(tmp_path / "zip" / "inner", (accent, "train"))
    (messy / "train/more/deeper").mkdir(parents=True)
    (messy / "train/3.png").rename(messy / "train/more/deeper/3.PNG")
    (messy / "train/loop").symlink_to(messy / "train")
    for name in (".ipynb_checkpoints", "__MACOSX", "train/@eaDir"):
        shutil.copytree(messy / accent, messy / name)
    for name in ("train/._1.png", "train/Thumbs.db", ".DS_Store", "train/notes.txt"):
        (messy / name).write_text("no image")
    found = load_image_folder(tmp_path / "zip")
    assert (found.target_names, found.ignored) == (
        clean.target_names,
        [str(messy / "train/notes.txt")],
    )
    assert_array_equal(found.target, clean.target)
    assert_array_equal(read(*found.data), read(*clean.data))


def test_train_and_test_are_not_classes(tmp_path):
    stripes(tmp_path / "Train")
    stripes(tmp_path / "test", ["upright"], 3)
    assert load_image_folder(tmp_path).target_names == ["flat", "upright"]
    assert load_image_folder(tmp_path, subset="test").target.tolist() == [1, 1, 1]
    stripes(tmp_path / "test", ["round"], 1)
    with pytest.raises(DataError, match="round"):
        load_image_folder(tmp_path, subset="test")
    with pytest.raises(DataError, match="two or more classes"):
        load_image_folder(tmp_path / "Train/flat")


def test_uiuc_sports(tmp_path):
    with pytest.raises(DataError, match=r"event_dataset\.rar"):
        load_uiuc_sports(data_home=tmp_path)
    stripes(tmp_path / "event_img", ["Rowing", "bocce"], 2)
    stripes(tmp_path / "event_img", ["badminton"], 1)
    for home in (tmp_path, tmp_path / "event_img"):
        data = load_uiuc_sports(data_home=home)
        assert data.target_names == ["badminton", "bocce", "rowing"]
        assert (data.target.tolist(), "Rowing" in data.data[-1]) == ([0, 1, 1, 2, 2], True)


def test_a_model_remembers_how_it_resized(tmp_path):
    paths, y = load_image_folder(stripes(tmp_path / "data"), return_X_y=True)
    save(ImageClassifier(image_size=20).fit(paths[::2], y[::2]), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert (model.image_shape_, model.score(list(paths), y)) == ((16, 20, 1), 1)
    array = np.asarray(Image.open(paths[1]).convert("RGB"))
    assert_allclose(model.predict_proba(array[None]), model.predict_proba(paths[1:2]), atol=1e-3)
    with pytest.raises(ValueError, match="list of paths"):
        model.predict(paths[0])


def test_a_model_of_arrays_reads_files(tmp_path):
    X = np.random.default_rng(0).integers(0, 256, (20, 12, 12, 3), np.uint8)
    model = ImageClassifier().fit(X, np.arange(20) % 2)
    Image.fromarray(X[0]).save(tmp_path / "a.png")
    assert_array_equal(model.predict_proba([tmp_path / "a.png"]), model.predict_proba(X[:1]))


@pytest.mark.parametrize("descriptor", ["hog", "daisy"])
def test_descriptors(device, tmp_path, descriptor):
    paths, y = load_image_folder(stripes(tmp_path / "data"), return_X_y=True)
    encoder = PatchEncoder(8, descriptor=descriptor, patch_size=2, prepool=1, encoding="threshold")
    model = ImageClassifier(encoder, device=device, random_state=0).fit(paths[::2], y[::2])
    save(model, tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").score(paths, y) == 1
