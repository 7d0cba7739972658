"""What the monitors of all gas rules share: the reading's quality, and when to observe."""

from collections.abc import Hashable
from typing import NamedTuple

from vedette_edge.rules import Observation, RuleState

NORMAL = "normal"
EXPECTED_WARM_UP_S = 300.0  # of an impairment that has no timer
OBSERVATION_INTERVAL_S = 5.0  # refreshes the value that the health shows
MAX_SKIPPED_READINGS = 3  # so few unusable readings in a row cannot hide a condition


class Impairment(NamedTuple):
    """Why a reading cannot show that a condition is absent."""

    reason: str
    warm_up_s: float | None = None  # the expected length, if the impairment ends by itself

    @property
    def is_warm_up(self) -> bool:
        return self.warm_up_s is not None

    def to_observation(self, rule: str, time_s: float) -> Observation:
        return Observation(
            rule,
            time_s,
            RuleState.NO_DATA,
            self.reason,
            is_warm_up=self.is_warm_up,
            warm_up_s=self.warm_up_s or 0.0,
        )


class ObservationThrottle:
    """Selects the readings at which one rule needs an observation."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._key: Hashable = None
        self._time_s = 0.0
        self._skipped_count = MAX_SKIPPED_READINGS

    def skip_unusable(self, is_unusable: bool) -> bool:
        """Return True if the last observation still holds, since this reading is an exception."""
        self._skipped_count = self._skipped_count + 1 if is_unusable else 0
        return 0 < self._skipped_count <= MAX_SKIPPED_READINGS

    def is_due(self, time_s: float, key: Hashable) -> bool:
        """Return True if `key` has changed, or the last observation is old."""
        if key == self._key and 0 <= time_s - self._time_s < OBSERVATION_INTERVAL_S:
            return False
        self._key, self._time_s = key, time_s
        return True
