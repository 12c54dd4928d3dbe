import csv
import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from test_datasets import cifar10_files, cifar100_files, unpack
from test_image_files import stripes
from test_object_bank import write_detectors

from learnpool import (
    ImageClassifier,
    LearnedPoolingClassifier,
    PatchEncoder,
    compare_classifiers,
    load,
    random_splits,
)
from learnpool.cli import experiments, main
from learnpool.cli.baselines import fixed_baselines

ROOT = Path(__file__).parents[2]


@pytest.fixture
def learnpool(tmp_path, monkeypatch):
    """Run the command in an empty folder, and return its exit status or its last words."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["learnpool", *args])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


def test_run_digits(learnpool, capsys, digits):
    assert learnpool("run", "digits", "--seed", "3") == 0
    folder = Path("runs/digits-1")
    metrics, output = json.loads((folder / "metrics.json").read_text()), capsys.readouterr()
    assert metrics["accuracy"] > 0.98 > metrics["baselines"]["Whole image"]
    assert metrics["seconds"].keys() >= {"dictionary", "encoding", "regions", "classifier", "total"}
    assert (metrics["settings"]["seed"], metrics["settings"]["encoder"]["patch_size"]) == (3, 3)
    assert metrics["peak_memory_bytes"] > 1e8
    assert "numba" in metrics["versions"]
    assert f"{metrics['accuracy']:.2%}" in output.out
    assert "encoding" in output.err
    assert (folder / "maps.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "report.html").read_text().count('src="data:image/png') == 11
    assert load(folder / "model.npz").score(*digits[2:]) > 0.98


@pytest.mark.parametrize(
    ("name", "files"), [("cifar10", cifar10_files), ("cifar100", cifar100_files)]
)
def test_run_cifar_picks_a_new_folder(learnpool, tmp_path, name, files):
    data = unpack(tmp_path, *files(binary=True))
    Path(f"runs/{name}-1").mkdir(parents=True)
    assert (
        learnpool("run", name, "--data", str(data), "--n-components", "50", "--preset", "paper")
        == 0
    )
    classifier = load(f"runs/{name}-2/model.npz").classifier_
    assert (classifier.pooling_weights_.shape, classifier.channel_batch_size) == ((4, 9, 9, 50), 40)


def test_existing_results_need_overwrite(learnpool):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    assert "--overwrite" in learnpool("run", "digits", "--out", "out")
    assert "is a file" in learnpool("run", "digits", "--out", "out/notes.txt", "--overwrite")
    assert "Not a directory" in learnpool("run", "digits", "--out", "out/notes.txt/below")
    assert learnpool("run", "digits", "--out", "out", "--overwrite", "--n-components", "4") == 0
    assert Path("out/notes.txt").read_text() == "mine"


def test_a_mistake_gets_one_line_and_leaves_nothing(learnpool):
    message = learnpool("run", "digits", "--memory-budget", "plenty", "--out", "out")
    assert message.startswith("learnpool: error: memory_budget")
    assert "\n" not in message
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "args",
    [
        ["run", "mnist"],
        ["run"],
        ["run", "digits", "--seed", "-1"],
        ["run", "uiuc-sports", "--data", "."],
        ["fit", "nowhere"],
        ["fit", ".", "--size", "0x3"],
        ["fit", ".", "--out", "no/folder/model.npz"],
        ["predict", "missing.npz", "a.png"],
        ["plot", __file__],
    ],
)
def test_every_mistake_gets_one_line(learnpool, args):
    message = learnpool(*args)
    assert (message.startswith("learnpool: error: "), message.count("\n")) == (True, 0)
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_fit_predict_and_plot(learnpool, capsys):
    names = ("=1+1, [bold] $x^$", "<b>é")
    stripes(Path("data"), names)
    assert (
        learnpool("fit", "data", "--out", "my.npz", "--size", "24", "--class-weight", "balanced")
        == 0
    )
    output, page = capsys.readouterr(), Path("my.html").read_text(encoding="utf-8")
    assert "Balanced accuracy 100.0% (" in output.out
    assert all(name in output.out for name in names)
    assert "shrinking 16 of 16" in output.err
    assert ("&lt;b&gt;é" in page, "<b>" in page, "http" in page.replace("base64", "")[:900]) == (
        True,
        False,
        False,
    )
    assert "--overwrite" in learnpool("fit", "data", "--out", "my.npz")
    shutil.copy(f"data/{names[0]}/0.png", "@one.png")
    assert learnpool("predict", "my.npz", "@one.png", f"data/{names[1]}") == 0
    header, first, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert (header, first[:2]) == (["path", "label", "probability"], ["'@one.png", f"'{names[0]}"])
    assert [row[1] for row in rows] == 8 * [names[1]]
    assert learnpool("plot", "my.npz", "--out", "maps.svg") == 0
    assert "<svg" in Path("maps.svg").read_text()
    Path(f"data/{names[1]}/broken.JPG").write_text("<html>")
    assert "broken.JPG" in learnpool("predict", "my.npz", "data")
    assert "broken.JPG" in learnpool("fit", "data", "--out", "my.npz", "--overwrite")
    assert load("my.npz").image_shape_ == (20, 24, 1)


def test_a_test_folder_is_only_scored(learnpool, capsys):
    stripes(Path("data/train"))
    stripes(Path("data/test"), ("upright", "flat"), 3)
    for path in Path("data/test").glob("*/*"):  # Otherwise they are copies of training images.
        Image.open(path).crop((1, 1, 38, 29)).save(path)
    assert learnpool("fit", "data") == 0
    assert "accuracy 0.0% (0.0 to 45.9), on 6 test" in capsys.readouterr().out
    assert load("model.npz").classes_.tolist() == ["flat", "upright"]


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_the_sports_protocol_names_its_data(learnpool, capsys, monkeypatch, preset):
    stripes(Path("mine"), n=5)
    write_detectors(Path("bank"))
    assert "70 training and 60 test" in learnpool("run", "uiuc-sports", "--data", "mine")
    monkeypatch.setattr(
        experiments, "random_splits", partial(random_splits, n_splits=2, n_train=3, n_test=2)
    )
    options = ["--detectors", "bank"] if preset == "paper" else ["--n-components", "8"]
    assert (
        learnpool(
            "run", "uiuc-sports", "--data", "mine", "--preset", preset, "--out", "out", *options
        )
        == 0
    )
    output, metrics = capsys.readouterr().out, json.loads(Path("out/metrics.json").read_text())
    assert all(text in output for text in ("mine (not UIUC Sports)", "pyramid", "+/-"))
    assert metrics["splits"]["Learned regions"] == [1, 1]
    assert load("out/model.npz").predict(["mine/upright/0.png"]) == ["upright"]


def test_splits_follow_the_protocol():
    y = np.repeat([0, 1], [130, 200])
    (train, test), other, *rest = random_splits(y)
    assert (np.bincount(y[train]).tolist(), np.bincount(y[test]).tolist()) == ([70, 70], [60, 60])
    assert (len(rest), set(train) & set(test)) == (8, set())
    assert set(other[0]) != set(train)


def test_help_needs_no_heavy_import():
    code = "import sys, learnpool.cli; print({'numpy', 'numba', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "learnpool", source / "learnpool", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True
    )
    site = tmp_path / "site"
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    assert (site / "learnpool/backends/cuda/common.cu").exists()
    subprocess.run([sys.executable, "-m", "learnpool", "run", "digits"], cwd=site, check=True)
    assert (site / "runs/digits-1/maps.png").exists()
    assert list(site.glob("learnpool/backends/cpu/__pycache__/*.nbi")), "Its own kernels ran."


def smooth_pictures(n):
    noise = np.random.default_rng(0).normal(size=(n, 36, 36, 3))
    return (128 + 300 * gaussian_filter(noise, (0, 1.5, 1.5, 0))).clip(0, 255).astype(np.uint8)


def write(image, name, size=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).resize(size or image.shape[1::-1]).save(name)


def balanced_accuracy(text):
    return float(re.search(r"Balanced accuracy ([\d.]+)", text)[1])


def test_copies_do_not_flatter_meaningless_labels(learnpool, capsys):
    for i, image in enumerate(smooth_pictures(80)):
        for name, size in ((f"{i}.png", None), (f"copy{i}.jpg", None), (f"{i}.webp", (72, 72))):
            write(image, f"data/{i % 2}/{name}", size)
    write(image, "data/0/stray.png")
    assert learnpool("fit", "data", "--folds", "2") == 0
    output = capsys.readouterr()
    assert balanced_accuracy(output.out) < 80
    assert re.search(r"conflicting labels: data/0/stray.png \(0\) and data/1/", output.err)


def test_sub_folders_are_groups(learnpool, capsys):
    for i, image in enumerate(smooth_pictures(60)):
        for shift in range(4):
            write(
                image[shift : shift + 32, 3 - shift : 35 - shift], f"data/{i % 2}/s{i}/{shift}.png"
            )
    assert learnpool("fit", "data", "--folds", "2") == 0
    output = capsys.readouterr()
    assert balanced_accuracy(output.out) < 80
    assert "taking 60 sub-folders as groups" in output.err


def test_a_test_folder_loses_its_copies_and_names_its_missing_classes(learnpool, capsys):
    for i, image in enumerate(smooth_pictures(20)):
        write(image, f"data/train/{'abc'[i % 3]}/{i}.png" if i > 4 else f"data/test/a/{i}.png")
    write(image, "data/test/b/copy.jpg")
    assert learnpool("fit", "data") == 0
    output = capsys.readouterr()
    assert "on 5 test images" in output.out
    assert re.search("leave out 2 of the 3 classes.*: b, c", output.out)
    assert "leaving out 1 test image" in output.err


def test_baselines_differ_in_the_regions_alone(digits):
    mixed = {"n_mixed_channels": 8, "max_iter": 2}
    model = ImageClassifier(PatchEncoder(4, patch_size=3, prepool=1))
    classifiers = {"learned": LearnedPoolingClassifier(**mixed)} | fixed_baselines("whole")
    results = compare_classifiers(model, classifiers, digits[:2], digits[2:])
    learned, fixed = (result.model.classifier_.get_params() for result in results.values())
    differing = {key for key in learned if learned[key] != fixed[key]}
    assert differing == {"init_regions", "freeze_regions", "calibrate"}
