"""Decide which columns of a table are channels, text or the time."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import TEXT_PREFIX, CellKind, classify_cell, parse_cell
from vedette_hw.files.csv.layout import Layout
from vedette_hw.files.csv.timestamps import is_day_number
from vedette_hw.inventory.pressure_columns import (
    find_pascals_per_unit,
    is_auxiliary_column,
    is_gas_column,
)
from vedette_hw.signal import make_channel_names, normalize_channel_name
from vedette_hw.timing.time_column import find_time_columns

log = logging.getLogger(__name__)

_INDEX_NAMES = ("", "index", "unnamed: 0")
# These columns are text even if they are empty in all scanned lines.
_TEXT_NAMES = ("label", "labels", "note", "notes", "comment", "comments")
POSIX_RANGE_S = (9e8, 4.2e9)  # 1998 to 2103


@dataclass(frozen=True)
class Columns:
    """The roles of a table's columns, by index."""

    channels: dict[int, str]
    time: int | None  # a numeric time column
    time_name: str  # its name and unit
    timestamps: list[int]  # or the columns that together give a date and a time of day
    texts: dict[str, int]  # the named text columns

    @property
    def numeric(self) -> list[int]:
        """The columns to parse as numbers, the time first."""
        return [*([] if self.time is None else [self.time]), *self.channels]


def find_columns(path: Path, layout: Layout, channel_names: tuple[str, ...] | None) -> Columns:
    names = layout.header or _assign_column_names(path, layout, channel_names)
    kinds = [
        CellKind.TEXT
        if kind == CellKind.MISSING and normalize_channel_name(name) in _TEXT_NAMES
        else kind
        for name, kind in zip(names, layout.kinds, strict=True)
    ]
    # A name with TEXT_PREFIX is a channel, even if it is "time".
    time_columns = find_time_columns(
        ["channel" if name.startswith(TEXT_PREFIX) else name for name in names]
    )
    time_column = next((index for index in time_columns if kinds[index] == CellKind.NUMBER), None)
    timestamp_columns = _find_timestamp_columns(layout, time_columns)
    time_column = None if time_column in timestamp_columns else time_column
    sampled_timestamps = {
        " ".join(row[index] for index in timestamp_columns) for row in layout.sample
    }
    if timestamp_columns and (
        time_column is None
        or (len(sampled_timestamps) == len(layout.sample) and ":" in min(sampled_timestamps))
    ):
        time_column = None
    else:
        timestamp_columns = []
    if (
        time_columns
        and time_column is None
        and not timestamp_columns
        and kinds[time_columns[0]] == CellKind.TEXT
    ):
        timestamp_columns = time_columns[:1]  # unparsable: the reader reports it with an example
    channels = {
        index: name.removeprefix(TEXT_PREFIX) or f"ch{index + 1}"
        for index, (name, kind) in enumerate(zip(names, kinds, strict=True))
        if (kind == CellKind.NUMBER or (kind == CellKind.MISSING and name))
        and index not in time_columns
        and not (index == 0 and name.casefold() in _INDEX_NAMES)
    }
    channels = _append_pressure_units(channels, layout.units or [])
    _warn_of_numbers_as_text(path, layout, names, timestamp_columns)
    _check_channels(path, list(channels.values()))
    time_name = (
        ""
        if time_column is None
        else " ".join([names[time_column], *(layout.units or [])[time_column:][:1]])
    )
    texts = {
        name.removeprefix(TEXT_PREFIX): index
        for index, name in enumerate(names)
        if name and kinds[index] == CellKind.TEXT and index not in timestamp_columns
    }
    return Columns(channels, time_column, time_name, timestamp_columns, texts)


def _append_pressure_units(channels: dict[int, str], units: list[str]) -> dict[int, str]:
    """Add the units row to the names, if the table holds only pressure and housekeeping.

    Any other table keeps its names, by which a gas model selects its channels.
    """
    renamed = dict(channels)
    for index, name in channels.items():
        unit = "".join(units[index : index + 1]).strip("()[] ")
        full_name = f"{name} ({unit})"
        is_pressure = find_pascals_per_unit(full_name) is not None
        if is_gas_column(full_name) or not (is_pressure or is_auxiliary_column(full_name)):
            return channels
        if is_pressure and find_pascals_per_unit(name) is None:
            renamed[index] = full_name
    return renamed


def _assign_column_names(
    path: Path, layout: Layout, channel_names: tuple[str, ...] | None
) -> list[str]:
    names = [""] * len(layout.kinds)
    numeric = [index for index, kind in enumerate(layout.kinds) if kind == CellKind.NUMBER]
    if channel_names and len(channel_names) == len(names):
        return list(channel_names)
    if (
        len(numeric) > 1
        and len(channel_names or ()) != len(numeric)
        and _is_posix(layout, numeric[0])
    ):
        names[numeric.pop(0)] = "time"
    if channel_names and len(channel_names) != len(numeric):
        raise InputError(
            f"{path} has {len(numeric)} columns of numbers but --channels names "
            f"{len(channel_names)}: give one name for each."
        )
    for index, name in zip(numeric, channel_names or make_channel_names(len(numeric)), strict=True):
        names[index] = name
    return names


def _is_posix(layout: Layout, column: int) -> bool:
    values = [parse_cell(row[column], "," in row[column]) or 0.0 for row in layout.sample]
    min_s, max_s = POSIX_RANGE_S
    is_in_range = any(min_s < values[0] * unit < max_s for unit in (1, 1e-3))
    return is_in_range and values == sorted(values) and values[0] < values[-1]


def _find_timestamp_columns(layout: Layout, time_columns: list[int]) -> list[int]:
    """Return one timestamp column, or a date column and a time-of-day column."""
    candidates = [index for index, kind in enumerate(layout.kinds) if kind == CellKind.TIMESTAMP]
    if not candidates:
        return []
    candidates.sort(key=lambda index: index not in time_columns)
    # The last row may be a total, and the first a part of the title.
    row = max(
        layout.sample[::-1], key=lambda row: [*map(classify_cell, row)].count(CellKind.TIMESTAMP)
    )
    times_of_day = [index for index in candidates if ":" in row[index][:3]]
    dates = [index for index in candidates if ":" not in row[index]]
    if not times_of_day and len(dates) > 1 and re.fullmatch(r"\d\d?\.\d\d\.\d\d", row[dates[1]]):
        return dates[:2]
    named_dates = [
        i for i in time_columns if layout.header and "date" in layout.header[i].casefold()
    ]
    dates = dates or [index for index in named_dates if is_day_number(row[index])]
    if times_of_day and dates:
        return [dates[0], times_of_day[0]]
    return ([index for index in candidates if index not in times_of_day + dates] or candidates)[:1]


def _warn_of_numbers_as_text(
    path: Path, layout: Layout, names: list[str], timestamp_columns: list[int]
) -> None:
    for index, cell in enumerate(layout.sample[-1]):
        if (
            layout.kinds[index] == CellKind.TEXT
            and index not in timestamp_columns
            and re.match(r"\W?\d", cell)
        ):
            name = names[index] or index + 1
            log.warning("%s: column %s is left out, as %r is no plain number.", path, name, cell)


def _check_channels(path: Path, names: list[str]) -> None:
    if not names:
        raise InputError(f"{path} has no column of numbers besides the time: give one that has.")
    seen = set()
    for name in names:
        if normalize_channel_name(name) in seen:
            raise InputError(f"{path} has two columns named {name!r}: rename one of them.")
        seen.add(normalize_channel_name(name))
