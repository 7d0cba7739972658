"""The rule of one target: its limits, and the upper end of a model's range."""

from typing import Any

from vedette_edge.apps.gas.alarms.levels import MIN_COVERAGE_FRACTION, ROUNDING_MARGIN, LevelTracker
from vedette_edge.apps.gas.alarms.limits import Limits
from vedette_edge.apps.gas.alarms.monitor import EXPECTED_WARM_UP_S, Impairment, ObservationThrottle
from vedette_edge.events import Finding, create_alarm_finding
from vedette_edge.rules import AlarmRule, Observation, RuleState


class ConcentrationMonitor:
    """Evaluates the readings of one target.

    Attributes:
        level: The last reading's level, or None if it has none.
    """

    def __init__(
        self,
        target: str,
        unit: str | None,
        limits: Limits,
        hysteresis: float,
        period_s: float,
        state: dict[str, Any],
    ) -> None:
        self.target, self._unit, self._limits = target, unit, limits
        self._tracker = LevelTracker(limits, hysteresis, period_s, state)
        self.throttle = ObservationThrottle()
        self.level: str | None = None
        self.has_limits = bool(limits.levels)
        self._subject = f"The {limits.average_s:g} s average of {target}"
        self._no_value = Impairment(f"There is no value of {target}.")
        self._incomplete = Impairment(
            f"{self._subject} has too few readings yet.",
            EXPECTED_WARM_UP_S + limits.average_s * MIN_COVERAGE_FRACTION,
        )
        description = f"{target} exceeds the range of the model"
        if limits.levels:
            levels = (f"{self._format(limit)} ({name})" for name, limit in limits.levels.items())
            description = f"{self._subject} reaches {' or '.join(levels)}"
        self.rule = AlarmRule(target, description)

    @property
    def severity(self) -> tuple[bool, int]:
        return self._tracker.is_over_range, self._tracker.level_index

    def evaluate_reading(
        self, time_s: float, value: float | None, is_over_range: bool, impairment: Impairment | None
    ) -> Observation | None:
        tracker, previous_level = self._tracker, self._tracker.level
        is_usable = True
        if impairment and impairment.is_warm_up:
            is_usable = False
        elif is_over_range:
            tracker.set_over_range(time_s)
        elif value is None:
            is_usable, impairment = False, impairment or self._no_value
        else:
            tracker.add_reading(time_s, value, is_trusted=impairment is None)
        is_conclusive = is_usable and tracker.is_conclusive
        if tracker.level_index:
            has_level = is_conclusive or impairment is None
        else:
            has_level = is_conclusive and self.has_limits and not tracker.is_lower_bound
        self.level = tracker.level if has_level else None
        is_missing = value is None and not is_usable and not (impairment and impairment.is_warm_up)
        if self.throttle.skip_unusable(is_missing):
            return None
        if not is_conclusive:
            impairment = impairment or self._incomplete
            if not self.throttle.is_due(time_s, impairment):
                return None
            return impairment.to_observation(self.target, time_s)
        if not self.throttle.is_due(time_s, tracker.level):
            return None
        return self._create_observation(time_s, previous_level)

    def _create_observation(self, time_s: float, previous_level: str) -> Observation:
        tracker, alarm = self._tracker, None
        average = _round(tracker.average) if self.has_limits and not tracker.is_over_range else None
        reason = None
        if tracker.level != previous_level:
            reason = self._describe_level()
            alarm = self._create_alarm_finding(time_s, previous_level, average, reason)
        elif tracker.level_index:
            reason = self._describe_level()
        return Observation(
            self.target,
            time_s,
            RuleState.ALARM if tracker.level_index else RuleState.OK,
            reason,
            level=tracker.level,
            value=None if tracker.is_lower_bound and not tracker.level_index else average,
            unit=self._unit,
            alarm=alarm,
        )

    def _get_limit(self) -> float:
        """Return the threshold of the current level; for `normal`, the lowest one."""
        return self._tracker.thresholds[max(0, self._tracker.level_index - 1)]

    def _describe_level(self) -> str:
        tracker = self._tracker
        if tracker.is_over_range:
            return f"There is far more gas than in training, so {self.target} cannot be measured."
        if not self.has_limits:
            return f"{self.target} can be measured again."
        limit = self._get_limit()
        if not tracker.level_index:
            comparison = f"back below {self._format(limit)}"
        elif tracker.average * ROUNDING_MARGIN >= limit:
            comparison = f"at or above {self._format(limit)}"
        else:
            comparison = f"not yet below {self._format(limit * tracker.release_factor)}"
        verb = "is at least" if tracker.is_lower_bound else "is"
        return f"{self._subject} {verb} {_round(tracker.average):g}, {comparison}."

    def _format(self, concentration: float) -> str:
        return f"{_round(concentration):g} {self._unit or ''}".rstrip()

    def _create_alarm_finding(
        self, time_s: float, previous_level: str, average: float | None, reason: str
    ) -> Finding:
        fields = {
            "target": self.target,
            "level": self._tracker.level,
            "previous": previous_level,
            "average": average,
            "limit": None if average is None else _round(self._get_limit()),
            "unit": self._unit,
            "average_s": self._limits.average_s,
            "reason": reason,
        }
        return create_alarm_finding(time_s, fields, subject=self.target, is_level_change=True)


def _round(value: float) -> float:
    return float(f"{value:.5g}")
