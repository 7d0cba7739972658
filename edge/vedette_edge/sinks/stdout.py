"""Format events for standard output, one a line, as JSON or as text."""

import sys
from typing import Any

import msgspec

from vedette_edge.events import Event
from vedette_edge.station.health_text import format_utc_time

# Printed elsewhere in the line, or too detailed for it.
_OMITTED_FIELDS = {
    *("id", "kind", "time", "box", "sensor", "model", "input", "offset_s", "clock_synced"),
    *("label", "confidence", "what", "reason", "end", "peak_time", "features"),
    *("band_hz", "band_thz"),
}

_encoder = msgspec.json.Encoder()


def print_json(events: list[Event]) -> None:
    sys.stdout.buffer.write(_encoder.encode_lines(events))
    sys.stdout.buffer.flush()


def print_text(events: list[Event]) -> None:
    for event in events:
        line = format_event(event)
        if "input" in event:  # a fault of the box itself has none
            line = f"{sanitize_text(event['input'])}  +{event.get('offset_s', 0):.1f} s  {line}"
        print(line)


def format_event(event: Event) -> str:
    parts = [format_utc_time(event["time"]), event["kind"]]
    parts += [event.get("label"), event.get("what"), event.get("reason")]
    if event.get("confidence") is not None and event.get("label") != "unknown":
        parts[2] += f" ({event['confidence']:.0%})"
    details = {key: value for key, value in event.items() if key not in _OMITTED_FIELDS}
    return sanitize_text("  ".join(filter(None, [*parts, format_fields(details)])))


def format_fields(values: dict[str, Any]) -> str:
    parts = []
    for key, value in values.items():
        if isinstance(value, dict):
            parts.append(format_fields(value))
        elif isinstance(value, bool):
            parts.append(key if value else "")
        elif isinstance(value, list):
            parts.append(f"{len(value)} {key}")
        elif isinstance(value, float):
            parts.append(f"{key} {value:.{4 if abs(value) < 1e4 else 7}g}")
        elif value is not None:
            parts.append(f"{key} {value}")
    return "  ".join(filter(None, parts))


def sanitize_text(text: str) -> str:
    """Replace control characters, so that a device or a file cannot inject terminal escapes."""
    return "".join(character if character.isprintable() else "?" for character in text)
