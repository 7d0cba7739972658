"""Measurements of the Airsense PEN3, as WinMuster saves them in `.nos` files."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import parse_cell, parse_number_table
from vedette_hw.files.csv.timestamps import infer_day_first, parse_timestamps
from vedette_hw.files.streams import decode_text, read_all_bytes
from vedette_hw.signal import Chunk, Floats, Gap, Item, SignalSpec
from vedette_hw.source import Labels, Reader, SourceOptions, TextColumns

log = logging.getLogger(__name__)

_MAX_MEGABYTES = 64
_FLOW_CHANNELS = 4  # listed after the sensors
_SECTION = re.compile(r"\n[ \t\ufeff]*\[([\w-]+)\][ \t]*(?![^\n])")
_DATE_LINE = re.compile(r"\n[ \t]*;(.*)")
_INTERVAL = re.compile(r"\n[ \t]*sampleinterval[^=\n]*=(.*)", re.IGNORECASE)


@dataclass
class _Measurement:
    timestamp: str
    rows: Floats  # channels, a flag and a counter


def _is_pen3(head: bytes) -> bool:
    return bool(re.search(rb"(?i)\[FileInfo\][ \t]*[\r\n]", head))


def _read_items(path: Path, options: SourceOptions) -> Iterator[Item]:
    spec, measurements = _parse_file(path, options)
    last_s, period_s = -math.inf, 1 / spec.rate_hz
    for measurement, start_s in zip(measurements, _parse_start_times_s(measurements), strict=True):
        table = measurement.rows
        steps = np.diff(table[:, -1])
        step = steps.min() if len(steps) else 1.0
        start_s = max(start_s, last_s + 2 * period_s)
        times_s = start_s + (table[:, -1] - table[0, -1]) / step * period_s
        for start, end in pairwise([0, *(np.flatnonzero(steps > 1.5 * step) + 1), len(table)]):
            if last_s > -math.inf:
                reason = "rows are missing" if start else "another measurement begins"
                yield Gap(last_s, float(times_s[start]), reason)
            yield Chunk(spec, table[start:end, : len(spec.channels)].copy(), times_s[start:end])
            last_s = float(times_s[end - 1])


def _parse_start_times_s(measurements: list[_Measurement]) -> list[float]:
    """Return 0 for a date that is missing or whose day and month order is ambiguous."""
    timestamps = [measurement.timestamp for measurement in measurements]
    day_first = infer_day_first(timestamps)
    if day_first is None:
        return [0.0] * len(timestamps)
    return [float(start_s) for start_s in np.nan_to_num(parse_timestamps(timestamps, day_first))]


def _parse_file(path: Path, options: SourceOptions) -> tuple[SignalSpec, list[_Measurement]]:
    text = "\n" + decode_text(read_all_bytes(path, _MAX_MEGABYTES)).rstrip()
    parts = _SECTION.split(text)
    interval, line_number, last_line = "", parts[0].count("\n"), text.count("\n")
    names: list[str] = []
    specs: set[SignalSpec] = set()
    measurements: list[_Measurement] = []
    for section, body in zip(map(str.lower, parts[1::2]), parts[2::2], strict=True):
        line_number += 1
        if section == "channels":
            names = [row.split()[0] for row in body.split("\n") if row.strip()]
        elif section == "measurement-method" and (intervals := _INTERVAL.findall(body)):
            interval = intervals[-1].strip()
        elif section == "data":
            specs.add(_build_spec(path, names, interval, options))
            measurements += _iter_measurements(path, body, line_number, len(names) + 2, last_line)
        line_number += body.count("\n")
    if not specs:
        raise InputError(f"{path} has no [Data] section: save the measurement again.")
    if len(specs) > 1:
        raise InputError(
            f"{path} changes its channels or its SampleInterval: split the file there."
        )
    return specs.pop(), measurements


def _iter_measurements(
    path: Path, body: str, line_number: int, column_count: int, last_line: int
) -> Iterator[_Measurement]:
    """Split at date lines and counter restarts. `body` starts at the end of `line_number`."""
    parts = _DATE_LINE.split(body)
    for timestamp, rows in zip(["", *parts[1::2]], parts[::2], strict=True):
        if rows.strip():
            table = _parse_table(path, rows.replace(",", "."), line_number, column_count, last_line)
            restarts = np.flatnonzero(table[1:, -1] <= table[:-1, -1]) + 1
            for start, end in pairwise([0, *restarts.tolist(), len(table)]):
                if end > start:
                    yield _Measurement("" if start else timestamp.strip(), table[start:end])
        line_number += rows.count("\n") + 1


def _parse_table(
    path: Path, text: str, line_number: int, column_count: int, last_line: int
) -> Floats:
    table = parse_number_table(f"{text.strip()}\n".encode(), column_count)
    if table is not None and np.isfinite(table[:, -1]).all():
        return table
    lines = enumerate(text.split("\n"), line_number)
    rows = (
        _parse_row(path, n, row, column_count, n == last_line) for n, row in lines if row.strip()
    )
    table = np.array(list(filter(None, rows))).reshape(-1, column_count)
    return np.where(np.isinf(table), np.nan, table)


def _parse_row(
    path: Path, line_number: int, line: str, column_count: int, is_last: bool
) -> list[float] | None:
    with suppress(ValueError):
        row = list(map(float, line.split()))
        if len(row) == column_count and math.isfinite(row[-1]):
            return row
    if not is_last:
        raise InputError(
            f"{path}, line {line_number}: a row must be {column_count} numbers; correct the line, "
            "or save the measurement again."
        )
    log.warning("%s, line %d: the last row is cut off, and left out.", path, line_number)
    return None


def _build_spec(path: Path, names: list[str], interval: str, options: SourceOptions) -> SignalSpec:
    if len(names) <= _FLOW_CHANNELS:
        raise InputError(f"{path} lists no sensors under [Channels]: save the measurement again.")
    interval_s = parse_cell(interval, "," in interval) or 0.0
    rate_hz = 1 / interval_s if 0 < interval_s < math.inf else options.rate_hz
    if rate_hz is None:
        raise InputError(f"{path} states no SampleInterval: give its sample rate with --rate.")
    return SignalSpec(tuple(names[:-_FLOW_CHANNELS]), rate_hz, "ratio")


def _read_measurement_numbers(path: Path, _column: str, options: SourceOptions) -> Labels:
    _, measurements = _parse_file(path, options)
    return [
        str(number) for number, measurement in enumerate(measurements, 1) for _ in measurement.rows
    ]


READER = Reader(
    _is_pen3, _read_items, TextColumns(lambda *_: ["measurement"], _read_measurement_numbers)
)
