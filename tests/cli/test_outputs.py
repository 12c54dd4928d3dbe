"""Claims on a command's files, and text for a terminal."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_image_files import stripes

from learnpool import ImageClassifier
from learnpool.cli import main
from learnpool.cli.outputs import RUN_FILES, model_files, printable, run_folder
from learnpool.cli.predict import predict_files
from learnpool.cli.rows import Decision
from learnpool.datasets import load_image_folder


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(paths, text):
    """Write a stand-in for a model, and the files that describe it."""
    with paths[0].open("wb") as file:
        np.savez(file, learnpool=text)
    for path in paths[1:]:
        path.write_text(text)


def fit(out, text, overwrite=True):
    with model_files(Path(out), overwrite) as drafts:
        write(drafts, text)


def run(out, text, overwrite=True):
    with run_folder(Path(out), overwrite, "") as (_, drafts):
        write([drafts / name for name in RUN_FILES], text)


def contents():
    return {
        p.name: str(np.load(p)["learnpool"]) if p.suffix in (".npz", ".model") else p.read_text()
        for p in Path().iterdir()
    }


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("out", ["model.npz", "model.model", "sub/../model.npz"])
def test_a_claim_keeps_other_runs_out(out, overwrite):
    Path("sub").mkdir()
    with model_files(Path("model.npz"), overwrite) as drafts:
        for command, place in ((fit, out), (run, "."), (fit, out)):
            with pytest.raises(FileExistsError, match="Another run"):
                command(place, "second", overwrite)
        write(drafts, "first")
    Path("sub").rmdir()
    assert contents() == dict.fromkeys(["model.npz", "model.html", "model.held-out.csv"], "first")


def test_a_killed_run_leaves_no_claim():
    code = (
        "from pathlib import Path; from learnpool.cli.outputs import run_folder\n"
        "with run_folder(Path(), False, '') as (_, drafts):\n"
        "    (drafts / 'model.npz').touch(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(FileExistsError, match="Another run"):
            run(".", "early")
        other.kill()
    run(".", "late", overwrite=False)
    assert contents() == dict.fromkeys(RUN_FILES, "late")


def test_a_failure_keeps_the_old_pair():
    def fail():
        with model_files(Path("a.npz"), overwrite=True) as drafts:
            write(drafts[:1], "new")
            raise KeyboardInterrupt

    fit("a.npz", "old")
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert contents() == dict.fromkeys(["a.npz", "a.html", "a.held-out.csv"], "old")


@pytest.mark.parametrize("name", RUN_FILES)
def test_ctrl_c_while_publishing_mixes_no_runs(monkeypatch, name):
    def interrupted(draft, target, replace=Path.replace):
        if target.name == name:
            raise KeyboardInterrupt
        return replace(draft, target)

    run(".", "old")
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(".", "new")
    assert set(contents().values()) == {contents()["model.npz"]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((fit, "a.npz"), (fit, "a.model")),
        ((fit, "model.npz"), (run, ".")),
        ((fit, "report.npz"), (run, ".")),
        ((run, "."), (fit, "model.npz")),
        ((run, "."), (fit, "report.npz")),
    ],
)
def test_overwrite_parts_no_model_from_its_report(first, second):
    first[0](first[1], "old")
    before = contents()
    with pytest.raises(FileExistsError, match="would not describe"):
        second[0](second[1], "new")
    assert contents() == before


def test_overwrite_keeps_links_modes_and_bystanders():
    fit("real.npz", "old")
    Path("real.npz").chmod(0o600)
    Path("a.npz").symlink_to("real.npz")
    Path("a.csv").write_text("mine")
    fit("a.npz", "new")
    assert (contents()["real.npz"], contents()["a.csv"]) == ("new", "mine")
    assert Path("real.npz").stat().st_mode & 0o777 == 0o600


def test_printable():
    assert printable("é 猫\x1b[2J\n\x7f\x9b\u202e\u2066\udc9b") == (
        r"é 猫\x1b[2J\n\x7f\x9b\u202e\u2066\udc9b"
    )


def test_an_error_is_printable(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["learnpool", "fit", "no\x1b[2Jwhere"])
    with pytest.raises(SystemExit, match=r"no folder or table no\\x1b\[2Jwhere"):
        main()


def test_predict_spells_out_controls_on_a_terminal_only(monkeypatch):
    paths, y = load_image_folder(stripes(Path("data"), ("a\x1b", "b"), 3), return_X_y=True)
    model = ImageClassifier(image_size=12).fit(paths, np.array(["a\x1b", "b"])[y])
    for terminal, name in ((True, r"a\x1b"), (False, "a\x1b")):
        monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO()))
        stream.isatty = lambda terminal=terminal: terminal
        predict_files(Decision(model), [Path(paths[0])], None, overwrite=False)
        stream.seek(0)
        assert f"data/{name}/0.png,{name}," in stream.read()
