"""The rule of one class in `[gas] watch`."""

from typing import Any

from vedette_edge.apps.gas.alarms.monitor import (
    EXPECTED_WARM_UP_S,
    NORMAL,
    Impairment,
    ObservationThrottle,
)
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import create_alarm_finding
from vedette_edge.rules import AlarmRule, Observation, RuleState

DETECTED = "detected"
WINDOW_READINGS = 20
MAX_HISTORY_GAP_S = 300.0  # older readings do not count towards an alarm
# One character per reading, in the stored history.
_MATCH, _OTHER, _UNUSABLE = "1", "0", "?"


def get_watch_rule_name(label: str) -> str:
    return f"watch:{label}"


class ClassMonitor:
    """Raises an alarm if half of a window has the class, and clears it after a window of others.

    An `unknown` reading is evidence for neither. `state` is updated in place, and is persisted.

    Attributes:
        level: The last reading's level, or None if it has none.
    """

    def __init__(
        self, label: str, window_readings: int, period_s: float, state: dict[str, Any]
    ) -> None:
        self._label, self._window_readings, self._state = label, window_readings, state
        self._max_gap_s = MAX_HISTORY_GAP_S + 2 * period_s
        if not state:
            state.update(level=NORMAL, history="", other_count=0, time_s=0.0)
        self.rule = AlarmRule(get_watch_rule_name(label), f"The class {label} is detected")
        self.throttle = ObservationThrottle()
        self.level: str | None = None
        self.has_limits = True
        self._unknown = Impairment(f"The class is unknown, so {label} cannot be ruled out.")
        self._unconfirmed = Impairment(
            f"Too few readings have been classified to rule out {label}.",
            EXPECTED_WARM_UP_S + window_readings * period_s,
        )

    @property
    def severity(self) -> tuple[bool, int]:
        return False, int(self._state["level"] == DETECTED)

    def evaluate_reading(
        self,
        time_s: float,
        label: str | None,
        confidence: float | None,
        impairment: Impairment | None,
    ) -> Observation | None:
        is_warm_up = bool(impairment and impairment.is_warm_up)
        if label == self._label and not is_warm_up:
            outcome = _MATCH
        else:
            outcome = _UNUSABLE if impairment or label in (None, UNKNOWN) else _OTHER
        previous_level = self._state["level"]
        history = self._update_level(time_s, outcome)
        level, is_unusable = self._state["level"], outcome == _UNUSABLE
        is_skipped = self.throttle.skip_unusable(is_unusable and not is_warm_up)
        if is_unusable and not is_skipped:
            impairment = impairment or self._unknown
        elif level != previous_level:
            impairment = None
        elif level == DETECTED:
            # After a long gap, a latched alarm has no reading of its own class.
            impairment = None if _MATCH in history else self._unconfirmed
        elif outcome == _MATCH and not impairment and _OTHER not in history:
            impairment = self._unconfirmed
        elif history.count(_UNUSABLE) * 2 > self._window_readings:
            impairment = impairment or self._unknown  # the class could not reach half of them
        elif is_skipped:
            impairment = None
        is_pending = level == NORMAL and outcome == _MATCH
        self.level = None if impairment or is_unusable or is_pending else level
        if not self.throttle.is_due(time_s, impairment or level):
            return None
        if impairment:
            return impairment.to_observation(self.rule.name, time_s)
        return self._create_observation(time_s, previous_level, confidence)

    def _update_level(self, time_s: float, outcome: str) -> str:
        """Add a reading, and return the outcomes in the window."""
        state = self._state
        if not 0 <= time_s - state["time_s"] <= self._max_gap_s:
            state.update(history="", other_count=0)
        history: str = (state["history"] + outcome)[-self._window_readings :]
        state.update(history=history, time_s=time_s)
        if outcome == _MATCH:
            state["other_count"] = 0
            if history.count(_MATCH) * 2 >= self._window_readings:
                state["level"] = DETECTED
        elif outcome == _OTHER:
            state["other_count"] += 1
            if state["other_count"] >= self._window_readings:
                state["level"] = NORMAL
        return history

    def _create_observation(
        self, time_s: float, previous_level: str, confidence: float | None
    ) -> Observation:
        level, alarm = self._state["level"], None
        is_detected = level == DETECTED
        reason = f"{self._label} is {'detected' if is_detected else 'no longer detected'}."
        if level != previous_level:
            fields = {
                "label": self._label,
                "confidence": confidence if is_detected else None,
                "level": level,
                "previous": previous_level,
                "reason": reason,
            }
            alarm = create_alarm_finding(
                time_s, fields, subject=self.rule.name, is_level_change=True
            )
        return Observation(
            self.rule.name,
            time_s,
            RuleState.ALARM if is_detected else RuleState.OK,
            reason if is_detected or alarm else None,
            level=level,
            alarm=alarm,
        )
