"""Readings and alarms without a model, for a sensor that reports concentrations, like the ZE08."""

import math
from dataclasses import dataclass
from typing import override

from vedette_edge.application import Analyser, Site
from vedette_edge.apps.gas.alarms.monitor import Impairment
from vedette_edge.apps.gas.alarms.reporter import Reporter
from vedette_edge.apps.gas.diagnostics.direct_sensor import DirectWarmUpTracker, StuckValueDetector
from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.apps.gas.settings import ANY_RATE_HZ
from vedette_edge.apps.gas.units import parse_unit
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import Finding, create_fault_finding, create_recovery_finding
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_edge.rules import AlarmRule, Observation
from vedette_hw.signal import Chunk, Fault, Recovery, SignalSpec
from vedette_hw.util.config import read_settings


def create_direct_manifest(spec: SignalSpec) -> Manifest | None:
    targets = {name: unit for name in spec.channels if (unit := parse_unit(name))}
    if not targets:
        return None
    expected = ExpectedInput(channels=tuple(targets), min_rate_hz=0.0, max_rate_hz=ANY_RATE_HZ)
    return Manifest(name="sensor", application="gas", input=expected, targets=dict(targets))


class DirectAnalyser(Analyser):
    def __init__(self, manifest: Manifest, spec: SignalSpec, site: Site) -> None:
        period_s = 1 / spec.rate_hz
        warm_up_s = read_settings(site.options, GasOptions, "[gas]").warm_up_s
        self._reporter = Reporter(manifest, site.options, period_s, site.memory)
        self._channels = []
        for target in manifest.targets:
            state = site.memory.setdefault("channels", {}).setdefault(target, {})
            if "powered_s" in site.memory:  # release 0.1.0 stored one time for all channels
                state.setdefault("powered_s", list(site.memory["powered_s"]))
            warm_up = DirectWarmUpTracker(state, period_s, warm_up_s)
            stuck_detector = StuckValueDetector(state.setdefault("stuck", {}), period_s)
            self._channels.append(_Channel(target, warm_up, stuck_detector))

    @override
    def get_rules(self) -> list[AlarmRule]:
        return self._reporter.get_rules()

    @override
    def push(self, chunk: Chunk) -> list[Finding | Observation]:
        results: list[Finding | Observation] = []
        for time_s, row in zip(chunk.times_s.tolist(), chunk.samples.tolist(), strict=True):
            values: dict[str, float | None] = {}
            impairments = {}
            for channel, value in zip(self._channels, row, strict=True):
                is_valid = math.isfinite(value)
                values[channel.target] = value if is_valid else None
                if channel.warm_up.update(time_s, value):
                    impairments[channel.target] = self._reporter.warm_up
                elif is_valid:
                    results += channel.update_stuck_fault(time_s, value)
                    if channel.stuck_reason:
                        impairments[channel.target] = Impairment(channel.stuck_reason)
            label = UNKNOWN if all(value is None for value in values.values()) else None
            results += self._reporter.report_channels(time_s, values, label, impairments)
        return results

    @override
    def finish(self) -> list[Finding]:
        self._reporter.pause()
        for channel in self._channels:
            channel.warm_up.pause()
        return []


@dataclass
class _Channel:
    target: str
    warm_up: DirectWarmUpTracker
    stuck_detector: StuckValueDetector
    stuck_reason: str | None = None

    def update_stuck_fault(self, time_s: float, value: float) -> list[Finding]:
        """Return the `stuck` fault or its recovery, if `value` starts or ends it."""
        was_stuck = self.stuck_detector.is_stuck  # also before a restart
        self.stuck_detector.update(value)
        if self.stuck_detector.is_stuck and not self.stuck_reason:
            self.stuck_reason = f"{self.target} is stuck at {value:g}: check or replace the sensor."
            fault = Fault(time_s, "stuck", self.stuck_reason, self.target, is_lasting=True)
            return [create_fault_finding(fault)]
        if was_stuck and not self.stuck_detector.is_stuck:
            self.stuck_reason = None
            recovery = Recovery(time_s, "stuck", f"{self.target} varies again.", self.target)
            return [create_recovery_finding(recovery)]
        return []
