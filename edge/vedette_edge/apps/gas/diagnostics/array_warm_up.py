"""Detect the response of MOS sensors whose heaters are not yet at temperature."""

from collections import deque
from collections.abc import Sequence
from typing import Any, override

import numpy as np

from vedette_edge.apps.gas.diagnostics.warm_up import WARM_READINGS, Phase, Trend, WarmUpTracker
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer
from vedette_edge.apps.gas.settings import ResponseRange, Scaling
from vedette_hw.signal import Floats

# A response is normalized to 0 at a sensor's weakest value in training and 1 at its strongest.
# Each threshold applies to the median sensor.
MIN_WARM_UP_CHANGE = 0.005  # between a window's first and last frame
MIN_SETTLING_STEP = 0.002  # below the previous minimum
UNHEATED_RESPONSE = -0.03
MAX_CONTINUOUS_RISE = 0.02  # across a gap


class ArrayWarmUpTracker(WarmUpTracker):
    """After power-on, a response rises from below clean air, overshoots as if in gas, and settles.

    Without a `response_range` that can show this, the array counts as warm unless `fixed_s` is set.
    """

    max_duration_s = 600.0

    def __init__(
        self,
        state: dict[str, Any],
        period_s: float,
        fixed_s: float | None,
        response_range: ResponseRange | None,
        scaling: Scaling | None = None,
    ) -> None:
        if response_range and response_range.detects_warm_up:
            self._weakest = np.array(response_range.weakest)
            self._span = np.subtract(response_range.strongest, response_range.weakest)
        else:
            fixed_s = fixed_s or 0.0
        super().__init__(state, period_s, fixed_s)
        self._scaling, self._normalizer = scaling, scaling and ChannelNormalizer(scaling)
        self._is_in_segment = False
        self._settling_readings = 0
        self._minimum: Floats | None = None
        self._recent_responses: deque[Floats] = deque(maxlen=WARM_READINGS)

    def start_segment(self, time_s: float, values: Floats) -> None:
        """Process a chunk's first sample, which precedes the first window after a start or gap."""
        if not self._is_in_segment:
            self._is_in_segment = True
            self.resume(time_s, values.tolist())

    def finish_segment(self) -> None:
        self._is_in_segment = False
        self._settling_readings, self._minimum = 0, None
        self._recent_responses.clear()
        self.pause()

    def update(
        self,
        time_s: float,
        values: Floats,
        frames: Floats,
        is_known: bool,
        levels: Floats | None = None,
    ) -> None:
        """Process a window. `values` is its last sample, and `levels` its last frame's."""
        if not self._advance_time(time_s, values.tolist()):
            return
        self._recent_responses.append(self._to_responses(values))
        oldest, newest = self._to_responses(frames[[0, -1]])
        # Above its valid range, only the raw samples show a sensor's trend.
        raw_oldest, raw_newest = self._recent_responses[0], self._recent_responses[-1]
        uses_raw = np.isnan(oldest) & (raw_oldest > 1) & (raw_oldest != raw_newest)
        oldest, newest = np.where(uses_raw, [raw_oldest, raw_newest], [oldest, newest])
        self._apply_trend(self._classify_trend(oldest, newest, is_known, levels))

    def _classify_trend(
        self, oldest: Floats, newest: Floats, is_known: bool, levels: Floats | None
    ) -> Trend:
        change = _compute_change(oldest, newest)
        started_unheated = self._state.get("started_unheated", False)
        if np.isnan(change):
            return Trend.INCONCLUSIVE
        if change < -MIN_WARM_UP_CHANGE:
            # The tail of an overshoot can pass through the pattern of a gas.
            may_be_gas = not started_unheated and self._settling_readings < WARM_READINGS
            is_gas = may_be_gas and is_known and self._is_gas_pattern(levels)
            if is_gas or not self._update_minimum(newest):
                return Trend.STABLE
            self._settling_readings += 1
            return Trend.SETTLING
        if change <= MIN_WARM_UP_CHANGE:
            return Trend.STABLE
        is_undetermined = self.phase is Phase.UNDETERMINED
        if _compute_median(oldest) < UNHEATED_RESPONSE or (started_unheated and is_undetermined):
            return Trend.HEATING
        return Trend.INCONCLUSIVE if is_undetermined and not is_known else Trend.RISING

    def _update_minimum(self, responses: Floats) -> bool:
        """Return True for a new minimum. A decay keeps giving one, and noise does not."""
        if (
            self.phase is Phase.SETTLING
            and self._minimum is not None
            and _compute_change(self._minimum, responses) > -MIN_SETTLING_STEP
        ):
            return False
        self._minimum = responses
        return True

    def _is_gas_pattern(self, levels: Floats | None) -> bool:
        """Return True if `levels` match the training data, and an equal overshoot would not."""
        scaling, normalizer = self._scaling, self._normalizer
        if levels is None or not (
            scaling and normalizer and scaling.clean_air and scaling.max_drift
        ):
            return False
        clean_air = np.array(scaling.clean_air)
        log_gain = np.mean((levels - clean_air) * normalizer.spread)
        overshoot = clean_air + log_gain / normalizer.spread
        distance, overshoot_distance = (
            normalizer.compute_drift(row[np.newaxis]) for row in (levels, overshoot)
        )
        return distance <= scaling.max_drift and 2 * distance < overshoot_distance

    @override
    def _is_unheated(self, values: Sequence[float]) -> bool:
        if self._fixed_s is not None:
            return False
        return _compute_median(self._to_responses(values)) < UNHEATED_RESPONSE

    @override
    def _is_continuous(self, previous: Sequence[float], values: Sequence[float]) -> bool:
        before, after = self._to_responses(previous), self._to_responses(values)
        return _compute_change(before, after) <= MAX_CONTINUOUS_RISE

    def _to_responses(self, values: Floats | Sequence[float]) -> Floats:
        responses = (np.asarray(values) - self._weakest) / self._span
        return np.where(np.isfinite(responses), responses, np.nan)


def _compute_change(before: Floats, after: Floats) -> float:
    """Above the training range, noise grows with the response, so the change is relative."""
    return _compute_median((after - before) / np.maximum(before, 1.0))


def _compute_median(values: Floats) -> float:
    """Ignore NaN. The result is NaN if no other value remains."""
    values = values[~np.isnan(values)]
    return float(np.median(values)) if len(values) else np.nan
