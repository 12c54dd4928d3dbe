"""The self-contained page that ``run`` and ``fit`` write."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from learnpool import plotting
from learnpool._utils.files import replacing
from learnpool.estimators.image_model import ImageModel
from learnpool.evaluation.evidence import evidence_maps
from learnpool.evaluation.metrics import Judged, JudgedClasses, JudgedLabels
from learnpool.plotting.common import PLAIN, drawable, picture, short

_N_EXAMPLES, _MOST_PANELS, _N_AVERAGED, _MOST_ROWS = 6, 12, 96, 25
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em;
  color: #222; background: #fff; overflow-wrap: anywhere }
h2 { margin: 1.6em 0 0 } p { color: #555; margin-top: 0.2em } img { max-width: 100% }
table { border-collapse: collapse; margin: 0.5em 0 } summary { cursor: pointer }
td, th { padding: 0.15em 0.8em; text-align: right }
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


class _Section(NamedTuple):
    """``caption`` and ``below`` are HTML."""

    heading: str
    caption: str
    figure: Any = None
    below: str = ""


def _html_table(rows: list[list[str]]) -> str:
    tags = ["th", *["td"] * (len(rows) - 1)]
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(tags, rows, strict=True)
    )
    return "\n".join(["<table>", *lines, "</table>"])


def _folded(summary: str, rows: list[list[str]]) -> str:
    return f"<details><summary>{summary}</summary>{_html_table(rows)}</details>"


def _of_outputs(rows: list[list[str]]) -> str:
    """Fold a long table away, so that the pictures after it are still found."""
    n = len(rows) - 1
    return _folded(f"Show all {n:,} rows", rows) if n > _MOST_ROWS else _html_table(rows)


def _squared(measure: str) -> str:
    return measure.replace("^2", "\N{SUPERSCRIPT TWO}")


def _first_of(n: int) -> str:
    return f" These are the first {_MOST_PANELS} of {n:,}." * (n > _MOST_PANELS)


def rendered(figure: Any, kind: str = "png") -> bytes:
    """Return a figure as a file's content, and close it."""
    import matplotlib.pyplot as plt

    file = io.BytesIO()
    with warnings.catch_warnings():
        # The page's table names each class in the browser's own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        # Otherwise savefig draws everything twice, first for the layout.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(file, format=kind, dpi=100)
    plt.close(figure)
    return file.getvalue()


def _evidence(outcome: Outcome) -> Iterator[_Section]:
    model, judged, images = outcome.model, outcome.judged, outcome.images
    shown, names = outcome.seen[:_MOST_PANELS], judged.targets.names
    members = {model._names[i]: judged.exemplars(i)[: _N_AVERAGED // len(shown)] for i in shown}
    display = plotting.ClassEvidenceDisplay.from_members(model, images, members)
    for ax, index in zip(display.axes_, shown, strict=True):
        ax.set_title(short(names[index]), size=9, **PLAIN)
    caption = (
        "The mean of some images of each label, under their mean evidence. Red speaks for the "
        "label, and blue against it."
        if isinstance(judged, JudgedLabels)
        else "The mean of the images with the highest values, under their mean evidence. Red "
        "raises the prediction, and blue lowers it."
    )
    yield _Section(
        "Where the evidence is pooled", caption + _first_of(len(outcome.seen)), display.figure_
    )
    pairs = [(images[some[0]], label) for label, some in members.items()][:_N_EXAMPLES]
    found = zip(pairs, list(evidence_maps(model, pairs)), shown, strict=False)
    panels = [(picture(image), e._replace(label=names[i])) for (image, _), e, i in found]
    singles = plotting.ClassEvidenceDisplay(panels).plot().figure_
    yield _Section("Evidence", "The same for single images.", singles)


def _mistakes(outcome: Outcome) -> _Section:
    judged, images, kind = outcome.judged, outcome.images, plotting.MistakesDisplay
    plot: Callable[..., plotting.MistakesDisplay]
    if isinstance(judged, JudgedClasses):
        plot, told = kind.from_probabilities, "The true class, and what it was taken for."
    elif isinstance(judged, JudgedLabels):
        plot, told = kind.from_tags, "Each image's worst tag, and the probability that it got."
    else:
        plot, told = kind.from_numbers, "The true value, and what it was taken for."
    display = plot(images, judged.targets.y, judged.outputs, judged.targets.names)
    files = [
        [str(images[index]), caption.rpartition("\n")[0].replace("\n", ": ")]
        for index, caption in zip(display.indices, display.captions, strict=True)
        if isinstance(images[index], str | Path)
    ]
    below = _folded("Show their whole paths", [["File", "Mistake"], *files]) if files else ""
    return _Section(
        "Worst mistakes", f"{told} A wrong label often shows here.", display.figure_, below
    )


def _decisions(outcome: Outcome, judged: JudgedLabels) -> Iterator[_Section]:
    single, shown = isinstance(judged, JudgedClasses), outcome.seen[:_MOST_PANELS]
    recall = f"{100 * outcome.recall:g}%"
    yield _Section(
        "Precision and recall",
        f"The dot is the threshold that finds {recall} of a label's images."
        + _first_of(len(outcome.seen)),
        plotting.ThresholdDisplay.from_judged(judged, shown, outcome.recall).figure_,
    )
    yield _Section(
        f"Thresholds for a recall of {recall}",
        "Pass one to <code>learnpool predict --threshold</code>, and name its label with "
        "<code>--positive</code>. New images may fall anywhere in the recall's interval.",
        below=_of_outputs(outcome.thresholds()),
    )
    yield _Section(
        "Reliability",
        f"The probabilities of {'the predicted classes' if single else 'all tags'}. Honest ones "
        "lie on the dashed line. Bars are 95% intervals.",
        plotting.ReliabilityDisplay.from_judged(judged).figure_,
    )


def _performance(outcome: Outcome) -> Iterator[_Section]:
    judged, names = outcome.judged, outcome.judged.targets.names
    measure = _squared(outcome.measure[0].upper() + outcome.measure[1:])
    yield _Section(
        measure,
        "The model, and any fixed regions on the same codes. Any lines are 95% intervals.",
        plotting.AccuracyDisplay(outcome.ranks, measure).plot().figure_,
    )
    header, *rows = outcome.by_output()
    table = _of_outputs([[*map(_squared, header)], *rows])
    median = " Always guessing the median is the error to beat."
    caption = "Brackets hold 95% intervals." + median * (not isinstance(judged, JudgedLabels))
    yield _Section("Scores", caption, below=table)
    if isinstance(judged, JudgedClasses):
        predicted = names[judged.outputs.argmax(axis=1)]
        yield _Section(
            "Confusion matrix",
            "What the images of each class were taken for.",
            plotting.ConfusionDisplay.from_predictions(judged.targets.y, predicted).figure_,
        )
    if not isinstance(judged, JudgedLabels):
        display = plotting.PredictionDisplay(judged.truth, judged.outputs, names[:_MOST_PANELS])
        yield _Section(
            "Predicted against true",
            "A perfect model would lie on the dashed line." + _first_of(len(names)),
            display.plot().figure_,
        )
    elif outcome.seen:
        yield from _decisions(outcome, judged)
    yield _mistakes(outcome)


def _sections(outcome: Outcome) -> Iterator[_Section]:
    model = outcome.model
    yield from _performance(outcome)
    yield from _evidence(outcome) if outcome.seen else ()
    yield _Section(
        "What training changed",
        "Each column is one region, laid over the whole image.",
        plotting.RegionChangeDisplay.from_estimator(model).figure_,
    )
    yield _Section(
        "Pooling maps",
        "The maps that all channels share, and the channels that the model weighs most.",
        plotting.PoolingMapDisplay.from_estimator(model).figure_,
    )
    if drawable(model.encoder_).channel_pictures() is not None:
        yield _Section(
            "Dictionary",
            "The patterns that every patch is compared with.",
            plotting.DictionaryDisplay.from_estimator(model).figure_,
        )
    if model._head_.n_iter_:
        yield _Section(
            "Learning curves",
            "The loss while the pooling trained, before the final linear model was fitted.",
            plotting.LossCurveDisplay.from_estimator(model).figure_,
        )


def write_report(outcome: Outcome, path: Path) -> dict[str, bytes]:
    """Write the page, and return its pictures by their headings."""
    title, pictures = escape(outcome.title), {}
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style><h1>{title}</h1><p>{escape(outcome.summary)}</p>",
    ]
    for heading, caption, figure, below in _sections(outcome):
        parts.append(f"<h2>{heading}</h2><p>{caption}</p>")
        if figure:
            pictures[heading] = rendered(figure)
            source = "data:image/png;base64," + base64.b64encode(pictures[heading]).decode()
            parts.append(f'<img alt="{heading}" src="{source}">')
        parts.append(below)
    with replacing(path) as file:
        file.write("\n".join([*parts, "</html>\n"]).encode(errors="replace"))
    return pictures
