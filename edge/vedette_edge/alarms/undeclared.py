"""Latch the alarms that an analyser returns as plain findings, without a rule."""

import math
from collections.abc import Mapping

import msgspec

from vedette_edge.alarms.state import LatchedAlarm, UndeclaredAlarm
from vedette_edge.events import Finding, format_iso_time, to_valid_unicode
from vedette_edge.health import RuleHealth
from vedette_edge.rules import RuleState

HOLD_S = 60.0
MAX_ALARMS = 32  # a subject may be different for every alarm
DEFAULT_NAME = "alarm"


def get_rule_name(finding: Finding) -> str:
    return to_valid_unicode(str(finding.fields.get("rule") or finding.subject or DEFAULT_NAME))


class UndeclaredAlarms:
    """A level change is cleared by the return to the level that it left.

    Any other alarm is cleared by `HOLD_S` of valid signal without a repetition, or by the next
    record. `monitored_s` is the sensor's total time with valid signal.
    """

    def __init__(self, stored: Mapping[str, UndeclaredAlarm]) -> None:
        self.latched = dict(stored)
        self._expiries_s = {name: HOLD_S for name in stored if stored[name].normal_level is None}

    def latch_alarm(self, finding: Finding, time_s: float, monitored_s: float) -> None:
        name, fields = get_rule_name(finding), finding.fields
        previous = self.latched.pop(name, None)
        level = None if fields.get("level") is None else str(fields["level"])
        normal_level = None
        if finding.is_level_change:
            normal_level = (previous and previous.normal_level) or str(fields.get("previous"))
            if level in (normal_level, "normal"):
                return
        else:
            self._expiries_s[name] = monitored_s + HOLD_S
        reason = to_valid_unicode(str(fields.get("reason", ""))) or None
        alarm = LatchedAlarm(previous.alarm.since_s if previous else time_s, reason, level)
        self.latched[name] = UndeclaredAlarm(alarm, normal_level)
        if len(self.latched) > MAX_ALARMS:
            self.discard_alarm(next(iter(self.latched)))

    def expire_alarms(self, monitored_s: float = math.inf) -> None:
        for name, expiry_s in list(self._expiries_s.items()):
            if expiry_s <= monitored_s:
                self.discard_alarm(name)

    def discard_alarm(self, name: str) -> None:
        self.latched.pop(name, None)
        self._expiries_s.pop(name, None)

    def get_health(self, sensor: RuleHealth) -> dict[str, RuleHealth]:
        """These rules have data whenever `sensor` has."""
        healths = {}
        for name, entry in self.latched.items():
            alarm, health = entry.alarm, sensor
            if sensor.state != RuleState.NO_DATA:
                since = format_iso_time(alarm.since_s)
                health = RuleHealth(state=RuleState.ALARM, since=since, reason=alarm.reason)
            healths[name] = msgspec.structs.replace(
                health, description=alarm.reason or "", latched=True, level=alarm.level, value=None
            )
        return healths
