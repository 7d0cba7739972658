"""Split a line of a table into cells, and classify and parse a cell."""

import csv
import io
import math
import re
from contextlib import suppress
from enum import StrEnum, auto
from functools import lru_cache
from itertools import pairwise

import numpy as np

from vedette_hw.signal import Floats

WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
TEXT_PREFIX = "'"  # keeps a spreadsheet from evaluating a cell as a formula
_TO_ASCII_SIGNS = str.maketrans("\u2212\uff0d\uff0e", "--.")  # Unicode minus, full-width forms
_SWAP_SEPARATORS = str.maketrans(",.", ".,")

_MAX_CELL_LINES = 20
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "ovf", "-", "--", "?"}
_MISSING |= {"inf", "-inf", "#div/0!", "#value!", "#num!", "#ref!", "#nv"}
_NUMBER = re.compile(
    r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+|\d{1,3}([.,'\u2019\s]\d{3})+([.,]\d*)?)([eE][-+]?\d+)?"
)
_SPREADSHEET_ERROR = re.compile(r"\s*#(N/A|NV\b|[A-Z/0]+[!?])")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,'\u2019\s]\d{3})+(\.\d*)?")
_TIMESTAMP = re.compile(
    r"\d:\d\d|^\d{1,4}([-/.])\d\d?\1\d{1,4}|^(19|20)\d{6}T?\d{6}"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]+\d{1,2}\W*\d\d",
    re.IGNORECASE,
)


class CellKind(StrEnum):
    MISSING = auto()
    NUMBER = auto()
    TIMESTAMP = "stamp"
    TEXT = auto()


def split_cells(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        cells = line.split(None if delimiter == WHITESPACE else delimiter)
    else:
        line = line.replace("\t", " ") if delimiter == WHITESPACE else line
        try:
            cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            cells = [line]
    return list(map(str.strip, cells))


def join_multiline_cells(lines: list[str], delimiter: str, column_count: int) -> None:
    """Join rows with a line break inside quotes, in place. Empty lines keep the numbering."""
    unpaired = [index for index, line in enumerate(lines) if line.count('"') % 2]
    for start, end in pairwise(unpaired):
        if end - start < _MAX_CELL_LINES and lines[start].count('"') % 2:
            row = " ".join(lines[start : end + 1])
            encloses_row = any(
                line.count(delimiter) == column_count - 1 for line in lines[start + 1 : end]
            )
            if not encloses_row and len(split_cells(row, delimiter)) == column_count:
                lines[start : end + 1] = [row] + [""] * (end - start)


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "%")) and not _SPREADSHEET_ERROR.match(line)


@lru_cache(maxsize=2048)
def classify_cell(cell: str) -> CellKind:
    if cell.casefold() in _MISSING:
        return CellKind.MISSING
    if _NUMBER.fullmatch(cell):
        is_compact_timestamp = re.match(r"(19|20)\d{12}(\.|$)", cell)
        return CellKind.TIMESTAMP if is_compact_timestamp else CellKind.NUMBER
    return CellKind.TIMESTAMP if len(cell) < 64 and _TIMESTAMP.search(cell) else CellKind.TEXT


def swap_separators(text: str) -> str:
    """Exchange commas and points."""
    return text.translate(_SWAP_SEPARATORS)


def parse_cell(cell: str, decimal_comma: bool) -> float | None:
    """Return the number in `cell`, NaN for a missing-value marker, or None if it is unparsable."""
    if decimal_comma:
        cell = swap_separators(cell)
    try:
        return float(cell)
    except ValueError:
        if cell.casefold() in _MISSING:
            return math.nan
    if (ascii_cell := cell.translate(_TO_ASCII_SIGNS)) != cell:
        return parse_cell(ascii_cell, False)
    return float(re.sub(r"[^-\d.]", "", cell)) if _GROUPED.fullmatch(cell) else None


def parse_number_table(data: bytes, column_count: int) -> Floats | None:
    """Parse LF-terminated lines of `column_count` numbers separated by whitespace.

    Missing and infinite values become NaN. Returns None if any line is something else.
    """
    if not data.strip():
        return None if data else np.empty((0, column_count))
    for converter in (None, _parse_number):  # NumPy's parser is faster, but accepts fewer forms
        with suppress(ValueError):
            table = np.loadtxt(
                io.BytesIO(data), comments=None, converters=converter, ndmin=2, encoding="utf-8"
            )
            table[np.isinf(table)] = np.nan
            return table if table.shape == (data.count(b"\n"), column_count) else None
    return None


def _parse_number(cell: str) -> float:
    if (value := parse_cell(cell, False)) is None:
        raise ValueError(f"{cell!r} is not a number")
    return value
