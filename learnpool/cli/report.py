"""The self-contained page that ``run`` and ``fit`` write."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from learnpool import plotting
from learnpool._utils.files import replacing
from learnpool.estimators.image_model import ImageModel
from learnpool.evaluation.evidence import evidence_maps
from learnpool.evaluation.metrics import Judged, JudgedClasses, JudgedLabels
from learnpool.plotting.common import PLAIN, drawable, picture, short
from learnpool.plotting.examples import evidence_panels

_N_EXAMPLES, _N_MISTAKES, _MOST_PANELS, _N_AVERAGED = 6, 18, 12, 96
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em;
  color: #222; background: #fff; overflow-wrap: anywhere }
h2 { margin: 1.6em 0 0 } p { color: #555; margin-top: 0.2em } img { max-width: 100% }
table { border-collapse: collapse } td, th { padding: 0.15em 0.8em; text-align: right }
td:first-child, th:first-child { text-align: left } tr { border-bottom: 1px solid #ddd }
"""


@dataclass(frozen=True)
class Outcome:
    """A model, and what was made of ``images`` that it was not fitted on.

    ``ranks`` holds the ``measure`` of the model and its baselines. ``recall`` is that for which
    thresholds are wanted.
    """

    title: str
    summary: str
    model: ImageModel
    ranks: Mapping[str, Any]
    measure: str
    images: Any
    judged: Judged
    recall: float = 0.9

    def _table(self, indices: Iterable[int], scores: Callable[[int], Any]) -> list[list[str]]:
        rows = [(self.judged.targets.names[i], scores(i)) for i in indices]
        cells = ([str(k), *("-" if v is None else str(v) for v in r.values())] for k, r in rows)
        return [["", *rows[0][1]], *cells] if rows else []

    def by_output(self) -> list[list[str]]:
        """Return a header, and the scores of each class, tag or number."""
        return self._table(range(len(self.judged.targets.names)), self.judged.of_output)

    @cached_property
    def seen(self) -> list[int]:
        """The outputs that any of the images shows."""
        indices = range(len(self.judged.targets.names))
        return [index for index in indices if len(self.judged.exemplars(index))]

    def thresholds(self) -> list[list[str]]:
        """Return a header, and each label's threshold for the recall."""
        if not isinstance(judged := self.judged, JudgedLabels):
            return []
        return self._table(self.seen, lambda index: judged.at_recall(index, self.recall))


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


def _evidence(outcome: Outcome) -> Iterator[tuple[str, str, Any]]:
    model, judged, images = outcome.model, outcome.judged, outcome.images
    shown, names = outcome.seen[:_MOST_PANELS], judged.targets.names
    members = {model._names[i]: judged.exemplars(i)[: _N_AVERAGED // len(shown)] for i in shown}
    display = plotting.ClassEvidenceDisplay.from_members(model, images, members)
    for ax, index in zip(display.axes_, shown, strict=True):
        ax.set_title(short(names[index]), size=9, **PLAIN)
    yield (
        "Where the evidence is pooled",
        "The mean of some images of each label, or of the highest values, under their mean "
        "evidence. Red speaks for the label or raises the value, and blue does the opposite.",
        display.figure_,
    )
    pairs = [(images[some[0]], label) for label, some in members.items()][:_N_EXAMPLES]
    found = zip(pairs, list(evidence_maps(model, pairs)), shown, strict=False)
    panels = [(picture(image), e._replace(label=names[i])) for (image, _), e, i in found]
    yield "Evidence", "The same for single images.", evidence_panels(panels)[0]


def _mistakes(outcome: Outcome) -> Any:
    """Show the images whose worst output is furthest from the truth."""
    judged, names, images = outcome.judged, outcome.judged.targets.names, outcome.images
    outputs, truth = judged.outputs, judged.truth
    if isinstance(judged, JudgedClasses):
        return plotting.MistakesDisplay.from_probabilities(images, judged.targets.y, outputs, names)
    tags = isinstance(judged, JudgedLabels)
    errors = abs(outputs - truth) / (1 if tags else truth.std(axis=0) + 1e-300)
    order = np.argsort(-errors.max(axis=1), kind="stable")[:_N_MISTAKES]
    shown, captions = order[errors[order].max(axis=1) > 0.5 * tags], []
    for index, k in zip(shown, errors[shown].argmax(axis=1), strict=True):
        true, given = truth[index, k], outputs[index, k]
        told = (
            ("yes" if true else "no", f"{given:.0%}") if tags else (f"{true:.4g}", f"{given:.4g}")
        )
        captions.append(f"{short(names[k])}\n{told[0]}, as {told[1]}")
    return plotting.MistakesDisplay.from_images(images, shown, captions)


def _performance(outcome: Outcome) -> Iterator[tuple[str, str, Any]]:
    judged, names = outcome.judged, outcome.judged.targets.names
    measure = outcome.measure[0].upper() + outcome.measure[1:]
    yield (
        measure,
        "The model, and fixed regions on the same codes. Any lines are 95% intervals.",
        plotting.AccuracyDisplay(outcome.ranks, measure).plot().figure_,
    )
    if isinstance(judged, JudgedClasses):
        predicted = names[judged.outputs.argmax(axis=1)]
        yield (
            "Confusion matrix",
            "What the images of each class were taken for.",
            plotting.ConfusionDisplay.from_predictions(judged.targets.y, predicted).figure_,
        )
    if not isinstance(judged, JudgedLabels):
        yield (
            "Predicted against true",
            "A perfect model would lie on the dashed line.",
            plotting.PredictionDisplay(judged.truth, judged.outputs, names[:_MOST_PANELS])
            .plot()
            .figure_,
        )
    elif shown := outcome.seen[:_MOST_PANELS]:
        yield (
            "Precision and recall",
            f"The dot is the threshold that finds {outcome.recall:.0%} of a label's images.",
            plotting.ThresholdDisplay.from_judged(judged, shown, outcome.recall).figure_,
        )
        yield (
            "Reliability",
            "Honest probabilities lie on the dashed line. Bars are 95% intervals.",
            plotting.ReliabilityDisplay.from_judged(judged).figure_,
        )
    yield (
        "Worst mistakes",
        "The truth, the prediction, and the image. A wrong label often shows here.",
        _mistakes(outcome).figure_,
    )


def _figures(outcome: Outcome) -> Iterator[tuple[str, str, Any]]:
    model = outcome.model
    yield from _performance(outcome)
    yield from _evidence(outcome) if outcome.seen else ()
    yield (
        "What training changed",
        "Each column is one region.",
        plotting.RegionChangeDisplay.from_estimator(model).figure_,
    )
    yield (
        "Pooling maps",
        "The maps that all channels share, and the channels that the model weighs most.",
        plotting.PoolingMapDisplay.from_estimator(model).figure_,
    )
    if drawable(model.encoder_).channel_pictures() is not None:
        yield (
            "Dictionary",
            "The patterns that every patch is compared with.",
            plotting.DictionaryDisplay.from_estimator(model).figure_,
        )
    if model._head_.n_iter_:
        yield (
            "Learning curves",
            "The loss in each pass, before the final linear model is fitted.",
            plotting.LossCurveDisplay.from_estimator(model).figure_,
        )


def _table(heading: str, caption: str, rows: list[list[str]]) -> Iterator[str]:
    yield from [f"<h2>{heading}</h2><p>{caption}</p><table>"] if rows else ()
    for index, row in enumerate(rows):
        tag = "td" if index else "th"
        yield "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
    yield from ["</table>"] if rows else ()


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
    parts += _table("Scores", "Brackets hold 95% intervals.", outcome.by_output())
    parts += _table(
        f"Thresholds for a recall of {outcome.recall:.0%}",
        "Pass one to <code>learnpool predict --threshold</code>, and name its class with "
        "<code>--positive</code>. New images may fall anywhere in the recall's interval.",
        outcome.thresholds(),
    )
    with replacing(path) as file:
        file.write("\n".join([*parts, "</html>\n"]).encode(errors="replace"))
    return pictures
