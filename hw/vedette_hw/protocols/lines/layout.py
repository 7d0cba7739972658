"""The confirmed column layout of a text stream, with a fast path for batches of valid lines."""

import math
import re
from itertools import chain

import numpy as np

from vedette_hw.protocols.lines.header import Header, has_trailing_separator
from vedette_hw.protocols.lines.rows import JSON, NUMBER_BYTES, Row, parse_number
from vedette_hw.signal import Floats

_NUMBER = r"(-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)"
_NAMED_NUMBER = re.compile(rf"(?:(?<=[:=,\[])|(?<=[:=,] )){_NUMBER}")


class PositionalLayout:
    """Numbers in a fixed order."""

    def __init__(self, rows: list[Row], header: Header | None) -> None:
        self.shape = rows[0].shape
        self.names: tuple[str, ...] | None = None
        self._has_trailing_separator = all(map(has_trailing_separator, rows))
        if header:
            self.names = header.get_column_names(rows[0])
            self._has_trailing_separator = len(header.names) < self.shape.width
        self.width = len(rows[0].values) - self._has_trailing_separator

    def extract_values(self, row: Row) -> list[float] | None:
        if row.shape == self.shape:
            is_complete = not self._has_trailing_separator or has_trailing_separator(row)
            return row.values[: self.width] if is_complete else None
        if self.shape.style == "\t" and not row.labels and row.text.count("\t") + 1 == self.width:
            try:  # consecutive tabs are padding, unless empty fields give the expected width
                return [parse_number(field) for field in row.text.split("\t")]
            except ValueError:
                return None
        return None

    def parse_batch(self, text: bytes, lines: list[bytes]) -> Floats | None:
        """Parse all lines in one call. Return None if any needs the line-by-line path."""
        style = self.shape.style
        separator = style.encode()
        if self.shape.text_indices or len(separator) > 1:
            return None
        if text.translate(None, NUMBER_BYTES + separator + b" \n"):
            return None
        if self._has_trailing_separator:
            if text.count(separator + b"\n") != len(lines):
                return None
            lines = [line[:-1] for line in lines]
        if not lines[0].strip():
            return None
        try:
            values = np.loadtxt(
                lines, delimiter=None if style == " " else style, comments=None, ndmin=2
            )
        except ValueError:
            return None
        return values if values.shape == (len(lines), self.width) else None


class NamedLayout:
    """Labelled numbers, in any order."""

    def __init__(self, rows: list[Row]) -> None:
        self.shape = rows[0].shape
        self.names: tuple[str, ...] = rows[0].labels
        self.width = len(self.names)
        self._template = next(filter(None, map(self._build_template, rows)), None)

    def _build_template(self, row: Row) -> re.Pattern[bytes] | None:
        """Build a pattern for lines that differ from `row` only in their numbers."""
        parts = _NAMED_NUMBER.split(row.text)
        if row.labels != self.names or list(map(float, parts[1::2])) != row.values:
            return None
        return re.compile(f"^{_NUMBER.join(map(re.escape, parts[::2]))}$".encode(), re.MULTILINE)

    def extract_values(self, row: Row) -> list[float] | None:
        # A JSON object that parses is not truncated, so an absent key is a missing value.
        shared_count = len(row.shape.labels & self.shape.labels)
        is_sparse = row.shape.style == self.shape.style == JSON and 2 * shared_count >= self.width
        if row.shape != self.shape and not is_sparse:
            return None
        values_by_name = dict(zip(row.labels, row.values, strict=True))
        return [values_by_name.get(name, math.nan) for name in self.names]

    def parse_batch(self, text: bytes, lines: list[bytes]) -> Floats | None:
        matches = self._template.findall(text) if self._template else []
        if len(matches) != len(lines):
            return None
        fields = chain.from_iterable(matches) if self.width > 1 else matches
        return np.fromiter(map(float, fields), np.float64).reshape(-1, self.width)


type Layout = PositionalLayout | NamedLayout
