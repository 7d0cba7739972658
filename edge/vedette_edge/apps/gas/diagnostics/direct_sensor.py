"""Warm-up and stuck-value detection for one channel of a sensor that reports concentrations."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from typing import Any, override

from vedette_edge.apps.gas.diagnostics.warm_up import Phase, Trend, WarmUpTracker

TREND_READINGS = 30
MIN_TREND_READINGS = 5
MIN_TREND_INTERVAL_S = 0.9  # a faster sensor is decimated
MIN_SETTLING_RATE_PER_S = 0.0005  # relative to the mean
MIN_SETTLING_T_STATISTIC = 3.0
CONTINUOUS_RATIOS = (0.5, 1.1)  # of the values after and before a gap

MIN_STUCK_S = 60.0
MIN_STUCK_READINGS = 20
COARSE_STUCK_S = 12 * 3600.0
NOISY_CHANGE_FRACTION = 0.6  # a sensor that changes less often may be constant for hours
STATISTICS_READINGS = 60  # the time constant of the moving averages
FLOOR_VALUES = (0.0, 400.0)  # sensors clip their output at zero, or at 400 ppm of CO2
MAX_FLOOR_STEP_RATIO = 4.0  # a larger step to the floor, relative to the mean step, is a failure


class DirectWarmUpTracker(WarmUpTracker):
    """After power-on, a module sends a constant placeholder, or a high value that decays."""

    max_duration_s = 300.0

    def __init__(self, state: dict[str, Any], period_s: float, fixed_s: float | None) -> None:
        super().__init__(state, period_s, fixed_s)
        self._history: deque[tuple[float, float]] = deque(maxlen=TREND_READINGS)

    def update(self, time_s: float, value: float) -> bool:
        """Process a reading, and return True if it may be a warm-up artefact."""
        if not self._advance_time(time_s, [value]):
            return self.phase is not Phase.WARM and self._is_running
        history = self._history
        if history and not self._state["powered_s"][0] <= history[-1][0] <= time_s:
            history.clear()
        if not history or time_s - history[-1][0] >= MIN_TREND_INTERVAL_S:
            history.append((time_s, value))
            self._apply_trend(self._classify_trend())
        return self.phase is not Phase.WARM

    def _classify_trend(self) -> Trend:
        times_s, values = zip(*self._history, strict=True)
        peak = max(map(abs, values))
        if len(values) < MIN_TREND_READINGS or min(values) == max(values):
            return Trend.INCONCLUSIVE
        scaled = [value / peak for value in values]  # the square of an error code can overflow
        slope_per_s = statistics.linear_regression(times_s, scaled).slope
        r_squared = statistics.correlation(times_s, scaled) ** 2
        is_significant = r_squared * (len(values) - 2) > MIN_SETTLING_T_STATISTIC**2 * (
            1 - r_squared
        )
        is_falling = slope_per_s < -MIN_SETTLING_RATE_PER_S * abs(statistics.fmean(scaled))
        return Trend.SETTLING if is_falling and is_significant else Trend.STABLE

    @override
    def _is_continuous(self, previous: Sequence[float], values: Sequence[float]) -> bool:
        min_ratio, max_ratio = CONTINUOUS_RATIOS
        return min_ratio * previous[0] <= values[0] <= max_ratio * previous[0]


class StuckValueDetector:
    """Flags a value that repeats for much longer than this sensor's noise explains.

    `state` is updated in place and persisted, so that restarts do not reset the count.
    """

    def __init__(self, state: dict[str, Any], period_s: float) -> None:
        if not state:
            state.update(value=None, repeats=0, limit=None, change_fraction=0.0, mean_step=0.0)
        self._state = state
        self._noisy_limit = max(MIN_STUCK_READINGS, math.ceil(MIN_STUCK_S / period_s))
        self._coarse_limit = max(MIN_STUCK_READINGS, math.ceil(COARSE_STUCK_S / period_s))

    @property
    def is_stuck(self) -> bool:
        return bool(self._state["limit"] and self._state["repeats"] >= self._state["limit"])

    def update(self, value: float) -> None:
        state = self._state
        if value == state["value"]:
            state["repeats"] += 1
            return
        step = 0.0 if state["value"] is None else min(abs(value - state["value"]), 1e300)
        # The repeats that end here are evidence of a coarse sensor.
        decay = 1 - 1 / STATISTICS_READINGS
        fraction = state["change_fraction"] * decay ** (state["repeats"] + 1) + (1 - decay)
        is_noisy = fraction >= NOISY_CHANGE_FRACTION
        limit: int | None = self._noisy_limit if is_noisy else self._coarse_limit
        is_jump = is_noisy and step > MAX_FLOOR_STEP_RATIO * state["mean_step"]
        if value in FLOOR_VALUES and not is_jump:
            limit = None
        mean_step = decay * state["mean_step"] + (1 - decay) * step
        state.update(
            value=value, repeats=0, limit=limit, change_fraction=fraction, mean_step=mean_step
        )
