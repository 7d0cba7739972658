"""Removes flat lines and long dropouts from one channel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vedette_edge.kernels.jit import kernel
from vedette_hw.signal import Floats

FLAT_S = 3.0  # real pressure is never constant for this long, and clipping is shorter
POWER_ON_S = 30.0  # an INFRA20 sends zeros for up to 15 s


@dataclass(frozen=True, eq=False)
class Segment:
    """Finite samples. With `is_last`, the next segment is not contiguous with this one."""

    values: Floats
    times_s: Floats
    is_last: bool = False


@dataclass(frozen=True)
class FlatLine:
    """The signal is constant or missing from `start_s` on, and is known to be so at `time_s`."""

    start_s: float
    time_s: float
    is_power_on: bool  # it is within the grace period, so the sensor may still be starting


class FlatLineGate:
    """Interpolates across short runs of NaN, and drops long runs of NaN or of one value.

    A run is buffered until its length is known, so the step into it never reaches a filter.
    """

    def __init__(self, rate_hz: float) -> None:
        self._flat_rows, self._power_on_rows = round(FLAT_S * rate_hz), round(POWER_ON_S * rate_hz)
        self._grace_rows = self._power_on_rows
        self._reset()

    def _reset(self) -> None:
        self._pending = Segment(np.empty(0), np.empty(0))
        self._is_flat = True
        self._flat_value = math.nan
        self._flat_since_s: float | None = None
        self._flat_row_count = 0

    def push(self, values: Floats, times_s: Floats) -> Iterator[Segment | FlatLine]:
        values = np.concatenate([self._pending.values, values])
        times_s = np.concatenate([self._pending.times_s, times_s])
        while len(values):
            if self._is_flat:
                rows, self._flat_value = _count_flat_rows(values, self._flat_value)
                yield from self._report_flat_line(times_s[:rows])
                self._is_flat = rows == len(values)
            else:
                rows, self._is_flat = _count_live_rows(values, self._flat_rows)
                yield Segment(values[:rows], times_s[:rows], is_last=self._is_flat)
                if self._is_flat:
                    self._flat_value, self._flat_since_s = values[rows], None
                    self._grace_rows = self._flat_row_count = 0
                else:
                    values, times_s = values[rows:], times_s[rows:]
                    break
            values, times_s = values[rows:], times_s[rows:]
        self._pending = Segment(values.copy(), times_s.copy())

    def finish(self) -> Segment:
        """Flush the buffered run. Only a live signal renews the power-on grace period."""
        last = Segment(self._pending.values[:1], self._pending.times_s[:1], is_last=True)
        if self._is_flat:
            self._grace_rows = max(self._grace_rows - self._flat_row_count, 0)
        else:
            self._grace_rows = self._power_on_rows
        self._reset()
        return last

    def _report_flat_line(self, times_s: Floats) -> Iterator[FlatLine]:
        """Report the row at which a run counts as flat, and that at which its grace period ends."""
        if not len(times_s):
            return
        if self._flat_since_s is None:
            self._flat_since_s = float(times_s[0])
        first, self._flat_row_count = self._flat_row_count, self._flat_row_count + len(times_s)
        for count in sorted({self._flat_rows, max(self._grace_rows, self._flat_rows)}):
            if first < count <= self._flat_row_count:
                time_s = float(times_s[count - first - 1])
                yield FlatLine(self._flat_since_s, time_s, is_power_on=count < self._grace_rows)


@kernel
def _count_flat_rows(x: Floats, value: float) -> tuple[int, float]:
    """Count the leading rows that are NaN or `value`. A NaN `value` takes the first finite row."""
    for index in range(len(x)):
        if math.isfinite(x[index]) and x[index] != value:
            if not math.isnan(value):
                return index, value
            value = x[index]
    return len(x), value


@kernel
def _count_live_rows(x: Floats, flat_rows: int) -> tuple[int, bool]:
    """Return the start of the first long run and True, or that of the last run and False.

    NaN before that start is interpolated in place.
    """
    start = last_valid = 0
    for index in range(1, len(x)):
        if math.isfinite(x[index]):
            for missing in range(last_valid + 1, index):
                x[missing] = x[last_valid] + (x[index] - x[last_valid]) * (missing - last_valid) / (
                    index - last_valid
                )
            last_valid = index
            if x[index] != x[start]:
                start = index
        if index - start >= flat_rows:
            return start, True
    return start, False
