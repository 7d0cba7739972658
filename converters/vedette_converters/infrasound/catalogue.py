"""Reads an event catalogue: a CSV file with a time and a label in every row."""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import (
    TEXT_PREFIX,
    CellKind,
    classify_cell,
    is_comment,
    parse_cell,
    split_cells,
)
from vedette_hw.files.csv.layout import has_decimal_commas
from vedette_hw.files.csv.timestamps import DAY_S, has_date, infer_day_first, parse_timestamps
from vedette_hw.files.streams import decode_text

MAX_BYTES = 20_000_000
HEAD_BYTES = 16_384
DEFAULT_DURATION_S = 20.0  # of an entry without an end
MAX_DURATION_S = 3600.0
MIN_POSIX_S = 1e8  # a smaller number is an offset from the start of the recordings
# The accepted names of every column, in order of preference, without case, spaces or "UTC".
COLUMN_NAMES = {
    "label": ("userlabel", "label", "class", "type", "eventtype", "category", "source"),
    "start": (
        *("start", "starttime", "starts", "onset", "onsettime", "arrival", "arrivaltime"),
        *("time", "times", "datetime", "timestamp", "offsets", "date"),
    ),
    "date": ("date",),
    "end": ("end", "endtime", "ends", "stop"),
    "duration": ("duration", "durations"),
}


@dataclass(frozen=True)
class Entry:
    label: str
    start_s: float
    end_s: float
    name: str = field(compare=False)


@dataclass(frozen=True)
class _Header:
    line: int  # 1-based
    delimiter: str
    columns: dict[str, int]


def is_catalogue(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _find_header(decode_text(file.read(HEAD_BYTES)).split("\n")) is not None


def read_catalogue(path: Path, first_sample_s: float) -> list[Entry]:
    """Rows with no label are skipped. A time with no zone is in UTC."""
    header, rows = _read_rows(path)
    if not rows:
        raise InputError(f"The catalogue {path} has no row with a label: fill in that column.")
    stamps = [row[key] for row in rows.values() for key in ("start", "end", "date") if key in row]
    day_first = _is_day_first(
        path, [stamp for stamp in stamps if classify_cell(stamp) is CellKind.TIMESTAMP]
    )
    numbers = [cell for row in rows.values() for key, cell in row.items() if key != "label"]
    numbers = [cell for cell in numbers if classify_cell(cell) is CellKind.NUMBER]
    decimal_comma = has_decimal_commas(path, numbers, header.delimiter)
    entries = []
    for line, row in rows.items():
        location = f"{path}, line {line}"
        parser = _TimeParser(location, day_first, decimal_comma, first_sample_s)
        start_s = parser.parse_time(row.get("start", ""), row.get("date", ""))
        end_s = start_s + DEFAULT_DURATION_S
        if "end" in row:
            end_s = parser.parse_end_time(row["end"], start_s)
        elif "duration" in row:
            end_s = start_s + parser.parse_number(row["duration"])
        if not start_s <= end_s:
            raise InputError(
                f"{location}: the entry ends before it starts, by {start_s - end_s:g} s; "
                "correct its end."
            )
        label = normalize("NFKC", row["label"]).removeprefix(TEXT_PREFIX).lower()
        label = " ".join(label.split()).rstrip(".") or label
        entries.append(Entry(label, start_s, min(end_s, start_s + MAX_DURATION_S), location))
    return list(dict.fromkeys(entries))


def _find_header(lines: Sequence[str]) -> _Header | None:
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            names = [
                re.sub(r"[\W_]|utc", "", cell.lower()) for cell in split_cells(line, delimiter)
            ]
            columns = {
                key: names.index(matches[0])
                for key, aliases in COLUMN_NAMES.items()
                if (matches := [name for name in aliases if name in names])
            }
            if {"label", "start"} <= columns.keys():
                return _Header(number, delimiter, columns)
    return None


def _read_rows(path: Path) -> tuple[_Header, dict[int, dict[str, str]]]:
    """Return the header, and the non-empty cells of every labelled row by line number."""
    if (size_bytes := path.stat().st_size) > MAX_BYTES:
        raise InputError(
            f"{path} has a label column, but its {size_bytes:,} bytes exceed the {MAX_BYTES:,} "
            "of a catalogue: give one row per event."
        )
    lines = decode_text(path.read_bytes()).split("\n")
    header = _find_header(lines)
    assert header is not None
    body = ("" if is_comment(line) else line + "\n" for line in lines[header.line :])
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True)
    rows = {}
    try:
        for cells in reader:
            line = header.line + reader.line_num
            row = {
                key: cells[column].strip()
                for key, column in header.columns.items()
                if column < len(cells)
                and classify_cell(cells[column].strip()) is not CellKind.MISSING
            }
            if "label" in row and lines[line - 1] != lines[header.line - 1]:
                rows[line] = row
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}): close its quotes.") from error
    return header, rows


def _is_day_first(path: Path, stamps: Sequence[str]) -> bool:
    """Only an unambiguous date decides, because the entries need not be sorted."""
    dates = [stamp for stamp in stamps if re.match(r"\d\d?[-/]\d\d?[-/]", stamp)]
    parts = [tuple(map(int, re.split("[-/]", date)[:2])) for date in dates]
    if unambiguous := [date for date, pair in zip(dates, parts, strict=True) if max(pair) > 12]:
        orders = {infer_day_first([date]) for date in unambiguous}
        if len(orders) == 1:
            return bool(orders.pop())
    elif all(first == second for first, second in parts):
        return True
    raise InputError(
        f"{path}: {dates[0]!r} may have the day or the month first; write dates as 2024-03-31."
    )


@dataclass(frozen=True)
class _TimeParser:
    """Parses the time cells of one row."""

    location: str
    day_first: bool
    decimal_comma: bool
    first_sample_s: float

    def parse_time(self, cell: str, date: str = "") -> float:
        if classify_cell(cell) is CellKind.NUMBER:
            seconds = self.parse_number(cell)
            return seconds if seconds >= MIN_POSIX_S else self.first_sample_s + seconds
        if not cell:
            raise InputError(f"{self.location} has a label but no time: fill it in.")
        stamp = cell if has_date(cell) else f"{date} {cell}"
        if not has_date(stamp) or not re.search(r"\d[:.]\d\d[:.]\d|\d:\d\d|\d{6}", stamp):
            raise self._create_format_error(stamp)
        return self._parse_timestamp(stamp)

    def parse_end_time(self, cell: str, start_s: float) -> float:
        if has_date(cell):
            return self.parse_time(cell)
        return start_s + (self._parse_timestamp(cell) - start_s) % DAY_S

    def parse_number(self, cell: str) -> float:
        value = parse_cell(cell, self.decimal_comma)
        if value is None or not math.isfinite(value):
            raise InputError(f"{self.location}: {cell!r} is not a number; give seconds.")
        return value

    def _parse_timestamp(self, stamp: str) -> float:
        seconds = float(parse_timestamps([stamp], self.day_first)[0])
        if math.isnan(seconds):
            raise self._create_format_error(stamp)
        return seconds

    def _create_format_error(self, stamp: str) -> InputError:
        return InputError(
            f"{self.location}: {stamp.strip()!r} is not a date with a time of day; "
            "write it as 2024-03-31 12:00:00, or as plain seconds."
        )
