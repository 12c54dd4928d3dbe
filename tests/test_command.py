import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from test_datasets import cifar10_files, cifar100_files, unpack

from learnpool import load
from learnpool.cli import main

ROOT = Path(__file__).parents[1]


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
    assert (site / "learnpool/backends/kernels.cu").exists()
    subprocess.run([sys.executable, "-m", "learnpool", "run", "digits"], cwd=site, check=True)
    assert (site / "runs/digits-1/maps.png").exists()
    assert list(site.glob("learnpool/backends/__pycache__/*.nbi")), "The wheel's kernels were used."
