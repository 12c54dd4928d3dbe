import re
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from test_image_files import stripes
from test_networks import published

import learnpool
from learnpool import datasets
from learnpool.cli import app

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "CHANGELOG.md", "docs/*.md", "data/README.md", "pipelines/*.md")
    for path in ROOT.glob(pattern)
)


def blocks_of(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    return "".join(blocks)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/method.md"])
def test_the_examples_run(page, digits, tmp_path, monkeypatch):
    images = np.kron(digits[0][:100], np.ones((2, 2)))[..., None].repeat(3, axis=3)
    monkeypatch.setattr(datasets, "fetch_cifar10", lambda **_: (images, digits[1][:100]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", types.ModuleType("example"))
    exec(blocks_of(page, "python"), vars(sys.modules["example"]))
    plt.close("all")


def write_cell(path, crack, spot, wear, rng):
    image = rng.normal(60 + 60 * wear, 8, (12, 12))
    image[3] += 80 * crack
    image[7:, 8] += 80 * spot
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(path)


def write_table(start, n=40):
    """Continue the page's table, and draw its images and two new ones, of which one is cracked."""
    rng, lines = np.random.default_rng(0), start.splitlines()
    for i in range(len(lines) - 1, n):
        label = ("good", "defect")[i % 2]
        lines.append(f"cells/{i}.png,{label},P{i // 4},{i % 2},{i // 2 % 2},{rng.random():.2f}")
    Path("labels.csv").write_text("\n".join(lines))
    for row in pd.read_csv("labels.csv").itertuples():
        write_cell(row.path, row.crack, row.spot, row.wear, rng)
    for i in range(2):
        write_cell(f"new/{i}.png", i, 0, 0.2 + 0.6 * i, rng)


def test_the_photographs_page_runs(tmp_path, monkeypatch, capsys):
    page = "docs/photographs.md"
    monkeypatch.chdir(tmp_path)
    write_table(blocks_of(page, "csv"))
    stripes(tmp_path / "photos", n=10)
    name, _ = published(tmp_path / "weights", "test_resnet")
    commands, program = (
        blocks_of(page, language).replace("resnet18.a1_in1k", name) for language in ("sh", "python")
    )
    for line in commands.splitlines():
        command, _, out = line.partition(" > ")
        assert not app(shlex.split(command)[1:], standalone_mode=False)
        Path(out or "printed").write_text(capsys.readouterr().out)
    decisions = pd.read_csv("decisions.csv")
    assert f"`{','.join(decisions)}`" in (ROOT / page).read_text("utf-8")
    assert decisions.label.tolist() == ["good", "defect"]
    assert len(list(Path("why").iterdir())) == 2
    assert pd.read_csv("wear.csv").wear.tolist() == pytest.approx([0.2, 0.8], abs=0.2)

    exec(program, names := {})
    plt.close("all")
    assert names["found"].scores["balanced accuracy"].value > 0.9
    assert names["alarms"].shape == (2,)
    assert not names["alarms"][0]
    shutil.rmtree("weights")
    assert learnpool.load("network.npz").score(names["paths"], names["y"]) > 0.9


def test_the_pytorch_page_runs(tmp_path, monkeypatch):
    page = "docs/pytorch.md"
    monkeypatch.chdir(tmp_path)
    stripes(tmp_path / "photos", n=10)
    paths, y = datasets.load_image_folder("photos", return_X_y=True, named=True)
    model = learnpool.ImageClassifier(image_size=(20, 24), aspect="keep", random_state=0)
    learnpool.save(model.set_params(encoder__n_components=8).fit(paths, y), "model.npz")
    Image.open(paths[0]).resize((45, 70)).save("new.png")
    assert not app(shlex.split(blocks_of(page, "sh"))[1:], standalone_mode=False)
    program, start, prediction = blocks_of(page, "python").partition("import json")
    exec(program, {})
    plt.close("all")
    absent = "import sys; sys.modules |= dict.fromkeys(['learnpool', 'torch', 'onnx', 'scipy'])\n"
    printed = subprocess.check_output(
        [sys.executable, "-c", absent + start + prediction], text=True
    )
    label, probability = printed.split()
    assert label == model.predict(["new.png"])[0]
    assert float(probability) == pytest.approx(model.predict_proba(["new.png"]).max(), abs=0.005)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", (ROOT / page).read_text("utf-8")):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_changelog_begins_with_this_version():
    assert f"\n## {learnpool.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")[:40]


def test_the_reference_names_everything():
    page = "".join((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("reference", "guide"))
    modules = (learnpool, learnpool.datasets, learnpool.plotting)
    assert [name for module in modules for name in module.__all__ if name not in page] == []
