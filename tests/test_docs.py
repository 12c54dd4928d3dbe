import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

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
