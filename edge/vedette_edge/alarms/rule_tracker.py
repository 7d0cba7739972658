"""The state of one rule: its last observation, its latched alarm and its coverage."""

import math

from vedette_edge.alarms.coverage import CoverageTracker
from vedette_edge.alarms.state import LatchedAlarm, StoredRule
from vedette_edge.events import Finding, create_alarm_finding, format_iso_time, to_valid_unicode
from vedette_edge.health import RuleHealth
from vedette_edge.rules import Observation, RuleState


class RuleTracker:
    """`clock_s` is the engine's monotonic clock, and `time_s` the same instant in POSIX time.

    Attributes:
        is_evaluated: False for a rule that the running analyser cannot meet, or does not have.
        is_event_due: The analyser has not yet published the latched alarm. It may wait for a peak.
    """

    def __init__(self, name: str, stored: StoredRule, clock_s: float, time_s: float) -> None:
        self.description, self.alarm = stored.description, stored.alarm
        self.observation = Observation(name, time_s, RuleState.NO_DATA)
        self.coverage = CoverageTracker(clock_s)
        self.is_evaluated, self.is_event_due = True, stored.is_event_due
        self.last_alarm_finding: Finding | None = None
        self._since_s = time_s
        if stored.is_faulty:
            self.coverage.resume_fault()

    def apply_observation(self, observation: Observation, clock_s: float, time_s: float) -> bool:
        """Return True if the latched alarm was set or cleared, changed level, or lost its data."""
        previous_alarm, state = self.alarm, observation.state
        is_new_state = state != self.observation.state
        if is_new_state:
            self._since_s = time_s
        self.observation = observation
        self.last_alarm_finding = observation.alarm or self.last_alarm_finding
        if state == RuleState.NO_DATA:
            warm_up_s = observation.warm_up_s if observation.is_warm_up else None
            self.coverage.set_state(clock_s, False, warm_up_s)
            return is_new_state and previous_alarm is not None
        self.coverage.set_state(clock_s, True)
        if state == RuleState.OK:
            self.alarm, self.is_event_due = None, False
            return previous_alarm is not None
        self.is_event_due |= previous_alarm is None
        self.alarm = LatchedAlarm(
            previous_alarm.since_s if previous_alarm else time_s,
            observation.reason and to_valid_unicode(observation.reason),
            observation.level,
            _to_finite_float(observation.value),
            observation.unit,
        )
        return previous_alarm is None or previous_alarm.level != observation.level

    def create_interrupted_alarm(self) -> Finding | None:
        """Return the alarm that is due from an analyser that was killed or has failed."""
        if not (self.is_event_due and (alarm := self.alarm)):
            return None
        name = self.observation.rule
        fields = {
            "rule": name,
            "reason": alarm.reason or f"The rule {name!r} was met.",
            "level": alarm.level,
            "value": alarm.value,
            "unit": alarm.unit,
            "interrupted": True,
        }
        return create_alarm_finding(alarm.since_s, fields, subject=name)

    def get_health(self) -> RuleHealth:
        observation, alarm = self.observation, self.alarm
        measured = alarm or observation
        is_alarm = alarm is not None and observation.state == RuleState.ALARM
        return RuleHealth(
            state=RuleState(observation.state),
            since=format_iso_time(alarm.since_s if alarm and is_alarm else self._since_s),
            description=self.description,
            reason=observation.reason and to_valid_unicode(observation.reason),
            warming_up=observation.is_warm_up and observation.state == RuleState.NO_DATA,
            latched=alarm is not None,
            level=measured.level,
            value=_to_finite_float(measured.value),
            unit=measured.unit,
        )

    def export_state(self) -> StoredRule:
        return StoredRule(self.description, self.alarm, self.coverage.is_faulty, self.is_event_due)


def _to_finite_float(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
