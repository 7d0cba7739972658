"""The gas analyser: preprocessing, the model, diagnostics and alarms for one array."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import override

import msgspec
import numpy as np

from vedette_edge.application import Analyser, Predict, Site
from vedette_edge.apps.gas.alarms.reporter import Reporter
from vedette_edge.apps.gas.calibration.storage import parse_stored_calibration
from vedette_edge.apps.gas.diagnostics.active_faults import ActiveFaults
from vedette_edge.apps.gas.diagnostics.array_warm_up import ArrayWarmUpTracker
from vedette_edge.apps.gas.diagnostics.extrapolation import ResponseExtrapolator
from vedette_edge.apps.gas.diagnostics.monitor import (
    CALIBRATION_DEPENDENT_FAULTS,
    ArrayMonitor,
    Diagnosis,
)
from vedette_edge.apps.gas.diagnostics.over_range import OverRangeDetector
from vedette_edge.apps.gas.diagnostics.warm_up import Phase
from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.apps.gas.prediction import GasPredictor, Prediction
from vedette_edge.apps.gas.preprocessing import validation
from vedette_edge.apps.gas.preprocessing.conditioning import (
    CLIMATE_CHANNELS,
    Conditioner,
    select_circuit,
)
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer, Flags, NoveltyResult
from vedette_edge.apps.gas.preprocessing.windows import Windower
from vedette_edge.apps.gas.settings import MODEL_NAME, Calibration, GasSettings
from vedette_edge.events import Finding, create_fault_finding
from vedette_edge.manifest import Manifest
from vedette_edge.rules import AlarmRule, Observation
from vedette_hw.signal import Chunk, Fault, Floats, Recovery, SignalSpec
from vedette_hw.util.config import read_settings

log = logging.getLogger(__name__)


class GasAnalyser(Analyser):
    def __init__(
        self, manifest: Manifest, models: Mapping[str, Predict], spec: SignalSpec, site: Site
    ) -> None:
        settings = manifest.settings_as(GasSettings)
        options = read_settings(site.options, GasOptions, "[gas]")
        stored, rejection_reason = parse_stored_calibration(site.calibration, manifest)
        circuit = select_circuit(manifest, options)
        self._conditioner = Conditioner(spec.channels, circuit, settings.climate)
        calibration = stored.calibration or settings.calibration
        log.debug(
            "Gas circuit: %s. Calibration shift: %s.", circuit, calibration and calibration.shift
        )
        self._settings = settings = _apply_calibration(settings, calibration)
        self._windower = Windower(settings.windowing, len(self._conditioner.sensors))
        self._predictor = GasPredictor(manifest, settings, models[MODEL_NAME], calibration)
        period_s = settings.windowing.hop_rows / spec.rate_hz
        # Independent rows are features of a sensor that was already warm.
        warm_up_s = 0.0 if settings.independent_rows else options.warm_up_s
        self._warm_up = ArrayWarmUpTracker(
            site.memory, period_s, warm_up_s, settings.response_range, settings.scaling
        )
        self._over_range_detector, self._extrapolator = None, None
        if settings.response_range and manifest.targets:
            self._over_range_detector = OverRangeDetector(settings.response_range)
        if settings.scaling and settings.concentration_response:
            self._extrapolator = ResponseExtrapolator(
                settings.concentration_response,
                settings.scaling,
                settings.output_scale,
                manifest.labels,
            )
        self._reporter = Reporter(
            manifest,
            site.options,
            period_s,
            site.memory,
            detects_over_range=self._over_range_detector is not None,
            independent_rows=settings.independent_rows,
        )
        # A different calibration invalidates the stored baseline.
        epoch = [stored.version, settings.calibration and sum(settings.calibration.shift)]
        faults, recoveries = ActiveFaults(site.memory.setdefault("faults", [])), []
        if site.memory.get("baseline", {}).get("epoch") != epoch:
            site.memory["baseline"] = {"epoch": epoch}
            recoveries += faults.clear_matching(
                0.0,
                lambda what, _: what in CALIBRATION_DEPENDENT_FAULTS,
                "The calibration changed.",
            )
        shift = np.array(calibration.shift if calibration else 0.0)
        baseline_state = site.memory["baseline"] if options.track_baseline else None
        self._monitor = ArrayMonitor(settings, spec.channels, shift, baseline_state, faults)
        self._startup_findings = recoveries + self._create_startup_findings(
            faults, rejection_reason
        )

    def _create_startup_findings(
        self, faults: ActiveFaults, rejection_reason: str | None
    ) -> list[Finding]:
        """Report the faults that remain from the last run. `push` sets the findings' time."""
        findings = faults.clear_matching(
            0.0,
            lambda what, channel: not self._monitor.is_monitored(what, channel),
            "The check does not apply to this model and config.",
        )
        if rejection_reason:
            faults.activate(Fault(0.0, "calibration", rejection_reason))
        elif ("calibration", None) in faults:
            reason = "No stored calibration is rejected any more."
            findings.append(faults.clear(Recovery(0.0, "calibration", reason)))
        findings += faults.repeat_findings(0.0)
        # Not lasting: the model does not use such a sensor.
        for name, what in self._settings.failed_in_training.items():
            reason = f"{name} was {what} in training, and is left out: replace it and train again."
            findings.append(create_fault_finding(Fault(0.0, what, reason, name)))
        return findings

    @override
    def get_rules(self) -> list[AlarmRule]:
        return self._reporter.get_rules()

    @override
    def push(self, chunk: Chunk) -> list[Finding | Observation]:
        first_s = float(chunk.times_s[0])
        findings: list[Finding | Observation]
        findings = [replace(finding, time_s=first_s) for finding in self._startup_findings]
        self._startup_findings = []
        values = self._conditioner(chunk.samples)
        self._warm_up.start_segment(first_s, values[0])
        for windows in self._windower.push(values):
            start = 0
            while start < len(windows.last_rows):
                batch = slice(start, start + self._monitor.remaining_readings)
                rows = windows.last_rows[batch]
                findings += self._analyse_windows(
                    windows.frames[batch],
                    windows.states[batch],
                    values[rows],
                    chunk.samples[rows, -CLIMATE_CHANNELS:],
                    chunk.times_s[rows].tolist(),
                )
                start = batch.stop
        return findings

    @override
    def finish(self) -> list[Finding]:
        self._windower.reset()
        self._reporter.pause()
        self._monitor.reset()
        self._warm_up.finish_segment()
        if self._over_range_detector:
            self._over_range_detector.reset()
        return []

    def _analyse_windows(
        self,
        frames: Floats,
        states: validation.States,
        values: Floats,
        climate: Floats,
        times_s: list[float],
    ) -> list[Finding | Observation]:
        """`states`, `values` and `climate` are those of each window's last sample."""
        batch = self._monitor.extract_features(frames)
        predictions = self._predictor(batch.inputs, batch.novelty)
        is_over_range, was_over_range = self._detect_over_range(values, batch.novelty, predictions)
        phases = self._track_warm_up(times_s, values, frames, batch.novelty)
        # Cold sensors disagree with each other, as they do after excess gas.
        is_transient = was_over_range | np.array([phase.is_cold for phase in phases])
        diagnoses = self._monitor.diagnose(batch, times_s, states, climate, is_transient)
        findings: list[Finding | Observation] = []
        is_clean_air = []
        for index, (diagnosis, is_over) in enumerate(
            zip(diagnoses, is_over_range.tolist(), strict=True)
        ):
            prediction = self._apply_diagnosis(predictions[index], diagnosis)
            findings += self._report_window(times_s[index], prediction, is_over, phases[index])
            findings += diagnosis.findings
            is_clean_air.append(prediction.is_clean_air)
        findings += self._monitor.finish_batch(batch, times_s[-1], is_clean_air, is_transient)
        return findings

    def _track_warm_up(
        self, times_s: list[float], values: Floats, frames: Floats, novelty: NoveltyResult
    ) -> list[Phase]:
        phases = []
        for window in zip(
            times_s, values, frames, novelty.is_known.tolist(), novelty.levels[:, -1], strict=True
        ):
            self._warm_up.update(*window)
            phases.append(self._warm_up.phase)
        return phases

    def _apply_diagnosis(self, prediction: Prediction, diagnosis: Diagnosis) -> Prediction:
        if diagnosis.is_unknown:
            prediction = self._predictor.create_unknown()
        if diagnosis.distrust_reason:
            prediction.mark_distrusted(diagnosis.distrust_reason)
        if diagnosis.lost:
            prediction.extra_fields["lost"] = list(diagnosis.lost)
        return prediction

    def _detect_over_range(
        self, values: Floats, novelty: NoveltyResult, predictions: list[Prediction]
    ) -> tuple[Flags, Flags]:
        if self._over_range_detector is None:
            return np.zeros(len(values), bool), np.zeros(len(values), bool)
        is_off_scale = np.array([prediction.is_off_scale for prediction in predictions])
        if self._extrapolator:
            is_off_scale |= self._extrapolator.detect_excess(novelty.levels[:, -1], predictions)
        return self._over_range_detector.update(values, novelty.is_known, is_off_scale)

    def _report_window(
        self, time_s: float, prediction: Prediction, is_over_range: bool, phase: Phase
    ) -> list[Finding | Observation]:
        is_warming_up = False
        reported = self._predictor.create_unknown() if is_over_range else prediction
        if phase is not Phase.WARM:
            # An overshoot beyond the range shows its trend only after a few readings.
            is_warming_up = phase.is_cold or is_over_range
            if phase.is_unreliable(reported.is_clean_air):
                reported = self._predictor.create_unknown()
            prediction.is_clean_air &= not is_warming_up  # excludes the window from the baseline
        return self._reporter.report_reading(
            time_s,
            reported.values,
            reported.label,
            is_over_range,
            distrust_reason=prediction.distrust_reason,
            is_warming_up=is_warming_up,
            **reported.extra_fields,
        )


def _apply_calibration(settings: GasSettings, calibration: Calibration | None) -> GasSettings:
    """Adapt the valid range, the response range and the novelty thresholds to this unit."""
    if calibration is None or settings.scaling is None:
        return settings
    shift, normalizer = np.array(calibration.shift), ChannelNormalizer(settings.scaling)
    scaling = msgspec.structs.replace(
        settings.scaling, max_distance=calibration.max_distance, max_drift=calibration.max_drift
    )
    windowing = normalizer.shift_bounds(settings.windowing, shift, shift)
    if response_range := settings.response_range:
        levels = normalizer.to_levels(np.array([response_range.weakest, response_range.strongest]))
        weakest, strongest = normalizer.to_values(levels + shift).tolist()
        response_range = msgspec.structs.replace(
            response_range, weakest=tuple(weakest), strongest=tuple(strongest)
        )
    return msgspec.structs.replace(
        settings, scaling=scaling, windowing=windowing, response_range=response_range
    )
