"""Parse the numeric table of a THz text file, and its column names."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import WHITESPACE, is_comment, parse_cell, split_cells
from vedette_hw.signal import Floats

_DELIMITERS = ("\t", ";", "|", ",", WHITESPACE)
_MAX_HEADER_LINES = 500
_CONFIRMING_ROW_COUNT = 3
_BLANKS = ' \t,;"'
_NAME_WITH_UNIT = re.compile(r"[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?")


@dataclass(frozen=True, eq=False)
class Columns:
    preamble: str  # the lines above the first numeric row
    names: list[str]  # one for each column, empty where it has none
    values: Floats  # (rows, columns)


def read_columns(text: str, source_name: object) -> Columns:
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)  # full-width digits
    header_lines, delimiter, values = _parse_table(text, source_name)
    names = _parse_column_names(header_lines, delimiter, values.shape[1])
    filled = [index for index, column in enumerate(values.T) if np.isfinite(column).any()]
    if len(filled) > 2 and not names[0] and (np.diff(values[:, filled[0]]) == 1).all():
        filled = filled[1:]  # row numbers
    values = values if len(filled) == len(names) else values[:, filled]
    return Columns("\n".join(header_lines), [names[index] for index in filled], values)


def _parse_table(text: str, source_name: object) -> tuple[list[str], str, Floats]:
    """Return the header lines, the delimiter and the values."""
    numbered = [(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip(_BLANKS)]
    lines = [line for _, line in numbered]
    if not (first_row := _find_first_row(lines)):
        raise InputError(
            f"{source_name} has no two columns of numbers: "
            "give time and field, or frequency and absorption."
        )
    start, delimiter = first_row
    decimal_comma = delimiter != "," and "," in "".join(lines[start : start + 50])
    body = [line.replace(",", ".") for line in lines[start:]] if decimal_comma else lines[start:]
    try:
        values = np.loadtxt(body, delimiter=None if delimiter == WHITESPACE else delimiter, ndmin=2)
    except ValueError:
        values = _parse_cells(numbered[start:], delimiter, source_name)
    return lines[:start], delimiter, values


def _parse_number(cell: str) -> float | None:
    """Instruments write no thousands separators, so a last comma is a decimal mark."""
    return parse_cell(cell, cell.rfind(",") > cell.rfind("."))


def _is_row(line: str, delimiter: str) -> bool:
    """Return True if `line` starts with a number and has at least one more."""
    numbers = (_parse_number(cell) is not None for cell in split_cells(line, delimiter) if cell)
    return next(numbers, False) and any(numbers)


def _find_first_row(lines: list[str]) -> tuple[int, str] | None:
    for start in range(min(len(lines), _MAX_HEADER_LINES)):
        rows = lines[start : start + _CONFIRMING_ROW_COUNT]
        # In "0,05 1,2" the commas are decimal marks: splitting on them leaves a space in a cell.
        spaced = re.search(r"\d +[-+]?\d", rows[0])
        for delimiter in _DELIMITERS:
            if delimiter != WHITESPACE and delimiter not in rows[0]:
                continue
            if not (spaced and delimiter == ",") and all(_is_row(row, delimiter) for row in rows):
                return start, delimiter
    return None


def _parse_cells(numbered: list[tuple[int, str]], delimiter: str, source_name: object) -> Floats:
    width = len(split_cells(numbered[0][1], delimiter))
    rows = []
    for number, line in numbered:
        cells = split_cells(line, delimiter)
        row = [_parse_number(cell) for cell in (cells + [""] * width)[:width]]
        if is_comment(line) or (row[0] is None and not re.search(r"\d\W*$", cells[0])):
            continue  # a note, a total or a repeated header
        if None in row[:2]:
            raise InputError(
                f"Line {number} of {source_name} is not numbers ({line.strip()[:40]!r}): "
                "correct it."
            )
        rows.append(row)
    return np.array(rows, np.float64)


def _parse_column_names(header_lines: list[str], delimiter: str, width: int) -> list[str]:
    """Use the last header line with column names, joined with a following line of units."""
    header_rows: list[list[str]] = []
    for line in header_lines[-2:]:
        line = line.lstrip("#%/ ")
        cells = split_cells(line, delimiter)
        if delimiter == WHITESPACE:
            cells = re.split(r"\s*[\t,;]\s*|\s{2,}", line.strip())
            cells = cells if len(cells) == width else _NAME_WITH_UNIT.findall(line)
        if sum(map(bool, cells)) >= 2:
            header_rows.append((cells + [""] * width)[:width])
    if len(header_rows) == 2 and len(header_rows[1][0].strip("()[]")) > 4:
        del header_rows[0]
    return [
        " ".join(cells_of_column).strip() for cells_of_column in zip(*header_rows, strict=True)
    ] or [""] * width
