"""Infer from column names which column is the time, and its unit."""

import re
from collections.abc import Sequence

_SECONDS_PER_UNIT = {
    **dict.fromkeys(("ns", "nanos", "nanosecond", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "μs", "usec", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
}
_TIME_WORDS = {"time", "times", "timestamp", "timestamps", "datetime", "ts", "t"}
_TIME_WORDS |= {"elapsed", "uptime", "epoch", "unix", "posix", "utc", "unixtime", "zeit"}
_DATE_WORDS = {"date", "datum"}
_FILLER_WORDS = {"stamp", "in", "since", "start", "local", "gmt", "iso", "sample", "rel"}
_FILLER_WORDS |= {"relative", "yyyy", "yy", "mm", "dd", "hh", "ss"}
# Alone, these are as likely a channel (hydrogen, a minimum, a sensor) as a time.
_AMBIGUOUS_UNITS = {"s", "h", "hr", "min", "us", "ns"}
_HUMIDITY_WORDS = {"rh", "ah", "h", "hum", "humd", "humidity"}


def find_time_column(names: Sequence[str]) -> int | None:
    """Return the index of the column most likely to be the time, if any is."""
    return next(iter(find_time_columns(names)), None)


def find_time_columns(names: Sequence[str]) -> list[int]:
    """Return the index of every column named like a time or a date, best match first."""
    ranks = {index: _rank_name(_split_words(name)) for index, name in enumerate(names)}
    indices = [index for index, rank in ranks.items() if rank and not _is_temperature(names, index)]
    return sorted(indices, key=lambda index: -ranks[index])


def parse_time_unit_s(name: str) -> float | None:
    """Return the unit that a time column's name states, in seconds."""
    units = [_SECONDS_PER_UNIT[word] for word in _split_words(name) if word in _SECONDS_PER_UNIT]
    return units[0] if len(units) == 1 else None


def _split_words(name: str) -> list[str]:
    text = name.casefold()
    joined = re.fullmatch(r"(timestamp|time|elapsed|uptime|epoch)([^\W\d_]+)", text.strip())
    if joined and joined[0] not in _TIME_WORDS:  # timeMs, elapsedSeconds
        return list(joined.groups())
    return re.findall(r"[^\W_]+", text)


def _rank_name(words: list[str]) -> int:
    """Return 0 for no time; else a time word ranks above a unit, above `t`, above a date."""
    keywords = set(words) - _FILLER_WORDS
    if not keywords or not keywords <= _TIME_WORDS | _DATE_WORDS | _SECONDS_PER_UNIT.keys():
        return 0
    if keywords == {"t"} or keywords == {"ts"}:
        return 2
    if keywords & _TIME_WORDS:
        return 4
    if keywords & _DATE_WORDS:
        return 1
    return 3 if len(keywords) == 1 and not keywords & _AMBIGUOUS_UNITS else 0


def _is_temperature(names: Sequence[str], index: int) -> bool:
    """A bare `t` is the time only as the first column, with no other time or humidity column."""
    if _split_words(names[index]) not in (["t"], ["ts"]):
        return False
    others = [_split_words(name) for name in names[index + 1 :]]
    if any(name.strip() for name in names[:index]) or any(_rank_name(words) for words in others):
        return True
    first_words = {words[0] for words in others if words}
    has_other_temperature = any(word.startswith("temp") for word in first_words)
    return (
        _split_words(names[index]) == ["t"]
        and bool(first_words & _HUMIDITY_WORDS)
        and not has_other_temperature
    )
