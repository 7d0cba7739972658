"""The health of a box, as published in `status.json`, on MQTT, on the web page and in metrics.

Other boxes and earlier runs may be of another version, so decoding ignores unknown keys and
defaults missing ones.
"""

from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Self

import msgspec

from vedette_edge.redaction import redact_credentials
from vedette_edge.rules import RuleState
from vedette_hw.util.files import write_atomically

STATUS_FORMAT = 1


class Status(StrEnum):
    OK = auto()
    DEGRADED = auto()  # a fault is active, or a rule has no data
    DOWN = auto()  # `not_monitoring` or an outage is active, or the box is not running


class ActiveFault(msgspec.Struct, frozen=True, kw_only=True):
    sensor: str
    what: str
    channel: str | None = None
    reason: str
    since: str  # ISO 8601


class RuleHealth(msgspec.Struct, frozen=True, kw_only=True):
    state: RuleState
    since: str  # ISO 8601
    description: str = ""
    reason: str | None = None  # for `alarm` what was measured, for `no_data` why it cannot be
    warming_up: bool = False
    # True also in the state `alarm`. The next three keep the alarm's values during `no_data`.
    latched: bool = False
    level: str | None = None
    value: float | None = None
    unit: str | None = None


class SensorHealth(msgspec.Struct, frozen=True, kw_only=True):
    """The fields up to `rejects` are those of the source's `SourceHealth`."""

    device: str | None = None
    state: str | None = None
    protocol: str | None = None
    baud: int | None = None
    measured_rate_hz: float | None = None
    samples: int = 0
    rejects: int = 0
    rate_hz: float | None = None
    channels: tuple[str, ...] | None = None
    gaps: int = 0
    errors: int = 0
    application: str | None = None
    model: str | None = None
    last_sample: str | None = None  # ISO 8601; set by `Box`, which knows the previous run's
    rules: dict[str, RuleHealth] = {}
    monitored_fraction: float | None = None  # of this run's time, in which all rules had data


class DiskHealth(msgspec.Struct, frozen=True, kw_only=True):
    free_bytes: int = 0
    stored_bytes: int = 0
    quota_bytes: int = 0
    store_failing: bool = False
    dropped_events: int = 0


class SinkHealth(msgspec.Struct, frozen=True, kw_only=True):
    error: str | None = msgspec.field(default=None, name="trouble")
    pending: int
    delivered: int
    dropped: int


class UpdateHealth(msgspec.Struct, frozen=True, kw_only=True):
    """One sensor's model slot and update poller."""

    channel: str
    model: str | None = None
    digest: str | None = None
    on_probation: bool = False
    shadow_digest: str | None = None
    failed: dict[str, str] = {}  # rejection reason by model digest
    polls: bool = False
    checked: str | None = None  # ISO 8601 time of the last successful poll
    error: str | None = msgspec.field(default=None, name="trouble")


class BoxHealth(msgspec.Struct, frozen=True, kw_only=True):
    """Serialize with `to_dict`: in JSON, each sink is a top-level key."""

    box: str = ""
    version: str = ""
    time: str
    status: Status | None = None  # None from release 0.1.0
    reason: str | None = None  # why `status` is not `ok`
    since: str | None = None  # ISO 8601 time of the last change of `status`
    active_faults: tuple[ActiveFault, ...] = ()
    uptime_s: int = 0
    clock_synced: bool | None = None
    temperature_c: float | None = None
    disk: DiskHealth = DiskHealth()
    sensors: dict[str, SensorHealth] = {}
    sinks: dict[str, SinkHealth] = {}
    updates: dict[str, UpdateHealth] = {}

    def to_dict(self) -> dict[str, Any]:
        """Return the published JSON object, with the credentials in URLs redacted."""
        document = msgspec.to_builtins(self)
        sinks, updates = document.pop("sinks"), document.pop("updates")
        document |= sinks | ({"updates": updates} if updates else {})
        redacted: dict[str, Any] = redact_credentials(document)
        return redacted

    @classmethod
    def from_json(cls, payload: bytes) -> Self:
        """Decode the published JSON object. Raise `msgspec.DecodeError` for anything else."""
        document = msgspec.json.decode(payload, type=dict[str, Any])
        sink_keys = set(SinkHealth.__struct_encode_fields__)
        sinks = {
            name: value
            for name, value in document.items()
            if name not in cls.__struct_fields__
            and isinstance(value, dict)
            and sink_keys <= value.keys()
        }
        return msgspec.convert({**document, "sinks": sinks}, cls)


def encode_status_file(health: BoxHealth) -> bytes:
    return msgspec.json.encode({"format": STATUS_FORMAT, **health.to_dict()})


def write_status_file(path: Path, health: BoxHealth) -> None:
    # It is rewritten within a minute, so it is not worth an fsync, or a fault on a full disk.
    with suppress(OSError), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_status_file(health))


def read_status_file(path: Path) -> BoxHealth | None:
    """Return the health that a run last wrote, or None if the file is missing or unreadable.

    The file is a snapshot that every run rewrites, so no format is an error.
    """
    try:
        return BoxHealth.from_json(path.read_bytes())
    except OSError, ValueError, RecursionError:
        return None
