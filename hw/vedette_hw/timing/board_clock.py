"""Derive sample spacing from a stream's time column, whose values are called ticks."""

import math

import numpy as np
from numpy.typing import NDArray

from vedette_hw.signal import Floats

JUMP_PERIODS = 3.5  # one or two lines lost to noise are not a gap
ROWS_FOR_SPACING = 200
_WRAP = 2.0**32  # the modulus of Arduino's millis() and micros()
_UNITS_S = (1.0, 1e-3, 1e-6, 1e-9)
_POSIX_YEARS_S = (1.4e9, 4.2e9)  # 2014 to 2103


def estimate_tick_spacing(ticks: Floats, is_final: bool) -> float | None:
    """Return the mean regular step: None if more rows are needed, NaN if the column is unusable."""
    steps = np.diff(ticks[:ROWS_FOR_SPACING])
    steps = steps[steps >= 0]
    has_all_rows = is_final or len(ticks) >= ROWS_FOR_SPACING
    if len(steps) < 3 and not has_all_rows:
        return None
    if not len(steps) or np.mean(steps == 0) > 0.1:
        return math.nan
    median = np.sort(steps)[(len(steps) - 1) // 2]
    regular = steps[steps < 1.6 * median + (median == 1)]  # integer milliseconds step 1, 2, 1, 1
    # Rounding and jitter affect only the two ends of a sum of consecutive steps.
    is_precise = len(regular) >= 3 and np.ptp(regular) < 0.003 * regular.sum()
    has_converged = is_precise and (len(regular) >= 8 or not 1 <= median < 100)
    return float(regular.mean()) if has_converged or has_all_rows else None


def infer_posix_unit_s(tick: float) -> float | None:
    """Return the unit in which `tick` is a plausible POSIX time, unless millis() could give it."""
    low_s, high_s = _POSIX_YEARS_S
    units_s = _UNITS_S[1:] if tick == round(tick) else _UNITS_S
    return next((unit_s for unit_s in units_s if low_s < tick * unit_s < high_s), None)


def infer_unit_from_rate_s(spacing: float, rate_hz: float) -> float | None:
    """Return the unit in which `spacing` is within a factor of 2 of the measured period."""
    return next((unit_s for unit_s in _UNITS_S if 0.5 < spacing * unit_s * rate_hz < 2), None)


class BoardClock:
    """Converts a time column to the interval before each row, across wrap-arounds."""

    def __init__(self, spacing: float, unit_s: float) -> None:
        self._spacing, self._unit_s = spacing, unit_s
        self._last_tick = math.nan
        self._deferred_row: Floats | None = None

    def compute_steps_s(
        self, rows: Floats, column: int, is_final: bool = False
    ) -> tuple[Floats, Floats]:
        """Return the rows and their steps. A step is negative where the board was reset.

        A last row with a jump is deferred, since only the next row shows if its time is corrupt.
        """
        if self._deferred_row is not None:
            rows, self._deferred_row = np.concatenate([self._deferred_row, rows]), None
        ticks = np.concatenate([[self._last_tick], rows[:, column]])
        steps = np.diff(ticks)
        for index in np.flatnonzero(~self._is_regular_step(steps)):
            previous_tick, tick = ticks[index : index + 2]
            is_last = index + 1 == len(steps)
            if math.isnan(previous_tick):
                steps[index] = self._spacing
            elif self._is_regular_step((tick - previous_tick) % _WRAP):
                steps[index] = (tick - previous_tick) % _WRAP
            elif is_last and not is_final:
                rows, self._deferred_row, steps = rows[:-1], rows[-1:], steps[:-1]
            elif math.isnan(tick) or (
                not is_last and self._is_regular_step(ticks[index + 2] - previous_tick)
            ):
                ticks[index + 1], steps[index] = previous_tick + self._spacing, self._spacing
            else:
                steps[index] = tick - previous_tick
        self._last_tick = math.nan if is_final else ticks[len(steps)]
        return rows, np.where(steps == 0, self._spacing / 100, steps) * self._unit_s

    def _is_regular_step(self, steps: Floats) -> NDArray[np.bool_]:
        return (steps >= 0) & (steps <= JUMP_PERIODS * self._spacing)
