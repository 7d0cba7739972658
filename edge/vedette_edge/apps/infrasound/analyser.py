"""Turns detections into findings, with a class and an explosive yield, and evaluates the rules."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, override

from vedette_edge.application import Analyser, Predict, Site
from vedette_edge.apps.infrasound.alarms.amplitude_rules import AmplitudeRules
from vedette_edge.apps.infrasound.alarms.detection_rules import DetectionRules
from vedette_edge.apps.infrasound.alarms.fields import create_peak_fields, round_significant
from vedette_edge.apps.infrasound.alarms.rule_list import declare_rule, name_rules
from vedette_edge.apps.infrasound.array.detector import ArrayDetector, compile_array_kernels
from vedette_edge.apps.infrasound.array.geometry import get_no_bearing_reason
from vedette_edge.apps.infrasound.channels import PressureSelector, group_elements, select_true_peak
from vedette_edge.apps.infrasound.classifier import Classifier
from vedette_edge.apps.infrasound.coincidence import CoincidenceDetector
from vedette_edge.apps.infrasound.detection import (
    Detection,
    Detector,
    DetectorResult,
    Direction,
    ElementPeak,
)
from vedette_edge.apps.infrasound.explosive_yield import estimate_yield
from vedette_edge.apps.infrasound.options import Options
from vedette_edge.apps.infrasound.settings import Settings
from vedette_edge.apps.infrasound.status import DetectorStatus
from vedette_edge.classes import MODEL_NAME, UNKNOWN
from vedette_edge.events import (
    EventKind,
    Finding,
    create_fault_finding,
    create_recovery_finding,
    format_iso_time,
)
from vedette_edge.kernels import FEATURE_NAMES
from vedette_edge.manifest import Manifest, MismatchError
from vedette_edge.rules import SENSOR_RULE, AlarmRule, Observation, RuleState
from vedette_hw.runs import Blocks
from vedette_hw.signal import Chunk, Fault, Recovery, SignalSpec
from vedette_hw.util.config import read_settings

NO_DIRECTION = dict.fromkeys(field.name for field in fields(Direction))

type Results = list[Finding | Observation]

log = logging.getLogger(__name__)


class InfrasoundAnalyser(Analyser):
    def __init__(
        self, manifest: Manifest, models: Mapping[str, Predict], spec: SignalSpec, site: Site
    ) -> None:
        self._options = read_settings(site.options, Options, "[infrasound]")
        self._selector = PressureSelector(spec)
        if ignored := [name for name in spec.channels if name not in self._selector.spec.channels]:
            log.warning("These channels are not analysed as pressure: %s.", ", ".join(ignored))
        spec = self._selector.spec
        self._groups = group_elements(spec, self._options.compact_aperture_m)
        no_bearing_reason = self._find_no_bearing_reason(spec)
        if no_bearing_reason and len(spec.channels) > 1:
            log.warning("Detections will have no bearing: %s.", no_bearing_reason)
        self._in_pascals = spec.unit == "Pa"

        rules, labels = name_rules(self._options.alarms), [*manifest.labels, UNKNOWN]
        self._declared_rules = [
            declare_rule(name, rule, spec, labels, no_bearing_reason)
            for name, rule in rules.items()
        ]
        names = [rule.name for rule in self._declared_rules if not rule.unsatisfiable_reason]
        limits = {name: rules[name] for name in names if rules[name].is_amplitude_only}
        conditions = {name: rules[name] for name in names if name not in limits}
        self._amplitude_rules = AmplitudeRules(limits, spec, self._groups) if limits else None
        self._detection_rules = DetectionRules(conditions)
        self._has_detection_rules = bool(conditions)

        stages = manifest.settings_as(Settings).stages
        self._detector: Detector = (
            CoincidenceDetector(stages, spec)
            if no_bearing_reason
            else ArrayDetector(stages, spec, site.memory, self._has_detection_rules)
        )
        # Rules are evaluated after every block, so blocks must not depend on the input's chunking.
        block_rows = self._detector.block_rows or bool(names) * round(spec.rate_hz)
        self._blocks = Blocks(block_rows) if block_rows else None
        self._classify = lru_cache(maxsize=8)(Classifier(manifest, models[MODEL_NAME]))
        self._now_s = 0.0
        self._status: DetectorStatus | None = None
        self._last_observations: dict[str, Observation] = {}
        self._open_fields: dict[Detection, dict[str, Any]] = {}
        compile_array_kernels()

    @override
    def get_rules(self) -> list[AlarmRule]:
        return self._declared_rules

    @override
    def push(self, chunk: Chunk) -> Results:
        chunk = self._selector.convert_chunk(chunk)
        blocks = self._blocks.push(chunk) if self._blocks else [chunk]
        return [result for block in blocks for result in self._process_block(block)]

    @override
    def finish(self) -> Results:
        remainder = self._blocks.finish() if self._blocks else []
        results = [result for block in remainder for result in self._process_block(block)]
        if self._amplitude_rules:
            results += self._amplitude_rules.finish()
        results += self._convert_results(self._detector.finish())
        results += self._evaluate_open_detections()
        self._status, self._last_observations = None, {}
        return results

    @override
    def ongoing(self) -> list[Finding]:
        self._refresh_open_fields()
        return [self._create_finding(*item) for item in self._open_fields.items()]

    def _find_no_bearing_reason(self, spec: SignalSpec) -> str | None:
        try:
            return get_no_bearing_reason(spec)
        except MismatchError:
            # Separate monitors may stand anywhere, such as along a road.
            if len(self._groups) > 1 and any(r.is_amplitude_only for r in self._options.alarms):
                return "the monitors' positions do not form one array"
            raise

    def _process_block(self, block: Chunk) -> Results:
        self._now_s = float(block.times_s[-1])
        results = self._convert_results(self._detector.push(block))
        results += self._evaluate_open_detections()
        if not self._amplitude_rules:
            return results
        if self._status:
            self._amplitude_rules.unusable_channels = self._status.unusable_channels
        return self._amplitude_rules.push(block) + results

    def _convert_results(self, detector_results: Iterable[DetectorResult]) -> Results:
        results: Results = []
        for result in detector_results:
            match result:
                case Fault():
                    results.append(create_fault_finding(result))
                case Recovery():
                    results.append(create_recovery_finding(result))
                case DetectorStatus():
                    self._status = result
                    results += self._drop_unchanged(self._observe_status(result))
                case Detection():
                    event_fields = self._compute_fields(result)
                    results += self._evaluate_detection(result, event_fields, is_closed=True)
                    results.append(self._create_finding(result, event_fields))
        return results

    def _observe_status(self, status: DetectorStatus) -> list[Observation]:
        time_s, reason = status.time_s, status.no_detection_reason
        state = RuleState.NO_DATA if reason else RuleState.OK
        return [
            Observation(SENSOR_RULE, time_s, state, reason, is_warm_up=status.is_warm_up),
            *self._detection_rules.observe_states(status, time_s),
            *(
                Observation(rule.name, time_s, RuleState.NO_DATA, rule.unsatisfiable_reason)
                for rule in self._declared_rules
                if rule.unsatisfiable_reason
            ),
        ]

    def _evaluate_open_detections(self) -> list[Observation]:
        if not self._has_detection_rules:
            return []
        self._refresh_open_fields()
        observations = []
        for detection, event_fields in self._open_fields.items():
            observations += self._evaluate_detection(detection, event_fields, is_closed=False)
        self._detection_rules.retain_detections({detection.key for detection in self._open_fields})
        if self._status:
            states = self._detection_rules.observe_states(self._status, self._now_s)
            observations += self._drop_unchanged(states)
        return observations

    def _evaluate_detection(
        self, detection: Detection, event_fields: dict[str, Any], is_closed: bool
    ) -> list[Observation]:
        return self._drop_unchanged(
            self._detection_rules.evaluate_detection(
                detection, event_fields, self._now_s, is_closed
            )
        )

    def _drop_unchanged(self, observations: list[Observation]) -> list[Observation]:
        """Return the changes and the alarms, with times that never decrease for one rule."""
        changes = []
        for observation in observations:
            last = self._last_observations.get(observation.rule)
            if last is None or observation != replace(last, time_s=observation.time_s, alarm=None):
                time_s = max(observation.time_s, last.time_s if last else -math.inf)
                changes.append(replace(observation, time_s=time_s))
                self._last_observations[observation.rule] = changes[-1]
        return changes

    def _refresh_open_fields(self) -> None:
        self._open_fields = {
            detection: self._open_fields.get(detection) or self._compute_fields(detection)
            for detection in self._detector.get_open_detections()
        }

    def _find_true_peak(self, detection: Detection) -> ElementPeak:
        group_peaks = []
        for group in self._groups:
            peaks = [peak for name in group.channels if (peak := detection.element_peaks.get(name))]
            group_peaks += [select_true_peak(peaks)] if peaks else []
        arrival = detection.arrival
        return max(group_peaks, default=ElementPeak(arrival.peak, arrival.peak_s))

    def _compute_fields(self, detection: Detection) -> dict[str, Any]:
        arrival, direction = detection.arrival, detection.direction
        label, confidence = (UNKNOWN, 0.0) if detection.is_masked else self._classify(arrival)
        return {
            "end": format_iso_time(detection.end_s),
            "peak_time": format_iso_time(arrival.peak_s),
            **create_peak_fields(self._find_true_peak(detection).peak, self._in_pascals),
            "label": label,
            "confidence": confidence,
            "features": dict(
                zip(FEATURE_NAMES, map(round_significant, arrival.features), strict=True)
            ),
            **(vars(direction) if direction else NO_DIRECTION),
            "band_hz": [round(hz, 2) for hz in detection.band_hz],
            "elements": detection.elements,
            "steady": detection.is_steady,
        }

    def _create_finding(self, detection: Detection, event_fields: dict[str, Any]) -> Finding:
        latest_label = event_fields["label"]
        published = event_fields | self._detection_rules.get_published_label(
            detection, event_fields
        )
        published["revised_label"] = None if latest_label == published["label"] else latest_label
        range_km = self._options.get_range_km(published["back_azimuth_deg"])
        peak_pa = published["peak_pa"] if published["label"] == "explosion" else None
        published["yield"] = estimate_yield(peak_pa, range_km) if range_km and peak_pa else None
        return Finding(
            EventKind.DETECTION, detection.onset_s, published, detection.key, end_s=detection.end_s
        )
