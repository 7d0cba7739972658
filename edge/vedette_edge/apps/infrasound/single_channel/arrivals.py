"""The stages from raw samples to arrivals and their features. Training uses the same stages."""

import math
from dataclasses import dataclass

import numpy as np

from vedette_edge.apps.infrasound.faults import FaultKey, FaultTracker
from vedette_edge.apps.infrasound.settings import WORKING_RATE_HZ, Stages, to_working_samples
from vedette_edge.apps.infrasound.single_channel.flatline import FlatLine, FlatLineGate, Segment
from vedette_edge.apps.infrasound.single_channel.resampler import Resampler
from vedette_edge.apps.infrasound.single_channel.trigger import Span, SpanMerger, Trigger
from vedette_edge.apps.infrasound.status import WARM_UP_REASON, DetectorStatus, StatusFilter
from vedette_edge.kernels import BandPass, infrasound_features
from vedette_edge.manifest import MismatchError
from vedette_edge.sample_buffer import SampleBuffer
from vedette_hw.signal import Chunk, Fault, Floats, Recovery, SignalSpec

BATCH_S = 0.5  # smaller chunks are buffered up to this duration
BLOCK_ROWS = 32768  # larger chunks are split, to stay in the CPU cache
LEAD_SAMPLES = to_working_samples(2.0)  # included before the trigger, which lags the onset
MIN_SEGMENT_SAMPLES = to_working_samples(10.0)
COMPLEXITY_ONSET_S = 3.0  # the lead plus 1 s, so that an abrupt arrival has a low complexity
BACKGROUND_SAMPLES = to_working_samples(15.0)
SPIKE_ROWS = 7  # on each side of the peak
REFRESH_SAMPLES = to_working_samples(0.9)  # the minimum interval between updates of an open arrival
MAX_GAP_S = 120.0  # after a longer gap, the wind may have changed the background
MIN_BACKGROUND_SAMPLES = to_working_samples(2.0)  # with fewer, that before the gap is used
FLAT_REASON = "The sensor repeats one value or gives none: check its power and cable."


@dataclass(frozen=True, eq=False)
class Arrival:
    onset_s: float
    end_s: float
    peak_s: float
    peak: float  # at the source's rate, in its unit
    features: Floats
    background_rms: float  # just before the onset, in the band of the features
    wideband_rms: float  # of the arrival, including the microbarom band
    is_complete: bool  # False if it is still open, or a gap or the end of the input truncated it
    # 0.1-8 Hz at the working rate, from up to BACKGROUND_SAMPLES before the onset to the end.
    # After the onset it lasts at least 8 s if complete, and at most `Stages.max_duration_s`.
    wave: Floats
    lead_samples: int  # the index of the onset in `wave`
    coherent_hz: tuple[float, float] | None = None  # the band in which an array found it coherent
    is_spike: bool = False  # the peak is a glitch of a few samples

    @property
    def peak_ratio(self) -> float:
        return float(self.features[0] / self.background_rms) if self.background_rms else math.inf


type FinderResult = Arrival | DetectorStatus | Fault | Recovery


@dataclass(frozen=True)
class _Background:
    """The levels at the end of a segment."""

    time_s: float
    trigger_amplitude: float
    feature_rms: float


class ArrivalFinder:
    """Keeps the background across a gap or flat line of up to `MAX_GAP_S`, and no samples."""

    def __init__(self, stages: Stages, spec: SignalSpec) -> None:
        if len(spec.channels) != 1:
            raise MismatchError(
                f"The infrasound model reads one channel, but the source has "
                f"{len(spec.channels)} ({', '.join(spec.channels)}): give one at a time."
            )
        self._stages, self._rate_hz, self._channels = stages, spec.rate_hz, frozenset(spec.channels)
        self._gate = FlatLineGate(spec.rate_hz)
        self._faults = FaultTracker(spec.rate_hz)
        self._flat_key: FaultKey = "flat", spec.channels[0]
        self._statuses = StatusFilter()
        self._processor: _SegmentProcessor | None = None
        self._background: _Background | None = None
        self._blind_rows = 0  # until the trigger can fire
        self._pending: list[Chunk] = []
        self._pending_rows = 0

    def push(self, chunk: Chunk) -> list[FinderResult]:
        self._pending.append(chunk)
        self._pending_rows += len(chunk)
        return self._process_pending() if self._pending_rows >= BATCH_S * self._rate_hz else []

    def finish(self) -> list[FinderResult]:
        results = [*self._process_pending(), *self._process_segment(self._gate.finish())]
        self._statuses.reset()
        return results

    @property
    def is_alive(self) -> bool:
        return self._processor is not None

    def get_open_arrival(self) -> Arrival | None:
        """Return the arrival that has begun and not ended, as measured so far."""
        return self._processor.get_open_arrival() if self._processor else None

    def _process_pending(self) -> list[FinderResult]:
        chunks, self._pending, self._pending_rows = self._pending, [], 0
        if not chunks:
            return []
        values = _concatenate_arrays([chunk.samples for chunk in chunks])[:, 0]
        times_s = _concatenate_arrays([chunk.times_s for chunk in chunks])
        results: list[FinderResult] = []
        if self._statuses.status is None and len(times_s):
            results += self._report_first_status(float(times_s[0]))
        for start in range(0, len(values), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            for item in self._gate.push(values[rows], times_s[rows]):
                if isinstance(item, FlatLine):
                    results += self._process_flat_line(item)
                else:
                    results += self._process_segment(item)
        return results

    def _report_first_status(self, time_s: float) -> list[DetectorStatus]:
        if self._faults.is_active(self._flat_key):
            return self._report_flat_status(time_s, is_power_on=False)
        return self._report_live_status(time_s, is_ready=bool(self._get_background(time_s)))

    def _report_flat_status(self, time_s: float, is_power_on: bool) -> list[DetectorStatus]:
        status = DetectorStatus(time_s, FLAT_REASON, None, is_power_on, self._channels)
        return self._statuses.push(status)

    def _report_live_status(self, time_s: float, is_ready: bool) -> list[DetectorStatus]:
        reason = None if is_ready else WARM_UP_REASON
        return self._statuses.push(DetectorStatus(time_s, reason, is_warm_up=not is_ready))

    def _get_background(self, time_s: float) -> _Background | None:
        background = self._background
        return background if background and abs(time_s - background.time_s) <= MAX_GAP_S else None

    def _process_flat_line(self, line: FlatLine) -> list[FinderResult]:
        is_power_on = line.is_power_on and not self._faults.is_active(self._flat_key)
        reasons = {} if is_power_on else {self._flat_key: FLAT_REASON}
        return [
            *self._faults.update(reasons, 0, line.start_s),
            *self._report_flat_status(line.time_s, is_power_on),
        ]

    def _process_segment(self, segment: Segment) -> list[FinderResult]:
        results: list[FinderResult] = []
        values, times_s = segment.values, segment.times_s
        while len(values):
            if self._processor is None:
                background = self._get_background(float(times_s[0]))
                self._processor = _SegmentProcessor(self._stages, self._rate_hz, background)
                self._blind_rows = round(self._processor.blind_s * self._rate_hz)
                results += self._report_live_status(float(times_s[0]), not self._blind_rows)
            # Stop at every change of state, so that the order of results ignores the chunking.
            recovery_rows = self._faults.get_rows_until_recovery(self._flat_key)
            rows = min(len(values), self._blind_rows or len(values), recovery_rows or len(values))
            results += self._processor.push(Segment(values[:rows], times_s[:rows]))
            if recovery_rows:
                results += self._faults.update({}, rows, float(times_s[rows - 1]))
            if self._blind_rows:
                self._blind_rows -= rows
                results += self._report_live_status(float(times_s[rows - 1]), not self._blind_rows)
            values, times_s = values[rows:], times_s[rows:]
        if segment.is_last and self._processor:
            results += self._processor.finish()
            self._background = self._processor.get_background() or self._background
            self._processor = None
        return results


def find_arrivals_between(
    stages: Stages, rate_hz: float, pressure: Floats, times_s: Floats, start_s: float, end_s: float
) -> tuple[list[Arrival], bool]:
    """Return the arrivals that peak in [`start_s`, `end_s`], and whether the trigger fired.

    `pressure` must already be high-pass filtered. Without a trigger, the interval is one arrival.
    """
    processor = _SegmentProcessor(stages, rate_hz)
    arrivals = processor.push_pressure(pressure, times_s) + processor.finish()
    if within := [arrival for arrival in arrivals if start_s <= arrival.peak_s <= end_s]:
        return within, True
    return [processor.describe_rows(*map(int, times_s.searchsorted([start_s, end_s])))], False


def _concatenate_arrays(parts: list[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _is_spike(pressure: Floats, peak_row: int) -> bool:
    """Return True for a step up and a step back. A blast also steps up, but decays gradually."""
    steps = np.diff(pressure[max(peak_row - SPIKE_ROWS, 0) : peak_row + SPIKE_ROWS + 1])
    if len(steps) < SPIKE_ROWS or not steps.any():
        return False
    steps /= np.abs(steps).max()
    jumps = np.abs(steps) > 0.35
    is_level_between = np.abs(steps[~jumps]).max(initial=0) < 0.15
    return bool(jumps.sum() <= 4 and is_level_between and abs(steps[jumps].sum()) < 0.25)


def _compute_rms(x: Floats) -> float:
    return math.sqrt(np.mean(x * x))


class _SegmentProcessor:
    """The filters, trigger and buffers for one contiguous segment."""

    def __init__(
        self, stages: Stages, rate_hz: float, background: _Background | None = None
    ) -> None:
        self._high_pass = BandPass(stages.background_hz, None, rate_hz)
        self._resampler = Resampler(rate_hz, WORKING_RATE_HZ)
        # Steep, so that what is left is the same whether the source ran at 20 Hz or 1,000.
        self._low_pass = BandPass(None, stages.high_hz, WORKING_RATE_HZ, order=8)
        self._trigger = Trigger(stages, background.trigger_amplitude if background else None)
        self._merger = SpanMerger(stages)
        self._previous_background, self.blind_s = background, self._trigger.blind_s
        self._feature_band = BandPass(stages.feature_low_hz, None, WORKING_RATE_HZ)
        self._times_s, self._pressure = SampleBuffer(), SampleBuffer()  # at the source's rate
        self._wideband, self._feature_signal = SampleBuffer(), SampleBuffer()
        self._high_hz = stages.high_hz
        self._background_stop = 1  # the index at which the last signal without an arrival ends
        self._open: tuple[int, int, Arrival] | None = None  # onset index, update index, arrival

    def push(self, segment: Segment) -> list[Arrival]:
        arrivals = self.push_pressure(self._high_pass.push(segment.values), segment.times_s)
        self._trim_buffers()
        return arrivals

    def push_pressure(self, pressure: Floats, times_s: Floats) -> list[Arrival]:
        self._times_s.append(times_s)
        self._pressure.append(pressure)
        return self._process_resampled(self._resampler.push(pressure))

    def finish(self) -> list[Arrival]:
        arrivals = self._process_resampled(self._resampler.finish())
        return arrivals + [self._describe_span(span) for span in self._merger.finish()]

    def get_background(self) -> _Background | None:
        if not (amplitude := self._trigger.get_background()):
            return None
        time_s = float(self._times_s.get_rows()[-1])
        return _Background(time_s, amplitude, self._compute_background_rms(self._background_stop))

    def get_open_arrival(self) -> Arrival | None:
        span, now = self._merger.open_span, self._feature_signal.stop
        if span is None:
            return None
        if not (
            self._open and self._open[0] == span.onset and now - self._open[1] < REFRESH_SAMPLES
        ):
            self._open = span.onset, now, self._describe_span(span)
        return self._open[2]

    def describe_rows(self, first: int, last: int) -> Arrival:
        onset, end = (
            min(int(row / self._resampler.step), self._feature_signal.stop - 1)
            for row in (first, last)
        )
        return self._describe_span(Span(onset, end))

    def _process_resampled(self, resampled: Floats) -> list[Arrival]:
        wideband = self._low_pass.push(resampled)
        self._wideband.append(wideband)
        self._feature_signal.append(self._feature_band.push(wideband))
        spans = self._merger.push(self._trigger.push(wideband))
        return [self._describe_span(span) for span in spans]

    def _trim_buffers(self) -> None:
        self._background_stop = max(self._merger.earliest_onset - LEAD_SAMPLES, 1)
        first_index = self._merger.earliest_onset - LEAD_SAMPLES - BACKGROUND_SAMPLES
        self._wideband.discard_before(first_index)
        self._feature_signal.discard_before(first_index)
        self._pressure.discard_before(self._to_source_row(first_index))
        self._times_s.discard_before(self._to_source_row(first_index))

    def _to_source_row(self, working_index: int) -> int:
        return min(int(working_index * self._resampler.step), self._pressure.stop - 1)

    def _compute_background_rms(self, stop: int) -> float:
        if self._previous_background and stop < MIN_BACKGROUND_SAMPLES:
            return self._previous_background.feature_rms
        return _compute_rms(self._feature_signal.get_rows(stop - BACKGROUND_SAMPLES, stop))

    def _describe_span(self, span: Span) -> Arrival:
        start = max(span.onset - LEAD_SAMPLES, 1)
        stop = max(
            span.end + 1, min(start + MIN_SEGMENT_SAMPLES, span.end + self._merger.merge_samples)
        )
        segment = self._feature_signal.get_rows(start, stop)
        rows = self._to_source_row(start), self._to_source_row(span.end) + 1
        times_s, pressure = self._times_s.get_rows(*rows), self._pressure.get_rows(*rows)
        peak_row = int(np.abs(pressure).argmax())
        # The filters delay the trigger, and a short pulse may have peaked by then.
        onset_row = self._to_source_row(span.onset) - rows[0]
        wave_start = max(span.onset - BACKGROUND_SAMPLES, 0)
        return Arrival(
            onset_s=float(times_s[min(onset_row, peak_row)]),
            end_s=float(times_s[-1]),
            peak_s=float(times_s[peak_row]),
            peak=abs(float(pressure[peak_row])),
            features=infrasound_features(
                segment, WORKING_RATE_HZ, onset_s=COMPLEXITY_ONSET_S, band_hz=self._high_hz
            ),
            background_rms=self._compute_background_rms(start),
            wideband_rms=_compute_rms(self._wideband.get_rows(start, stop)),
            is_complete=max(stop, span.end + 2) <= self._feature_signal.stop,
            wave=self._wideband.get_rows(wave_start, stop).copy(),
            lead_samples=span.onset - wave_start,
            is_spike=_is_spike(pressure, peak_row),
        )
