"""Publish events, health and online status to an MQTT broker."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import override

import msgspec

from vedette_edge.alarms.status import STOPPED_REASON, mark_inactive
from vedette_edge.config.sinks import MqttSettings
from vedette_edge.events import Event, EventKind
from vedette_edge.sinks import mqtt_connection
from vedette_edge.sinks.base import DeliveryError, Sink
from vedette_edge.sinks.home_assistant import Discovery
from vedette_edge.sinks.mqtt_connection import Message, MqttConnection, PublishDeniedError
from vedette_edge.sinks.outbox import run_outbox
from vedette_edge.station.box import Box
from vedette_edge.store.database.journal import SequencedEvent

HEALTH_INTERVAL_S = 60.0
DENIED_TOPIC_RETRY_S = 3600.0

log = logging.getLogger(__name__)


def run_mqtt_sink(box: Box) -> AbstractContextManager[None]:
    assert box.config.mqtt is not None
    return run_outbox(box, "mqtt", _MqttSink(box, box.config.mqtt))


class _MqttSink(Sink):
    max_retry_delay_s = 15.0

    def __init__(self, box: Box, settings: MqttSettings) -> None:
        self._box, self._settings = box, settings
        self._base_topic = f"{settings.topic}/{box.config.box}"
        self._discovery = (
            Discovery(box, self._base_topic, settings.discovery_prefix)
            if settings.home_assistant
            else None
        )
        self._connection: MqttConnection | None = None
        self._health_due_s = -math.inf
        self._published_state: object = None  # changes of it are published at once
        self._denied_at_s: dict[str, float] = {}

    @override
    def keep_alive(self) -> bool:
        with self._use_connection() as connection:
            connection.keep_alive()
            healths = map(self._box.get_sensor_health, self._box.sensors)
            state = self._box.status_revision, [(health.state, health.model) for health in healths]
            if state != self._published_state or time.monotonic() >= self._health_due_s:
                self._published_state = state
                self._health_due_s = time.monotonic() + HEALTH_INTERVAL_S
                self._publish_health(connection, b"online")
        return True

    @override
    def deliver_events(self, entries: list[SequencedEvent]) -> Iterator[int]:
        events = [event for _, event in entries]
        with self._use_connection() as connection:
            if self._discovery:
                self._publish_retained(connection, self._discovery.build_new_messages(events))
            acks = connection.publish(map(self._build_event_message, events))
            # A denied event is retried and later ones wait. They cannot serve as probes, because
            # mosquitto disconnects after each denial, which publishes the will.
            for (seq, event), _ in zip(entries, acks, strict=True):
                if event["kind"] == EventKind.UPDATE:
                    self._health_due_s = -math.inf
                yield seq

    @override
    def close(self) -> None:
        if self._connection:
            with suppress(DeliveryError, OSError):
                self._publish_health(self._connection, b"offline")
                self._connection.close()
            self._connection = None

    @contextmanager
    def _use_connection(self) -> Iterator[MqttConnection]:
        """An error discards the connection. Its unacknowledged events are still in the store."""
        if self._connection is None:
            client_id = self._settings.client_id or f"vedette-{self._box.config.box}"
            will = self._build_status_message(b"offline")
            self._connection = mqtt_connection.connect(self._settings, client_id, will)
            log.debug("Connected to the MQTT broker %s:%d.", *self._settings.address)
            self._health_due_s = -math.inf
            if self._discovery:
                self._discovery.reset()
        try:
            yield self._connection
        except Exception:
            self._connection = None
            raise

    def _publish_health(self, connection: MqttConnection, status: bytes) -> None:
        health = self._box.get_health()
        if status == b"offline":
            health = mark_inactive(health, STOPPED_REASON)
        payload = msgspec.json.encode(health.to_dict())
        messages = [(f"{self._base_topic}/health", payload), self._build_status_message(status)]
        if self._discovery:
            messages += self._discovery.build_new_messages([])
            messages += self._discovery.build_rule_messages(health)
        self._publish_retained(connection, messages)

    def _publish_retained(self, connection: MqttConnection, messages: list[Message]) -> None:
        """A denied topic is skipped for DENIED_TOPIC_RETRY_S, so that it does not block events."""
        for topic, payload in messages:
            group = topic if topic.startswith(f"{self._base_topic}/") else "discovery"
            if time.monotonic() - self._denied_at_s.get(group, -math.inf) > DENIED_TOPIC_RETRY_S:
                try:
                    next(connection.publish([(topic, payload)], retain=True))
                except PublishDeniedError:
                    self._denied_at_s[group] = time.monotonic()
                    raise

    def _build_event_message(self, event: Event) -> Message:
        topic = f"{self._base_topic}/events/{event['sensor']}/{event['kind']}"
        return topic, msgspec.json.encode(event)

    def _build_status_message(self, status: bytes) -> Message:
        return f"{self._base_topic}/status", status
