"""Read text tables: CSV, TSV and space-separated, as spreadsheets and loggers save them."""

import codecs
import logging
from collections import deque
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import (
    TEXT_PREFIX,
    CellKind,
    classify_cell,
    join_multiline_cells,
    split_cells,
)
from vedette_hw.files.csv.columns import find_columns
from vedette_hw.files.csv.layout import Layout, find_layout
from vedette_hw.files.csv.rows import RowParser, Rows
from vedette_hw.files.csv.time_axis import TimeAxis, infer_time_scale
from vedette_hw.files.csv.timestamps import DAY_S, has_date, infer_day_first, parse_timestamps
from vedette_hw.files.streams import iter_text_blocks
from vedette_hw.protocols import decode_capture
from vedette_hw.signal import Chunk, Floats, Item, SignalSpec, counted_chunk
from vedette_hw.source import Labels, Reader, SourceOptions, TextColumns

log = logging.getLogger(__name__)

_EXCERPT_LENGTH = 1 << 16  # of the head and of the tail, in characters
_CONTROL_BYTES = bytes([*range(0x09), *range(0x0E, 0x1A)])
_UINT32_MAX = float(2**32 - 1)
_NEGATIVE_SENTINELS = (-200.0, -999.0, -999.9, -9999.0, -9999.9, -99999.0)
_MIN_SENTINEL_COUNT = 3
_MIN_DISTINCT_VALUES = 10  # a column with fewer may be a set-point

type _TimedRows = tuple[Rows, Floats]


def _is_text(head: bytes) -> bool:
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return is_utf16 or len(head.translate(None, _CONTROL_BYTES)) >= 0.95 * len(head)


def _read_table(path: Path, options: SourceOptions) -> Iterator[Item]:
    blocks = iter_text_blocks(path)
    first_block = next(blocks, "")
    layout = find_layout(path, first_block, options.channels)
    if options.protocol and (layout is None or layout.header is None):
        yield from decode_capture(path, options)
        return
    if layout is None:
        raise InputError(
            f"{path} holds no table of numbers: give one, or name the --protocol of a raw capture."
        )
    yield from _Table(path, layout, options).read_items(chain([first_block], blocks))


def read_head_and_tail(path: Path, options: SourceOptions) -> Iterator[Item]:
    """Yield only a table's first and last rows, which give its time span."""
    blocks = iter_text_blocks(path)
    first_block = next(blocks, "")
    if layout := find_layout(path, first_block, options.channels):
        head_end = first_block.find("\n", _EXCERPT_LENGTH) + 1 or len(first_block)
        later_blocks: Iterator[str] = chain([first_block[head_end:]], blocks)
        if path.stat().st_size > 8 * _EXCERPT_LENGTH:
            later_blocks = iter_text_blocks(path, tail_bytes=4 * _EXCERPT_LENGTH)
        last_blocks = "".join(deque(later_blocks, maxlen=2))
        tail = last_blocks[last_blocks.rfind("\n", 0, -_EXCERPT_LENGTH) + 1 :]
        excerpts = filter(None, [first_block[:head_end], tail])
        yield from _Table(path, layout, options).read_items(excerpts)


def _open_table(path: Path, options: SourceOptions) -> _Table | None:
    layout = find_layout(path, next(iter_text_blocks(path), ""), options.channels)
    return _Table(path, layout, options) if layout and layout.header else None


def _list_text_columns(path: Path, options: SourceOptions) -> list[str]:
    table = _open_table(path, options)
    return list(table.columns.texts) if table else []


def _read_text_column(path: Path, name: str, options: SourceOptions) -> Labels:
    table = _open_table(path, options)
    return table.read_text_column(name) if table else []


class _Table:
    def __init__(self, path: Path, layout: Layout, options: SourceOptions) -> None:
        self._path, self._layout, self._rate_hz = path, layout, options.rate_hz
        self.columns = find_columns(path, layout, options.channels)
        self._channels = tuple(self.columns.channels.values())
        self._parser = RowParser(path, layout, self.columns)
        self._independent_rows = options.independent_rows
        log.debug(
            "%s: delimiter %r, data from line %d, %s",
            *(path, layout.delimiter, layout.first_line + 1, self.columns),
        )

    def read_items(self, blocks: Iterator[str]) -> Iterator[Item]:
        rows = self._parse_blocks(blocks, self._parser)
        timed = self._attach_times(rows)
        items = self._iter_counted_items(rows) if timed is None else self._iter_timed_items(timed)
        yield from _mask_sentinels(self._path, items)
        self._parser.log_bad_rows()

    def read_text_column(self, name: str) -> Labels:
        """Return one label for each row that `read_items` yields."""
        rows = self._parse_blocks(iter_text_blocks(self._path), self._parser)
        timed = self._attach_times(rows)
        if timed is None:
            line_numbers = [part.line_numbers for part in rows]
        else:
            line_numbers = [part.line_numbers[~np.isnan(times_s)] for part, times_s in timed]
        column, delimiter, cells = self.columns.texts[name], self._layout.delimiter, []
        for block in iter_text_blocks(self._path):
            lines = block.removesuffix("\n").split("\n")
            if '"' in block:
                join_multiline_cells(lines, delimiter, len(self._layout.kinds))
            cells += ["".join(split_cells(line, delimiter)[column : column + 1]) for line in lines]
        labels = {cell: _normalize_label(cell) for cell in set(cells)}
        return [labels[cells[number - 1]] for part in line_numbers for number in part.tolist()]

    def _attach_times(self, rows: Iterator[Rows]) -> Iterator[_TimedRows] | None:
        """Return None if the rows have no times. An unparsable time is NaN."""
        if self._independent_rows:
            return None
        if self.columns.timestamps:
            return self._attach_timestamps(rows)
        return None if self.columns.time is None else self._attach_numeric_times(rows)

    def _parse_blocks(self, blocks: Iterator[str], parser: RowParser) -> Iterator[Rows]:
        skipped_count = self._layout.first_line
        for block in chain([next(blocks).split("\n", skipped_count)[-1]], blocks):
            rows = parser.parse_block(block, 1 + skipped_count + parser.line_count)
            parser.check_bad_row_limit()
            if len(rows.values):
                yield rows

    def _iter_counted_items(self, blocks: Iterator[Rows]) -> Iterator[Item]:
        if self._rate_hz is None and not self._independent_rows:
            raise InputError(f"{self._path} has no time column: give its sample rate with --rate.")
        spec = SignalSpec(
            self._channels, self._rate_hz or 1.0, independent_rows=self._independent_rows
        )
        row_count = 0
        for rows in blocks:
            samples = np.ascontiguousarray(rows.values[:, -len(self._channels) :])
            yield counted_chunk(spec, samples, first=row_count)
            row_count += len(samples)

    def _iter_timed_items(self, blocks: Iterator[_TimedRows]) -> Iterator[Item]:
        axis = None
        for rows, times_s in blocks:
            samples, line_numbers = rows.values[:, -len(self._channels) :], rows.line_numbers
            has_time = ~np.isnan(times_s)
            if not has_time.all():
                self._parser.reject_rows(int(line_numbers[~has_time][0]), int((~has_time).sum()))
                self._parser.check_bad_row_limit()
                samples, times_s = samples[has_time], times_s[has_time]
                line_numbers = line_numbers[has_time]
            if len(samples):
                axis = axis or TimeAxis(self._path, self._channels, times_s, self._rate_hz)
                yield from axis.split_at_gaps(np.ascontiguousarray(samples), times_s, line_numbers)

    def _attach_numeric_times(self, blocks: Iterator[Rows]) -> Iterator[_TimedRows]:
        scale = None
        for rows in blocks:
            # Magnitudes outside [1e-30, 1e30] would overflow in sums and reciprocals.
            values = rows.values[:, 0].clip(-1e30, 1e30)
            values[abs(values) < 1e-30] = 0.0
            if scale is None and len(valid := values[~np.isnan(values)]):
                scale = infer_time_scale(self._path, self.columns.time_name, valid, self._rate_hz)
            unit_s, epoch_s = scale or (1.0, 0.0)
            # Division keeps 250 ms exact, where multiplying by 0.001 may not.
            yield rows, epoch_s + (values / round(1 / unit_s) if unit_s < 1 else values * unit_s)

    def _attach_timestamps(self, blocks: Iterator[Rows]) -> Iterator[_TimedRows]:
        first_rows = next(blocks, None)
        if first_rows is None:
            return
        day_first = self._resolve_day_first(first_rows)
        example = first_rows.timestamps[len(first_rows.timestamps) // 2]
        is_dated = day_first is not None and has_date(example)
        last_s = None
        for rows in chain([first_rows], blocks):
            times_s = parse_timestamps(rows.timestamps, bool(day_first))
            is_valid = ~np.isnan(times_s)
            if rows is first_rows and is_valid.mean() < 0.5:
                raise InputError(
                    f"{self._path}: the time {example!r} cannot be read; write times as "
                    "2024-03-31 12:00:00, or remove the column and give --rate."
                )
            if not is_dated and is_valid.any():
                times_s[is_valid] = _unwrap_time_of_day(times_s[is_valid] % DAY_S, last_s)
                last_s = float(times_s[is_valid][-1])
            yield rows, times_s

    def _resolve_day_first(self, first_rows: Rows) -> bool | None:
        day_first = infer_day_first(first_rows.timestamps)
        if day_first is None:
            parser = RowParser(self._path, self._layout, self.columns)
            blocks = self._parse_blocks(iter_text_blocks(self._path), parser)
            day_first = infer_day_first(chain.from_iterable(rows.timestamps for rows in blocks))
        if day_first is None:
            message = (
                f"{self._path}, line {first_rows.line_numbers[0]}: {first_rows.timestamps[0]!r} "
                "may have the day or the month first"
            )
            if self._rate_hz is None:
                raise InputError(f"{message}; write dates as 2024-03-31, or give --rate.")
            log.warning("%s, so only the time of day is used.", message)
        return day_first


def _normalize_label(cell: str) -> str | None:
    """Return None for a missing value. "none" is kept: it is a common label for clean air."""
    cell = " ".join(cell.strip("\0").split())  # whitespace must not distinguish two classes
    is_missing = classify_cell(cell) == CellKind.MISSING and cell.casefold() != "none"
    return None if is_missing else cell.removeprefix(TEXT_PREFIX)


def _unwrap_time_of_day(times_of_day_s: Floats, last_s: float | None) -> Floats:
    """Add a day wherever the time of day decreases by more than 12 hours."""
    last_s = float(times_of_day_s[0]) if last_s is None else last_s
    steps_s = np.diff(times_of_day_s, prepend=last_s % DAY_S)
    return times_of_day_s + (last_s // DAY_S + np.cumsum(steps_s < -DAY_S / 2)) * DAY_S


def _mask_sentinels(path: Path, items: Iterator[Item]) -> Iterator[Item]:
    """Replace with NaN the numbers that loggers write for a missing value, such as -9999."""
    sentinels: set[float] = set()
    for item in items:
        if isinstance(item, Chunk):
            for sentinel in _find_sentinels(item.samples) - sentinels:
                log.warning("%s: %.10g is taken to mark a missing value.", path, sentinel)
                sentinels.add(sentinel)
            for sentinel in sentinels:
                item.samples[item.samples == sentinel] = np.nan
        yield item


def _find_sentinels(samples: Floats) -> set[float]:
    sentinels = {_UINT32_MAX} if np.fmax.reduce(samples, axis=None) == _UINT32_MAX else set()
    minimum = float(np.fmin.reduce(samples, axis=None))
    if minimum in _NEGATIVE_SENTINELS:
        # A signal that really reaches this value also takes intermediate values.
        is_minimum = samples == minimum
        others = samples[:, is_minimum.any(axis=0)]
        others = others[others > minimum]
        is_varying = len(np.unique(others)) >= _MIN_DISTINCT_VALUES
        if is_minimum.sum() >= _MIN_SENTINEL_COUNT and is_varying and others.min() > minimum / 4:
            sentinels.add(minimum)
    return sentinels


READER = Reader(_is_text, _read_table, TextColumns(_list_text_columns, _read_text_column))
