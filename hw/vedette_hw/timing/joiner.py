"""Join streams with independent clocks into one multi-channel signal."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vedette_hw.signal import Chunk, Floats, Gap, SignalSpec
from vedette_hw.timing.resample import ON_SAMPLE_TOLERANCE, get_filter_half_width, resample_rows

RATE_TOLERANCE = 0.01  # rates with a smaller relative difference are nominally equal
GAP_TOLERANCE = 0.75  # in periods: a smaller deviation of a time step is a clock correction


@dataclass(eq=False)
class _Run:
    """Contiguous samples."""

    times_s: Floats
    samples: Floats


class StreamBuffer:
    """Buffers the samples of one stream for a `Joiner`."""

    def __init__(
        self, rate_hz: float, channel_count: int = 1, max_step_periods: float = 1 + GAP_TOLERANCE
    ) -> None:
        self.rate_hz, self.channel_count = rate_hz, channel_count
        self.runs: deque[_Run] = deque()
        self.last_s = -math.inf
        self._max_step_s = max_step_periods / rate_hz

    @property
    def row_count(self) -> int:
        return sum(len(run.times_s) for run in self.runs)

    def clear(self) -> None:
        self.runs.clear()
        self.last_s = -math.inf

    def add(self, times_s: Floats, samples: Floats) -> None:
        """Append samples, except those that are not later than `last_s`."""
        first = int(times_s.searchsorted(self.last_s + (1 - GAP_TOLERANCE) / self.rate_hz))
        if first == len(times_s):
            return
        times_s, samples = times_s[first:], samples[first:]
        if self.runs and not self.has_gap_before(times_s[0]):
            run = self.runs[-1]
            run.times_s = np.concatenate([run.times_s, times_s])
            run.samples = np.concatenate([run.samples, samples])
        else:
            self.runs.append(_Run(times_s, samples))
        self.last_s = float(times_s[-1])

    def retain_history(self, times_s: Floats, samples: Floats, rate_hz: float) -> None:
        """Keep the end of samples that bypassed the buffer, as history for resampling."""
        last = slice(-get_filter_half_width(self.rate_hz, rate_hz) - 2, None)
        self.add(times_s[last].copy(), samples[last].copy())
        run = self.runs[-1]
        self.runs = deque([_Run(run.times_s[last], run.samples[last])])

    def has_gap_before(self, time_s: float) -> bool:
        return time_s - self.last_s >= self._max_step_s

    def compute_margin_s(self, rate_hz: float) -> float:
        """Return the look-ahead that resampling to `rate_hz` needs."""
        half_width = get_filter_half_width(self.rate_hz, rate_hz)
        return 0.0 if half_width == 1 else half_width / self.rate_hz

    def find_run_after(self, time_s: float) -> _Run | None:
        return next((run for run in self.runs if run.times_s[-1] > time_s), None)

    def fill_values(self, out: Floats, times_s: Floats, rate_hz: float) -> None:
        """Write the values at `times_s` to `out`, and discard samples that are no longer needed."""
        edge_s, half_width = 0.5 / rate_hz, get_filter_half_width(self.rate_hz, rate_hz)
        for run in self.runs:
            if run.times_s[0] - edge_s > times_s[-1]:
                break
            first, stop = times_s.searchsorted([run.times_s[0] - edge_s, run.times_s[-1] + edge_s])
            if first < stop:
                out[first:stop] = self._interpolate_values(run, times_s[first:stop], half_width)
        while len(self.runs) > 1 and self.runs[0].times_s[-1] < times_s[-1]:
            self.runs.popleft()
        if self.runs:
            run = self.runs[0]
            first_needed = max(0, int(run.times_s.searchsorted(times_s[-1])) - half_width - 1)
            run.times_s, run.samples = run.times_s[first_needed:], run.samples[first_needed:]

    def _interpolate_values(self, run: _Run, times_s: Floats, half_width: int) -> Floats:
        tolerance_s = ON_SAMPLE_TOLERANCE / self.rate_hz
        first = int(run.times_s.searchsorted(times_s[0] - tolerance_s))
        run_times_s, stride = run.times_s[first : first + len(times_s)], max(1, len(times_s) // 16)
        if (
            len(run_times_s) == len(times_s)
            and abs(run_times_s[::-stride] - times_s[::-stride]).max() < tolerance_s
        ):
            return run.samples[first : first + len(times_s)]
        positions = np.interp(times_s, run.times_s, np.arange(len(run.times_s)))
        return resample_rows(run.samples, positions, half_width)


class Joiner:
    """Uses the sample times of a stream at `spec.rate_hz`, and resamples the others to them.

    A stream without samples at a time is NaN there. A time that no stream covers is a `Gap`.
    """

    def __init__(self, spec: SignalSpec, buffers: Sequence[StreamBuffer], gap_reason: str) -> None:
        self.spec, self.gap_reason = spec, gap_reason
        self.start_s = -math.inf  # earlier rows are dropped
        self.last_s = -math.inf
        self._buffers = buffers

    def drain_until(self, until_s: float) -> list[Chunk | Gap]:
        items: list[Chunk | Gap] = []
        while len(times_s := self._compute_next_times_s(until_s)):
            if self.last_s > -math.inf and self._is_gap(self._find_next_start_s()):
                items.append(Gap(self.last_s, float(times_s[0]), self.gap_reason))
            samples, column = np.full((len(times_s), len(self.spec.channels)), np.nan), 0
            for buffer in self._buffers:
                buffer.fill_values(
                    samples[:, column : column + buffer.channel_count], times_s, self.spec.rate_hz
                )
                column += buffer.channel_count
            items.append(Chunk(self.spec, samples, times_s))
            self.last_s = float(times_s[-1])
        return items

    def forward_aligned(self, times_s: Floats, samples: Floats) -> list[Chunk | Gap]:
        """Emit rows that are already aligned. The buffers must have been drained."""
        items: list[Chunk | Gap] = [Chunk(self.spec, samples, times_s)]
        if self.last_s > -math.inf and self._is_gap(float(times_s[0])):
            items.insert(0, Gap(self.last_s, float(times_s[0]), self.gap_reason))
        self.last_s, column = float(times_s[-1]), 0
        for buffer in self._buffers:
            buffer.retain_history(
                times_s, samples[:, column : column + buffer.channel_count], self.spec.rate_hz
            )
            column += buffer.channel_count
        return items

    def _list_pending_runs(self) -> list[tuple[StreamBuffer, _Run]]:
        after_s = max(
            self.last_s + 0.5 / self.spec.rate_hz, math.nextafter(self.start_s, -math.inf)
        )
        return [
            (buffer, run) for buffer in self._buffers if (run := buffer.find_run_after(after_s))
        ]

    def _find_next_start_s(self) -> float:
        return max(self.start_s, min(float(run.times_s[0]) for _, run in self._list_pending_runs()))

    def _is_gap(self, start_s: float) -> bool:
        return start_s > self.last_s + (1 + GAP_TOLERANCE) / self.spec.rate_hz

    def _compute_next_times_s(self, until_s: float) -> Floats:
        if not (pending := self._list_pending_runs()):
            return np.empty(0)
        period_s, start_s = 1 / self.spec.rate_hz, self._find_next_start_s()
        # After a gap, `from_s` is the next row; otherwise it is the last emitted row.
        from_s, skip = (start_s, 0) if self._is_gap(start_s) else (self.last_s, 1)
        for buffer, run in pending:
            row = int(run.times_s.searchsorted(from_s - ON_SAMPLE_TOLERANCE * period_s))
            is_aligned = run.times_s[row] - from_s < ON_SAMPLE_TOLERANCE * period_s
            if is_aligned and abs(buffer.rate_hz * period_s - 1) < RATE_TOLERANCE:
                return run.times_s[row + skip : run.times_s.searchsorted(until_s, "right")]
        started = [
            run for _, run in pending if run.times_s[0] <= from_s + (1 + GAP_TOLERANCE) * period_s
        ]
        end_s = min(until_s, max(float(run.times_s[-1]) for run in started) + period_s / 2)
        if end_s < from_s:
            return np.empty(0)
        return from_s + np.arange(skip, math.floor((end_s - from_s) / period_s) + 1) * period_s
