"""Draining a backlog of events to a real mosquitto. The broker's own time is not counted."""

import json
import logging
import sys
import tempfile
import time
from pathlib import Path

from paho.mqtt import publish

from harness import LIVE, Bound, Row, make_sizes, measure_calls
from vedette_edge.config.sinks import MqttSettings
from vedette_edge.sinks import mqtt, mqtt_connection

FIELDS = {"values": {"co_ppm": 3.5, "ethylene_ppm": 0.25}, "label": None, "level": None}


def measure_rows():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    logging.disable(logging.WARNING)  # publish.multiple logs its own disconnection
    from broker import Broker
    from outputs_support import open_bare_box, publish_events

    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory)) as broker:
        settings = MqttSettings(host=broker.host, port=broker.port)
        with open_bare_box(Path(directory), mqtt=settings) as box:
            for size in make_sizes(60, 1800, "events"):
                start_seq = box.store.last_seq
                publish_events(box, size.count, "reading", **FIELDS)
                box.store.sync(force=True)
                yield _measure_backlog(box, settings, start_seq, size)


def _measure_backlog(box, settings, start_seq, size):
    events = [event for _, event in box.store.get_events_after(start_seq, size.count)]
    encoded_messages = [("events", json.dumps(event).encode()) for event in events]

    def run_sink():
        box.store.advance_cursor("mqtt", start_seq)
        with mqtt.run_mqtt_sink(box):
            while (health := box.sink_health_providers["mqtt"]()).pending:
                time.sleep(0.02)
        return health.delivered

    def run_peer():
        """Publish from memory, with no store and no cursor."""
        messages = [("events", json.dumps(event), 1, False) for event in events]
        publish.multiple(messages, *settings.address)
        return len(messages)

    def publish_encoded_messages():
        connection = mqtt_connection.connect(settings, "baseline")
        list(connection.publish(encoded_messages))
        connection.close()

    sink, peer, baseline = measure_calls(
        run_sink, run_peer, publish_encoded_messages, clock=time.process_time
    )
    assert sink.answer == peer.answer
    bound = Bound("paho", min(1, baseline.seconds / sink.seconds))
    peer_name = "paho publish.multiple"
    return Row("MQTT backlog", peer_name, sink, peer, interface=LIVE, size=size, bound=bound)
