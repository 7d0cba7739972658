"""The title and the text with which an event is shown to a person."""

from typing import NamedTuple

from vedette_edge.classes import UNKNOWN
from vedette_edge.events import Event, EventKind
from vedette_edge.sinks.stdout import format_fields, sanitize_text

MAX_TITLE_CHARACTERS = 120
MAX_DETAIL_LINES = 12

_HEADLINE_FIELDS = ("target", "rule", "label", "what", "channel", "level")
_UNINFORMATIVE_VALUES = (UNKNOWN, EventKind.DETECTION)
# Already in the title or the first lines, or of no use on a phone.
_OMITTED_FIELDS = {
    *("id", "kind", "time", "box", "sensor", "reason", "offset_s", "clock_synced", "features"),
    *("picture", "mask", "cleaned", "lasting", *_HEADLINE_FIELDS),
}


class Message(NamedTuple):
    title: str
    body: str
    severity: str  # a value of Apprise's `NotifyType`


def format_message(event: Event) -> Message:
    heading, severity = _classify_event(event)
    source = event["box"]
    if event["sensor"] not in ("box", "sensor"):
        source += f"/{event['sensor']}"
    values = (str(event[key]) for key in _HEADLINE_FIELDS if event.get(key))
    subjects = dict.fromkeys(value for value in values if value not in _UNINFORMATIVE_VALUES)
    title = f"{heading} at {source}"
    if subjects:
        title += ": " + ", ".join(subjects).replace("not_monitoring", "not monitoring")
    time_line = f"{event['time'][:19].replace('T', ' ')} UTC"
    if event.get("clock_synced") is False:
        time_line += " (the clock is not synchronized)"
    details = [
        format_fields({f"{key}:": value})
        for key, value in event.items()
        if key not in _OMITTED_FIELDS and not isinstance(value, list | bool)
    ]
    lines = [event.get("reason"), time_line, *list(filter(None, details))[:MAX_DETAIL_LINES]]
    body = "\n".join(sanitize_text(str(line)) for line in lines if line)
    return Message(sanitize_text(title)[:MAX_TITLE_CHARACTERS], body, severity)


def _classify_event(event: Event) -> tuple[str, str]:
    """Return the title's first words and the severity."""
    match event["kind"]:
        case EventKind.ALARM if event.get("level") == "normal":
            return "Alarm cleared", "success"
        case EventKind.ALARM:
            return "Alarm", "failure"
        case EventKind.FAULT:
            return "Fault", "warning"
        case EventKind.RECOVERY:
            return "Fault cleared", "success"
        case kind:
            return kind.capitalize(), "info"
