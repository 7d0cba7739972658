"""Combine the channel, desensitization, drift and baseline diagnostics of one array."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from vedette_edge.apps.gas.diagnostics.active_faults import ActiveFaults
from vedette_edge.apps.gas.diagnostics.baseline import BASELINE, BaselineTracker, is_near_baseline
from vedette_edge.apps.gas.diagnostics.channel_faults import INCONSISTENT, ChannelFaultDetector
from vedette_edge.apps.gas.diagnostics.desensitization import (
    DESENSITIZED,
    DesensitizationDetector,
    Screening,
)
from vedette_edge.apps.gas.diagnostics.drift import (
    BLOCK_READINGS,
    DRIFT,
    DRIFT_REASON,
    DriftDetector,
)
from vedette_edge.apps.gas.diagnostics.redundancy import RedundancyModel
from vedette_edge.apps.gas.preprocessing import validation
from vedette_edge.apps.gas.preprocessing.conditioning import CLIMATE_CHANNELS, VALID_CLIMATE_RANGE
from vedette_edge.apps.gas.preprocessing.features import FeatureExtractor, Flags, NoveltyResult
from vedette_edge.apps.gas.settings import GasSettings
from vedette_edge.events import Finding
from vedette_hw.signal import Floats

# The faults that a new calibration, or a reset, makes obsolete.
CALIBRATION_DEPENDENT_FAULTS = (DRIFT, BASELINE, DESENSITIZED, INCONSISTENT, "dead", "saturated")
NOVEL_PATTERN_REASON = "The pattern across the sensors is unlike any in training."


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive windows of one block."""

    inputs: Floats  # the network's, for the known windows only
    novelty: NoveltyResult
    measured: Floats  # (windows, sensors): the last frame's levels, NaN for an invalid sensor
    screening: Screening | None


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The result for one reading.

    Attributes:
        distrust_reason: Why the reading cannot show that the air is clean, or give a class.
        is_unknown: Not even its concentrations are usable.
        lost: The names of the imputed sensors.
        findings: Faults and recoveries.
    """

    distrust_reason: str | None = None
    is_unknown: bool = False
    lost: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


class ArrayMonitor:
    """For each batch, call `extract_features`, `diagnose` and `finish_batch`, in that order.

    The baseline and the excluded sensors change only between blocks, and no batch spans two, so
    no result depends on chunk boundaries.
    """

    def __init__(
        self,
        settings: GasSettings,
        channels: tuple[str, ...],
        calibration_shift: Floats,
        baseline_state: dict[str, Any] | None,
        faults: ActiveFaults,
    ) -> None:
        """`baseline_state` is None if the baseline is not to be tracked."""
        self._settings, self._calibration_shift = settings, calibration_shift
        self._sensors = sensors = channels[:-CLIMATE_CHANNELS] if settings.climate else channels
        self._channels = channels
        self._extractor = FeatureExtractor(settings.scaling)
        self._channel_detector = ChannelFaultDetector(channels, faults)
        self._drift_detector: DriftDetector | None = None
        self._baseline: BaselineTracker | None = None
        self._desensitization_detector: DesensitizationDetector | None = None
        self._redundancy: RedundancyModel | None = None
        scaling, normalizer = settings.scaling, self._extractor.normalizer
        if scaling and normalizer:
            if scaling.max_drift is not None:
                self._drift_detector = DriftDetector(
                    normalizer,
                    scaling.max_drift,
                    faults,
                    has_independent_rows=settings.independent_rows,
                    is_calibrated=bool(calibration_shift.any()),
                )
            if scaling.clean_air and baseline_state is not None:
                self._baseline = BaselineTracker(
                    normalizer,
                    sensors,
                    scaling.clean_air + calibration_shift,
                    baseline_state,
                    faults,
                )
            if scaling.clean_air and settings.response_range:
                self._desensitization_detector = DesensitizationDetector(
                    scaling, settings.response_range, sensors, faults
                )
            if response := settings.concentration_response:
                target_count = len(settings.output_scale)
                self._redundancy = RedundancyModel(response, target_count, normalizer.spread)
        self.reset()

    def is_monitored(self, what: str, channel: str | None) -> bool:
        """Return False for a stored fault that no detector of this model could ever clear."""
        detectors = {
            DRIFT: self._drift_detector,
            BASELINE: self._baseline,
            DESENSITIZED: self._desensitization_detector,
            INCONSISTENT: self._channel_detector if channel else self._desensitization_detector,
        }
        return channel in (None, *self._channels) and detectors.get(what, self) is not None

    def reset(self, clean_air_offsets: Floats | None = None) -> None:
        """Start a new block."""
        self._block_parts: list[tuple[Floats, Floats, Flags, Flags, list[bool], Flags]] = []
        self.remaining_readings = BLOCK_READINGS  # the maximum size of the next batch
        if self._desensitization_detector:
            self._desensitization_detector.start_block(clean_air_offsets)

    def extract_features(self, frames: Floats) -> Batch:
        shift = self._calibration_shift + (self._baseline.shift if self._baseline else 0.0)
        measured, screening = frames[:, -1], None
        if normalizer := self._extractor.normalizer:
            measured = normalizer.to_levels(measured) - shift
        if self._desensitization_detector:
            screening = self._desensitization_detector.screen(measured)
        is_excluded = screening.is_excluded if screening else None
        return Batch(*self._extractor(frames, shift, is_excluded), measured, screening)

    def diagnose(
        self,
        batch: Batch,
        times_s: list[float],
        states: validation.States,
        climate: Floats,
        is_transient: Flags,
    ) -> Iterator[Diagnosis]:
        """Yield one result per window. `states` and `climate` are those of its last sample.

        `is_transient` flags the windows of a cold or over-range array, which raise no sensor fault.
        """
        novelty, screening = batch.novelty, batch.screening
        channel_states, unknown_reasons = self._classify_channels(batch, states)
        lost_sensors = self._list_lost_sensors(channel_states, screening)
        channel_states[is_transient] = validation.VALID
        if self._settings.climate:
            channel_states = np.hstack([channel_states, _get_climate_states(climate)])
        has_faulty_channel = channel_states.any(axis=1).tolist()
        is_drifted = self._flag_drifted_windows(novelty)
        detector = self._desensitization_detector
        for index, time_s in enumerate(times_s):
            findings, reason = [], None
            if has_faulty_channel[index] or not self._channel_detector.is_idle:
                findings += self._channel_detector.update(time_s, channel_states[index].tolist())
                reason = self._channel_detector.get_inconsistency_reason()
            is_unknown = index in unknown_reasons
            if detector and screening:
                if not is_transient[index]:
                    findings += detector.update(time_s, screening, index)
                reason = detector.distrust_reason or reason
            reason = unknown_reasons.get(index) or reason
            if is_drifted[index] and reason in (None, NOVEL_PATTERN_REASON):
                reason = DRIFT_REASON
            yield Diagnosis(reason, is_unknown, lost_sensors.get(index, ()), tuple(findings))

    def finish_batch(
        self, batch: Batch, time_s: float, is_clean_air: list[bool], is_transient: Flags
    ) -> list[Finding]:
        """At the end of a block, evaluate its drift and update the baseline."""
        novelty = batch.novelty
        self._block_parts.append(
            (
                novelty.levels[:, -1],
                batch.measured,
                novelty.is_known,
                novelty.is_lost,
                is_clean_air,
                is_transient,
            )
        )
        self.remaining_readings -= len(is_clean_air)
        if self.remaining_readings:
            return []
        findings, clean_air_offsets = self._evaluate_block(
            time_s, *(np.concatenate(part) for part in zip(*self._block_parts, strict=True))
        )
        self.reset(clean_air_offsets)
        return findings

    def _evaluate_block(
        self,
        time_s: float,
        levels: Floats,
        measured: Floats,
        is_known: Flags,
        is_lost: Flags,
        is_clean_air: Flags,
        is_transient: Flags,
    ) -> tuple[list[Finding], Floats | None]:
        """Return the findings, and the sensors' offsets from the baseline if the air was clean."""
        scaling, normalizer = self._settings.scaling, self._extractor.normalizer
        if scaling is None or normalizer is None or is_transient.any():
            return [], None
        findings, offsets = [], None
        # Windows with too many invalid sensors have their own faults, and say nothing of drift.
        is_usable = np.isnan(measured).sum(axis=1) <= normalizer.max_lost_channels
        if self._drift_detector and is_usable.mean() >= 0.5:
            findings += self._drift_detector.update(time_s, levels[is_usable], is_known[is_usable])
        if scaling.clean_air and is_clean_air.all():
            deviations = np.nan_to_num(measured - scaling.clean_air)
            if is_near_baseline(deviations * normalizer.spread):
                offsets = deviations.mean(axis=0)
                if self._baseline and not is_lost.any():
                    findings += self._baseline.update(time_s, offsets)
        return findings, offsets

    def _classify_channels(
        self, batch: Batch, states: validation.States
    ) -> tuple[validation.States, dict[int, str]]:
        """Return the state of each invalid or outlier sensor, and why a window is unknown."""
        novelty, is_invalid = batch.novelty, np.isnan(batch.measured)
        reasons = dict.fromkeys(np.flatnonzero(~novelty.is_known).tolist(), NOVEL_PATTERN_REASON)
        if not np.count_nonzero(novelty.is_lost):
            return np.zeros(states.shape, np.int8), reasons
        channel_states = (states * is_invalid).astype(np.int8)
        is_excluded = batch.screening.is_excluded if batch.screening else np.zeros_like(is_invalid)
        is_outlier = novelty.is_lost & ~is_invalid & ~is_excluded
        # An outlier is the cause only if the other sensors agree with each other without it.
        is_consistent = novelty.is_known.copy()
        if self._drift_detector and np.count_nonzero(is_outlier):
            is_consistent &= ~self._drift_detector.exceeds_threshold(novelty.levels[:, -1])
        channel_states[is_outlier & is_consistent[:, np.newaxis]] = validation.INCONSISTENT
        for index in np.flatnonzero(is_outlier.any(axis=1) & ~is_consistent).tolist():
            reasons[index] = NOVEL_PATTERN_REASON
        is_failed = is_invalid | is_excluded
        normalizer = self._extractor.normalizer
        max_lost_count = normalizer.max_lost_channels if normalizer else 0
        is_insufficient = ~novelty.is_known & (is_failed.sum(axis=1) > max_lost_count)
        if self._redundancy:
            for index in np.flatnonzero(is_excluded.any(axis=1) & novelty.is_known).tolist():
                is_insufficient[index] = not self._redundancy.is_sufficient(~novelty.is_lost[index])
        for index in np.flatnonzero(is_insufficient).tolist():
            names = ", ".join(compress(self._sensors, is_failed[index]))
            reasons[index] = f"The array cannot measure without {names}."
        return channel_states, reasons

    def _list_lost_sensors(
        self, channel_states: validation.States, screening: Screening | None
    ) -> dict[int, tuple[str, ...]]:
        is_lost = channel_states != validation.VALID
        if screening:
            is_lost |= screening.is_excluded
        return {
            index: tuple(compress(self._sensors, is_lost[index].tolist()))
            for index in np.flatnonzero(is_lost.any(axis=1)).tolist()
        }

    def _flag_drifted_windows(self, novelty: NoveltyResult) -> list[bool]:
        detector = self._drift_detector
        is_drifted = np.full(len(novelty.is_known), bool(detector and detector.is_active))
        if detector and self._settings.independent_rows:
            known_levels = novelty.levels[novelty.is_known, -1]
            is_drifted[novelty.is_known] |= detector.flag_drifted_rows(known_levels)
        flags: list[bool] = is_drifted.tolist()
        return flags


def _get_climate_states(climate: Floats) -> validation.States:
    """Return `SILENT` where the temperature or the humidity is missing or out of range."""
    minimum, maximum = VALID_CLIMATE_RANGE
    is_valid = (climate >= minimum) & (climate <= maximum)
    return np.where(is_valid, validation.VALID, validation.SILENT).astype(np.int8)
