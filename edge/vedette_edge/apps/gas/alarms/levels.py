"""Alarm levels on a moving average, with hysteresis."""

from typing import Any

from vedette_edge.apps.gas.alarms.average import MovingSum
from vedette_edge.apps.gas.alarms.limits import Limits
from vedette_edge.apps.gas.alarms.monitor import NORMAL

OVER_RANGE = "over_range"  # ranks above every level that has a threshold
MIN_COVERAGE_FRACTION = 0.5
ROUNDING_MARGIN = 1 + 1e-9  # keeps rounding error from deciding a value that equals a threshold


class LevelTracker:
    """One target's moving average and level. `state` is updated in place, and is persisted.

    Attributes:
        average: The quantity that was last compared with the thresholds.
        is_lower_bound: `average` counts missing readings as zero, or includes distrusted ones.
        is_conclusive: The readings support the level. Otherwise it is only the last known one.
    """

    def __init__(
        self, limits: Limits, hysteresis: float, period_s: float, state: dict[str, Any]
    ) -> None:
        self.level_names = [NORMAL, *limits.levels, OVER_RANGE]
        self.thresholds = list(limits.levels.values())
        self.release_factor = 1 - hysteresis
        self._average_s = limits.average_s
        self._full_count = max(1.0, limits.average_s / period_s)
        if state.get("average_s") != limits.average_s:
            state.update(average_s=limits.average_s, buckets=[], distrusted_buckets=[])
        if state.get("level") not in self.level_names:
            state["level"] = NORMAL
        self._state = state
        self._trusted = MovingSum(limits.average_s, state["buckets"])
        self._distrusted = MovingSum(limits.average_s, state.setdefault("distrusted_buckets", []))
        self.level_index = self.level_names.index(state["level"])
        self.average, self.is_lower_bound, self.is_conclusive = 0.0, True, False

    @property
    def level(self) -> str:
        return self.level_names[self.level_index]

    @property
    def is_over_range(self) -> bool:
        return self.level_index > len(self.thresholds)

    def set_over_range(self, time_s: float) -> None:
        self.level_index, self.is_conclusive = len(self.level_names) - 1, True
        self._state.update(level=OVER_RANGE, over_s=time_s)

    def add_reading(self, time_s: float, value: float, is_trusted: bool) -> None:
        """Update the level. A distrusted reading can raise it, but never lower it."""
        self._trusted.expire(time_s)
        self._distrusted.expire(time_s)
        (self._trusted if is_trusted else self._distrusted).add(time_s, value)
        mean = self._update_average(is_trusted)
        if self.is_over_range:
            # The average lacks the over-range readings for one period, and would be too low.
            if self.is_lower_bound or abs(time_s - self._state["over_s"]) < self._average_s:
                self.is_conclusive = is_trusted
                return
            self.level_index -= 1
        average, index, thresholds = (
            self.average * ROUNDING_MARGIN,
            self.level_index,
            self.thresholds,
        )
        while index < len(thresholds) and average >= thresholds[index]:
            index += 1
        supported = index
        while supported and average < thresholds[supported - 1] * self.release_factor:
            supported -= 1
        if not self.is_lower_bound:
            index, self.is_conclusive = supported, True
        elif index:
            self.is_conclusive = supported == index
        else:  # a partial average cannot exclude a limit that its readings reach
            is_below = not thresholds or mean * ROUNDING_MARGIN < thresholds[0]
            self.is_conclusive = is_trusted and is_below
        self.level_index, self._state["level"] = index, self.level_names[index]

    def _update_average(self, is_trusted: bool) -> float:
        """Set `average` and `is_lower_bound`, and return the mean of the available readings."""
        trusted, distrusted = self._trusted, self._distrusted
        min_count = MIN_COVERAGE_FRACTION * self._full_count
        total, count = trusted.total + distrusted.total, trusted.count + distrusted.count
        average = total / (count if count >= min_count else self._full_count)
        is_covered = trusted.count >= min_count
        if is_covered:  # distrusted readings may be too low
            average = max(average, trusted.total / trusted.count)
        self.average, self.is_lower_bound = max(0.0, average), not (is_covered and is_trusted)
        return max(total / count, trusted.total / max(1, trusted.count))
