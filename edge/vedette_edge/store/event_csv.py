"""Write events as CSV that a spreadsheet opens without evaluating formulas."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import msgspec

from vedette_edge.events import Event

MAX_LIST_COLUMNS = 3  # a list is one cell of JSON, and its first items also get columns
_COMMON_KEYS = ("id", "kind", "time", "box", "sensor")
_EMBEDDED_FORMULA = re.compile(r"([;\t\r\n]\s*)(?=[=+\-@])")

type KeyPath = tuple[str | int, ...]


def write_events_csv(iter_events: Callable[[], Iterable[Event]], output: TextIO) -> int:
    """Return the event count. `iter_events` is called twice: the first pass finds the columns."""
    columns: dict[KeyPath, Any] = {(key,): None for key in _COMMON_KEYS}
    event_count = 0
    for event in iter_events():
        columns.update(_flatten_fields(event))
        event_count += 1
    writer = csv.writer(output)
    writer.writerow(escape_formula(".".join(map(str, path))) for path in columns)
    for event in iter_events():
        cells = dict(_flatten_fields(event))
        writer.writerow([_format_cell(cells.get(path)) for path in columns])
    return event_count


def escape_formula(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet could evaluate (CSV injection).

    That includes text after a semicolon, a tab or a line break, where some locales split cells.
    """
    text = _EMBEDDED_FORMULA.sub(r"\1'", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _flatten_fields(fields: dict[Any, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in fields.items():
        path = (*prefix, key)
        if isinstance(value, dict):
            yield from _flatten_fields(value, path)
        else:
            yield path, value
            if isinstance(value, list):
                yield from _flatten_fields(dict(enumerate(value[:MAX_LIST_COLUMNS], 1)), path)


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return escape_formula(value)
    return msgspec.json.encode(value).decode()
