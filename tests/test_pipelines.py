import importlib
from pathlib import Path

import pytest


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "pipelines")
    return importlib.import_module("study")


def test_every_script_writes_its_section_and_resumes(study, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sys.argv", ["script", "--quick", "--out", str(tmp_path), "--work", str(tmp_path)]
    )

    def run(sections):
        for section in sections:
            study.main(section, importlib.import_module(section).build)
        return (tmp_path / "results.md").read_text(encoding="utf-8")

    page = run(study.SECTIONS)
    assert page.count("\n## ") == len(study.SECTIONS)
    assert all(text in page for text in ("Quick mode", "(80.02)", "(73.96)", "(52.86)", "±"))
    assert {path.name for path in tmp_path.glob("figures/*")} == {
        "dictionary_size.png",
        "penalties.png",
        "pooling_functions.png",
    }
    monkeypatch.delattr(study, "compare_classifiers")
    assert run(reversed(study.SECTIONS)) == page


def test_other_settings_or_data_run_again(study, tmp_path):
    quick = study.Study(tmp_path, tmp_path, quick=True)
    for data, alpha, seed in [
        ("cifar10", 1, 0),
        ("cifar10", 1, 0),
        ("cifar10", 2, 0),
        ("cifar10", 1, 1),
        ("cifar100", 1, 0),
    ]:
        quick.run(data, quick.encoder(16), {"soft": study.fixed("soft", alpha=alpha)}, seed)
    assert len(list(tmp_path.glob("records/*.json"))) == 4
