"""The self-contained page that ``run`` and ``fit`` write."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from learnpool import plotting
from learnpool._utils.files import replacing
from learnpool.backends import Array
from learnpool.estimators.image_classifier import ImageClassifier
from learnpool.evaluation.evidence import evidence_map
from learnpool.plotting.common import drawable, picture

_N_EXAMPLES = 6
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em;
  color: #222; background: #fff; overflow-wrap: anywhere }
h2 { margin: 1.6em 0 0 } p { color: #555; margin-top: 0.2em } img { max-width: 100% }
table { border-collapse: collapse } td, th { padding: 0.15em 0.8em; text-align: right }
td:first-child, th:first-child { text-align: left } tr { border-bottom: 1px solid #ddd }
"""


@dataclass(frozen=True)
class Outcome:
    """A model, and how it scored images that it was not fitted on.

    ``truth`` indexes the model's classes, and ``names`` are theirs.
    """

    title: str
    summary: str
    model: ImageClassifier
    accuracies: Mapping[str, float]
    images: Any
    truth: Array
    scores: Array
    names: Sequence[str]

    def by_class(self) -> list[tuple[str, ...]]:
        """Return a header, and each class's precision, recall and number of images."""
        predicted, n = self.scores.argmax(axis=1), len(self.names)
        hits = np.bincount(self.truth[predicted == self.truth], minlength=n)
        claimed, present = (np.bincount(a, minlength=n) for a in (predicted, self.truth))

        def share(part: int, whole: int) -> str:
            return f"{part / whole:.1%}" if whole else "-"

        columns = zip(self.names, hits, claimed, present, strict=True)
        rows = [(name, share(h, c), share(h, p), f"{p:,}") for name, h, c, p in columns]
        return [("Class", "Precision", "Recall", "Images"), *rows]


def rendered(figure: Any, kind: str = "png") -> bytes:
    """Return a figure as a file's content, and close it."""
    import matplotlib.pyplot as plt

    file = io.BytesIO()
    with warnings.catch_warnings():
        # The page's table names each class in the browser's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=kind, dpi=100)
    plt.close(figure)
    return file.getvalue()


def _evidence(outcome: Outcome) -> Any:
    import matplotlib.pyplot as plt

    _, examples = np.unique(outcome.truth, return_index=True)
    figure, axes = plt.subplots(1, _N_EXAMPLES, figsize=(11, 2.3), layout="constrained")
    for ax in axes:
        ax.set_axis_off()
    for ax, index in zip(axes, examples, strict=False):
        model, image, true = outcome.model, outcome.images[index], outcome.truth[index]
        evidence = evidence_map(model, image, model.classes_[true])
        plotting.EvidenceDisplay(picture(image), evidence._replace(label=outcome.names[true])).plot(
            ax
        )
    return figure


def _figures(outcome: Outcome) -> Iterator[tuple[str, str, Any]]:
    model, names = outcome.model, np.array(outcome.names, dtype=object)
    truth, probabilities = names[outcome.truth], softmax(outcome.scores, axis=1)
    yield (
        "Accuracy",
        "The model, and fixed regions on the same codes.",
        plotting.AccuracyDisplay(outcome.accuracies).plot().figure_,
    )
    if model.classifier_.n_iter_:
        yield (
            "Learning curves",
            "The loss in each pass, before the final classifier is fitted.",
            plotting.LossCurveDisplay.from_estimator(model).figure_,
        )
    yield (
        "Confusion matrix",
        "What the images of each class were taken for.",
        plotting.ConfusionDisplay.from_predictions(truth, names[probabilities.argmax(1)]).figure_,
    )
    if drawable(model.encoder_).channel_pictures() is not None:
        yield (
            "Dictionary",
            "The patterns that every patch is compared with.",
            plotting.DictionaryDisplay.from_estimator(model).figure_,
        )
    yield (
        "Pooling maps",
        "The maps that all channels share, and the channels that the classifier weighs most.",
        plotting.PoolingMapDisplay.from_estimator(model).figure_,
    )
    yield (
        "Evidence",
        "Red positions speak for the image's true class, and blue ones against it.",
        _evidence(outcome),
    )
    mistakes = plotting.MistakesDisplay.from_probabilities
    yield (
        "Most confident mistakes",
        "The true class, and then the prediction with its probability.",
        mistakes(outcome.images, truth, probabilities, names).figure_,
    )


def write_report(outcome: Outcome, path: Path) -> dict[str, bytes]:
    """Write the page, and return its pictures by their headings."""
    title, pictures = escape(outcome.title), {}
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style><h1>{title}</h1><p>{escape(outcome.summary)}</p>",
    ]
    for heading, caption, figure in _figures(outcome):
        pictures[heading] = rendered(figure)
        source = "data:image/png;base64," + base64.b64encode(pictures[heading]).decode()
        parts.append(f'<h2>{heading}</h2><p>{caption}</p><img alt="{heading}" src="{source}">')
    parts.append("<h2>By class</h2><table>")
    for index, row in enumerate(outcome.by_class()):
        tag = "td" if index else "th"
        parts.append("<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>")
    with replacing(path) as file:
        file.write("\n".join([*parts, "</table></html>\n"]).encode(errors="replace"))
    return pictures
