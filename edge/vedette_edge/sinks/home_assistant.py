"""MQTT discovery messages, which make a box appear in Home Assistant as one device."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from vedette_edge.events import Event, EventKind
from vedette_edge.health import BoxHealth
from vedette_edge.rules import SENSOR_RULE
from vedette_edge.sinks.mqtt_connection import Message
from vedette_edge.station.box import Box
from vedette_hw.util.latch import Latch
from vedette_hw.util.plugins import get_installed_version

READING_EXPIRY_S = 900  # after this a value shows as unavailable
HEALTH_EXPIRY_S = 180  # the health is published at least once a minute
# Home Assistant ignores an empty object.
_EVENT_TEMPLATE = (
    "{{ ({} if value_json.kind == 'reading' else dict(value_json, event_type=value_json.kind))"
    " | tojson }}"
)
_UNIT_SUFFIXES = {"ppm": "ppm", "ppb": "ppb", "mg_m3": "mg/m³", "ug_m3": "µg/m³"}

type Entity = tuple[str, str, dict[str, Any]]  # component, name, options


class Discovery:
    def __init__(self, box: Box, base_topic: str, prefix: str) -> None:
        self._box, self._base_topic, self._prefix = box, base_topic, prefix
        self._health_topic = f"{base_topic}/health"
        self._node_id = _make_identifier(base_topic)
        self._published = Latch()
        self._event_types: list[str] = [kind for kind in EventKind if kind != EventKind.READING]

    def reset(self) -> None:
        """Publish every entity again, since a broker may lose its retained messages."""
        self._published.reset()

    def build_rule_messages(self, health: BoxHealth) -> list[Message]:
        """Return the configs of the unpublished entities of the rules in `health`."""
        return [
            self._build_message(*self._describe_rule(sensor_name, rule))
            for sensor_name, sensor in health.sensors.items()
            for rule in sensor.rules
            if rule != SENSOR_RULE and self._published.activate(("rule", sensor_name, rule))
        ]

    def build_new_messages(self, events: list[Event]) -> list[Message]:
        """Return the configs of unpublished entities, including those that `events` imply."""
        entities: list[Entity] = []
        # Home Assistant discards an event of an undeclared type, such as a plug-in's own kind.
        new_kinds = {event["kind"] for event in events} - {EventKind.READING, *self._event_types}
        self._event_types += sorted(new_kinds)
        if self._published.activate("box") or new_kinds:
            entities += self._describe_box()
            for sensor in self._box.sensors:
                entities += self._describe_sensor(sensor.name)
        for event in events:
            if event["kind"] == EventKind.READING:
                sensor = event["sensor"]
                for target in event.get("values") or ():
                    if self._published.activate(("value", sensor, target)):
                        entities.append(self._describe_target(sensor, target))
                for field in ("label", "level"):
                    if event.get(field) is not None and self._published.activate((field, sensor)):
                        entities.append(self._describe_verdict(sensor, field))
        return [self._build_message(*entity) for entity in entities]

    def _describe_box(self) -> Iterator[Entity]:
        yield self._describe_events("Box events", "box")
        yield self._describe_binary_sensor(
            "Problem",
            "problem",
            "'OFF' if value_json.status == 'ok' else 'ON'",
            "dict(status=value_json.status, reason=value_json.reason, since=value_json.since)",
        )
        yield self._describe_health_field("Status", "value_json.status")
        yield self._describe_health_field(
            "Temperature",
            "value_json.temperature_c",
            device_class="temperature",
            unit_of_measurement="°C",
            state_class="measurement",
        )
        yield self._describe_health_field(
            "Free disk",
            "value_json.disk.free_bytes // 1000000",
            device_class="data_size",
            unit_of_measurement="MB",
            state_class="measurement",
        )

    def _describe_sensor(self, sensor: str) -> Iterator[Entity]:
        yield self._describe_events(f"{sensor} events", sensor)
        for field in ("state", "model"):
            yield self._describe_health_field(
                f"{sensor} {field}", f"value_json.sensors[{sensor!a}].{field}"
            )

    def _describe_rule(self, sensor: str, rule_name: str) -> Entity:
        rule = f"{_format_rules_expression(sensor)}.get({rule_name!a}, {{}})"
        # Home Assistant shows the state `None` as unknown.
        state = (
            f"'ON' if {rule}.get('state') == 'alarm' or {rule}.get('latched') "
            f"else 'OFF' if {rule}.get('state') == 'ok' else None"
        )
        return self._describe_binary_sensor(f"{sensor} {rule_name} alarm", "safety", state, rule)

    def _describe_binary_sensor(
        self, name: str, device_class: str, state_expression: str, attributes_expression: str
    ) -> Entity:
        options = {
            "state_topic": self._health_topic,
            "value_template": _format_template(state_expression),
            "json_attributes_topic": self._health_topic,
            "json_attributes_template": _format_template(f"{attributes_expression} | tojson"),
            "device_class": device_class,
            "expire_after": HEALTH_EXPIRY_S,
        }
        return "binary_sensor", name, options

    def _describe_events(self, name: str, sensor: str) -> Entity:
        options = {
            "state_topic": f"{self._base_topic}/events/{sensor}/+",
            "event_types": self._event_types,
            "value_template": _EVENT_TEMPLATE,
            "qos": 1,
        }
        return "event", name, options

    def _describe_health_field(self, name: str, expression: str, **options: str) -> Entity:
        source = {
            "state_topic": self._health_topic,
            "value_template": _format_template(expression),
        }
        return "sensor", name, {**source, "entity_category": "diagnostic", **options}

    def _describe_target(self, sensor: str, target: str) -> Entity:
        # `value_json.values` would be the dictionary's method.
        expression = f"value_json['values'].get({target!a})"
        options = {"state_class": "measurement"}
        if unit := self._get_unit(sensor, target):
            options["unit_of_measurement"] = unit
        rules = _format_rules_expression(sensor)
        has_data = " and ".join(
            f"{rules}.get({name!a}, {{}}).get('state') != 'no_data'"
            for name in (SENSOR_RULE, target)
        )
        return self._describe_reading_field(sensor, target, expression, has_data, **options)

    def _describe_verdict(self, sensor: str, field: str) -> Entity:
        """A `label` or `level` covers all rules, so only an alarm outweighs one without data."""
        states = f"({_format_rules_expression(sensor)}.values() | map(attribute='state') | list)"
        has_data = f"'alarm' in {states} or 'no_data' not in {states}"
        return self._describe_reading_field(sensor, field, f"value_json.{field}", has_data)

    def _describe_reading_field(
        self, sensor: str, name: str, expression: str, has_data_expression: str, **options: str
    ) -> Entity:
        """The entity is unavailable while `has_data_expression` is false for the health."""
        template = _format_template(f"'online' if {has_data_expression} else 'offline'")
        source = {
            "state_topic": f"{self._base_topic}/events/{sensor}/reading",
            "value_template": _format_template(expression),
            "expire_after": READING_EXPIRY_S,
            "availability": [
                {"topic": f"{self._base_topic}/status"},
                {"topic": self._health_topic, "value_template": template},
            ],
            "availability_mode": "all",
        }
        return "sensor", f"{sensor} {name}", {**source, **options}

    def _get_unit(self, sensor_name: str, target: str) -> str | None:
        for sensor in self._box.sensors:
            pipeline = sensor.pipeline if sensor.name == sensor_name else None
            if pipeline and (unit := pipeline.bundle.manifest.targets.get(target)):
                return unit
        units = (unit for suffix, unit in _UNIT_SUFFIXES.items() if target.endswith(f"_{suffix}"))
        return next(units, None)

    def _build_message(self, component: str, name: str, options: dict[str, Any]) -> Message:
        entity = _make_identifier(name)
        payload = {
            "name": name,
            "unique_id": f"{self._node_id}_{entity}",
            "device": {
                "identifiers": [self._node_id],
                "name": self._box.config.box,
                "model": "Vedette",
                "sw_version": get_installed_version(),
            },
            **options,
        }
        if "availability" not in options:  # Home Assistant refuses a config with both keys
            payload["availability_topic"] = f"{self._base_topic}/status"
        topic = f"{self._prefix}/{component}/{self._node_id}/{entity}/config"
        return topic, msgspec.json.encode(payload)


def _format_rules_expression(sensor: str) -> str:
    return f"value_json.sensors.get({sensor!a}, {{}}).get('rules', {{}})"


def _format_template(expression: str) -> str:
    return f"{{{{ {expression} }}}}"


def _make_identifier(name: str) -> str:
    """Discovery topics allow only [a-zA-Z0-9_-]. The digest keeps similar names distinct."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:6]
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', name)}_{digest}"
