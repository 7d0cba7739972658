"""Track the models and states of a fleet, from the health that its boxes publish over MQTT."""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from paho.mqtt.client import MQTTMessage

from vedette_edge.alarms.faults import NOT_MONITORING
from vedette_edge.alarms.status import STOPPED_REASON, mark_inactive
from vedette_edge.config.sinks import MqttSettings
from vedette_edge.events import format_iso_time, parse_iso_time
from vedette_edge.health import BoxHealth, RuleHealth, SensorHealth, Status, UpdateHealth
from vedette_edge.sinks.mqtt_connection import CONNECT_TIMEOUT_S, create_client
from vedette_hw.errors import VedetteError

DEFAULT_OFFLINE_TIMEOUT_S = 300.0
MAX_HEALTH_AGE_S = 180.0  # a box reports each minute
DOWN_TIMEOUT_S = 60.0  # a shorter outage of a sensor, or a restart, is not a failure
OFFLINE_REASON = "The box is offline: it is not running, or cannot reach the broker."
RETAINED_TIMEOUT_S = 1.0  # MQTT does not signal the end of the retained messages
_FLEET_FIELDS = frozenset(
    {"time", "clock_synced", "updates", "status", "reason", "since", "active_faults"}
)


def parse_health(payload: bytes) -> BoxHealth:
    """Decode only the fields that the fleet needs, since another version may change the others.

    Raises:
        ValueError: `payload` is not the health of a box.
    """
    document = msgspec.json.decode(payload, type=dict[str, Any])
    sensors = msgspec.convert(document.get("sensors", {}), dict[str, dict[str, Any]])
    fields = {key: value for key, value in document.items() if key in _FLEET_FIELDS}
    fields["sensors"] = {name: {"model": sensor.get("model")} for name, sensor in sensors.items()}
    for name, sensor in sensors.items():
        with suppress(msgspec.ValidationError):  # a later version's rules must not hide the status
            rules = msgspec.convert(sensor.get("rules", {}), dict[str, RuleHealth])
            fields["sensors"][name]["rules"] = msgspec.to_builtins(rules)
    health = msgspec.convert(fields, BoxHealth)
    for iso_time in (health.time, health.since or health.time):
        parse_iso_time(iso_time)  # raises ValueError
    return health


@dataclass(frozen=True)
class DeviceStatus:
    """One sensor of one box."""

    box: str
    sensor: str
    model: str | None
    slot: UpdateHealth
    last_seen_s: float
    is_online: bool
    is_silent: bool  # offline for longer than a restart or a short outage takes
    health: BoxHealth  # of the whole box

    @property
    def has_stopped_monitoring(self) -> bool:
        """False for an offline box, which may be restarting, and for one that sends no status."""
        health = self.health
        if not self.is_online or health.status is not Status.DOWN:
            return False
        if not health.since or any(fault.what == NOT_MONITORING for fault in health.active_faults):
            return True
        return parse_iso_time(health.time) - parse_iso_time(health.since) >= DOWN_TIMEOUT_S

    @property
    def rules(self) -> dict[str, RuleHealth]:
        return self.health.sensors.get(self.sensor, SensorHealth()).rules

    @property
    def state(self) -> str:
        """The box's status, unless it is `silent`, or is ok but on `probation`."""
        if not self.is_online:
            return "silent"
        status = self.health.status or Status.OK
        return "probation" if status is Status.OK and self.slot.on_probation else status

    def to_row(self) -> dict[str, Any]:
        return {
            "box": self.box,
            "sensor": self.sensor,
            **msgspec.to_builtins(self.slot),
            "model": self.model,
            "state": self.state,
            "heard": format_iso_time(self.last_seen_s),
            "status": self.health.status,
            "reason": self.health.reason,
            "since": self.health.since,
            "active_faults": self.health.active_faults,
            "rules": self.rules,
        }


class FleetMonitor:
    def __init__(
        self, settings: MqttSettings, offline_timeout_s: float = DEFAULT_OFFLINE_TIMEOUT_S
    ) -> None:
        self._settings, self._offline_timeout_s = settings, offline_timeout_s
        self._health: dict[str, tuple[BoxHealth, float]] = {}  # with the time it was last seen
        self._offline_since_s: dict[str, float] = {}
        self._retained_at_s = 0.0
        self._reason_codes: list[Any] = []
        self._client = client = create_client(settings, f"vedette-fleet-{uuid.uuid4().hex[:8]}")
        client.on_connect = lambda _c, _u, _f, code, _p: self._reason_codes.append(code)
        client.on_subscribe = lambda _c, _u, _m, codes, _p: self._reason_codes.extend(codes)
        client.on_message = lambda _c, _u, message: self._handle_message(message)
        self._connect()

    def close(self) -> None:
        self._client.disconnect()

    def poll_broker(self, duration_s: float) -> None:
        """Receive messages. An outage of the broker does not count as any box's offline time."""
        deadline_s = time.monotonic() + duration_s
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            if self._client.loop(min(remaining_s, 1.0)):
                self._reconnect()

    def list_devices(self) -> list[DeviceStatus]:
        now_s, timeout_s, devices = time.time(), self._offline_timeout_s, []
        for box, (health, last_seen_s) in sorted(self._health.items()):
            is_stale = now_s - last_seen_s > max(timeout_s, MAX_HEALTH_AGE_S)
            offline_s = self._offline_since_s.get(box)
            is_online = offline_s is None and not is_stale
            is_silent = is_stale or (offline_s is not None and now_s - offline_s >= timeout_s)
            reason = STOPPED_REASON if health.reason == STOPPED_REASON else OFFLINE_REASON
            shown_health = health if is_online else mark_inactive(health, reason)
            for sensor in health.updates | health.sensors:
                slot = health.updates.get(sensor, UpdateHealth(channel=""))
                model = health.sensors.get(sensor, SensorHealth()).model or slot.model
                devices.append(
                    DeviceStatus(
                        box, sensor, model, slot, last_seen_s, is_online, is_silent, shown_health
                    )
                )
        return devices

    def _connect(self) -> None:
        host, port = self._settings.address
        topics = [(f"{self._settings.topic}/+/{leaf}", 0) for leaf in ("health", "status")]
        self._reason_codes.clear()
        try:
            self._client.connect(host, port)
            self._wait_for_acks(1)
            self._client.subscribe(topics)
            self._wait_for_acks(1 + len(topics))
            self._retained_at_s = time.monotonic()
            while time.monotonic() - self._retained_at_s < RETAINED_TIMEOUT_S:
                if self._client.loop(0.1):
                    raise ConnectionError("it closed the connection")
        except OSError as error:
            raise VedetteError(
                f"Cannot read the broker {host}:{port} ({error}): check its address and the login."
            ) from error

    def _wait_for_acks(self, ack_count: int) -> None:
        deadline_s = time.monotonic() + CONNECT_TIMEOUT_S
        while len(self._reason_codes) < ack_count:
            is_disconnected = self._client.loop(0.1)
            if failures := [code for code in self._reason_codes if code.is_failure]:
                raise ConnectionError(str(failures[0]))
            if is_disconnected or time.monotonic() > deadline_s:
                raise ConnectionError("it does not answer")

    def _reconnect(self) -> None:
        deadline_s = time.monotonic() + DEFAULT_OFFLINE_TIMEOUT_S
        online = {device.box for device in self.list_devices() if device.is_online}
        while True:
            try:
                self._connect()
                break
            except VedetteError:
                if time.monotonic() > deadline_s:
                    raise
                time.sleep(RETAINED_TIMEOUT_S)
        now_s = time.time()
        self._offline_since_s = dict.fromkeys(self._offline_since_s, now_s)
        self._health |= {box: (self._health[box][0], now_s) for box in online & self._health.keys()}

    def _handle_message(self, message: MQTTMessage) -> None:
        *_, box, leaf = message.topic.split("/")
        if message.retain:
            self._retained_at_s = time.monotonic()
        if leaf == "status" and message.payload == b"offline":
            self._offline_since_s.setdefault(box, time.time())
        elif leaf == "status":
            self._offline_since_s.pop(box, None)
        elif not message.payload:  # the retained message was cleared, to retire the box
            self._health.pop(box, None)
        else:
            with suppress(ValueError, RecursionError):  # another program's message
                health = parse_health(bytes(message.payload))
                is_dated = message.retain and health.clock_synced is not False
                self._health[box] = health, parse_iso_time(health.time) if is_dated else time.time()
