"""The rows and numbers of a CSV file, however a script or a spreadsheet saved it."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reflexarc.runtime.errors import InputError
from reflexarc.runtime.hal import Floats

_DELIMITERS = ",;\t| "
_HEADER_LINES = 60
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "on": 1.0, "off": 0.0}
_NOTHING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_TIDY = str.maketrans("\u2212", "-", " '\u00a0\u202f\u2019")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}


class Cells(NamedTuple):
    header: list[str]
    lines: list[int]  # of the rows, in the file
    rows: list[list[str]]
    delimiter: str

    def numbers(self, columns: Sequence[int]) -> list[Floats]:
        """A cell that holds nothing is NaN."""
        texts = [[row[i] if i < len(row) else "" for row in self.rows] for i in columns]
        decimal = _decimal_mark(itertools.chain(*texts), self.delimiter)
        return [self._parse(i, text, decimal) for i, text in zip(columns, texts, strict=True)]

    def _parse(self, column: int, texts: list[str], decimal: str) -> Floats:
        values: list[float] = []
        try:
            values.extend(_number(text, decimal) for text in texts)
        except ValueError:
            line, text = self.lines[len(values)], texts[len(values)]
            raise InputError(
                f"line {line}: '{self.header[column]}' is {text!r:.40}, which is no number with "
                f"the decimal mark '{decimal}'. Correct that line, or remove it."
            ) from None
        return np.array(values)


def read_cells(text: str, is_header: Callable[[list[str]], bool]) -> Cells:
    """Titles above the header, empty rows and comments are passed over. If no row is a header
    that `is_header` knows, the likeliest is returned, for the message.
    """
    found = []
    for delimiter in _DELIMITERS:
        for line, row in itertools.islice(_rows(text, delimiter), _HEADER_LINES):
            names = [cell.strip() for cell in [row[0].lstrip("#%"), *row[1:]]]
            words = sum(bool(re.match(r"[^\W\d]", name)) for name in names)
            found.append((is_header(names), words * (delimiter != " "), -line, delimiter, names))
    if not found:
        raise InputError("is empty")
    _, _, negative_line, delimiter, header = max(found)
    body = [
        (line, row)
        for line, row in _rows(text, delimiter)
        if line > -negative_line
        and not row[0].startswith("#")
        and row[0].strip() not in (header[0] or None,)  # the header again, where files were joined
    ]
    for line, row in body:
        if any(cell.strip() for cell in row[len(header) :]) and is_header(header):
            raise InputError(
                f"line {line}: has {len(row)} cells, and the header {len(header)}. If its numbers "
                "have decimal commas, save it with semicolons between the cells."
            )
    return Cells(header, [line for line, _ in body], [row for _, row in body], delimiter)


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if "".join(row).strip():
                yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Is it a CSV file?") from None


def _decimal_mark(texts: Iterator[str], delimiter: str) -> str:
    """By the first number in which the last mark cannot be one between thousands."""
    for text in texts:
        mark = text[max(text.rfind(","), text.rfind("."))] if "," in text or "." in text else ""
        if mark and not _GROUPED[mark].fullmatch(text.strip()):
            return mark
    return "," if delimiter == ";" else "."


def _number(text: str, decimal: str) -> float:
    plain, between = text.translate(_TIDY).strip().lower(), "," if decimal == "." else "."
    if plain in _NOTHING or plain in _WORDS:
        return _WORDS.get(plain, math.nan)
    if between in plain:
        if not _GROUPED[between].fullmatch(plain.partition(decimal)[0]):
            raise ValueError
        plain = plain.replace(between, "")
    return float(plain.replace(",", "."))
