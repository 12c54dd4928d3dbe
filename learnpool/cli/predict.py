"""``learnpool predict`` and ``learnpool plot``: using a saved model."""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from learnpool._utils.files import replacing
from learnpool.cli.outputs import printable
from learnpool.datasets.folders import find_images
from learnpool.errors import DataError
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.io.model_files import load


def _as_text(value: Any) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = printable(str(value)) if sys.stdout.isatty() else str(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def predict_files(model_path: Path, paths: Sequence[Path], device: str) -> None:
    """Write a CSV row for each image to standard output, once all have been read."""
    model = load(model_path)
    if not isinstance(model, ImageClassifier):
        raise ValueError(
            f"{model_path} holds a {type(model).__name__}, which classifies no images."
        )
    files = []
    for path in paths:
        if not (found := find_images(path) if path.is_dir() else [path]):
            raise DataError(f"{path} holds no images.")
        files += found
    probabilities = model.set_params(device=device, verbose=0).predict_proba(files)
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    # The writer would leave a lone carriage return bare, and it would end the row.
    quoting = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(["path", "label", "probability"])
    for file, shares in zip(files, probabilities, strict=True):
        row = [_as_text(file), _as_text(model.classes_[shares.argmax()]), f"{shares.max():.4f}"]
        (quoting if "\r" in "".join(row) else writer).writerow(row)


def plot_maps(model_path: Path, out: Path) -> None:
    """Draw a model's pooling maps, in the format of ``out``'s extension."""
    from learnpool.cli.report import rendered
    from learnpool.plotting import PoolingMapDisplay

    figure = PoolingMapDisplay.from_estimator(load(model_path)).figure_
    content = rendered(figure, out.suffix[1:].lower() or "png")
    with replacing(out) as file:
        file.write(content)
