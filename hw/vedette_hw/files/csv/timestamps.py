"""Parse dates and times of day, in the notations of loggers and spreadsheets."""

import calendar
import math
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np
from dateutil import parser

from vedette_hw.signal import Floats

DAY_S = 86400.0
SPREADSHEET_DAYS = (30_000, 60_000)
SPREADSHEET_EPOCH_S = -25569 * DAY_S
_TIME_OF_DAY = re.compile(
    r"(?:^|[\sT_,]+)(\d{1,3}):(\d\d)(?::(\d\d))?(?:[.,:](\d+))?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:([-+])(\d\d?):?(\d\d)?)?(?:\s+(\d{4}))?$",
    re.IGNORECASE,
)
_COMPACT = re.compile(r"^(\d{8})T?(\d\d)(\d\d)(\d\d)")
_DOTTED_TIME = re.compile(r"(?<=\d) (\d\d?)\.(\d\d)\.(\d\d)$")
_AMBIGUOUS_DATE = re.compile(r"\s*(\d\d?)[-/](\d\d?)[-/]\d{2,4}")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
_MINUTES_AND_SECONDS = re.compile(r"([^:]*):([0-5]\d):([0-5]\d)(?:[.,](\d+))?(?![\d.,:])(.*)")


def has_date(timestamp: str) -> bool:
    return not _TIME_OF_DAY.match(timestamp.strip())


def is_day_number(date: str) -> bool:
    """Return True for a spreadsheet's serial day number, such as 45362."""
    min_day, max_day = SPREADSHEET_DAYS
    return len(date) == 5 and date.isdecimal() and min_day < int(date) < max_day


def infer_day_first(timestamps: Iterable[str]) -> bool | None:
    """Return True if 01/02/2024 is in February, False if in January, or None if ambiguous."""
    dates: list[tuple[int, int]] = []
    for timestamp in timestamps:
        match = _AMBIGUOUS_DATE.match(timestamp)
        if match is None:
            if dates or not timestamp.strip():
                continue
            return True  # a date with points has the day first; the other forms are unambiguous
        first, second = int(match[1]), int(match[2])
        if max(first, second) > 12:
            return first > 12
        if dates[-1:] != [(first, second)]:
            dates.append((first, second))
    if len(dates) > 1 and (dates[0][0] == dates[1][0]) != (dates[0][1] == dates[1][1]):
        return dates[0][1] == dates[1][1]  # the field that changes first is the day
    return True if all(first == second for first, second in dates) else None


def parse_timestamps(timestamps: list[str], day_first: bool) -> Floats:
    """Return POSIX seconds to the microsecond, or NaN if unparsable. The default zone is UTC."""
    is_iso = timestamps and _ISO.match(timestamps[0])
    if is_iso and min(map(len, timestamps)) >= len("2024-01-01 00:00"):
        # NumPy applies a UTC offset, but warns about it.
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            without_z = [timestamp.rstrip("Z") for timestamp in timestamps]
            return np.array(without_z, "datetime64[us]").astype(np.int64) / 1e6
    times_s = np.array([_parse_by_hour(timestamp.strip(), day_first) for timestamp in timestamps])
    return np.round(times_s, 6)


def _parse_by_hour(timestamp: str, day_first: bool) -> float:
    """Parse all but the minutes and seconds once per hour, through `_parse_timestamp`'s cache."""
    match = _MINUTES_AND_SECONDS.fullmatch(timestamp)
    if match is None:
        return _parse_timestamp(timestamp, day_first)
    date_and_hour, minutes, seconds, fraction, suffix = match.groups("0")
    hour_s = _parse_timestamp(f"{date_and_hour}:00:00{suffix}", day_first)
    return hour_s + (60 * int(minutes) + float(f"{seconds}.{fraction}"))


@lru_cache(maxsize=64)
def _parse_timestamp(timestamp: str, day_first: bool) -> float:
    if ":" not in timestamp:
        timestamp = _DOTTED_TIME.sub(r" \1:\2:\3", _COMPACT.sub(r"\1 \2:\3:\4", timestamp))
    match = _TIME_OF_DAY.search(timestamp)
    if match is None:
        return math.nan if ":" in timestamp else _parse_date(timestamp, day_first)
    hours, minutes, seconds, fraction, am_pm, sign, zone_hours, zone_minutes, year = match.groups()
    if fraction and seconds is None:  # a spreadsheet's mm:ss.0
        hours, minutes, seconds = "0", hours, minutes
    hour = int(hours) % 12 + 12 * (am_pm in "pP") if am_pm else int(hours)
    total_s = hour * 3600 + int(minutes) * 60 + int(seconds or 0) + float(f"0.{fraction or 0}")
    if sign:
        total_s -= int(f"{sign}1") * (int(zone_hours) * 3600 + int(zone_minutes or 0) * 60)
    date = f"{timestamp[: match.start()]} {year or ''}".strip()
    return total_s + (_parse_date(date, day_first) if date else 0.0)


@lru_cache(maxsize=64)
def _parse_date(date: str, day_first: bool) -> float:
    if is_day_number(date):
        return SPREADSHEET_EPOCH_S + int(date) * DAY_S
    day_first = day_first and not re.match(r"\d{4}", date)
    try:
        # The results for two defaults differ if `date` lacks the year, month or day.
        first, second = (
            parser.parse(date, dayfirst=day_first, default=default, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except ValueError, ArithmeticError:
        return math.nan
    return calendar.timegm(first.timetuple()) if first == second else math.nan
