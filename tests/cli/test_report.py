import re
from html import escape

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from learnpool import ImageClassifier, ImageRegressor, PatchEncoder, estimate
from learnpool.cli.report import Outcome, write_report

NAME = "<i>$^^$"
DECISIONS = ["Precision and recall", "Thresholds for a recall of 99.5%", "Reliability"]
PICTURES = [
    *("Worst mistakes", "Where the evidence is pooled", "Evidence", "What training changed"),
    *("Pooling maps", "Dictionary"),
]


def page_of(kind, X, y, folder):
    model = kind(PatchEncoder(8, patch_size=3), random_state=0)
    found = estimate(model, X, y, n_folds=2)
    measure, score = next(iter(found.scores.items()))
    scored = ({"The model": score}, measure, X[found.images], found.judged, 0.995)
    before = plt.get_fignums()
    write_report(Outcome(NAME, NAME, found.model, *scored), folder / "report.html")
    assert plt.get_fignums() == before
    return (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("target", "headings"),
    [
        ("classes", ["Balanced accuracy", "Scores", "Confusion matrix", *DECISIONS]),
        ("tags", ["Mean average precision", "Scores", *DECISIONS]),
        ("numbers", ["R²", "Scores", "Predicted against true"]),
    ],
)
def test_each_target_has_its_sections_and_a_wrong_label_its_path(target, headings, tmp_path):
    rng, marks = np.random.default_rng(0), np.arange(40)[:, None] // [1, 2] % 2
    paths = np.array([str(tmp_path / f"a&b {i}.png") for i in range(40)], object)
    for path, (top, bottom) in zip(paths, marks, strict=True):
        image = rng.integers(0, 60, (12, 30), np.uint8)
        image[2] += np.uint8(150 * top)
        image[6:, ::3] += np.uint8(150 * bottom)
        Image.fromarray(image).save(path)
    marks[7, 0] = 0
    y = pd.DataFrame(marks, columns=[NAME, "other"])
    y = np.where(marks[:, 0], NAME, "other") if target == "classes" else y
    page = page_of(ImageRegressor if target == "numbers" else ImageClassifier, paths, y, tmp_path)
    assert re.findall("<h2>(.*?)</h2>", page)[: len(headings + PICTURES)] == headings + PICTURES
    assert re.search(r"<th>Mistake</th></tr>\n<tr><td>(.*?)</td>", page)[1] == escape(paths[7])
    assert (f"<td>{escape(NAME)}</td>" in page, "<i>" in page) == (True, False)
    assert ("--positive" in page) == (target != "numbers")


def test_many_classes_are_all_listed_and_the_first_are_drawn(tmp_path):
    X = np.random.default_rng(0).random((120, 9, 9))
    page = page_of(ImageClassifier, X, np.arange(120) % 30, tmp_path)
    assert page.count("first 12 of 30") == page.count("Show all 30 rows") == 2
    assert page.count("<tr><td>29</td>") == 2
    assert "whole paths" not in page
