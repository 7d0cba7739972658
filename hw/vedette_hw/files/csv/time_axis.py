"""Derive the unit, the sample rate and the gaps from a table's time column."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.csv.columns import POSIX_RANGE_S
from vedette_hw.files.csv.timestamps import DAY_S, SPREADSHEET_DAYS, SPREADSHEET_EPOCH_S
from vedette_hw.signal import Chunk, Floats, Gap, Item, SignalSpec
from vedette_hw.timing.rate_rounding import round_rate
from vedette_hw.timing.time_column import parse_time_unit_s

_BURST_STEP_S = 5e-4  # the lines of one USB packet get timestamps closer together than this
_MAX_RATE_TOLERANCE = 0.02
_MAX_UNAMBIGUOUS_STEP = 4.0  # a longer unitless step may be seconds or milliseconds
_RATE_CHANGE_TICKS = 50  # minimum duration of a rate change


@dataclass(frozen=True)
class SampleRateEstimate:
    rate_hz: float
    tick_s: float  # the median step between distinct timestamps
    gap_s: float  # a longer step is a gap


def estimate_sample_rate(times_s: Floats) -> SampleRateEstimate | None:
    """Allows jittered, rounded and repeated times, and gaps. Returns None if none increases."""
    steps_s = np.diff(times_s[:50_000])
    steps_s = steps_s[steps_s >= 0]
    ticks = np.flatnonzero(steps_s > _find_burst_threshold_s(steps_s))
    if not len(ticks):
        return None
    tick_s = _compute_lower_median(steps_s[ticks])
    gap_s = _estimate_gap_threshold_s(steps_s[ticks], tick_s)
    has_shared_times = len(ticks) < 0.9 * len(steps_s)
    if has_shared_times and len(ticks) > 1:  # the first and last groups of rows may be incomplete
        steps_s = steps_s[ticks[0] + 1 : ticks[-1] + 1]
    regular = steps_s[steps_s <= gap_s]
    if not regular.any():
        return None
    span_s = float(regular.sum())
    jitter_s = float(np.ptp(regular[regular > 0])) + 2 * float(np.spacing(abs(times_s).max()))
    run_count = 1 + len(steps_s) - len(regular)
    relative_error = jitter_s * math.sqrt(run_count) / span_s + has_shared_times * run_count / len(
        regular
    )
    return SampleRateEstimate(
        round_rate(len(regular) / span_s, min(relative_error, _MAX_RATE_TOLERANCE)), tick_s, gap_s
    )


def _compute_lower_median(values: Floats) -> float:
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle])


def _find_burst_threshold_s(steps_s: Floats) -> float:
    """Return the largest step between rows of one burst, or 0 if there are no bursts."""
    if len(steps_s) and _compute_lower_median(steps_s) < _BURST_STEP_S:
        pause_count = np.count_nonzero(steps_s > 4 * _BURST_STEP_S)
        if pause_count >= max(5, len(steps_s) / 100):
            return _BURST_STEP_S
    return 0.0


def _estimate_gap_threshold_s(steps_s: Floats, tick_s: float) -> float:
    # Timestamps rounded to about one period give periodic double steps; lost rows give random ones.
    double_steps = np.flatnonzero(abs(steps_s - 2 * tick_s) < 0.01 * tick_s)
    if len(double_steps) >= 3:
        spacing = np.diff(double_steps).astype(np.float64)
        median_spacing = _compute_lower_median(spacing)
        is_periodic = np.mean(abs(spacing - median_spacing) <= max(1, 0.1 * median_spacing)) > 0.9
        if is_periodic and (len(double_steps) + 2) * (median_spacing + 1) > len(steps_s):
            return 2.5 * tick_s
    return tick_s + max(0.55 * tick_s, 7 * _compute_lower_median(abs(steps_s - tick_s)))


def infer_time_scale(
    path: Path, name: str, values: Floats, rate_hz: float | None
) -> tuple[float, float]:
    """Return the seconds per unit of a numeric time column, and the POSIX time of its zero."""
    if unit_s := parse_time_unit_s(name):
        return unit_s, 0.0
    minimum, maximum = POSIX_RANGE_S
    for unit_s in (1, 1e-3, 1e-6, 1e-9):
        if minimum < values[0] * unit_s < maximum:
            return unit_s, 0.0
    steps = abs(np.diff(values[:1000]))
    step = float(np.median(steps[steps > 0])) if steps.any() else 1.0
    minimum, maximum = SPREADSHEET_DAYS
    if minimum < values[0] < maximum and ("date" in name.casefold() or step < 9e-4):
        return DAY_S, SPREADSHEET_EPOCH_S
    if rate_hz is not None:
        return min((1, 1e-3, 1e-6, 60), key=lambda unit: abs(math.log(step * unit * rate_hz))), 0.0
    may_be_days = minimum < values[0] < maximum and round(step * 1440, 1) in (
        2,
        5,
        10,
        15,
        20,
        30,
        60,
    )
    if name.strip().casefold() == "timestamp" and not _is_common_interval_s(step):
        return 1e-3, 0.0  # the convention of Edge Impulse's CSV format
    if may_be_days or step >= _MAX_UNAMBIGUOUS_STEP:
        alternative = ("spreadsheet days", "date") if may_be_days else ("milliseconds", "time_ms")
        raise InputError(
            f"{path}: column {name!r} goes up in steps of {step:g}, which may be seconds or "
            f"{alternative[0]}; name it time_s or {alternative[1]}, or give --rate."
        )
    return 1.0, 0.0


def _is_common_interval_s(step: float) -> bool:
    """Logging intervals are under 95 s or near a multiple of 30 s, unlike 250 or 1000."""
    return step < 95 or abs(math.remainder(step, 30)) < 3


class TimeAxis:
    """Estimates the rate from the first block's `times_s`, and checks later blocks against it.

    If `rate_hz` is given, decreasing times and rate changes are not errors.
    """

    def __init__(
        self, path: Path, channels: tuple[str, ...], times_s: Floats, rate_hz: float | None
    ) -> None:
        self._path, self._is_rate_configured = path, rate_hz is not None
        steps_s = np.diff(times_s)
        self._is_descending = np.count_nonzero(steps_s < 0) > np.count_nonzero(steps_s > 0)
        estimate = estimate_sample_rate(times_s[::-1] if self._is_descending else times_s)
        if estimate is None:
            if rate_hz is None:
                raise InputError(f"{path} has too few different times to tell a rate: give --rate.")
            estimate = SampleRateEstimate(rate_hz, 1 / rate_hz, math.inf)
        self._estimate = estimate
        self._spec = SignalSpec(channels, estimate.rate_hz)
        self._last_stored_time_s = self._last_time_s = float(times_s[0]) - 1 / estimate.rate_hz

    def split_at_gaps(
        self, samples: Floats, stored_times_s: Floats, line_numbers: NDArray[np.int64]
    ) -> Iterator[Item]:
        steps_s = np.diff(stored_times_s, prepend=self._last_stored_time_s)
        is_gap = steps_s > self._estimate.gap_s
        # A late timestamp is no gap if the next step compensates for it.
        is_gap[:-1] &= (
            (steps_s[1:] <= 0)
            | (steps_s[:-1] + steps_s[1:] > self._estimate.gap_s + 0.95 * self._estimate.tick_s)
            | (steps_s[:-1] > 2.5 * self._estimate.tick_s)
        )
        self._check_order(steps_s, line_numbers)
        if not self._is_rate_configured:
            self._check_rate(steps_s, is_gap, line_numbers)
        times_s = (
            stored_times_s
            if self._is_rate_configured
            else self._spread_repeated_times(stored_times_s)
        )
        start = 0
        for row in np.flatnonzero(is_gap | (steps_s < 0)).tolist():
            if row > start:
                yield Chunk(self._spec, samples[start:row], times_s[start:row])
            before_s = float(times_s[row - 1]) if row else self._last_time_s
            yield Gap(before_s, float(times_s[row]), f"the time jumps on line {line_numbers[row]}")
            start = row
        yield Chunk(self._spec, samples[start:], times_s[start:])
        self._last_stored_time_s, self._last_time_s = float(stored_times_s[-1]), float(times_s[-1])

    def _check_order(self, steps_s: Floats, line_numbers: NDArray[np.int64]) -> None:
        if steps_s.min() >= 0:
            return
        location = f"{self._path}, line {line_numbers[np.argmax(steps_s < 0)]}"
        if self._is_descending:
            raise InputError(f"{location}: the newest row comes first; sort the rows oldest first.")
        if not self._is_rate_configured:
            raise InputError(
                f"{location}: the time goes backwards; sort or split the file, "
                "or give --rate to take the rows as they come."
            )

    def _check_rate(
        self, steps_s: Floats, is_gap: NDArray[np.bool_], line_numbers: NDArray[np.int64]
    ) -> None:
        estimate = self._estimate
        window_rows = max(1, round(_RATE_CHANGE_TICKS * estimate.tick_s * estimate.rate_hz))
        row_count = len(steps_s) // window_rows * window_rows
        periods = (
            np.where(is_gap, 1, steps_s * estimate.rate_hz)[:row_count]
            .reshape(-1, window_rows)
            .mean(axis=1)
        )
        is_mostly_gaps = is_gap[:row_count].reshape(-1, window_rows).sum(axis=1) > 0.8 * min(
            window_rows, _RATE_CHANGE_TICKS
        )
        has_changed = (abs(periods - 1) > 0.25) | is_mostly_gaps
        if has_changed.any():
            raise InputError(
                f"{self._path}: near line {line_numbers[np.argmax(has_changed) * window_rows]} "
                f"the rate is not the {estimate.rate_hz:g} Hz of the rest; "
                "split the file where it changes, or give --rate."
            )

    def _spread_repeated_times(self, stored_times_s: Floats) -> Floats:
        """Make the times strictly increasing where rows share a timestamp."""
        estimate = self._estimate
        has_shared_times = estimate.tick_s * estimate.rate_hz > 1.1
        if not has_shared_times and np.diff(stored_times_s, prepend=self._last_time_s).min() > 0:
            return stored_times_s
        ramp = (
            np.arange(1, len(stored_times_s) + 1)
            * (0.95 if has_shared_times else 0.1)
            / estimate.rate_hz
        )
        floor = np.maximum.accumulate(np.maximum(stored_times_s - ramp, self._last_time_s))
        return np.where(floor > stored_times_s - ramp, floor + ramp, stored_times_s)
