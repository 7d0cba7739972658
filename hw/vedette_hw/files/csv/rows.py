"""Parse the data lines of a table into arrays, and count the unparsable rows."""

import logging
import math
import re
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import (
    WHITESPACE,
    CellKind,
    is_comment,
    join_multiline_cells,
    parse_cell,
    split_cells,
    swap_separators,
)
from vedette_hw.files.csv.columns import Columns
from vedette_hw.files.csv.layout import Layout, has_decimal_commas
from vedette_hw.signal import Floats, normalize_channel_name

log = logging.getLogger(__name__)

_BATCH_LINES = 512  # one irregular line sends its batch to the slower parser
_TOLERATED_BAD_ROWS = 5
_MAX_BAD_FRACTION = 0.1
_TRUNCATION_CONTEXT_LINES = 20


@dataclass(frozen=True)
class Rows:
    values: Floats  # (rows, len(Columns.numeric))
    line_numbers: NDArray[np.int64]
    timestamps: list[str]  # one per row, or empty if the table has no timestamp column


class RowParser:
    """Parses batches of lines with `np.loadtxt`, or line by line where that fails."""

    def __init__(self, path: Path, layout: Layout, columns: Columns) -> None:
        self._path, self._layout, self._columns = path, layout, columns
        self._numeric_columns = columns.numeric
        indices = [index for index, kind in enumerate(layout.kinds) if kind == CellKind.NUMBER]
        cells = [row[index] for row in layout.sample for index in indices]
        self._decimal_comma = has_decimal_commas(path, cells, layout.delimiter)
        self._column_count = len(layout.kinds)
        self._min_cell_count = max(columns.numeric + columns.timestamps) + 1
        self._header = [normalize_channel_name(name) for name in layout.header or () if name]
        # Unused columns have a field too, so that `np.loadtxt` checks each line's cell count.
        types = dict.fromkeys(columns.numeric, "f8") | dict.fromkeys(columns.timestamps, "O")
        self._row_dtype = np.dtype(
            [(str(index), types.get(index, "U1")) for index in range(self._column_count)]
        )
        self.line_count = self._bad_row_count = self._first_bad_line = 0
        self._first_bad_cell = ""

    def parse_block(self, text: str, first_line_number: int) -> Rows:
        """Parse a block of lines. Only the last line of a file may lack its LF."""
        lines = text.split("\n")
        if not lines[-1]:
            lines.pop()
        elif self._is_last_line_truncated(lines):
            lines.pop()
            self.reject_rows(first_line_number + len(lines))
        self.line_count += len(lines)
        if '"' in text:
            join_multiline_cells(lines, self._layout.delimiter, self._column_count)
        line_numbers = [number for number, line in enumerate(lines, first_line_number) if line]
        batches = zip(
            batched(filter(None, lines), _BATCH_LINES, strict=False),
            batched(line_numbers, _BATCH_LINES, strict=False),
            strict=True,
        )
        parts = [self._load_batch(*batch) or self._parse_lines(*batch) for batch in batches]
        parts = parts or [self._parse_lines((), ())]
        values = np.concatenate([part.values for part in parts])
        values[np.isinf(values)] = np.nan
        return Rows(
            values,
            np.concatenate([part.line_numbers for part in parts]),
            [timestamp for part in parts for timestamp in part.timestamps],
        )

    def reject_rows(self, first_line_number: int, row_count: int = 1, cell: str = "") -> None:
        if first_line_number < self._first_bad_line or not self._first_bad_line:
            self._first_bad_line, self._first_bad_cell = first_line_number, cell
        self._bad_row_count += row_count

    def check_bad_row_limit(self) -> None:
        if self._bad_row_count > max(_TOLERATED_BAD_ROWS, _MAX_BAD_FRACTION * self.line_count):
            raise InputError(f"{self._describe_bad_rows()}: make every row match the others.")

    def log_bad_rows(self) -> None:
        if self._bad_row_count:
            log.warning("%s; what is unreadable counts as missing.", self._describe_bad_rows())

    def _describe_bad_rows(self) -> str:
        cell = self._first_bad_cell
        cause = f", where {cell[:30]!r} is no plain number" if cell else ""
        return (
            f"{self._path}: {self._bad_row_count} of {self.line_count} rows cannot be read, "
            f"the first on line {self._first_bad_line}{cause}"
        )

    def _is_last_line_truncated(self, lines: list[str]) -> bool:
        """Return True if its last cell lacks decimals that all the preceding rows have."""
        last_cells = [
            split_cells(line, self._layout.delimiter)[-1:]
            for line in lines[-_TRUNCATION_CONTEXT_LINES - 1 :]
        ]
        if len(last_cells) <= _TRUNCATION_CONTEXT_LINES or not last_cells[-1]:
            return False
        separator = "," if self._decimal_comma else "."
        *preceding, last = (len("".join(cell).partition(separator)[2]) for cell in last_cells)
        is_numeric = self._column_count - 1 in self._numeric_columns
        return is_numeric and len(set(preceding)) == 1 and last < preceding[0]

    def _load_batch(self, lines: tuple[str, ...], line_numbers: tuple[int, ...]) -> Rows | None:
        """Return None unless `np.loadtxt` gives the same result as `_parse_lines`."""
        delimiter, text = self._layout.delimiter, "\n".join(lines)
        has_comment = any(prefix in text for prefix in "#/%") and any(map(is_comment, lines))
        # `np.loadtxt` does not recognise a quote that follows a space.
        if has_comment or ('"' in text and ' "' in text) or text.isspace():
            return None
        if self._decimal_comma:
            if delimiter == ",":
                return None
            lines = tuple(swap_separators(text).split("\n"))
        try:
            table = np.loadtxt(
                lines,
                self._row_dtype,
                comments=None,
                delimiter=None if delimiter == WHITESPACE else delimiter,
                quotechar='"',
                ndmin=1,
            )
        except ValueError:
            return None
        if len(table) != len(lines):  # a blank line, or an unclosed quote
            return None
        cells = [map(str.strip, table[str(index)].tolist()) for index in self._columns.timestamps]
        timestamps = list(map(" ".join, zip(*cells, strict=True)))
        return Rows(
            np.column_stack([table[str(index)] for index in self._numeric_columns]),
            np.array(line_numbers),
            list(map(swap_separators, timestamps)) if self._decimal_comma else timestamps,
        )

    def _parse_lines(self, lines: tuple[str, ...], line_numbers: tuple[int, ...]) -> Rows:
        rows, row_line_numbers, timestamps = [], [], []
        for line, line_number in zip(lines, line_numbers, strict=True):
            cells = split_cells(line, self._layout.delimiter)
            if is_comment(line) or not (any(cells) or line == '""'):
                continue
            row = self._parse_row(cells, line_number)
            if row is not None:
                rows.append(row)
                row_line_numbers.append(line_number)
                if self._columns.timestamps:
                    timestamps.append(" ".join(cells[index] for index in self._columns.timestamps))
        values = np.array(rows, np.float64).reshape(-1, len(self._numeric_columns))
        return Rows(values, np.array(row_line_numbers, np.int64), timestamps)

    def _parse_row(self, cells: list[str], line_number: int) -> list[float] | None:
        """Return the numeric cells, with NaN for an unparsable one, or None to skip the row."""
        row: list[float | None] = []
        if len(cells) >= self._min_cell_count and not any(cells[self._column_count :]):
            row = [parse_cell(cells[index], self._decimal_comma) for index in self._numeric_columns]
        if not row or None in row:
            if self._is_repeated_header(cells, line_number):
                return None
            bad_cell = cells[self._numeric_columns[row.index(None)]] if row else ""
            self.reject_rows(line_number, cell=bad_cell)
            if row.count(None) == len(row) or (self._columns.time is not None and row[0] is None):
                # Where times follow from the row count, a corrupt row must still be counted.
                is_counted = self._columns.time is None and not self._columns.timestamps
                is_sample = is_counted and re.match(r"[-+]?\.?\d", cells[0])
                return [math.nan] * len(self._numeric_columns) if is_sample else None
        return [math.nan if value is None else value for value in row]

    def _is_repeated_header(self, cells: list[str], line_number: int) -> bool:
        names = [normalize_channel_name(cell.lstrip("\ufeff")) for cell in cells if cell]
        if names != self._header and len(set(names) & set(self._header)) > len(self._header) / 2:
            raise InputError(
                f"{self._path}, line {line_number}: a second header names other columns or "
                "another order; split the file there."
            )
        return names == self._header or cells == self._layout.units
