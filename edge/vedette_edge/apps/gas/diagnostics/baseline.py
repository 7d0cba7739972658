"""Track one unit's clean-air values with a rate-limited exponential moving average."""

import logging
from typing import Any

import numpy as np

from vedette_edge.apps.gas.diagnostics.active_faults import ActiveFaults
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer
from vedette_edge.events import Finding
from vedette_hw.signal import Fault, Floats

BASELINE = "baseline"
# Differences of a sensor's natural logarithm: 0.1 is about 10%.
MAX_TREND = 0.02
MAX_DISTANCE = 0.15  # air further from the baseline is not clean, whatever the model predicts
MAX_SHIFT_PER_DAY = 0.01
REPORT_STEP = 0.1
RECOVERY_SHIFT = 0.08
MAX_SHIFT = 0.3
TIME_CONSTANT_S = 6 * 3600.0
DAY_S = 86_400.0

log = logging.getLogger(__name__)


def is_near_baseline(log_ratios: Floats) -> bool:
    """Return True if a block of shape (windows, sensors) is steady and near the baseline."""
    half = len(log_ratios) // 2
    trend = log_ratios[half:].mean(axis=0) - log_ratios[:half].mean(axis=0)
    if np.abs(trend).max() > MAX_TREND or np.abs(log_ratios.mean(axis=0)).max() > MAX_DISTANCE:
        log.debug("Baseline not updated: the air is unsteady, or too far from the baseline.")
        return False
    return True


class BaselineTracker:
    """`state` stores sensor values rather than levels, so that it survives a model update."""

    def __init__(
        self,
        normalizer: ChannelNormalizer,
        sensors: tuple[str, ...],
        initial_levels: Floats,
        state: dict[str, Any],
        faults: ActiveFaults,
    ) -> None:
        self._faults = faults
        self._normalizer = normalizer
        self._sensors = sensors
        self._initial_levels = initial_levels
        self._state = state
        self.shift: Floats = np.zeros(len(sensors))
        stored_values = state.get("values", {})
        if all(name in stored_values for name in sensors):
            shift = (
                normalizer.to_levels(np.array([stored_values[name] for name in sensors]))
                - initial_levels
            )
            if np.abs(shift * normalizer.spread).max() <= MAX_SHIFT * 1.001:
                self.shift = shift

    def update(self, time_s: float, offsets: Floats) -> list[Finding]:
        """Process a block of clean air, whose mean levels are `offsets` from the baseline."""
        distance = offsets * self._normalizer.spread
        # Capped, so that a single block after a long interval cannot cause a large step.
        elapsed_s = float(np.clip(time_s - self._state.get("time_s", time_s), 0, TIME_CONSTANT_S))
        max_step = MAX_SHIFT_PER_DAY * elapsed_s / DAY_S
        step = (distance * elapsed_s / TIME_CONSTANT_S).clip(-max_step, max_step)
        log_shift = (self.shift * self._normalizer.spread + step).clip(-MAX_SHIFT, MAX_SHIFT)
        self.shift = log_shift / self._normalizer.spread
        values = self._normalizer.to_values(self._initial_levels + self.shift).tolist()
        self._state.update(time_s=time_s, values=dict(zip(self._sensors, values, strict=True)))
        return self._report_shift(time_s, log_shift)

    def _report_shift(self, time_s: float, log_shift: Floats) -> list[Finding]:
        sensor_index = int(np.abs(log_shift).argmax())
        magnitude, name = abs(log_shift[sensor_index]), self._sensors[sensor_index]
        step_count = int(magnitude / REPORT_STEP + 1e-6)
        if magnitude < RECOVERY_SHIFT:
            self._state.pop("reported", None)
            reason = f"The clean-air baseline is back within {RECOVERY_SHIFT:.0%}."
            return self._faults.clear_matching(time_s, lambda what, _: what == BASELINE, reason)
        is_reported = any((BASELINE, sensor) in self._faults for sensor in self._sensors)
        if step_count <= (self._state.get("reported", 0) if is_reported else 0):
            return []
        self._state["reported"] = step_count
        change = np.expm1(log_shift[sensor_index])
        reason = (
            f"The clean-air baseline has moved by {change:+.0%}. That is drift, "
            "or air that grew worse over weeks: check in clean air with `edge-ctl calibrate`."
        )
        return [self._faults.activate(Fault(time_s, BASELINE, reason, name))]
