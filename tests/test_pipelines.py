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
        "networks.png",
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


def test_so_far_runs_nothing_and_names_what_is_missing(study, tmp_path):
    targets = importlib.import_module("targets")
    so_far = study.Study(tmp_path, tmp_path, quick=True, so_far=True)
    assert targets.build(so_far).count("Not run: ") == 3
    assert "Not run: From scratch, learned" in importlib.import_module("tasks").build(so_far)
    assert not list(tmp_path.glob("records/*"))
    train, _ = targets.numbers(so_far, "elpv")
    so_far.remember(["elpv", "numbers", train[1]], lambda: [[0.25], [0.5], [0.75]])
    page = targets.build(so_far)
    assert "| `elpv`, level | 0.250 | 0.500 | 0.750 |" in page
    assert page.count("Not run: ") == 2


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_only_a_better_function_overturns_the_papers_conclusion(study):
    networks = importlib.import_module("networks")
    alike = dict.fromkeys(networks.FUNCTIONS, (0.125, 0.125))
    assert "holds: no function" in networks.conclusion(alike)
    assert "does not hold: `gated` beat" in networks.conclusion(alike | {"gated": (0.5, 0.51)})
