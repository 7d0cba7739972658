"""Rules on detections. A rule raises one alarm per detection, as soon as it is met."""

from collections.abc import Mapping
from typing import Any

from vedette_edge.apps.infrasound.alarms.fields import format_amplitude
from vedette_edge.apps.infrasound.detection import Detection
from vedette_edge.apps.infrasound.options import Rule, is_in_sector
from vedette_edge.apps.infrasound.status import DetectorStatus
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import create_alarm_finding, format_iso_time
from vedette_edge.rules import Observation, RuleState

COPIED_FIELDS = (
    "label",
    "confidence",
    "peak_pa",
    "peak_db",
    "peak_counts",
    "back_azimuth_deg",
    "trace_velocity_m_s",
)

type Fields = Mapping[str, Any]  # of a detection, with the classifier's latest label


class DetectionRules:
    """Evaluates `rules`, by name. One is in alarm while a detection that has met it is open."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        # By rule, the reason of the alarm for each open detection's key.
        self._raised: dict[str, dict[str, str]] = {name: {} for name in rules}
        self._alarm_labels: dict[str, tuple[str, float]] = {}  # by detection key

    def evaluate_detection(
        self, detection: Detection, fields: Fields, now_s: float, is_closed: bool
    ) -> list[Observation]:
        alarms = []
        for name, rule in self._rules.items():
            if detection.key in self._raised[name] or not _is_met(
                rule, detection, fields, is_closed
            ):
                continue
            classification = fields["label"], fields["confidence"]
            if rule.labels:
                self._alarm_labels[detection.key] = classification
            elif fields["label"] != UNKNOWN:
                self._alarm_labels.setdefault(detection.key, classification)
            alarms.append(self._create_alarm(name, detection, fields, now_s))
        return alarms

    def get_published_label(self, detection: Detection, fields: Fields) -> dict[str, Any]:
        """Return the `label` and `confidence` of an alarm for `detection`, or else its own."""
        label, confidence = self._alarm_labels.get(
            detection.key, (fields["label"], fields["confidence"])
        )
        return {"label": label, "confidence": confidence}

    def retain_detections(self, open_keys: set[str]) -> None:
        """Forget every detection that is not in `open_keys`."""
        tables: list[dict[str, Any]] = [*self._raised.values(), self._alarm_labels]
        for by_key in tables:
            for key in by_key.keys() - open_keys:
                del by_key[key]

    def observe_states(self, status: DetectorStatus, time_s: float) -> list[Observation]:
        observations = []
        reason: str | None
        for name, rule in self._rules.items():
            state, is_warm_up = RuleState.NO_DATA, False
            if raised := self._raised[name]:
                state, reason = RuleState.ALARM, next(reversed(raised.values()))
            elif reason := status.no_detection_reason:
                is_warm_up = status.is_warm_up
            elif not (reason := status.no_bearing_reason if rule.bearing_deg else None):
                state = RuleState.OK
            observations.append(Observation(name, time_s, state, reason, is_warm_up=is_warm_up))
        return observations

    def _create_alarm(
        self, name: str, detection: Detection, fields: Fields, now_s: float
    ) -> Observation:
        fields = {**fields, **self.get_published_label(detection, fields)}
        self._raised[name][detection.key] = reason = _format_reason(name, fields)
        alarm_fields = {
            "what": "detection",
            "rule": self._rules[name].name or name,
            "reason": reason,
            "onset": format_iso_time(detection.onset_s),
            **{key: fields[key] for key in COPIED_FIELDS},
        }
        alarm = create_alarm_finding(now_s, alarm_fields, subject=name, onset_s=detection.onset_s)
        return Observation(name, now_s, RuleState.ALARM, reason, alarm=alarm)


def _is_met(rule: Rule, detection: Detection, fields: Fields, is_closed: bool) -> bool:
    # Every detection is `unknown` until it is long enough to be classified.
    has_label = is_closed or fields["label"] != UNKNOWN
    return (
        (not rule.labels or (has_label and fields["label"].casefold() in rule.labels))
        and _get_peak(fields) >= rule.min_peak
        and (not rule.bearing_deg or is_in_sector(fields["back_azimuth_deg"], rule.bearing_deg))
        and detection.end_s - detection.onset_s >= rule.min_duration_s
    )


def _get_peak(fields: Fields) -> float:
    return float(fields["peak_counts"] if fields["peak_pa"] is None else fields["peak_pa"])


def _format_reason(name: str, fields: Fields) -> str:
    peak = format_amplitude(_get_peak(fields), in_pascals=fields["peak_pa"] is not None)
    bearing_deg = fields["back_azimuth_deg"]
    direction = "" if bearing_deg is None else f" from {bearing_deg:.0f} degrees"
    return f"An arrival ({fields['label']}) of {peak}{direction} meets {name!r}."
