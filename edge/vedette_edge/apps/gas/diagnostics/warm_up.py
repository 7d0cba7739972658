"""Decide from a sensor's signal whether it is warming up. The box cannot observe the heaters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from typing import Any

WARM_UP_S = 180.0  # without evidence for either state, a sensor counts as warm after this
MAX_POWERED_GAP_S = 15.0  # a sensor does not cool down in a shorter gap
MAX_CONTINUOUS_GAP_S = 300.0  # across a longer gap, similar values may be a coincidence
WARM_READINGS = 10
HEATED_READINGS = 30  # longer than the peak of an overshoot is flat


class Phase(StrEnum):
    UNDETERMINED = auto()
    HEATING = auto()
    SETTLING = auto()
    WARM = auto()

    @property
    def is_cold(self) -> bool:
        return self is Phase.HEATING or self is Phase.SETTLING

    def is_unreliable(self, is_clean_air: bool) -> bool:
        """Return True if a prediction in this phase may be a warm-up artefact."""
        # An overshoot only raises the estimate, so a prediction of clean air is still valid.
        return self is Phase.HEATING or (self is Phase.SETTLING and not is_clean_air)


class Trend(Enum):
    INCONCLUSIVE = auto()
    HEATING = auto()  # rising from below the clean-air value
    SETTLING = auto()  # falling, as after an overshoot
    RISING = auto()
    STABLE = auto()


class WarmUpTracker(ABC):
    """The state machine of a warm-up. A subclass classifies the trend of one type of sensor.

    Args:
        state: Updated in place and persisted, so that a restart does not repeat a warm-up.
        period_s: The interval between readings.
        fixed_s: The option `warm_up_s`, which replaces the evidence with a timer.
    """

    max_duration_s = WARM_UP_S

    def __init__(self, state: dict[str, Any], period_s: float, fixed_s: float | None) -> None:
        self._state, self._fixed_s = state, fixed_s
        self._max_gap_s = MAX_POWERED_GAP_S + 2 * period_s
        self._is_running = False
        self.phase = Phase.UNDETERMINED

    @abstractmethod
    def _is_continuous(self, previous: Sequence[float], values: Sequence[float]) -> bool:
        """Return True if `values`, after a gap, show that the sensor stayed powered."""

    def _is_unheated(self, values: Sequence[float]) -> bool:
        return False

    def pause(self) -> None:
        self._is_running = False

    def resume(self, time_s: float, values: Sequence[float]) -> None:
        """Process a sample. The first one after a start or a gap may restart the warm-up."""
        if self._is_running:
            return
        state, self._is_running = self._state, True
        stayed_powered = self._stayed_powered(time_s, values)
        state["powered_s"] = [state["powered_s"][0] if stayed_powered else time_s, time_s]
        # After a model swap, the replayed signal can start inside a warm-up that has ended.
        if not stayed_powered or time_s < state.get("warm_s", time_s):
            state.pop("warm_s", None)
            state.update(phase=Phase.UNDETERMINED.value, stable_readings=0)
            state["started_unheated"] = self._is_unheated(values)
        self.phase = Phase(state.get("phase", Phase.UNDETERMINED))

    def _stayed_powered(self, time_s: float, values: Sequence[float]) -> bool:
        since_s, last_s = self._state.get("powered_s", (math.inf, math.inf))
        if time_s < since_s:
            return False
        gap_s = time_s - last_s
        previous = [math.nan if item is None else item for item in self._state.get("last", ())]
        if self._fixed_s is not None or len(previous) != len(values) or gap_s < 0:
            return bool(gap_s <= self._max_gap_s)
        if self._is_unheated(values) and not self._is_unheated(previous):
            return False
        return bool(
            gap_s <= self._max_gap_s
            or (gap_s <= MAX_CONTINUOUS_GAP_S and self._is_continuous(previous, values))
        )

    def _advance_time(self, time_s: float, values: Sequence[float]) -> bool:
        """Record a reading. Return True if the phase depends on its trend."""
        last = [value if math.isfinite(value) else None for value in values]
        if self._fixed_s is None and last.count(None) == len(last):
            self.pause()  # a polled sensor without power gives NaN instead of a gap
            return False
        self.resume(time_s, values)
        powered_s = self._state["powered_s"]
        powered_s[:] = min(powered_s[0], time_s), time_s
        self._state["last"], elapsed_s = last, time_s - powered_s[0]
        if self._fixed_s is not None:
            self.phase = Phase.HEATING if elapsed_s < self._fixed_s else Phase.WARM
            return False
        timeout_s = WARM_UP_S if self.phase is Phase.UNDETERMINED else self.max_duration_s
        if self.phase is not Phase.WARM and elapsed_s >= timeout_s:
            self._set_phase(Phase.WARM)
        return self.phase is not Phase.WARM

    def _apply_trend(self, trend: Trend) -> None:
        is_heating = self.phase is Phase.HEATING
        if trend is Trend.SETTLING:
            self._set_phase(Phase.SETTLING)
        elif trend is Trend.HEATING or (trend is Trend.RISING and is_heating):
            self._set_phase(Phase.HEATING)
        elif trend is not Trend.INCONCLUSIVE:
            count = self._state["stable_readings"] = self._state.get("stable_readings", 0) + 1
            if count >= (HEATED_READINGS if is_heating else WARM_READINGS):
                self._set_phase(Phase.WARM)

    def _set_phase(self, phase: Phase) -> None:
        self.phase = phase
        self._state.update(phase=phase.value, stable_readings=0)
        if phase is Phase.WARM:
            self._state["warm_s"] = self._state["powered_s"][1]
