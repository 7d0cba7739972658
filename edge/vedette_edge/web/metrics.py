"""The box's health and event counts as Prometheus metrics."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, override

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from vedette_edge.events import parse_iso_time
from vedette_edge.health import BoxHealth, SensorHealth, Status
from vedette_edge.redaction import redact_credentials
from vedette_edge.rules import RuleState
from vedette_edge.station.box import Box
from vedette_edge.station.health_text import is_alarm_active
from vedette_edge.web.event_counters import EventCounters

type _Sample = tuple[str, str, float | None]  # metric name, help text, value


def render_metrics(box: Box, counters: EventCounters) -> bytes:
    registry = CollectorRegistry()
    registry.register(_BoxCollector(box, counters))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _BoxCollector(Collector):
    def __init__(self, box: Box, counters: EventCounters) -> None:
        self._box, self._counters = box, counters

    @override
    def collect(self) -> Iterator[Metric]:
        health = self._box.get_health()
        idle_s = time.monotonic() - self._box.pipeline_heartbeat_s
        info = {(health.box, health.version): 1}
        yield _create_family("info", "The box and its software", ("box", "version"), info)
        for name, help_text, value in _list_box_samples(health, idle_s):
            yield _create_family(name, help_text, (), {(): value})
        yield from _collect_status_metrics(health)
        yield from _collect_rule_metrics(health.sensors)
        yield from _collect_sensor_metrics(health.sensors)
        yield from _collect_event_metrics(self._counters)
        yield _collect_service_metrics(health)


def _list_box_samples(health: BoxHealth, idle_s: float) -> list[_Sample]:
    disk, since_s = health.disk, parse_iso_time(health.since) if health.since else None
    return [
        ("status_since_timestamp_seconds", "Time of the last change of status", since_s),
        ("uptime_seconds", "Time since the start", health.uptime_s),
        ("pipeline_idle_seconds", "Time since the pipeline loop's last iteration", idle_s),
        ("clock_synced", "Whether NTP or GPS disciplines the clock", health.clock_synced),
        ("temperature_celsius", "Temperature of the processor", health.temperature_c),
        ("disk_free_bytes", "Free space for the data directory", disk.free_bytes),
        ("stored_bytes", "Size of the box's files in the data directory", disk.stored_bytes),
        ("quota_bytes", "Quota of the data directory", disk.quota_bytes),
        ("store_failing", "Whether events cannot be written", disk.store_failing),
        ("dropped_events_total", "Events that could not be stored", disk.dropped_events),
    ]


def _list_sensor_samples(sensor: SensorHealth) -> list[_Sample]:
    return [
        ("sensor_up", "Whether samples arrive", sensor.state == "running"),
        ("sensor_rate_hertz", "Nominal sample rate", sensor.rate_hz),
        ("sensor_measured_rate_hertz", "Measured sample rate", sensor.measured_rate_hz),
        ("sensor_samples_total", "Samples read", sensor.samples),
        ("sensor_rejects_total", "Lines or frames rejected", sensor.rejects),
        ("sensor_gaps_total", "Gaps in the signal", sensor.gaps),
        ("sensor_errors_total", "Failures of the analysis", sensor.errors),
        ("sensor_monitored_ratio", "Fraction of this run with data", sensor.monitored_fraction),
    ]


def _collect_status_metrics(health: BoxHealth) -> Iterator[Metric]:
    statuses = {(status,): status is health.status for status in Status}
    yield _create_family("status", "1 for the box's present status", ("status",), statuses)
    reasons = {(redact_credentials(health.reason),): 1} if health.reason else {}
    yield _create_family("status_reason_info", "Why the status is not ok", ("reason",), reasons)
    faults = {
        (fault.sensor, fault.what, fault.channel or ""): parse_iso_time(fault.since)
        for fault in health.active_faults
    }
    name, labels = "active_fault_since_timestamp_seconds", ("sensor", "what", "channel")
    yield _create_family(name, "Start of each active fault", labels, faults)


def _collect_rule_metrics(sensors: Mapping[str, SensorHealth]) -> Iterator[Metric]:
    rules = {
        (sensor_name, name): rule
        for sensor_name, sensor in sensors.items()
        for name, rule in sensor.rules.items()
    }
    labels = ("sensor", "rule")
    states = {
        (*key, state): state is rule.state for key, rule in rules.items() for state in RuleState
    }
    yield _create_family("rule_state", "1 for the present state", (*labels, "state"), states)
    times_s = {key: parse_iso_time(rule.since) for key, rule in rules.items()}
    help_text = "Time of the last change of state"
    yield _create_family("rule_since_timestamp_seconds", help_text, labels, times_s)
    alarms = {key: is_alarm_active(rule) for key, rule in rules.items()}
    help_text = "Whether the rule is in alarm, or was when its data ended"
    yield _create_family("rule_alarm_latched", help_text, labels, alarms)


def _collect_sensor_metrics(sensors: Mapping[str, SensorHealth]) -> Iterator[Metric]:
    info = {
        (name, sensor.application or "", sensor.model or "", sensor.protocol or ""): 1
        for name, sensor in sensors.items()
    }
    labels = ("sensor", "application", "model", "protocol")
    yield _create_family("sensor_info", "What a sensor runs", labels, info)
    families: dict[tuple[str, str], dict[tuple[str], float | None]] = {}
    for sensor_name, sensor in sensors.items():
        for name, help_text, value in _list_sensor_samples(sensor):
            families.setdefault((name, help_text), {})[sensor_name,] = value
    for (name, help_text), values in families.items():
        yield _create_family(name, help_text, ("sensor",), values)


def _collect_event_metrics(counters: EventCounters) -> Iterator[Metric]:
    labels = ("sensor", "kind", "label")
    yield _create_family("events_total", "Events since the start", labels, counters.get_counts())
    readings = counters.get_last_readings().items()
    values = {
        (sensor, target): value
        for sensor, reading in readings
        for target, value in (reading.get("values") or {}).items()
    }
    help_text = "The last reading, in the model's unit"
    yield _create_family("reading", help_text, ("sensor", "target"), values)
    times_s = {(sensor,): parse_iso_time(reading["time"]) for sensor, reading in readings}
    help_text = "Time of the last reading"
    yield _create_family("reading_timestamp_seconds", help_text, ("sensor",), times_s)


def _collect_service_metrics(health: BoxHealth) -> Metric:
    document = health.to_dict()
    values = {
        (service, key): value
        for service in (*health.sinks, "updates")
        for key, value in _flatten_table(document.get(service, {}))
    }
    help_text = "Numeric health fields of the sinks and of model updates"
    return _create_family("service", help_text, ("service", "key"), values)


def _create_family(
    name: str, help_text: str, labels: tuple[str, ...], values: Mapping[Any, Any]
) -> Metric:
    """A `name` that ends in `_total` is a counter. Values that are not numbers are omitted."""
    family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_type(f"vedette_{name}", help_text, labels=labels)
    for label_values, value in values.items():
        if isinstance(value, int | float):
            family.add_metric(label_values, value)
    return family


def _flatten_table(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
