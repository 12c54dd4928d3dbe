import re
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from test_image_files import stripes
from test_networks import published

import learnpool
from learnpool import datasets

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/method.md"])
def test_the_examples_run(page, digits, tmp_path, monkeypatch):
    images = np.kron(digits[0][:100], np.ones((2, 2)))[..., None].repeat(3, axis=3)
    monkeypatch.setattr(datasets, "fetch_cifar10", lambda **_: (images, digits[1][:100]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", types.ModuleType("example"))
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    exec("\n".join(blocks), vars(sys.modules["example"]))
    plt.close("all")


def test_the_photographs_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stripes(tmp_path / "photos", n=10)
    name, _ = published(tmp_path / "network", "test_resnet")
    page = (ROOT / "docs/photographs.md").read_text("utf-8").replace("resnet18.a1_in1k", name)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), found := {})
    assert found["model"].score(found["paths"], found["y"]) > 0.9


def test_the_reference_names_everything():
    page = "".join((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("reference", "guide"))
    modules = (learnpool, learnpool.datasets, learnpool.plotting)
    assert [name for module in modules for name in module.__all__ if name not in page] == []
