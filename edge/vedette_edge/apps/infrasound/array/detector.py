"""Detection with a bearing, from the coherence of three or more elements."""

import logging
import math
from functools import cache
from typing import Any

import numpy as np

from vedette_edge.apps.infrasound.array import planewave
from vedette_edge.apps.infrasound.array.bands import Band, create_bands, get_tick_rows
from vedette_edge.apps.infrasound.array.beam import MIN_HISTORY_S, Beamformer
from vedette_edge.apps.infrasound.array.coherence import PlaneWaveEstimator, SpectralWindow
from vedette_edge.apps.infrasound.array.detection_builder import DetectionBuilder
from vedette_edge.apps.infrasound.array.diagnostics import (
    MIN_CORRELATION,
    MIN_TIMING_HZ,
    POLARITY_MARGIN,
    STRONG_CORRELATION,
    diagnose_elements,
)
from vedette_edge.apps.infrasound.array.elements import ElementMonitor
from vedette_edge.apps.infrasound.array.geometry import Indices, get_element_positions, is_planar
from vedette_edge.apps.infrasound.array.onset import StartUpTrigger
from vedette_edge.apps.infrasound.array.timing import TimingMonitor, Verdict, measure_wave
from vedette_edge.apps.infrasound.array.tracks import Tracker
from vedette_edge.apps.infrasound.coincidence import CoincidenceDetector
from vedette_edge.apps.infrasound.detection import Detection, DetectorResult
from vedette_edge.apps.infrasound.faults import FaultTracker
from vedette_edge.apps.infrasound.settings import Stages
from vedette_edge.apps.infrasound.status import WARM_UP_REASON, DetectorStatus, StatusFilter
from vedette_edge.kernels import BandPass
from vedette_hw.signal import Chunk, Floats, SignalSpec

SAVE_INTERVAL_TICKS = 24
FALLBACK_WARM_UP_S = 60.0  # of buffered signal, replayed so that the fallback detects at once
MIN_CORRELATION_RATIO = 0.7  # worst pair to best pair; below it, the elements are diagnosed
MIN_INVERSION_GAIN = 1.15  # in beam energy; inverting one reversed element of 24 gains more
MAX_PLANARITY_CACHE_SIZE = 1000
NO_ELEMENT_REASON = "No element of the array gives a signal: check their power and cables."
FEW_ELEMENTS_REASON = "Too few elements are usable: a bearing needs three that are not on one line."
FREQUENT_GAPS_REASON = "The signal between gaps is shorter than the array's window: check the link."

log = logging.getLogger(__name__)


class ArrayDetector:
    """Falls back to a `CoincidenceDetector`, without bearings, while too few elements are usable.

    With `has_alarm_rules`, an open detection's peak and wave are at most one tick old.
    """

    def __init__(
        self, stages: Stages, spec: SignalSpec, memory: dict[str, Any], has_alarm_rules: bool
    ) -> None:
        self._stages, self._has_alarm_rules = stages, has_alarm_rules
        self._columns, self._positions_m = get_element_positions(spec)
        self._spec = spec = spec.of_columns(self._columns)
        self.block_rows: int | None = get_tick_rows(spec.rate_hz)
        self._estimators = [
            PlaneWaveEstimator(band, memory)
            for band in create_bands(spec.rate_hz, self._positions_m)
        ]
        self._monitor = ElementMonitor(spec.channels, spec.rate_hz)
        self._timing = TimingMonitor()
        self._high_pass = BandPass(stages.background_hz, None, spec.rate_hz)
        self._beamformer = Beamformer(len(self._columns), spec.rate_hz)
        self._polarities = np.ones(len(self._columns))
        self._fast_estimators = [item for item in self._estimators if not item.band.is_slow]
        fast_windows_s = [estimator.band.window_s for estimator in self._fast_estimators]
        self._tracker = Tracker(max([stages.merge_s, *fast_windows_s]))
        self._builder = DetectionBuilder(
            stages, spec, self._positions_m, self._beamformer, self._polarities
        )
        self._fallback: CoincidenceDetector | None = None
        self._start_up_trigger: StartUpTrigger | None = StartUpTrigger(stages, spec)
        self._faults, self._statuses = FaultTracker(spec.rate_hz), StatusFilter()
        self._no_bearing_reason: str | None = None
        self._tracked_until_s = -math.inf  # the end of the last transient with a bearing
        self._was_segment_short = False  # the one before the last gap held no window
        self._planarity_cache: dict[bytes, bool] = {}
        self._tick_count, self._now_s = 0, 0.0
        self._open_detections: list[Detection] | None = []

    def push(self, block: Chunk) -> list[DetectorResult]:
        self._now_s = float(block.times_s[-1])
        samples = block.samples.take(self._columns, 1)
        filled = self._monitor.validate_block(samples)
        self._beamformer.append(self._high_pass.push(filled), block.times_s)
        if self._start_up_trigger:
            if all(estimator.background.is_ready for estimator in self._fast_estimators):
                self._start_up_trigger = None
            else:
                self._start_up_trigger.push(Chunk(self._spec, samples, block.times_s))
        self._tick_count += 1
        is_last = len(block) != self.block_rows
        for estimator in reversed(self._estimators):  # the shortest window has the best timing
            band = estimator.band
            is_due = self._tick_count % band.hop_ticks == 0 or (is_last and not band.is_slow)
            if is_due and self._beamformer.row_count >= band.rows:
                self._process_window(estimator)
        reasons = self._monitor.get_fault_reasons()
        if self._timing.fault_reason:
            reasons["geometry", None] = self._timing.fault_reason
        results: list[DetectorResult] = [*self._faults.update(reasons, len(block), self._now_s)]
        open_tracks = self._tracker.tracks
        if open_tracks:
            self._update_tracks()
            ended = self._tracker.close_expired_tracks(self._now_s)
            results += [
                self._builder.close_track(track, open_tracks, self._now_s) for track in ended
            ]
            self._builder.update_descriptions(
                self._tracker.tracks, self._now_s, self._has_alarm_rules
            )
            self._open_detections = None
        if self._tick_count % SAVE_INTERVAL_TICKS == 0:
            self._builder.prune_descriptions(self._tracker.tracks)
            self._save_backgrounds()
        results += self._run_fallback(block)
        if self._statuses.status is None:
            results += self._statuses.push(self._create_status(float(block.times_s[0])))
        elif not is_last:  # a few rows can be constant by chance
            results += self._statuses.push(self._create_status(self._now_s))
        return results

    def finish(self) -> list[DetectorResult]:
        tracks = self._tracker.tracks
        results: list[DetectorResult] = [
            self._builder.close_track(track, tracks, self._now_s)
            for track in self._tracker.finish()
        ]
        if self._fallback:  # it is kept for its background
            results += _filter_detections(self._fallback.finish())
        if self._start_up_trigger:
            self._start_up_trigger.finish()
        if row_count := self._beamformer.row_count:
            self._was_segment_short = row_count < self._estimators[-1].band.rows
        self._statuses.reset()
        self._builder.prune_descriptions([])
        self._save_backgrounds()
        self._monitor.reset()
        self._high_pass.reset()
        self._beamformer.reset()
        self._tick_count, self._open_detections = 0, []
        return results

    def get_open_detections(self) -> list[Detection]:
        if self._open_detections is None:
            self._open_detections = [
                self._builder.build_open_detection(track)
                for track in self._tracker.tracks
                if track.is_confirmed
            ]
        return (
            self._open_detections + self._fallback.get_open_detections()
            if self._fallback
            else self._open_detections
        )

    def _create_status(self, time_s: float) -> DetectorStatus:
        unusable = self._monitor.get_unusable_elements()
        reason, is_warm_up = None, False
        if len(unusable) == len(self._columns):
            reason, is_warm_up = NO_ELEMENT_REASON, self._monitor.is_powering_on
        elif self._no_bearing_reason and self._fallback and (status := self._fallback.get_status()):
            reason, is_warm_up = status.no_detection_reason, status.is_warm_up
        elif (
            self._was_segment_short and self._beamformer.row_count < self._estimators[-1].band.rows
        ):
            reason = FREQUENT_GAPS_REASON
        elif self._start_up_trigger and not self._start_up_trigger.is_ready:
            reason, is_warm_up = WARM_UP_REASON, True
        names = frozenset(self._spec.channels[element] for element in unusable)
        return DetectorStatus(time_s, reason, self._no_bearing_reason or reason, is_warm_up, names)

    def _update_tracks(self) -> None:
        for track in self._tracker.tracks:
            if track.last.end_s >= self._now_s:
                track.timing_error_s = max(track.timing_error_s, self._timing.timing_error_s)
                if track.is_confirmed and not track.is_steady:
                    self._tracked_until_s = self._now_s

    def _save_backgrounds(self) -> None:
        for estimator in self._estimators:
            estimator.background.save_state()

    def _process_window(self, estimator: PlaneWaveEstimator) -> None:
        band, monitor = estimator.band, self._monitor
        start_row = self._beamformer.row_count - band.rows
        present = np.flatnonzero(monitor.absent_until[band.elements] <= start_row)
        unclipped = present[monitor.clipped_until[band.elements[present]] <= start_row]
        if len(unclipped) < len(present) and self._is_planar(band.elements[unclipped]):
            present = unclipped  # otherwise keep them: a blast may clip every element
        if not self._is_planar(band.elements[present]):
            return
        samples, times_s = self._beamformer.get_latest(band.elements[present], band.rows)
        start_s, end_s = float(times_s[0]), float(times_s[-1])
        has_onset = (
            self._start_up_trigger is not None
            and not (band.is_slow or estimator.background.is_ready)
            and self._start_up_trigger.has_arrival_between(start_s, end_s)
        )
        window = estimator.analyse_window(samples, present, update_background=not has_onset)
        if estimator is self._estimators[-1]:
            monitor.record_powers(band.elements[present], window.powers, band.window_s / 2)
        self._diagnose_window(estimator, window)
        if suspects := monitor.get_suspects(self._now_s):
            weights = self._compute_weights(band.elements[present], suspects)
            selected = np.flatnonzero(weights)
            if not self._is_planar(band.elements[present[selected]]):
                return
            samples = samples[selected] * weights[selected, np.newaxis]
            window = estimator.analyse_window(samples, present[selected], update_background=False)
            self._polarities[band.elements[present[selected]]] = weights[selected]
        else:
            self._polarities[band.elements[present]] = 1
        verdict = None if band.is_slow else self._timing.check_window(band, window, end_s)
        estimates = estimator.estimate_waves(window, start_s, end_s, has_onset)
        if self._timing.allows_bearings and verdict is not Verdict.SLOW:
            for estimate in estimates:
                self._tracker.associate_estimate(estimate)

    def _diagnose_window(self, estimator: PlaneWaveEstimator, window: SpectralWindow) -> None:
        if window.max_correlation <= MIN_CORRELATION + POLARITY_MARGIN:
            return
        band, suspects = estimator.band, self._monitor.get_suspects(self._now_s)
        min_correlation = estimator.compute_correlations(window, window.first_fit.slowness).min()
        is_aligned = min_correlation >= MIN_CORRELATION_RATIO * window.max_correlation
        if (is_aligned and not suspects) or window.is_leakage():
            return
        has_shifted = "shifted" in suspects.values()
        # Only a strong wave that fits every element shows that a clock is right again.
        can_clear_shift = (
            has_shifted
            and is_aligned
            and band.high_hz >= MIN_TIMING_HZ
            and (wave := measure_wave(band, window, self._now_s)) is not None
            and wave.is_in_step
        )
        for row, diagnosis in diagnose_elements(band, window).items():
            element = int(band.elements[window.used[row]])
            if (
                diagnosis == "reversed"
                and estimator.compute_inversion_gain(window, row) < MIN_INVERSION_GAIN
            ):
                continue  # two waves at once can make any pair look reversed
            if diagnosis == "shifted" and has_shifted and element not in suspects:
                continue  # that diagnosis assumes that every other clock is right
            if diagnosis or can_clear_shift or suspects.get(element) != "shifted":
                self._monitor.record_vote(
                    element, diagnosis, window.max_correlation > STRONG_CORRELATION, self._now_s
                )

    def _compute_weights(self, elements: Indices, suspects: dict[int, str]) -> Floats:
        """Give a suspect weight 0, or -1 if it is reversed and the others are not planar."""
        diagnoses = [suspects.get(element) for element in elements.tolist()]
        weights = np.array([diagnosis is None for diagnosis in diagnoses], float)
        if not self._is_planar(elements[weights > 0]):
            weights -= [diagnosis == "reversed" for diagnosis in diagnoses]
        return weights

    def _is_planar(self, elements: Indices) -> bool:
        key = elements.tobytes()
        if key not in self._planarity_cache:
            if len(self._planarity_cache) > MAX_PLANARITY_CACHE_SIZE:
                self._planarity_cache.clear()
            self._planarity_cache[key] = is_planar(self._positions_m[elements])
        return self._planarity_cache[key]

    def _run_fallback(self, block: Chunk) -> list[Detection]:
        shortest_band = self._estimators[-1].band
        row_count = self._beamformer.row_count
        is_usable = self._monitor.absent_until <= max(row_count - 2 * shortest_band.rows, 0)
        for element, diagnosis in self._monitor.get_diagnoses().items():
            is_usable[element] &= diagnosis == "reversed"
        is_planar_now = self._is_planar(np.flatnonzero(is_usable))
        self._no_bearing_reason = None if is_planar_now else FEW_ELEMENTS_REASON
        if not self._timing.allows_bearings:
            self._no_bearing_reason = self._timing.fault_reason
        is_busy = self._fallback and self._fallback.get_open_detections()
        if not (self._no_bearing_reason or is_busy):
            return self._end_fallback()
        # A geometry fault is found late, so the waves that revealed it are replayed too.
        replay_s = FALLBACK_WARM_UP_S if self._timing.allows_bearings else MIN_HISTORY_S
        rows = len(block) if self._fallback else round(replay_s * self._spec.rate_hz)
        traces, times_s = self._beamformer.get_latest(np.arange(len(self._columns)), rows)
        traces[list(self._monitor.get_unusable_elements())] = np.nan
        if self._fallback is None:
            log.debug("%d usable elements: using the amplitude trigger.", is_usable.sum())
            self._fallback = CoincidenceDetector(self._stages, self._spec)
        results = _filter_detections(self._fallback.push(Chunk(self._spec, traces.T, times_s)))
        if rows == len(block):
            return results
        if self._timing.allows_bearings:  # the array has reported what ended during the replay
            return []
        return [detection for detection in results if detection.onset_s > self._tracked_until_s]

    def _end_fallback(self) -> list[Detection]:
        fallback, self._fallback = self._fallback, None
        return _filter_detections(fallback.finish()) if fallback else []


def _filter_detections(results: list[DetectorResult]) -> list[Detection]:
    """Drop the fallback's faults and statuses: the array reports its own."""
    return [result for result in results if isinstance(result, Detection)]


@cache
def compile_array_kernels() -> None:
    """Compile before the port opens, when it is not yet known whether the source is an array."""
    band = Band(1.0, 5.0, 20.0, np.array([(0.0, 0.0), (0.0, 50.0), (50.0, 0.0)]))
    samples = np.sin(np.arange(3.0 * band.rows) ** 2).reshape(3, -1)
    window = PlaneWaveEstimator(band, {}).analyse_window(samples, band.elements)
    planewave.remove_wave(window.spectra, window.spectra)
    planewave.compute_steering_vectors(band.positions_m[band.elements], band.hz, 0j)
    ElementMonitor(("a", "b", "c"), 20.0).validate_block(samples.T)
