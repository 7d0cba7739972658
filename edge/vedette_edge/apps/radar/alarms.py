"""The rule of `alarm_area_km2`, and whether the sweeps allow it to be evaluated."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vedette_edge.apps.radar.options import Options
from vedette_edge.apps.radar.regions import find_regions
from vedette_edge.events import Finding, create_alarm_finding
from vedette_edge.rules import SENSOR_RULE, AlarmRule, Observation, RuleState
from vedette_hw.radar.sweep import Mask, Sweep

CLUTTER_RULE = "clutter"
SCAN_CYCLE_TIMEOUT_S = 1800.0  # twice the longest usual interval between volumes
ELEVATION_TOLERANCE_DEG = 0.15

_EXCEEDANCES_KEY = "exceedances"  # in the memory: by radar, the sweep that holds its alarm
_ALARM_FIELDS = ("radar", "sweep", "elevation_deg", "gate_m", "picture")
_COMPASS = (
    *("north", "north-east", "east", "south-east"),
    *("south", "south-west", "west", "north-west"),
)


class _Coverage:
    """Tracks whether the scan cycle contains usable sweeps."""

    def __init__(self) -> None:
        self.no_data_reason: str | None = None
        self._usable_sweep_key: tuple[str | None, float] | None = None  # path, lowest elevation
        self._skipped_since_s: float | None = None

    def update(self, sweep: Sweep, reason: str | None, is_too_high: bool) -> None:
        """`reason` says why `sweep` cannot be used, or is None."""
        path, lowest_deg = self._usable_sweep_key or (None, math.inf)
        if sweep.number == 1 or not sweep.path or sweep.path != path:
            lowest_deg, self._usable_sweep_key = math.inf, None
        elevation_deg = sweep.elevation_deg or 0.0
        if reason is None:
            self.no_data_reason = self._skipped_since_s = None
            self._usable_sweep_key = (sweep.path, min(lowest_deg, elevation_deg))
        elif is_too_high:
            if self._skipped_since_s is None:
                self._skipped_since_s = sweep.time_s
            if abs(sweep.time_s - self._skipped_since_s) > SCAN_CYCLE_TIMEOUT_S:
                self.no_data_reason = self.no_data_reason or (
                    f"Every sweep for {SCAN_CYCLE_TIMEOUT_S / 60:g} minutes was above the "
                    "elevation limit: raise max_elevation_deg under [radar]."
                )
        # A healthy volume may contain Doppler-only or short-range sweeps above a usable one.
        elif elevation_deg < lowest_deg - ELEVATION_TOLERANCE_DEG:
            self.no_data_reason = reason


class ClutterMonitor:
    """One watched directory may receive the files of several radars, which share the rule."""

    def __init__(self, options: Options, memory: dict[str, Any]) -> None:
        self._options, self._memory = options, memory
        self._sensor_coverage, self._rule_coverage = _Coverage(), _Coverage()

    def get_rules(self) -> list[AlarmRule]:
        if (area_km2 := self._options.alarm_area_km2) is None:
            return []
        description = f"a clutter region of at least {area_km2:g} km2"
        if beyond_km := self._options.alarm_beyond_km:
            description += f" beyond {beyond_km:g} km"
        return [AlarmRule(CLUTTER_RULE, description)]

    def evaluate_sweep(
        self, sweep: Sweep, mask: Mask, fields: Mapping[str, Any], is_too_high: bool
    ) -> list[Observation]:
        """`fields` are those of the sweep's `clutter` event."""
        reason = fields["reason"] or _get_receiver_fault_reason(sweep)
        self._sensor_coverage.update(sweep, reason, is_too_high)
        sensor_reason = self._sensor_coverage.no_data_reason
        state = RuleState.NO_DATA if sensor_reason else RuleState.OK
        observations = [Observation(SENSOR_RULE, sweep.time_s, state, sensor_reason)]
        if (limit_km2 := self._options.alarm_area_km2) is not None:
            reason = reason or self._get_range_reason(sweep)
            self._rule_coverage.update(sweep, reason, is_too_high)
            alarm = None if reason else self._update_exceedances(sweep, mask, fields, limit_km2)
            observations.append(self._create_observation(sweep.time_s, alarm))
        return observations

    def _get_range_reason(self, sweep: Sweep) -> str | None:
        range_km, beyond_km = sweep.ranges_m[-1] / 1000, self._options.alarm_beyond_km
        if not beyond_km or range_km >= beyond_km:
            return None
        return f"The sweep ends at {range_km:.0f} km: lower alarm_beyond_km from {beyond_km:g}."

    def _update_exceedances(
        self, sweep: Sweep, mask: Mask, fields: Mapping[str, Any], limit_km2: float
    ) -> Finding | None:
        """Return the alarm to publish for `sweep`, if any."""
        options, radar = self._options, sweep.radar or ""
        exceedances = self._memory.setdefault(_EXCEEDANCES_KEY, {})
        for name in list(exceedances):
            if self._is_cleared(name, exceedances[name], sweep):
                del exceedances[name]
        regions = find_regions(sweep, mask & (sweep.ranges_m >= 1000 * options.alarm_beyond_km))
        if not regions.largest or (region := regions.largest[0])["area_km2"] < limit_km2:
            return None
        reason, elevation_deg = _format_alarm_reason(region), sweep.elevation_deg or 0.0
        is_paused = self._is_paused(radar, sweep.time_s)
        held = exceedances.get(radar)
        if not held or not is_paused or _is_at_or_below(elevation_deg, held["elevation_deg"]):
            exceedances[radar] = {
                "time_s": sweep.time_s,
                "elevation_deg": min(elevation_deg, held["elevation_deg"] if held else math.inf),
                "area_km2": region["area_km2"],
                "reason": reason,
            }
        if is_paused:
            return None
        self._memory[f"alarm_s/{radar}"] = sweep.time_s
        context = {name: fields[name] for name in _ALARM_FIELDS}
        return create_alarm_finding(
            sweep.time_s, {"what": "clutter", "reason": reason, **context, **region}
        )

    def _is_paused(self, radar: str, time_s: float) -> bool:
        last_alarm_s: float = self._memory.get(f"alarm_s/{radar}", -math.inf)
        return abs(time_s - last_alarm_s) < self._options.alarm_pause_s

    def _is_cleared(self, radar: str, exceedance: Mapping[str, Any], sweep: Sweep) -> bool:
        """A higher beam passes over the clutter, so it does not show that the clutter has gone.

        The alarm is held during the pause, in which clutter that returns would publish no event.
        """
        if self._is_paused(radar, sweep.time_s):
            return False
        is_comparable = radar == (sweep.radar or "") and _is_at_or_below(
            sweep.elevation_deg or 0.0, exceedance["elevation_deg"]
        )
        return is_comparable or abs(sweep.time_s - exceedance["time_s"]) > SCAN_CYCLE_TIMEOUT_S

    def _create_observation(self, time_s: float, alarm: Finding | None) -> Observation:
        if reason := self._rule_coverage.no_data_reason:
            return Observation(CLUTTER_RULE, time_s, RuleState.NO_DATA, reason)
        if not (exceedances := self._memory.get(_EXCEEDANCES_KEY)):
            return Observation(CLUTTER_RULE, time_s, RuleState.OK)
        largest = max(exceedances.values(), key=lambda exceedance: exceedance["area_km2"])
        return Observation(
            CLUTTER_RULE,
            time_s,
            RuleState.ALARM,
            largest["reason"],
            value=largest["area_km2"],
            unit="km2",
            alarm=alarm,
        )


def _is_at_or_below(elevation_deg: float, reference_deg: float) -> bool:
    return elevation_deg <= reference_deg + ELEVATION_TOLERANCE_DEG


def _get_receiver_fault_reason(sweep: Sweep) -> str | None:
    """Before the clutter filter, a working radar receives at least the ground next to it."""
    if sweep.is_filtered is not False:
        return None
    if np.isnan(sweep.dbz).all():
        return "The unfiltered sweep contains no echo at all: check the transmitter and receiver."
    if np.ptp(sweep.dbz) == 0:
        return f"Every gate reads {sweep.dbz[0, 0]:g} dBZ: check the receiver."
    return None


def _format_alarm_reason(region: Mapping[str, Any]) -> str:
    """Spell out the units, since an alarm command may pass the text to a speech synthesizer."""
    area = f"Ground clutter covers {region['area_km2']:.{1 if region['area_km2'] < 10 else 0}f}"
    if region["azimuth_deg"] is None:
        return f"{area} square kilometres round the radar."
    direction = _COMPASS[round(region["azimuth_deg"] / 45) % len(_COMPASS)]
    return f"{area} square kilometres, {region['range_km']:.0f} kilometres to the {direction}."
