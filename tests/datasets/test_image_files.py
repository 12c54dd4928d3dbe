"""Folders and files as people have them."""

import shutil
import unicodedata
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin

from learnpool import ImageClassifier, PatchEncoder, load, save
from learnpool._utils.progress import Monitor
from learnpool.backends import open_backend
from learnpool.datasets import load_image_folder, load_uiuc_sports
from learnpool.datasets.folders import find_images, has_test_classes
from learnpool.datasets.image_files import image_sizes, read_image
from learnpool.encoding.resizing import ImageFormat
from learnpool.errors import DataError
from learnpool.estimators.source import Source

RGB = np.random.default_rng(0).integers(0, 4, (12, 20, 3), np.uint8) * np.uint8(85)
GREY = RGB[..., 0]


def survey(paths, size):
    with open_backend("cpu", 2) as backend:
        model = ImageClassifier(image_size=size)
        return Source.learn(backend, Monitor(backend, 0), paths, model).files


def read(*paths, size=(6, 10)):
    return survey(paths, size)[:]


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
@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGB"), ("a.tif", "RGB"), ("a.tif", "CMYK"), ("a.tif", "P")]
)
def test_exif_rotation(tmp_path, orientation, name, mode):
    image, exif = Image.fromarray(RGB), Image.Exif()
    exif[274] = orientation
    (image.quantize(64) if mode == "P" else image.convert(mode)).save(tmp_path / name, exif=exif)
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


def with_valid_sums(content):
    """Repair the checksum of a PNG's EXIF chunk."""
    if (start := content.find(b"eXIf")) < 0:
        return content
    end = start + 4 + int.from_bytes(content[start - 4 : start])
    return content[:end] + zlib.crc32(content[start:end]).to_bytes(4) + content[end + 4 :]


def write_pages(path, *pages):
    """Write each (pixels, options) as a page of its own."""
    with tifffile.TiffWriter(path) as writer:
        for pixels, options in pages:
            writer.write(pixels, **options)
    return path


@pytest.mark.parametrize("metadata", [{}, None])
def test_every_full_page_is_a_band_in_its_order(tmp_path, metadata):
    plain = {"metadata": metadata}
    path = write_pages(
        tmp_path / "a.tif",
        (GREY[::2, ::2], plain | {"subfiletype": 1}),
        (RGB[..., 0], plain),
        (words(RGB[..., 1]), plain | {"compression": "zlib"}),
        (GREY, plain | {"subfiletype": 1}),
        (GREY > 0, plain | {"subfiletype": 4, "photometric": "mask"}),
        (RGB[..., 2], plain),
        (GREY[::4, ::4], plain),
    )
    assert_array_equal(read_image(path), words(RGB), strict=True)
    assert image_sizes([path]).tolist() == [[12, 20]]


def test_pages_that_cannot_be_bands_are_refused(tmp_path):
    with pytest.raises(DataError, match="pages differ in size"):
        read_image(write_pages(tmp_path / "a.tif", (GREY, {}), (GREY.T, {})))


def test_the_size_limit_counts_all_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for _ in range(6):
            writer.write(shape=(8000, 8000), dtype="u1")
    with pytest.raises(DataError, match=r"6 band.*limit"):
        image_sizes([tmp_path / "a.tif"])


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "colormap": np.tile(np.arange(256, dtype="u2")[::-1] * 257, (3, 1))},
        {"imagej": True, "truncate": True},
        {"truncate": True, "photometric": "minisblack"},
        {"ome": True, "photometric": "minisblack"},
        {"volumetric": True, "photometric": "minisblack"},
    ],
)
def test_a_stack_keeps_its_planes(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(RGB, 2, 0), **options)
    assert_array_equal(read_image(tmp_path / "a.tif"), RGB)


def test_an_ome_file_gives_its_own_planes_only(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.tif">u{z}</UUID></TiffData>'
        for z in range(2)
    )
    for z in range(2):
        xml = (
            f'<?xml version="1.0"?><OME UUID="u{z}"><Image><Pixels DimensionOrder="XYZCT" '
            f'SizeX="20" SizeY="12" SizeZ="2" SizeC="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{z}.tif", RGB[..., z], description=xml, metadata=None)
    assert_array_equal(read_image(tmp_path / "1.tif"), RGB[..., 1:2])


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 10, 12, 16])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_a_tiff_spans_its_declared_depth(tmp_path, bits, photometric):
    bright, dtype = GREY > 100, np.uint8 if bits <= 8 else np.uint16
    stored = ((bright == (photometric == "minisblack")) * (2**bits - 1)).astype(dtype)
    rows = np.unpackbits(stored.astype(">u2").view("u1")).reshape(12, 20, 16)[..., -bits:]
    packed = np.packbits(rows.reshape(12, -1), axis=1).tobytes()
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=photometric, byteorder=">")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        tiff.pages.first.tags["BitsPerSample"].overwrite(bits)
        tiff.pages.first.tags["StripByteCounts"].overwrite(len(packed))
        tiff.filehandle.seek(tiff.pages.first.dataoffsets[0])
        tiff.filehandle.write(packed)
    assert_array_equal(read_image(tmp_path / "a.tif")[..., 0], bright * np.iinfo(dtype).max)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", "raw"), ("YCbCr", "jpeg"), ("YCbCr", "tiff_lzw"), ("CMYK", "raw")],
)
def test_pages_of_scans_and_prints(tmp_path, mode, compression):
    colours = [(250, 240, 200), (10, 20, 60)]
    pages = [Image.new("RGB", (20, 12), c).convert(mode, dither=Image.Dither.NONE) for c in colours]
    pages[0].save(
        tmp_path / "a.tif", save_all=True, append_images=pages[1:], compression=compression
    )
    expected = [255, 0] if mode == "1" else np.ravel(colours)
    assert_allclose(read_image(tmp_path / "a.tif")[5, 5], expected, atol=3)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("name", ["a.jp2", "a.j2k", "a.avif", "a.ppm"])
def test_deep_colour_keeps_its_bits(tmp_path, name, bits):
    stored = np.random.default_rng(0).integers(0, 2**bits, (12, 20, 3), np.uint16)
    if name == "a.ppm":
        content = f"P6 20 12 {2**bits - 1} ".encode() + stored.astype(">u2").tobytes()
    elif name == "a.avif":
        content = imagecodecs.avif_encode(stored, 100, bitspersample=bits, pixelformat="yuv444")
    else:
        content = imagecodecs.jpeg2k_encode(stored, 0, bitspersample=bits, codecformat=name[2:])
    (tmp_path / name).write_bytes(content)
    assert_allclose(read_image(tmp_path / name), stored * (65535 / (2**bits - 1)), atol=0.51)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("kind", ["assocalpha", "unassalpha"])
def test_both_kinds_of_alpha_show_white(tmp_path, dtype, kind):
    white = 1 if dtype == "float32" else np.iinfo(dtype).max
    alpha = np.ones((12, 20, 1))
    alpha[:2], alpha[2:4] = 0, 1 / 3
    stored = np.dstack([RGB / 255 * (alpha if kind == "assocalpha" else 1), alpha]) * white
    tifffile.imwrite(tmp_path / "a.tif", stored.astype(dtype), photometric=2, extrasamples=[kind])
    expected = RGB / 255 * alpha + 1 - alpha
    assert_allclose(read_image(tmp_path / "a.tif") / white, expected, atol=0.01)


@pytest.mark.parametrize(("usual", "odd", "bands"), [(99, 255, 4), (99, 0, 4), (255, 99, 3)])
def test_the_other_files_and_then_the_model_settle_what_is_alpha(tmp_path, usual, odd, bands):
    paths = [tmp_path / f"{i}.tif" for i in range(3)]
    for path, last in zip(paths, (usual, usual, odd), strict=True):
        tifffile.imwrite(path, np.dstack([RGB, np.full_like(GREY, last)]), photometric="rgb")
    with open_backend("cpu", 2) as backend:
        files = survey(paths, "auto")
        assert files.shape == (3, 12, 20, bands)
        assert_array_equal(files.format.read(backend, paths[2:]), files[2:])


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "avif"])
def test_broken_exif_costs_nothing(tmp_path, suffix):
    exif = Image.Exif()
    exif[271] = "camera"
    Image.fromarray(RGB).save(clean := tmp_path / f"clean.{suffix}", exif=exif)
    header = exif.tobytes()[6:14]
    assert header in clean.read_bytes()
    (broken := tmp_path / f"a.{suffix}").write_bytes(
        with_valid_sums(clean.read_bytes().replace(header, b"nonsense"))
    )
    assert_array_equal(read_image(broken), read_image(clean))


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif"])
def test_lossy_formats_are_turned(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert_array_equal(read_image(path), ImageOps.exif_transpose(Image.open(path)))
    assert image_sizes([path]).tolist() == [[20, 12]]


def test_a_palettes_alpha_is_never_a_band(tmp_path):
    image = Image.fromarray(RGB).quantize(64).convert("PA")
    image.putalpha(85)
    image.save(tmp_path / "a.tif")
    assert_allclose(read_image(tmp_path / "a.tif"), RGB / 3 + 170, atol=0.5)


def test_large_metadata_costs_nothing(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("history", "x" * 3_000_000, zip=True)
    Image.fromarray(RGB).save(tmp_path / "a.png", icc_profile=bytes(3_000_000), pnginfo=text)
    assert_array_equal(read_image(tmp_path / "a.png"), RGB)


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("float32", np.nan, "nan"),
        ("float32", np.finfo("f4").min, "-3.40282e+38"),
        ("float64", np.finfo("f8").min, "-1.7976931348623157e+308"),
        ("int16", -9999, "-9999.0"),
        ("uint16", 65535, "65535"),
        ("uint8", 0, "0"),
    ],
)
def test_declared_gaps_are_filled_without_an_edge(tmp_path, dtype, value, text):
    slope = (np.indices((33, 41, 2)).sum(axis=0) * 2 + 20).astype(dtype)
    known = np.ones(slope.shape, bool)
    known[:, :9, 0] = known[10:20, 20:30] = False
    stored = np.where(known, slope, np.array(value, dtype))
    options = {"planarconfig": "contig", "extratags": [(42113, "s", 0, text)]}
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", **options)
    pixels = read_image(tmp_path / "a.tif")
    assert_array_equal(pixels[known], slope[known], strict=True)
    assert max(abs(np.diff(pixels.astype(float), axis=axis)).max() for axis in (0, 1)) <= 6


LOWEST_IS_NO_DATA = [(42113, "s", 0, "-3.4028234663852886e+38")]


def test_omitted_tiles_are_gaps(tmp_path):
    tiles = iter([np.full((16, 16), 5, np.float32), None])
    options = {"shape": (16, 32), "dtype": "f4", "tile": (16, 16), "extratags": LOWEST_IS_NO_DATA}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **options)
    assert_allclose(read_image(tmp_path / "a.tif"), 5, rtol=1e-5)


def test_a_declared_gap_logs_nothing(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(tifffile.logger(), "disabled", False)  # The command turns it off.
    page = (np.float32(GREY), {"extratags": LOWEST_IS_NO_DATA})
    paths = [write_pages(tmp_path / "a.tif", page, page)] * 50
    image_sizes(paths)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_image, paths))
    assert (caplog.records, tifffile.logger().filters) == ([], [])


@pytest.mark.parametrize("shape", [(12, 20, 3), (12, 20, 1), (12, 20, 7)])
def test_one_image_is_not_a_batch(shape):
    with pytest.raises(ValueError, match=r"one image.*X\[None\]"):
        ImageFormat(shape, "8-bit").conform(np.zeros((30, 40, shape[2], 1), np.uint8))


def test_batches_of_grey_or_narrow_images_conform():
    grey = np.stack([GREY, GREY])[..., None]
    assert ImageFormat((6, 10, 3), "8-bit").conform(grey).shape == (2, 6, 10, 3)
    assert ImageFormat((12, 3, 1), "8-bit").conform(grey[:, :, :3]).shape == (2, 12, 3, 1)
    with pytest.raises(ValueError, match="channels-first"):
        ImageFormat((12, 20, 3), "8-bit").conform(np.moveaxis(RGB, 2, 0)[None])


@pytest.mark.parametrize("size", [(12, 20), (6, 10)])
@pytest.mark.parametrize("factor", [1, 16])
def test_few_bits_in_a_wide_type_are_refused_in_any_company(size, factor):
    known, shallow = ImageFormat((*size, 3), "8-bit"), RGB * np.uint16(factor)
    for batch in ([shallow], [words(RGB), shallow]):
        with pytest.raises(ValueError, match=rf"X\[{len(batch) - 1}\].*one depth"):
            known.conform(np.stack(batch))
    dark = RGB[None] // 85
    assert_array_equal(known.conform(words(dark)), known.conform(dark))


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


def tree(root, folders):
    """Put one image's name in each of some folders, which commas separate."""
    for folder in folders.split(","):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "0.png").touch()
    return root


@pytest.mark.parametrize(
    ("train", "test", "unused"),
    [
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred"),
        ("Training set", "Test set", "Validation set/a,Validation set/b"),
        ("train2017", "val2017", "test2017"),
        ("TrainingData", "eval", "samples"),
        ("trainset", "valid", "test/unknown"),
        ("train", "test_public", "train_extra/a"),
        ("train", None, "test"),
        ("train", None, "unlabeled"),
    ],
)
def test_splits_are_never_classes(tmp_path, train, test, unused):
    tree(tmp_path, ",".join(f"{part}/{name}" for part in (train, test) if part for name in "ab"))
    (tree(tmp_path, unused) / "labels.csv").touch()
    data = load_image_folder(tmp_path)
    assert data.data.tolist() == [str(tmp_path / train / name / "0.png") for name in "ab"]
    left = [f"{folder}/0.png" for folder in unused.split(",")] + ["labels.csv"]
    assert data.ignored == sorted(str(tmp_path / name) for name in left)
    assert has_test_classes(tmp_path) == bool(test)
    if test:
        assert load_image_folder(tmp_path, subset="test").data[0].startswith(str(tmp_path / test))


@pytest.mark.parametrize("folders", ["train2017,val2017", "train,val,test", "val/a,test/a,test/b"])
def test_splits_without_training_classes_are_refused(tmp_path, folders):
    with pytest.raises(DataError, match=r"two or more classes|none for training"):
        load_image_folder(tree(tmp_path, folders))


@pytest.mark.parametrize(
    "folders",
    [
        "car,train",
        "car/x,train/x,train/y",
        "car,test,train",
        "bullet_train/x,freight_train/x",
        "car/x,test tube/x,train station/x",
        "contest,strain,valley",
    ],
)
def test_classes_may_be_named_like_splits(tmp_path, folders):
    expected = sorted({folder.split("/")[0] for folder in folders.split(",")})
    assert load_image_folder(tree(tmp_path, folders)).target_names == expected


def test_groups_are_the_first_sub_folders(tmp_path):
    data = load_image_folder(tree(tmp_path, "a,a/x,a/x/deep,b/x"))
    assert data.groups.tolist() == ["", "a/x", "a/x", "b/x"]


def test_links_file_no_image_twice(tmp_path):
    root = tree(tmp_path / "data", "train/a/x,train/b,test/a,raw,../outside")
    links = {"a/root": "", "a/part": "train", "a/x/far": "..", "a/b": "train/b", "c": "raw"}
    for link, target in links.items():
        (root / "train" / link).symlink_to(root / target)
    data = load_image_folder(root)
    assert data.data.tolist() == [str(root / f"train/{name}/0.png") for name in ("a/x", "b", "c")]
    assert (data.ignored, len(find_images(root))) == ([], 4)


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
