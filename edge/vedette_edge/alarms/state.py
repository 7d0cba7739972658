"""What the alarm engine keeps across restarts, as JSON values. Times are POSIX seconds."""

from enum import StrEnum, auto

import msgspec

from vedette_edge.rules import SENSOR_RULE


class LatchedAlarm(msgspec.Struct, frozen=True):
    since_s: float
    reason: str | None = None
    level: str | None = None
    value: float | None = None
    unit: str | None = None


class StoredRule(msgspec.Struct, frozen=True):
    description: str
    alarm: LatchedAlarm | None = None
    is_faulty: bool = False
    is_event_due: bool = False  # `alarm` is latched, but the analyser has not yet published it


class UndeclaredAlarm(msgspec.Struct, frozen=True):
    """An alarm that an analyser returned as a plain finding."""

    alarm: LatchedAlarm
    normal_level: str | None = None  # for level changes: the level that clears it


class FaultOrigin(StrEnum):
    ANALYSER = auto()
    CORE = auto()


class LastingFault(msgspec.Struct, frozen=True):
    what: str
    channel: str | None
    reason: str
    since_s: float
    origin: FaultOrigin = FaultOrigin.CORE


class EngineState(msgspec.Struct, frozen=True):
    rules: dict[str, StoredRule] = msgspec.field(
        default_factory=lambda: {SENSOR_RULE: StoredRule("")}
    )
    undeclared_alarms: dict[str, UndeclaredAlarm] = {}
    faults: list[LastingFault] = []

    def drop_faults(self) -> EngineState:
        rules = {
            name: StoredRule(rule.description, rule.alarm) for name, rule in self.rules.items()
        }
        return EngineState(rules, self.undeclared_alarms)
