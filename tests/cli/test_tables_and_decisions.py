import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from test_command import learnpool  # noqa: F401

from learnpool import ImageRegressor, PatchEncoder, load, save
from learnpool.cli.rows import Decision

# ruff: noqa: F811


def write_cells(n=60):
    """Write a table of pictures, which have a bright row or column or both, of some strength."""
    rng = np.random.default_rng(0)
    Path("cells").mkdir()
    table = pd.DataFrame({"path": [f"cells/{i}.png" for i in range(n)], "batch": np.arange(n) // 6})
    table["crack"], table["=spot"] = np.arange(n) % 2, np.arange(n) // 2 % 2
    table["level"] = rng.random(n).round(2) - 1
    table["label"] = np.where(table.crack, "defect", "good")
    for path, _, crack, spot, level, _ in table.itertuples(index=False):
        image = rng.normal(140 + 60 * level, 8, (12, 12))
        image[3] += 80 * crack
        image[7:, 8] += 80 * spot
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(path)
    table.to_csv("labels.csv", index=False)
    return table


def printed(capsys):
    return pd.read_csv(io.StringIO(capsys.readouterr().out), keep_default_na=False)


def test_a_wrong_label_can_be_traced_and_a_threshold_applied(learnpool, capsys, monkeypatch):
    table = write_cells()
    table.loc[7, "label"] = "good"
    table.to_csv("labels.csv", index=False, sep=";", decimal=",")
    assert learnpool("fit", "labels.csv", "--group", "batch", "--folds", "3") == 0
    assert "60 held-out images in 3 folds" in capsys.readouterr().out
    held = pd.read_csv("model.held-out.csv")
    assert held[held.label != held["true label"]][["path", "row"]].to_numpy().tolist() == [
        ["cells/7.png", 9]
    ]
    assert held.groupby(table.batch).fold.nunique().max() == 1
    assert all(text in Path("model.html").read_text() for text in ("Reliability", "recall of 90%"))
    monkeypatch.setattr("learnpool.cli.predict._FILES_AT_A_TIME", 25)
    expected = load("model.npz").predict_proba(table.path)[:, 0]
    limit = np.quantile(expected, 0.8)
    options = ["--probabilities", "--positive", "defect", "--threshold", str(limit)]
    assert learnpool("predict", "model.npz", *table.path, *options) == 0
    rows = printed(capsys)
    assert_allclose(rows["p(defect)"], expected, rtol=1e-4)
    assert (rows.label == "defect").tolist() == (expected >= limit).tolist()
    again = ["predict", "model.npz", "cells/1.png", "cells/1.png", "--evidence", "why"]
    assert learnpool(*again) == 0
    assert sorted(path.name for path in Path("why").iterdir()) == ["1-1.png", "2-1.png"]
    assert "--overwrite" in learnpool(*again)
    capsys.readouterr()
    assert learnpool("predict", "model.npz", "cells/0.png", "--threshold", "1") == 0
    output = capsys.readouterr()
    assert ("applies to the class good" in output.err, ",defect," in output.out) == (True, True)
    assert "defect, good" in learnpool(*again[:3], "--threshold", "0.5", "--positive", "bad")


@pytest.mark.parametrize(
    ("most", "options", "shown"),
    [(60, [], True), (59, [], False), (59, ["--baselines"], True), (60, ["--no-baselines"], False)],
)
def test_baselines_are_left_out_for_many_images(learnpool, monkeypatch, most, options, shown):
    write_cells()
    outcomes = []
    monkeypatch.setattr("learnpool.cli.fit.MOST_IMAGES_TO_RETRAIN", most)
    monkeypatch.setattr(
        "learnpool.cli.fit.write_report", lambda o, p: (outcomes.append(o), p.touch())
    )
    assert learnpool("fit", "labels.csv", "--folds", "1", *options) == 0
    assert len(outcomes[0].ranks) == (3 if shown else 1)


def test_tags(learnpool, capsys):
    table = write_cells()
    assert learnpool("fit", "--folds", "1", "--target", "crack", "=spot", "labels.csv") == 0
    assert "Mean average precision 100.0%" in capsys.readouterr().out
    assert learnpool("predict", "model.npz", *table.path[:4], "--evidence", "why") == 0
    assert printed(capsys)[["crack", "'=spot"]].to_numpy().tolist() == [
        [0, 0],
        [1, 0],
        [0, 1],
        [1, 1],
    ]
    assert len(list(Path("why").iterdir())) == 4
    for options, expected in (((), [1, 1]), (("--positive", "=spot"), [0, 1])):
        assert learnpool("predict", "model.npz", "cells/0.png", "--threshold", "0", *options) == 0
        assert printed(capsys).iloc[0, 1:].tolist() == expected
    held = pd.read_csv("model.held-out.csv")
    assert held["predicted crack"].tolist() == table.crack[held.row - 2].tolist()


def test_an_unsure_image_of_many_classes_gets_no_label(digits, digits_model):
    probabilities = digits_model.predict_proba(digits[2][:40])
    limit = np.median(probabilities.max(axis=1))
    labels = [Decision(digits_model, threshold=limit).cells(p)[0] for p in probabilities]
    best = probabilities.argmax(axis=1).astype(str)
    assert labels == np.where(probabilities.max(axis=1) >= limit, best, "").tolist()
    sevens = Decision(digits_model, threshold=0, positive="7")
    assert {sevens.cells(p)[0] for p in probabilities} == {"7"}


def test_rows_are_printed_before_later_images_are_read(learnpool, capsys, monkeypatch):
    table = write_cells(8)
    encoder = PatchEncoder(4, patch_size=3, n_patches=500)
    save(ImageRegressor(encoder).fit(table.path, table.level), "model.npz")
    Path("cells/7.png").write_bytes(Path("cells/7.png").read_bytes()[:80])
    monkeypatch.setattr("learnpool.cli.predict._FILES_AT_A_TIME", 3)
    assert "7.png" in learnpool("predict", "model.npz", "cells")
    assert printed(capsys).path.tolist() == table.path[:6].tolist()


def test_numbers(learnpool, capsys):
    table = write_cells()
    assert "--regression" in learnpool("fit", "labels.csv", "--target", "level")
    options = ["--target", "level", "--regression", "--weight", "crack", "--folds", "2"]
    assert learnpool("fit", "labels.csv", *options) == 0
    assert "30 held-out" in capsys.readouterr().out
    assert "Predicted against true" in Path("model.html").read_text()
    assert_allclose(pd.read_csv("model.held-out.csv")["true level"], table.level[1::2])
    assert learnpool("predict", "model.npz", *table.path[1::2]) == 0
    assert_allclose(printed(capsys).level, table.level[1::2], atol=0.15)
    assert "numbers" in learnpool("predict", "model.npz", "cells", "--probabilities")


@pytest.mark.parametrize("content", [None, "no image"])
def test_a_bad_file_is_named_by_its_row_before_any_work(learnpool, capsys, content):
    write_cells(8)
    Path("cells/5.png").write_text(content) if content else Path("cells/5.png").unlink()
    assert "row 7" in learnpool("fit", "labels.csv")
    assert (capsys.readouterr().err, list(Path().glob("model*"))) == ("", [])
