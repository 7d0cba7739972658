"""Classify each sample as valid or faulty, and smooth the valid ones."""

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.gas.settings import Windowing
from vedette_edge.kernels.jit import kernel
from vedette_hw.signal import Floats

States = NDArray[np.int8]
VALID, SILENT, STUCK, DEAD, SATURATED, INCONSISTENT = range(6)
UNLIMITED_ROWS = 2**62


class SampleValidator:
    def __init__(self, windowing: Windowing, channel_count: int) -> None:
        stuck_rows = windowing.stuck_rows or (UNLIMITED_ROWS,) * channel_count
        if (
            not len(windowing.min_values)
            == len(windowing.max_values)
            == len(stuck_rows)
            == channel_count
        ):
            raise ValueError(f"the windowing bounds must have {channel_count} values each")
        self._limits = np.array(
            [windowing.min_values, windowing.max_values, stuck_rows], np.float64
        )
        self._taps = np.array(windowing.smoothing_taps, np.float64)
        self.reset()

    def reset(self) -> None:
        channel_count = self._limits.shape[1]
        self._recent = np.full((len(self._taps) - 1, channel_count), np.nan)
        self._repeats = np.array(
            [[np.nan] * channel_count, [0.0] * channel_count]
        )  # value and count

    def push(self, samples: Floats) -> tuple[Floats, States]:
        """Return the smoothed samples (NaN if missing, infinite if invalid) and their states."""
        history_rows = len(self._recent)
        rows = np.ascontiguousarray(np.concatenate([self._recent, samples]), np.float64)
        smoothed, states = np.empty(samples.shape), np.empty(samples.shape, np.int8)
        _classify_samples(rows[history_rows:], self._limits, self._repeats, states)
        _smooth_samples(rows, self._taps, smoothed)
        self._recent = rows[len(rows) - history_rows :].copy()
        return smoothed, states


@kernel
def _classify_samples(rows: Floats, limits: Floats, repeats: Floats, states: States) -> None:
    for row in range(len(rows)):
        for channel in range(rows.shape[1]):
            value = rows[row, channel]
            if np.isnan(value):
                states[row, channel] = SILENT
                continue
            is_repeat = value == repeats[0, channel]
            repeats[0, channel] = value
            repeats[1, channel] = repeats[1, channel] + 1 if is_repeat else 1
            state = VALID
            if value < limits[0, channel]:
                state = DEAD
            elif value > limits[1, channel]:
                state = SATURATED
            elif repeats[1, channel] >= limits[2, channel]:
                state = STUCK
            states[row, channel] = state
            if state != VALID:
                rows[row, channel] = np.inf


@kernel
def _smooth_samples(rows: Floats, taps: Floats, out: Floats) -> None:
    """Apply the FIR filter `taps`. A sample stays unfiltered if any input is not finite."""
    for row in range(len(out)):
        for channel in range(out.shape[1]):
            total = 0.0
            for tap in range(len(taps)):
                # Uncompiled, NumPy scalars would warn of inf - inf, and Python floats do not.
                total += float(taps[tap]) * float(rows[row + tap, channel])
            out[row, channel] = total if np.isfinite(total) else rows[row + len(taps) - 1, channel]
