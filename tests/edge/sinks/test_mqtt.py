import json
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jinja2
import pytest

from broker import HOST, Broker, find_free_port
from outputs_support import (
    create_certificate,
    get_event_ids,
    get_fault_reasons,
    open_bare_box,
    publish_events,
)
from support import BackgroundCommand, find_program, wait_until
from vedette_edge.config.sinks import MqttSettings
from vedette_edge.events import EventFactory
from vedette_edge.health import BoxHealth, RuleHealth, SensorHealth
from vedette_edge.models.selection import ModelSelector
from vedette_edge.rules import RuleState
from vedette_edge.sinks import mqtt, mqtt_connection, outbox
from vedette_edge.sinks.home_assistant import Discovery
from vedette_edge.station.sensor import Sensor

STATUS, HEALTH = "vedette/ridge/status", "vedette/ridge/health"


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


def open_mqtt_box(directory, port, **settings):
    return open_bare_box(directory, mqtt=MqttSettings(host=HOST, port=port, **settings))


def add_sensor(box):
    health = {"state": "running", "model": "m@1", "device": "socket://me:hunter2@host:1"}
    sensor = Sensor(EventFactory("ridge", "ear"), ModelSelector(None, None), {}, None)
    sensor.get_health = lambda: SensorHealth(**health)
    box.sensors.append(sensor)
    return health


def test_events_arrive_in_order_across_outage_and_restart(broker, tmp_path):
    with broker.subscribe() as received:
        with open_mqtt_box(tmp_path, broker.port) as box, mqtt.run_mqtt_sink(box):
            sent = publish_events(box, 3)
            wait_until(lambda: get_event_ids(received.get_events()) == sent)
            broker.stop()
            sent += publish_events(box, 1200)
            wait_until(lambda: get_fault_reasons(box))
            assert box.get_health().sinks["mqtt"].error == get_fault_reasons(box)[0]
            assert box.get_health().sinks["mqtt"].pending == 1201
        assert len(get_fault_reasons(box)) == 1
        with open_mqtt_box(tmp_path, broker.port) as box, mqtt.run_mqtt_sink(box):
            sent += publish_events(box, 3)
            wait_until(lambda: get_fault_reasons(box))
            broker.start()
            wait_until(lambda: get_event_ids(received.get_events("detection")) == sent)
            wait_until(lambda: box.get_health().sinks["mqtt"].pending == 0)
            assert box.get_health().sinks["mqtt"].error is None
    assert received.messages[-1].qos == 1


def test_shutdown_flushes_and_restart_sends_no_duplicates(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "FLUSH_TIMEOUT_S", 60)
    sent = []
    with broker.subscribe() as received:
        for _ in range(2):
            with open_mqtt_box(tmp_path, broker.port) as box, mqtt.run_mqtt_sink(box):
                sent += publish_events(box, 50)
        wait_until(
            lambda: (
                len(received.get_events()) >= 100
                and received.get_last_payload(STATUS) == b"offline"
            )
        )
    assert [event["id"] for event in received.get_events()] == sent


def test_evicted_events_are_counted(broker, tmp_path):
    with broker.subscribe() as received, open_mqtt_box(tmp_path, broker.port) as box:
        box.store.get_cursor("mqtt")
        retained = publish_events(box, 2)
        publish_events(box, 7, "reading")
        retained += publish_events(box, 2)
        assert box.store.evict_events(100) == 7
        with mqtt.run_mqtt_sink(box):
            assert "7 events" in wait_until(lambda: received.get_events("fault"))[0]["reason"]
            assert box.get_health().sinks["mqtt"].dropped == 7
    assert get_event_ids(received.get_events("detection")) == retained


def test_health_is_retained_and_republished_on_model_change(broker, tmp_path):
    with open_mqtt_box(tmp_path, broker.port) as box:
        sensor = add_sensor(box)
        with mqtt.run_mqtt_sink(box), broker.subscribe() as received:
            wait_until(lambda: received.get_last_payload(STATUS) == b"online")
            sensor["model"] = "m@2"
            wait_until(lambda: b"m@2" in received.get_last_payload(HEALTH))
    with broker.subscribe() as received_later:
        health = wait_until(lambda: received_later.get_last_payload(HEALTH))
    assert json.loads(health)["sensors"]["ear"]["model"] == "m@2"
    assert b"hunter2" not in health


def test_killed_box_publishes_will_and_delivers_backlog_after_restart(broker, tmp_path):
    config = tmp_path / "box.toml"
    config.write_text(f'box = "ridge"\ndata_dir = "data"\n[web]\nenabled = false\n{broker.toml}')
    with broker.subscribe() as received:
        with BackgroundCommand("edge-run", "--demo", "gas", "--config", config) as run:
            run.wait_until(lambda: received.get_events("reading") and run.get_events("reading"))
            assert received.get_last_payload(STATUS) == b"online"
        wait_until(lambda: received.get_last_payload(STATUS) == b"offline")
        with open_mqtt_box(tmp_path, broker.port) as box, mqtt.run_mqtt_sink(box):
            wait_until(
                lambda: (
                    set(get_event_ids(run.get_events()))
                    <= set(get_event_ids(received.get_events()))
                )
            )


def test_tls_with_client_certificate_and_password_file(tmp_path, caplog):
    (server, server_key), (client, client_key) = (
        create_certificate(tmp_path, "s"),
        create_certificate(tmp_path, "c"),
    )
    users, password = tmp_path / "users", tmp_path / "password"
    subprocess.run(
        [find_program("mosquitto_passwd"), "-c", "-b", users, "me", "hunter2"], check=True
    )
    password.write_text("hunter1\n")
    rules = [f"certfile {server}", f"keyfile {server_key}", f"cafile {client}"]
    rules += ["require_certificate true", f"password_file {users}"]
    login = {"username": "me", "password_file": str(password)}
    files = {"ca_file": server, "cert_file": client, "key_file": client_key}
    with (
        Broker(tmp_path, rules) as broker,
        broker.subscribe() as received,
        open_mqtt_box(tmp_path, broker.restricted_port, **login, **files) as box,
        mqtt.run_mqtt_sink(box),
    ):
        sent = publish_events(box, 300)
        assert "username and password" in wait_until(lambda: get_fault_reasons(box))[0]
        password.write_bytes(b"\xef\xbb\xbfhunter2\r\n")
        wait_until(lambda: get_event_ids(received.get_events("detection")) == sent)
    assert "hunter" not in caplog.text + str([message.payload for message in received.messages])


@pytest.mark.parametrize(
    ("valid_from_days", "is_synced", "is_trusted", "expected_cause"),
    [
        (400, True, True, "set the clock"),
        (-400, False, True, "set the clock"),
        (-400, True, True, "has expired"),
        (-1, False, False, "not trusted"),
    ],
)
def test_tls_failure_reports_cause(
    tmp_path, monkeypatch, valid_from_days, is_synced, is_trusted, expected_cause
):
    monkeypatch.setattr("vedette_edge.host.is_clock_synced", lambda: is_synced)
    cert, key = create_certificate(tmp_path, "s", valid_from_days)
    with (
        Broker(tmp_path, [f"certfile {cert}", f"keyfile {key}", "allow_anonymous true"]) as broker,
        open_mqtt_box(
            tmp_path, broker.restricted_port, tls=True, ca_file=cert if is_trusted else None
        ) as box,
        mqtt.run_mqtt_sink(box),
    ):
        assert expected_cause in wait_until(lambda: get_fault_reasons(box))[0]


def test_backlog_is_retained_while_broker_denies_all_events(tmp_path):
    (tmp_path / "acl").write_text("topic write vedette/+/status\ntopic write vedette/+/health\n")
    with Broker(tmp_path, ["allow_anonymous true", f"acl_file {tmp_path}/acl"]) as broker:
        with open_mqtt_box(tmp_path, broker.restricted_port) as box, mqtt.run_mqtt_sink(box):
            sent = publish_events(box, 3)
            assert (
                "denies vedette/ridge/events/ear/detection"
                in wait_until(lambda: get_fault_reasons(box))[0]
            )
        with (
            broker.subscribe() as received,
            open_mqtt_box(tmp_path, broker.port) as box,
            mqtt.run_mqtt_sink(box),
        ):
            wait_until(lambda: get_event_ids(received.get_events("detection")) == sent)


def test_denied_health_and_discovery_do_not_block_events(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "INITIAL_RETRY_DELAY_S", 0.01)
    (tmp_path / "acl").write_text("topic write vedette/+/events/#\n")
    with (
        Broker(tmp_path, ["allow_anonymous true", f"acl_file {tmp_path}/acl"]) as broker,
        broker.subscribe() as received,
        open_mqtt_box(tmp_path, broker.restricted_port, home_assistant=True) as box,
        mqtt.run_mqtt_sink(box),
    ):
        sent = publish_events(box, 3)
        wait_until(lambda: get_event_ids(received.get_events("detection")) == sent)
        assert f"denies {HEALTH}" in get_fault_reasons(box)[0]


@pytest.mark.parametrize("v5_response", [b"\x20\x02\x00\x01", b""])
def test_connect_falls_back_to_mqtt_3_1_1(v5_response):
    with socket.create_server((HOST, 0)) as server, ThreadPoolExecutor() as pool:
        settings = MqttSettings(host=HOST, port=server.getsockname()[1])
        future = pool.submit(mqtt_connection.connect, settings, "box")
        server.settimeout(60)
        for level, response in ((5, v5_response), (4, b"\x20\x02\x00\x00")):
            with server.accept()[0] as connection:
                assert connection.recv(999).partition(b"MQTT")[2][0] == level
                connection.sendall(response)
        future.result().close()


def test_retries_publish_one_fault_and_leak_no_descriptors(tmp_path, monkeypatch):
    descriptor_counts, connect = [], mqtt_connection.connect

    def count_and_connect(*arguments):
        descriptor_counts.append(len(os.listdir("/proc/self/fd")))  # noqa: PTH208
        return connect(*arguments)

    monkeypatch.setattr(mqtt_connection, "connect", count_and_connect)
    monkeypatch.setattr(outbox, "INITIAL_RETRY_DELAY_S", 0)
    with (
        Broker(tmp_path, ["allow_anonymous false"]) as broker,
        open_mqtt_box(tmp_path, broker.restricted_port) as box,
        mqtt.run_mqtt_sink(box),
    ):
        wait_until(lambda: len(descriptor_counts) > 60)
    assert max(descriptor_counts[5:]) <= descriptor_counts[4] + 3
    assert len(get_fault_reasons(box)) == 1


def test_missing_password_file_is_named_in_fault(tmp_path):
    login = {"username": "me", "password_file": str(tmp_path / "absent")}
    with open_mqtt_box(tmp_path, find_free_port(), **login) as box, mqtt.run_mqtt_sink(box):
        assert "absent" in wait_until(lambda: get_fault_reasons(box))[0]


def test_home_assistant_templates_render_published_payloads(broker, tmp_path):
    special_name = "a'b }} µ/+"
    with (
        broker.subscribe() as received,
        open_mqtt_box(tmp_path, broker.port, home_assistant=True) as box,
    ):
        add_sensor(box)
        with mqtt.run_mqtt_sink(box):
            publish_events(
                box, 1, "reading", values={"co_ppm": 3.5, special_name: None}, level="low"
            )
            wait_until(lambda: received.get_events("reading"))
            publish_events(box, 1, "flood")
            publish_events(box, 1, "alarm", level="high")
            wait_until(lambda: received.get_events("alarm"))
    configs = [m for m in received.messages if m.topic.startswith("homeassistant/")]
    for message in configs:
        assert re.fullmatch(r"homeassistant/\w+/[\w-]+/[\w-]+/config", message.topic, re.ASCII)
    entities = {entity["name"]: entity for entity in (json.loads(m.payload) for m in configs)}
    topics = {message.topic for message in configs}
    assert len({entity["unique_id"] for entity in entities.values()}) == len(topics)

    def render_state(name, kind=""):
        entity = entities[name]
        payload = json.loads(received.get_last_payload(entity["state_topic"].replace("+", kind)))
        return jinja2.Template(entity["value_template"]).render(value_json=payload)

    assert render_state("ear co_ppm") == "3.5"
    assert entities["ear co_ppm"]["unit_of_measurement"] == "ppm"
    assert (render_state(f"ear {special_name}"), render_state("ear level")) == ("None", "low")
    assert (render_state("ear state"), render_state("ear model")) == ("running", "m@1")
    assert int(render_state("Free disk")) > 0
    assert render_state("ear events", "reading") == "{}"
    assert "flood" in entities["ear events"]["event_types"]
    alarm = json.loads(render_state("ear events", "alarm"))
    assert alarm["event_type"] in entities["ear events"]["event_types"]
    assert alarm["level"] == "high"


@pytest.mark.parametrize(
    ("state", "is_latched", "expected_alarm", "expected_availability"),
    [
        ("ok", False, "OFF", "online"),
        ("alarm", True, "ON", "online"),
        ("no_data", False, "None", "offline"),
        ("no_data", True, "ON", "offline"),
    ],
)
def test_home_assistant_entities_are_not_safe_without_data(
    tmp_path, state, is_latched, expected_alarm, expected_availability
):
    rule = RuleHealth(state=RuleState(state), since="", latched=is_latched)
    health = BoxHealth(time="", sensors={"ear": SensorHealth(rules={"co_ppm": rule})})
    reading = {"kind": "reading", "sensor": "ear", "values": {"co_ppm": 0}, "level": "normal"}
    with open_bare_box(tmp_path) as box:
        discovery = Discovery(box, "vedette/ridge", "homeassistant")
        messages = discovery.build_new_messages([reading]) + discovery.build_rule_messages(health)
    entities = {entity["name"]: entity for entity in (json.loads(m[1]) for m in messages)}
    document = json.loads(json.dumps(health.to_dict()))

    def render_template(template):
        return jinja2.Template(template).render(value_json=document)

    alarm = entities["ear co_ppm alarm"]
    assert render_template(alarm["value_template"]) == expected_alarm
    assert json.loads(render_template(alarm["json_attributes_template"]))["state"] == state
    for name in ("ear co_ppm", "ear level"):
        assert "availability_topic" not in entities[name]
        template = entities[name]["availability"][1]["value_template"]
        assert render_template(template) == expected_availability


def test_problem_sensor_follows_status_without_waiting_for_the_interval(
    broker, tmp_path, monkeypatch
):
    monkeypatch.setattr(mqtt, "HEALTH_INTERVAL_S", 3600)

    def read_problem():
        configs = [m.payload for m in received.messages if "/binary_sensor/" in m.topic]
        if not configs:
            return None
        entity, health = json.loads(configs[0]), json.loads(received.get_last_payload(HEALTH))
        assert entity["device_class"] == "problem"
        state, attributes = (
            jinja2.Template(entity[key]).render(value_json=health)
            for key in ("value_template", "json_attributes_template")
        )
        return state, json.loads(attributes)["reason"]

    with broker.subscribe() as received:
        with (
            open_mqtt_box(tmp_path, broker.port, home_assistant=True) as box,
            mqtt.run_mqtt_sink(box),
        ):
            wait_until(lambda: read_problem() == ("OFF", None))
            box.publish_fault("fan", "The fan has stopped.", is_lasting=True)
            wait_until(lambda: read_problem() == ("ON", "The fan has stopped."))
            box.publish_recovery("fan", "The fan runs.")
            wait_until(lambda: read_problem() == ("OFF", None))
        wait_until(lambda: read_problem() == ("ON", "The box is not running."))
