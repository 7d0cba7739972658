"""Delay-and-sum beamforming over the last minutes of an array's signal."""

import numpy as np

from vedette_edge.apps.infrasound.array.geometry import Indices
from vedette_edge.sample_buffer import SampleBuffer
from vedette_hw.signal import Floats

MIN_HISTORY_S, MAX_HISTORY_S = 400.0, 500.0
FILTER_HALF_WIDTH = 4  # of the Lanczos fractional-delay filter, in samples
MAX_POWER_RATIO = 4.0  # to the median element's power; a louder element only adds wind noise


class Beamformer:
    """Pressure is held in float32, which is enough once the offset has been filtered out."""

    def __init__(self, element_count: int, rate_hz: float) -> None:
        self._element_count, self._rate_hz = element_count, rate_hz
        self.reset()

    def reset(self) -> None:
        self._pressure = SampleBuffer((self._element_count,), np.float32)
        self._times_s = SampleBuffer()

    @property
    def row_count(self) -> int:
        """The number of rows appended since the last reset."""
        return self._times_s.stop

    def append(self, pressure: Floats, times_s: Floats) -> None:
        for buffer, rows in ((self._pressure, pressure), (self._times_s, times_s)):
            if buffer.stop - buffer.start + len(rows) > round(MAX_HISTORY_S * self._rate_hz):
                buffer.discard_before(buffer.stop - round(MIN_HISTORY_S * self._rate_hz))
            buffer.append(rows)

    def get_latest(self, elements: Indices, row_count: int) -> tuple[Floats, Floats]:
        """Return up to `row_count` of the latest samples as (elements, rows), and their times."""
        return self._copy_rows(elements, self.row_count - row_count, self.row_count)

    def find_peaks(self, elements: Indices, start_s: float, end_s: float) -> tuple[Floats, Floats]:
        """Return the largest absolute pressure of each of `elements`, and its time."""
        stop = max(self._times_s.search_sorted(end_s, "right"), self._times_s.start + 1)
        start = min(self._times_s.search_sorted(start_s), stop - 1)
        magnitudes = np.abs(self._pressure.get_rows(start, stop).T[elements])
        rows = magnitudes.argmax(axis=1)
        peaks = magnitudes[np.arange(len(elements)), rows].astype(float)
        return peaks, self._times_s.get_rows(start, stop)[rows]

    def compute_beam(
        self, elements: Indices, polarities: Floats, leads_s: Floats, start_s: float, end_s: float
    ) -> tuple[Floats, Floats]:
        """Return the mean of `elements`, delayed by `leads_s`, and its times."""
        stop = self._times_s.search_sorted(end_s, "right")
        start = min(self._times_s.search_sorted(start_s, "right"), stop - 1)
        traces, times_s = self._copy_rows(elements, start, stop)
        powers = np.einsum("ij,ij->i", traces, traces)
        selected = np.flatnonzero(powers <= MAX_POWER_RATIO * np.median(powers))
        beam = np.zeros(len(times_s))
        for element in selected:
            delay_rows, fraction = divmod(leads_s[element] * self._rate_hz, 1)
            offsets = np.arange(-FILTER_HALF_WIDTH, FILTER_HALF_WIDTH + 1) - fraction
            taps = np.sinc(offsets) * np.sinc(offsets / (FILTER_HALF_WIDTH + 1))
            taps = taps * polarities[element] / taps.sum() / len(selected)
            delayed = np.convolve(traces[element], taps)
            shift = int(delay_rows) - FILTER_HALF_WIDTH
            low, high = max(shift, 0), min(len(beam), len(delayed) + shift)
            if low < high:
                beam[low:high] += delayed[low - shift : high - shift]
        return beam, times_s

    def _copy_rows(self, elements: Indices, start: int, stop: int) -> tuple[Floats, Floats]:
        traces = self._pressure.get_rows(start, stop).T[elements].astype(float, order="C")
        return traces, self._times_s.get_rows(start, stop).copy()
