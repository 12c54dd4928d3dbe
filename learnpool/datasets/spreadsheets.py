"""A table as spreadsheets save it: columns of text, numbers or marks, whose errors name the row."""

import csv
import io
import json
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from learnpool.backends import Array
from learnpool.errors import DataError

_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MARKS = {"1": 1, "true": 1, "yes": 1, "y": 1, "0": 0, "false": 0, "no": 0, "n": 0}
# What spreadsheets and R write where there is no value. "None" and "NA" may be classes.
_GAPS = {"", "#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "nan"}


def loose(name: str) -> str:
    """Return a name without what Windows and macOS overlook: its case, and how accents are kept."""
    return unicodedata.normalize("NFC", name).casefold()


def _from_header(text: str, separator: str, key: str) -> list[tuple[int, list[str]]]:
    """Return the numbered rows that are not empty, from the first that has the cell ``key``."""
    lines = io.StringIO(f"{text}\n\n", newline="")  # Only an open quote takes in the empty line.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    try:
        for number, row in enumerate(reader, start=1):
            cells = [cell.strip() for cell in row]
            if any(cells) and (rows or key in map(str.casefold, cells)):
                rows.append((number, cells))
    except csv.Error as error:
        raise DataError(f"Line {reader.line_num} of the table cannot be read: {error}.") from None
    if rows and row:
        raise DataError(f"Row {number} of the table opens a quote that is never closed.")
    return rows


@dataclass(frozen=True)
class Sheet:
    """The ``header``, and each row's ``cells`` with its number in a spreadsheet."""

    path: Path
    header: list[str]
    numbers: list[int]
    cells: list[list[str]]

    @classmethod
    def read(cls, path: Path, key: str) -> Self:
        """Read a file, whose header is the first row that has the column ``key``."""
        content = path.read_bytes()
        try:
            text = content.decode(json.detect_encoding(content))
        except UnicodeDecodeError as error:
            line = len(content[: error.start + 1].splitlines())
            raise DataError(
                f"{path}, line {line}: this is not Unicode text. Save it as 'CSV UTF-8'."
            ) from None
        tries = (_from_header(text, separator, key) for separator in _SEPARATORS)
        rows = max(tries, key=lambda rows: len(rows and rows[0][1]))
        if len(rows) < 2:
            raise DataError(
                f"{path} needs a header with the column {key!r}, and rows below it. Save it as "
                "CSV, with commas, semicolons or tabs."
            )
        (_, header), *body = rows
        width = max(i for i, name in enumerate(header, start=1) if name)
        sheet = cls(path, header[:width], *map(list, zip(*body, strict=True)))
        for index, cells in enumerate(sheet.cells):
            if any(cells[len(header) :]):
                raise sheet.error(index, "it has more cells than the header. Is one not quoted?")
            cells += [""] * (width - len(cells))
        return sheet

    def error(self, index: int, message: str) -> DataError:
        """Return the error for one of the rows."""
        return DataError(f"{self.path}, row {self.numbers[index]}: {message}")

    def name(self, wanted: str) -> str:
        """Return a column's name as the header spells it."""
        alike = [name for name in self.header if loose(name) == loose(wanted.strip())]
        if len(found := [name for name in alike if name == wanted] or alike) != 1:
            raise DataError(
                f"{self.path} has {len(found) or 'no'} column(s) named {wanted!r}. It has: "
                f"{', '.join(filter(None, self.header))}."
            )
        return found[0]

    def texts(self, column: str) -> list[str]:
        """Return a column, of which no cell may be missing."""
        place = self.header.index(self.name(column))
        texts = [cells[place] for cells in self.cells]
        for index, text in enumerate(texts):
            if text.casefold() in _GAPS:
                raise self.error(index, f"{column} is missing{text and f' ({text})'}.")
        return texts

    def labels(self, column: str) -> Array:
        """Return a column of names. Beyond single letters, two that differ in case are a slip."""
        texts = [unicodedata.normalize("NFC", text) for text in self.texts(column)]
        firsts: dict[str, int] = {}
        for index, text in enumerate(texts):
            first = firsts.setdefault(text.casefold(), index)
            if len(text) > 1 and text != texts[first]:
                raise self.error(
                    index,
                    f"{column} is {text!r}, but {texts[first]!r} in row {self.numbers[first]}. "
                    "Spell them alike, or tell them apart by more than their case.",
                )
        return np.array(texts)

    def reals(self, column: str) -> Array:
        """Return a column of numbers, with decimal points or decimal commas."""
        texts = [text.replace("\N{MINUS SIGN}", "-") for text in self.texts(column)]
        commas = [index for index, text in enumerate(texts) if "," in text]
        for index, text in enumerate(texts):
            if not _NUMBER.fullmatch(text):
                raise self.error(index, f"{column} must be a plain number, but is {text!r}.")
        grouped = all(_THOUSANDS.fullmatch(texts[index]) for index in commas)
        if commas and (grouped or any("." in text for text in texts)):
            raise self.error(
                commas[0],
                f"in {texts[commas[0]]!r}, the comma may mark decimals or thousands. Write "
                f"{column} with decimal points, and without separators of thousands.",
            )
        return np.array([float(text.replace(",", ".")) for text in texts])

    def marks(self, column: str) -> Array:
        """Return a column of yes and no as 1 and 0."""
        texts = self.texts(column)
        marks = [_MARKS.get(re.sub(r"[.,]0+$", "", text).casefold()) for text in texts]
        if None in marks:
            raise self.error(
                index := marks.index(None),
                f"a tag is 0 or 1, yes or no, but {column} is {texts[index]!r}. For numbers, ask "
                "for regression.",
            )
        return np.array(marks)
