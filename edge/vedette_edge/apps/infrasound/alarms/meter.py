"""Measures one channel's pressure about its static level, up to the Nyquist frequency."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from vedette_edge.apps.infrasound.array.elements import MAX_MISSING_FRACTION, is_clipped
from vedette_edge.apps.infrasound.single_channel.flatline import (
    POWER_ON_S,
    FlatLineGate,
    Segment,
)
from vedette_edge.kernels import BandPass
from vedette_hw.signal import Floats

LEVEL_WINDOW_S = 0.8  # after a start, the median of this much signal is the static level
LEVEL_TIME_CONSTANT_S = 10.0
MIN_BAROMETRIC_PA = 30_000.0  # a higher static level is that of an absolute sensor
MAX_HELD_S = 1.0  # a value that repeats for longer is not a measurement


@dataclass(frozen=True, eq=False)
class Measurement:
    times_s: Floats
    magnitudes: dict[float, Floats]  # absolute pressure, by high-pass corner in Hz
    is_clipped: bool


class PressureMeter:
    """Its output lags by the run of equal or missing samples that the input ends with.

    Attributes:
        is_live: The latest block was measured.
        is_warm_up: The sensor has not yet been live since a start or gap, and may be powering up.
    """

    def __init__(self, rate_hz: float, corners_hz: Iterable[float], in_pascals: bool) -> None:
        self._rate_hz, self._in_pascals = rate_hz, in_pascals
        self._gate = FlatLineGate(rate_hz)
        self._filters = {hz: BandPass(hz, None, rate_hz) for hz in corners_hz}
        self._pending: list[Segment] = []
        self._is_started = False
        self._level = math.nan
        self._quantum = math.inf
        self._measured_until_s = -math.inf
        self._warm_up_rows = round(POWER_ON_S * rate_hz)
        self.is_live, self.is_warm_up = False, True

    def push(self, values: Floats, times_s: Floats) -> list[Measurement]:
        if self._in_pascals and self._level > MIN_BAROMETRIC_PA:
            values = np.where(values == 0, np.nan, values)  # a failed read, not a vacuum
        measurements = [
            measurement
            for item in self._gate.push(values, times_s)
            if isinstance(item, Segment) and (measurement := self._measure_segment(item))
        ]
        self.is_live = bool(
            self._is_started
            and times_s[-1] - self._measured_until_s <= MAX_HELD_S
            and np.count_nonzero(np.isnan(values))
            <= MAX_MISSING_FRACTION * max(len(values), self._rate_hz)
        )
        self._warm_up_rows = 0 if self.is_live else self._warm_up_rows - len(values)
        self.is_warm_up = self._warm_up_rows > 0
        return measurements

    def finish(self) -> list[Measurement]:
        measurement = self._measure_segment(self._gate.finish())
        self._warm_up_rows = round(POWER_ON_S * self._rate_hz)
        return [measurement] if measurement else []

    def _measure_segment(self, segment: Segment) -> Measurement | None:
        values, times_s = segment.values, segment.times_s
        if not self._is_started:
            self._pending += [segment] if len(values) else []
            row_count = sum(len(part.values) for part in self._pending)
            if not row_count or (
                row_count < LEVEL_WINDOW_S * self._rate_hz and not segment.is_last
            ):
                return None
            values = np.concatenate([part.values for part in self._pending])
            times_s = np.concatenate([part.times_s for part in self._pending])
            self._pending = []
            self._start_filters(values)
        self._is_started = not segment.is_last
        if not len(values):
            return None
        self._measured_until_s = float(times_s[-1])
        weight = min(len(values) / self._rate_hz / LEVEL_TIME_CONSTANT_S, 1.0)
        self._level += weight * (float(values.mean()) - self._level)
        magnitudes = {hz: np.abs(band.push(values)) for hz, band in self._filters.items()}
        return Measurement(times_s, magnitudes, self._detect_clipping(values))

    def _start_filters(self, values: Floats) -> None:
        """Start from the static level: the first sample may lie on the crest of a wave."""
        low, high = float(values.min()), float(values.max())
        # The level from before a gap is the better estimate, unless the offset has changed.
        if not 2 * low - high <= self._level <= 2 * high - low:
            self._level = float(np.median(values))
        for band in self._filters.values():
            band.reset()
            band.push([self._level])

    def _detect_clipping(self, values: Floats) -> bool:
        steps = np.abs(values[1:] - values[:-1])
        self._quantum = float(steps.min(initial=self._quantum, where=steps > 0))
        # The gate never splits a plateau, but `is_clipped` ignores one at either end.
        middle = [(values.min() + values.max()) / 2]
        return bool(is_clipped(np.concatenate([middle, values, middle]), self._quantum))
