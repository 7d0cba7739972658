"""Create each `reading` finding, and the observations of every rule for it."""

from collections.abc import Mapping
from typing import Any

from vedette_edge.apps.gas.alarms.concentration import ConcentrationMonitor
from vedette_edge.apps.gas.alarms.limits import Limits, resolve_alarm_limits
from vedette_edge.apps.gas.alarms.monitor import (
    EXPECTED_WARM_UP_S,
    NORMAL,
    Impairment,
    ObservationThrottle,
)
from vedette_edge.apps.gas.alarms.watch import WINDOW_READINGS, ClassMonitor, get_watch_rule_name
from vedette_edge.apps.gas.options import GasOptions
from vedette_edge.events import EventKind, Finding
from vedette_edge.manifest import Manifest
from vedette_edge.rules import SENSOR_RULE, AlarmRule, Observation, RuleState
from vedette_hw.signal import normalize_channel_name
from vedette_hw.util.config import read_settings

NO_LIMITS = Limits({}, 60.0)
NO_VALUES = Impairment("The sensor gives no usable values.")

type Values = Mapping[str, float | None]


class Reporter:
    """Averages and levels are kept in `memory`, so that they survive a restart.

    Args:
        detects_over_range: Every target has a rule, even without limits.
        independent_rows: Each reading is a separate sample, so a class is not debounced.
    """

    def __init__(
        self,
        manifest: Manifest,
        options: Mapping[str, Any],
        period_s: float,
        memory: dict[str, Any],
        *,
        detects_over_range: bool = False,
        independent_rows: bool = False,
    ) -> None:
        gas_options = read_settings(options, GasOptions, "[gas]")
        limits = resolve_alarm_limits(manifest, options)
        self._unsatisfiable_rules = limits.unsatisfiable_rules
        self._concentration_monitors = [
            ConcentrationMonitor(
                target,
                unit,
                limits.by_target.get(target, NO_LIMITS),
                gas_options.hysteresis,
                period_s,
                memory.setdefault("alarms", {}).setdefault(target, {}),
            )
            for target, unit in manifest.targets.items()
            if target in limits.by_target or (detects_over_range and gas_options.preset != "none")
        ]
        self._class_monitors = [
            ClassMonitor(
                label,
                1 if independent_rows else WINDOW_READINGS,
                period_s,
                memory.setdefault("watch", {}).setdefault(label, {}),
            )
            for label in self._resolve_watched_labels(manifest, gas_options.watch)
        ]
        self._monitors: list[ConcentrationMonitor | ClassMonitor] = [
            *self._concentration_monitors,
            *self._class_monitors,
        ]
        self._has_classes = bool(manifest.labels)
        self._suppresses_warm_up_values = bool(gas_options.warm_up_s)
        self.warm_up = Impairment(
            "The sensor is warming up.", gas_options.warm_up_s or EXPECTED_WARM_UP_S
        )
        self._sensor_throttle = ObservationThrottle()

    def _resolve_watched_labels(self, manifest: Manifest, names: tuple[str, ...]) -> list[str]:
        labels = {normalize_channel_name(label): label for label in manifest.labels}
        watched = []
        for key, name in {normalize_channel_name(name): name for name in names}.items():
            if key in labels:
                watched.append(labels[key])
                continue
            remedy = "it has no classes, so remove [gas] watch or use a model that has"
            if labels:
                remedy = f"in [gas] watch, choose from {', '.join(manifest.labels)}"
            reason = f"{manifest.title} does not know the class {name!r}: {remedy}."
            self._unsatisfiable_rules.append(
                AlarmRule(
                    get_watch_rule_name(name),
                    f"The class {name} is detected",
                    unsatisfiable_reason=reason,
                )
            )
        return watched

    def get_rules(self) -> list[AlarmRule]:
        return [monitor.rule for monitor in self._monitors] + self._unsatisfiable_rules

    def pause(self) -> None:
        """Observe every rule again at the next reading."""
        self._sensor_throttle.reset()
        for monitor in self._monitors:
            monitor.throttle.reset()

    def report_reading(
        self,
        time_s: float,
        values: Values,
        label: str | None,
        is_over_range: bool = False,
        *,
        distrust_reason: str | None = None,
        is_warming_up: bool = False,
        **extra_fields: Any,
    ) -> list[Finding | Observation]:
        """Report a model's reading. With `distrust_reason`, it can only raise a level."""
        impairment = None
        if is_warming_up:
            impairment = self.warm_up
            if self._suppresses_warm_up_values:
                values, label, extra_fields = dict.fromkeys(values), None, {}
        elif distrust_reason:
            impairment = Impairment(distrust_reason)
        observations = [
            monitor.evaluate_reading(time_s, values[monitor.target], is_over_range, impairment)
            for monitor in self._concentration_monitors
        ] + [
            monitor.evaluate_reading(time_s, label, extra_fields.get("confidence"), impairment)
            for monitor in self._class_monitors
        ]
        if is_over_range and not is_warming_up:
            impairment = None
        elif not impairment and not self._has_classes and None in values.values():
            impairment = NO_VALUES
        return self._create_results(time_s, values, label, impairment, observations, extra_fields)

    def report_channels(
        self, time_s: float, values: Values, label: str | None, impairments: dict[str, Impairment]
    ) -> list[Finding | Observation]:
        """Report independent sensors, each with its own entry in `impairments` if it has one."""
        is_warming_up = self.warm_up in impairments.values()
        if is_warming_up and self._suppresses_warm_up_values:
            values, label = dict.fromkeys(values), None
        observations = [
            monitor.evaluate_reading(
                time_s, values[monitor.target], False, impairments.get(monitor.target)
            )
            for monitor in self._concentration_monitors
        ]
        impairment = None
        if all(value is None or target in impairments for target, value in values.items()):
            impairment = (
                self.warm_up if is_warming_up else next(iter(impairments.values()), NO_VALUES)
            )
        return self._create_results(time_s, values, label, impairment, observations, {})

    def _create_results(
        self,
        time_s: float,
        values: Values,
        label: str | None,
        impairment: Impairment | None,
        observations: list[Observation | None],
        extra_fields: dict[str, Any],
    ) -> list[Finding | Observation]:
        state = "warming_up" if impairment is self.warm_up else "ready"
        level = self._get_worst_level()
        fields = {"values": values, "label": label, "level": level, "state": state, **extra_fields}
        observations.append(self._observe_sensor(time_s, values, impairment))
        return [Finding(EventKind.READING, time_s, fields), *filter(None, observations)]

    def _observe_sensor(
        self, time_s: float, values: Values, impairment: Impairment | None
    ) -> Observation | None:
        throttle = self._sensor_throttle
        is_impaired = impairment is not None and not impairment.is_warm_up
        if throttle.skip_unusable(is_impaired and all(value is None for value in values.values())):
            return None
        if not throttle.is_due(time_s, impairment or RuleState.OK):
            return None
        if impairment:
            return impairment.to_observation(SENSOR_RULE, time_s)
        return Observation(SENSOR_RULE, time_s, RuleState.OK)

    def _get_worst_level(self) -> str | None:
        """The level is `normal` only if every configured rule was evaluated."""
        worst, is_complete = None, not self._unsatisfiable_rules
        for monitor in self._monitors:
            if monitor.level is None:
                is_complete &= not monitor.has_limits
            elif worst is None or monitor.severity > worst.severity:
                worst = monitor
        if worst is None or (worst.level == NORMAL and not is_complete):
            return None
        return worst.level
