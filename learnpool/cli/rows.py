"""Predictions as rows of CSV, for ``predict`` and for the held-out images of ``fit``."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TextIO

import numpy as np
from sklearn.base import is_regressor

from learnpool.backends import Array
from learnpool.cli.outputs import printable


def write_rows(file: TextIO, rows: Iterable[Sequence[Any]]) -> None:
    """Write numbers, and text that stays text in a spreadsheet and on a terminal."""
    on_terminal = file.isatty()

    def cell(value: Any) -> str:
        if not isinstance(value, str):
            return f"{value:.12g}"
        text = printable(value) if on_terminal else value
        return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text

    writer = csv.writer(file, lineterminator="\n")
    # The writer would leave a lone carriage return bare, and it would end the row.
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for cells in ([*map(cell, row)] for row in rows):
        (quoting if "\r" in "".join(cells) else writer).writerow(cells)
    file.flush()


@dataclass(frozen=True)
class Decision:
    """How a model's outputs become the cells of a row."""

    model: Any
    probabilities: bool = False
    threshold: float | None = None
    positive: str | None = None

    def __post_init__(self) -> None:
        if is_regressor(self.model) and (self.probabilities or self.threshold is not None):
            raise ValueError("This model predicts numbers, and has no probabilities to threshold.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError(f"--threshold must be from 0 to 1, got {self.threshold}.")
        if self.positive is not None and self.threshold is None:
            raise ValueError("--positive names the label of a --threshold, so it needs one.")
        if self.positive not in (None, *self.names):
            raise ValueError(f"--positive must be a label of the model: {', '.join(self.names)}.")

    @cached_property
    def names(self) -> list[str]:
        """Those of the outputs."""
        return [str(name) for name in self.model._names]

    @cached_property
    def _is_single(self) -> bool:
        return not (is_regressor(self.model) or self.model.multilabel_)

    @property
    def assumed_positive(self) -> str | None:
        """The class that the threshold applies to, where the user has not named one of two."""
        unnamed = self.threshold is not None and self.positive is None
        return self.names[1] if unnamed and self._is_single and len(self.names) == 2 else None

    def header(self, prefix: str = "") -> list[str]:
        """Return the columns' names, with a ``prefix`` for those of tags or numbers."""
        first = ["label", "probability"] if self._is_single else [prefix + n for n in self.names]
        return first + [f"p({name})" for name in self.names] * self.probabilities

    def chosen(self, outputs: Array) -> list[int]:
        """Return the outputs that hold for one image: its class, if any, its tags, or all."""
        if is_regressor(self.model):
            return list(range(len(outputs)))
        if not self._is_single:
            passed = outputs > 0.5
            if self.threshold is not None:
                tags = slice(None) if self.positive is None else self.names.index(self.positive)
                passed[tags] = outputs[tags] >= self.threshold
            return [int(index) for index in np.flatnonzero(passed)]
        best = int(outputs.argmax())
        if self.threshold is None:
            return [best]
        if self.positive is None and len(outputs) > 2:
            return [best] * bool(outputs[best] >= self.threshold)
        positive = 1 if self.positive is None else self.names.index(self.positive)
        rest = np.where(np.arange(len(outputs)) == positive, -1, outputs)
        return [positive if outputs[positive] >= self.threshold else int(rest.argmax())]

    def cells(self, outputs: Array) -> list[Any]:
        """Return one image's cells."""
        if is_regressor(self.model):  # Seven digits of the targets' spread.
            digits = 6 - np.floor(np.log10(np.ravel(self.model.target_scale_))).astype(int)
            return [round(float(x), int(d)) for x, d in zip(outputs, digits, strict=True)]
        chosen, shown = self.chosen(outputs), [float(f"{p:.6g}") for p in outputs]
        if self._is_single:
            label = str(self.model.classes_[chosen[0]]) if chosen else ""
            first = [label, f"{outputs[chosen[0]] if chosen else outputs.max():.4f}"]
        else:
            first = [str(int(index in chosen)) for index in range(len(outputs))]
        return first + shown * self.probabilities
