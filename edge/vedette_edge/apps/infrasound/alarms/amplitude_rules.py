"""Rules with only an amplitude limit. No trigger, beam or classifier precedes them."""

import math
from collections.abc import Mapping, Sequence

from vedette_edge.apps.infrasound.alarms.exceedances import HOLD_S, Exceedance, ExceedanceTracker
from vedette_edge.apps.infrasound.alarms.fields import (
    create_peak_fields,
    format_amplitude,
    round_significant,
)
from vedette_edge.apps.infrasound.alarms.meter import Measurement, PressureMeter
from vedette_edge.apps.infrasound.alarms.rule_list import format_band, get_band_hz
from vedette_edge.apps.infrasound.channels import ElementGroup
from vedette_edge.apps.infrasound.options import Rule
from vedette_edge.events import Finding, create_alarm_finding, create_fault_finding, format_iso_time
from vedette_edge.rules import Observation, RuleState
from vedette_hw.signal import Chunk, Fault, SignalSpec

CLIPPING_FAULT_INTERVAL_S = 60.0


class AmplitudeRules:
    """Evaluates `rules`, by name, on blocks that must not depend on the input's chunking.

    Attributes:
        unusable_channels: The elements that a detector has found not to hear what the others do.
    """

    def __init__(
        self, rules: Mapping[str, Rule], spec: SignalSpec, groups: Sequence[ElementGroup]
    ) -> None:
        corners_hz = {rule.high_pass_hz for rule in rules.values()}
        self._meters = {
            channel: PressureMeter(spec.rate_hz, corners_hz, in_pascals=spec.unit == "Pa")
            for channel in spec.channels
        }
        self._evaluators = [
            _RuleEvaluator(name, rule, spec, groups, self._meters) for name, rule in rules.items()
        ]
        self._now_s: float | None = None  # None after `finish`
        self.unusable_channels: frozenset[str] = frozenset()

    def push(self, block: Chunk) -> list[Finding | Observation]:
        start_s = float(block.times_s[0])
        if self._now_s is None:
            for evaluator in self._evaluators:
                evaluator.resume_at(start_s)
        self._now_s = float(block.times_s[-1])
        measurements = {
            channel: meter.push(block.samples[:, column], block.times_s)
            for column, (channel, meter) in enumerate(self._meters.items())
        }
        results: list[Finding | Observation] = []
        for evaluator in self._evaluators:
            results += evaluator.evaluate_block(
                measurements, self.unusable_channels, start_s, self._now_s
            )
        return results

    def finish(self) -> list[Finding | Observation]:
        now_s, self._now_s = self._now_s, None
        if now_s is None:
            return []
        measurements = {channel: meter.finish() for channel, meter in self._meters.items()}
        results: list[Finding | Observation] = []
        for evaluator in self._evaluators:
            results += evaluator.evaluate_block(measurements, self.unusable_channels, now_s, now_s)
            results += evaluator.flush_alarms(now_s)
        return results


class _RuleEvaluator:
    def __init__(
        self,
        name: str,
        rule: Rule,
        spec: SignalSpec,
        groups: Sequence[ElementGroup],
        meters: Mapping[str, PressureMeter],
    ) -> None:
        self._name, self._rule, self._meters = name, rule, meters
        self._in_pascals = spec.unit == "Pa"
        self._band_hz = get_band_hz(rule, spec)
        self._trackers = [ExceedanceTracker(group, rule.min_peak) for group in groups]
        self._clipped_at_s: dict[str, float] = {}
        self._last_fault_s = -math.inf
        self._last_summary: tuple[RuleState, str | None, bool] | None = None

    def resume_at(self, time_s: float) -> None:
        self._last_summary = None
        self._clipped_at_s.clear()
        for tracker in self._trackers:
            tracker.resume_at(time_s)

    def evaluate_block(
        self,
        measurements: Mapping[str, list[Measurement]],
        unusable_channels: frozenset[str],
        start_s: float,
        now_s: float,
    ) -> list[Finding | Observation]:
        alarms: list[Observation] = []
        faults: list[Finding] = []
        no_data: list[tuple[bool, str]] = []  # `is_warm_up` and the reason
        for tracker in self._trackers:
            self._add_measurements(tracker, measurements)
            channels = tracker.group.channels
            live = [c for c in channels if self._meters[c].is_live or tracker.has_exceeded(c)]
            live = [channel for channel in live if channel not in unusable_channels] or live
            # An element that clips below the limit can neither confirm nor deny an exceedance.
            voters = [c for c in live if tracker.has_exceeded(c) or not self._is_clipped(c, now_s)]
            if exceedance := tracker.update_exceedance(voters, now_s):
                alarms.append(self._create_alarm(tracker.group, exceedance, now_s))
            if not any(self._meters[channel].is_live for channel in live):
                reason = f"No pressure is measured on {', '.join(channels)}."
                is_warm_up = all(self._meters[channel].is_warm_up for channel in channels)
                no_data.append((is_warm_up, reason))
            elif 2 * len(voters) <= len(live) and not tracker.current:
                reason = self._describe_clipping([c for c in live if c not in voters])
                no_data.append((False, reason))
                faults += self._report_clipping(start_s, reason)
        # The state follows the alarms, since their exceedance may already have ended.
        observation = self._observe_state(no_data, now_s if alarms else start_s, now_s)
        summary = observation.state, observation.reason, observation.is_warm_up
        has_changed, self._last_summary = summary != self._last_summary, summary
        return [*faults, *alarms, observation] if alarms or has_changed else [*faults]

    def flush_alarms(self, now_s: float) -> list[Observation]:
        return [
            self._create_alarm(tracker.group, exceedance, now_s)
            for tracker in self._trackers
            if (exceedance := tracker.take_unreported())
        ]

    def _add_measurements(
        self, tracker: ExceedanceTracker, measurements: Mapping[str, list[Measurement]]
    ) -> None:
        for channel in tracker.group.channels:
            for measurement in measurements[channel]:
                magnitudes = measurement.magnitudes[self._rule.high_pass_hz]
                tracker.add_samples(channel, measurement.times_s, magnitudes)
                if measurement.is_clipped:
                    self._clipped_at_s[channel] = float(measurement.times_s[-1])

    def _is_clipped(self, channel: str, now_s: float) -> bool:
        return now_s - self._clipped_at_s.get(channel, -math.inf) < HOLD_S

    def _describe_clipping(self, channels: list[str]) -> str:
        limit = format_amplitude(self._rule.min_peak, self._in_pascals)
        return (
            f"The pressure on {', '.join(channels)} is clipped below the limit of {limit}, so "
            f"{self._name!r} may have been exceeded: lower the gain, or use a wider range."
        )

    def _report_clipping(self, time_s: float, reason: str) -> list[Finding]:
        last_s, self._last_fault_s = self._last_fault_s, time_s
        if abs(time_s - last_s) < CLIPPING_FAULT_INTERVAL_S:
            return []
        return [create_fault_finding(Fault(time_s, "clipped", reason))]

    def _observe_state(
        self, no_data: list[tuple[bool, str]], start_s: float, now_s: float
    ) -> Observation:
        if exceedances := [tracker.current for tracker in self._trackers if tracker.current]:
            highest = max(exceedances, key=Exceedance.get_peak)
            return self._observe_exceedance(highest, now_s)
        if no_data:
            is_warm_up, reason = min(no_data)
            return Observation(
                self._name, start_s, RuleState.NO_DATA, reason, is_warm_up=is_warm_up
            )
        return Observation(self._name, now_s if self._last_summary else start_s, RuleState.OK)

    def _observe_exceedance(
        self, exceedance: Exceedance, now_s: float, alarm: Finding | None = None
    ) -> Observation:
        return Observation(
            self._name,
            now_s,
            RuleState.ALARM,
            self._describe_exceedance(exceedance),
            value=round_significant(exceedance.get_peak().peak),
            unit="Pa" if self._in_pascals else "counts",
            alarm=alarm,
        )

    def _has_clipped(self, exceedance: Exceedance) -> bool:
        return any(
            self._clipped_at_s.get(channel, -math.inf) >= exceedance.onset_s
            for channel in exceedance.peaks
        )

    def _describe_exceedance(self, exceedance: Exceedance) -> str:
        peak = format_amplitude(exceedance.get_peak().peak, self._in_pascals)
        bound = "at least " if self._has_clipped(exceedance) else ""
        location = f" on {', '.join(exceedance.peaks)}" if len(self._trackers) > 1 else ""
        return (
            f"A peak of {bound}{peak}{location} meets {self._name!r}, "
            f"measured in {format_band(self._band_hz)}."
        )

    def _create_alarm(
        self, group: ElementGroup, exceedance: Exceedance, now_s: float
    ) -> Observation:
        peak = exceedance.get_peak()
        fields = {
            "what": "detection",
            "rule": self._rule.name or self._name,
            "reason": self._describe_exceedance(exceedance),
            "onset": format_iso_time(exceedance.onset_s),
            "label": None,
            "confidence": None,
            **create_peak_fields(peak.peak, self._in_pascals),
            "back_azimuth_deg": None,
            "trace_velocity_m_s": None,
            "peak_time": format_iso_time(peak.time_s),
            "band_hz": list(self._band_hz),
            "elements": [channel for channel in group.channels if channel in exceedance.peaks],
            "clipped": self._has_clipped(exceedance),
        }
        subject = (self._name, group.channels) if len(self._trackers) > 1 else self._name
        alarm = create_alarm_finding(now_s, fields, subject=subject, onset_s=exceedance.onset_s)
        return self._observe_exceedance(exceedance, now_s, alarm)
