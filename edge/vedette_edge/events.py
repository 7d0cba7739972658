"""The event contract: what analysers return (`Finding`) and what a box publishes (`Event`)."""

import math
import os
import re
import socket
import uuid
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, NotRequired, TypedDict

from numpy.typing import NDArray

from vedette_hw.signal import Fault, Gap, Recovery

# A JSON object: the `CommonFields`, followed by the fields of its kind.
Event = dict[str, Any]
type EventListener = Callable[[list[Event]], None]

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class EventKind(StrEnum):
    """The kinds that the store and the outputs know. A plug-in may pass the plain strings."""

    DETECTION = "detection"
    READING = "reading"
    IDENTIFICATION = "identification"
    CLUTTER = "clutter"
    ALARM = "alarm"
    GAP = "gap"
    FAULT = "fault"
    RECOVERY = "recovery"
    UPDATE = "update"


# Emitted at a fixed rate, so they are committed in batches, evicted first and hidden from lists.
PERIODIC_KINDS: frozenset[str] = frozenset({EventKind.READING})


class CommonFields(TypedDict):
    """The fields that `EventFactory` puts at the start of every event."""

    id: str  # 32 hex digits
    kind: str
    time: str  # ISO 8601, UTC, in milliseconds
    box: str
    sensor: str
    model: NotRequired[str]  # name@version
    input: NotRequired[str]  # the path of the source file
    offset_s: NotRequired[float]  # from the first sample of a time series


@dataclass(frozen=True)
class Finding:
    """An analyser's result, which `EventFactory` turns into an event.

    Only `kind`, `time_s` and `fields` are published. The other attributes let the core recognise
    the same occurrence in two pipelines, at a model swap or between the parts of an archive.

    Attributes:
        kind: An `EventKind`, or its string.
        time_s: POSIX time of the event.
        fields: The JSON fields of this kind, with units in the keys. NumPy values are converted,
            and NaN becomes null.
        key: Findings with equal keys get the same event ID: first open, finally closed.
        subject: Distinguishes simultaneous findings of one kind, such as a channel or a rule.
        end_s: POSIX end time, if the finding covers an interval that starts at `time_s`. It
            defaults to the ISO 8601 time in `fields["end"]`.
        onset_s: POSIX start time of the detection that an alarm refers to.
        is_level_change: The finding reports a transition from `fields["previous"]` to
            `fields["level"]`. Successive transitions of one subject can be merged.
        is_lasting: The fault is active until a `recovery` with the same `what` and `channel`.
        attachments: Arrays derived from a shot or sweep. The core adds them to a copy of the
            record, for clips and plots.
    """

    kind: str
    time_s: float
    fields: dict[str, Any]
    key: str | None = None
    _: KW_ONLY
    subject: Hashable = None
    end_s: float | None = None
    onset_s: float | None = None
    is_level_change: bool = False
    is_lasting: bool = False
    attachments: Mapping[str, NDArray[Any]] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if self.end_s is None and isinstance(end := self.fields.get("end"), str):
            with suppress(ValueError):
                object.__setattr__(self, "end_s", parse_iso_time(end))


def create_alarm_finding(
    time_s: float,
    fields: dict[str, Any],
    *,
    subject: Hashable = None,
    onset_s: float | None = None,
    is_level_change: bool = False,
) -> Finding:
    """Create an `alarm`. See `Finding` for the arguments.

    Raises:
        ValueError: `fields` lacks `reason`, or a level change lacks `level` or `previous`.
    """
    required = {"reason", "level", "previous"} if is_level_change else {"reason"}
    if missing := required - fields.keys():
        raise ValueError(f"alarm fields {sorted(fields)} lack {sorted(missing)}")
    return Finding(
        EventKind.ALARM,
        time_s,
        fields,
        subject=subject,
        onset_s=onset_s,
        is_level_change=is_level_change,
    )


def create_fault_finding(item: Gap | Fault) -> Finding:
    """Create the `gap` or `fault` finding that reports `item`."""
    fields: dict[str, Any]
    if isinstance(item, Gap):
        duration_s = round(item.end_s - item.start_s, 3)
        fields = {"end": format_iso_time(item.end_s), "duration_s": duration_s}
        fields["reason"] = item.reason
        return Finding(EventKind.GAP, item.start_s, fields, end_s=item.end_s)
    fields = {"what": item.what, "channel": item.channel, "reason": item.reason}
    return Finding(
        EventKind.FAULT,
        item.time_s,
        fields,
        subject=(item.what, item.channel),
        is_lasting=item.is_lasting,
    )


def create_recovery_finding(item: Recovery) -> Finding:
    fields = {"what": item.what, "channel": item.channel, "reason": item.reason}
    return Finding(EventKind.RECOVERY, item.time_s, fields, subject=(item.what, item.channel))


class EventTraits(NamedTuple):
    """The unpublished attributes of the `Finding` that an event was created from."""

    subject: Hashable = None
    end_s: float | None = None
    onset_s: float | None = None
    is_level_change: bool = False
    is_lasting: bool = False


_DEFAULT_TRAITS = EventTraits()


class _EventWithTraits(dict[str, Any]):
    """Serializes as a plain JSON object. Pickling preserves the traits."""

    __slots__ = ("traits",)
    traits: EventTraits


def get_traits(event: Event) -> EventTraits:
    """Return the traits of a new event. An event read from JSON has the defaults."""
    return event.traits if isinstance(event, _EventWithTraits) else _DEFAULT_TRAITS


def replace_fields(event: Event, changes: Mapping[str, Any]) -> Event:
    """Return a copy of `event` with `changes` applied. Unlike `|`, this preserves its traits."""
    return _attach_traits({**event, **changes}, get_traits(event))


def _attach_traits(event: Event, traits: EventTraits) -> Event:
    if traits == _DEFAULT_TRAITS:
        return event
    result = _EventWithTraits(event)
    result.traits = traits
    return result


def is_periodic(event: Event) -> bool:
    return event["kind"] in PERIODIC_KINDS


@dataclass
class EventFactory:
    """Creates the events of one stream. All their text is valid Unicode."""

    box: str = field(default_factory=socket.gethostname)
    sensor: str = "sensor"
    input: str | None = None
    first_sample_s: float | None = None
    _namespace: uuid.UUID = field(default_factory=uuid.uuid4)

    def create_event(self, finding: Finding, model: str | None = None) -> Event:
        key = finding.key and to_valid_unicode(finding.key)
        common: CommonFields = {
            "id": uuid.uuid5(self._namespace, key).hex if key else os.urandom(16).hex(),
            "kind": str(finding.kind),
            "time": format_iso_time(finding.time_s),
            "box": self.box,
            "sensor": self.sensor,
        }
        if model is not None:
            common["model"] = model
        if self.input is not None:
            common["input"] = to_valid_unicode(self.input)
        if self.first_sample_s is not None:
            common["offset_s"] = round(float(finding.time_s - self.first_sample_s), 3)
        traits = EventTraits(
            finding.subject,
            finding.end_s,
            finding.onset_s,
            finding.is_level_change,
            finding.is_lasting,
        )
        return _attach_traits({**common, **to_json_value(finding.fields)}, traits)


def to_json_value(value: Any) -> Any:
    """Convert to JSON types, with None for a non-finite number."""
    if value is None or (type(value) is str and value.isascii()) or isinstance(value, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str):
        return to_valid_unicode(str(value))
    if isinstance(value, dict):
        return {to_json_value(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if hasattr(value, "tolist"):  # NumPy arrays and scalars
        return to_json_value(value.tolist())
    return value


def to_valid_unicode(text: str) -> str:
    r"""Replace lone surrogates, which UTF-8 cannot encode.

    Python decodes each invalid byte of a file name to a surrogate (PEP 383). It becomes `\xNN`,
    so that different names remain different.
    """
    return text if text.isascii() else _SURROGATE.sub(_escape_surrogate, text)


def _escape_surrogate(match: re.Match[str]) -> str:
    byte = ord(match[0]) - 0xDC00
    return f"\\x{byte:02x}" if 0x80 <= byte <= 0xFF else "\N{REPLACEMENT CHARACTER}"


def format_iso_time(time_s: float) -> str:
    minute, ms = divmod(round(time_s * 1000), 60_000)
    return f"{_format_iso_minute(minute)}:{ms / 1000:06.3f}Z"


@lru_cache(maxsize=8)
def _format_iso_minute(minute: int) -> str:
    return datetime.fromtimestamp(60 * minute, UTC).isoformat()[:16]


def parse_iso_time(text: str) -> float:
    """Return the POSIX time of a string from `format_iso_time`."""
    return datetime.fromisoformat(text).timestamp()
