"""Up to 200 boxes with the real update client, a real web server and a real broker."""

import json
import os
import time
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client
from paho.mqtt.publish import multiple, single

from broker import Broker
from releases import BoxFixture, Publisher, make_bundle, patch_validation_to_fork, serve_directory
from support import BackgroundCommand, run_cli, wait_until
from vedette_converters.fleet.monitor import FleetMonitor, parse_health
from vedette_edge.config.sinks import MqttSettings
from vedette_edge.events import format_iso_time
from vedette_edge.models import lifecycle
from vedette_edge.models.lifecycle import UpdateError
from vedette_edge.models.reporting import get_slot_health
from vedette_edge.updates.channel import compute_rollout_rank

NAMES = [f"box-{number:03}" for number in range(200)]
SMALL_FLEET_SIZE = 70
FIRST_STEP = {name for name in NAMES[:SMALL_FLEET_SIZE] if compute_rollout_rank(name) < 5}


@pytest.fixture
def fleet(request, tmp_path, monkeypatch):
    names = NAMES[: getattr(request, "param", SMALL_FLEET_SIZE)]
    monkeypatch.setattr(os, "fsync", lambda _descriptor: None)  # a third of the time of a poll
    patch_validation_to_fork(monkeypatch)
    publisher = Publisher(tmp_path)
    publisher.publish(make_bundle(2), percent=0)
    with serve_directory(publisher.directory) as server, Broker(tmp_path) as broker:
        client = Client(CallbackAPIVersion.VERSION2)
        client.connect(broker.host, broker.port, keepalive=900)
        boxes = [BoxFixture(tmp_path, server.url, publisher.root, name) for name in names]
        address = ("--broker", f"{broker.host}:{broker.port}")
        read_channels = publisher.repository.read_channels

        def publish_health(box, status="online"):
            slot = msgspec.to_builtins(get_slot_health(box.slot.read_state(), "default"))
            updates = {"sensor": slot | {"polls": True}}
            health = {"time": format_iso_time(time.time()), "updates": updates}
            client.publish(f"vedette/{box.name}/health", json.dumps(health), retain=True)
            client.publish(f"vedette/{box.name}/status", status, retain=True)

        def roll_out(end_probation, *flags):
            """Every box polls after each change. Return the status, log and boxes of each step."""
            arguments = (publisher.directory, "--keys", publisher.keys, *address, *flags)
            channels, steps = read_channels(), []
            with BackgroundCommand(
                "edge-fleet", "promote", *arguments, "--auto", "--soak", 0
            ) as command:
                while True:
                    command.wait_until(
                        lambda previous=channels: (
                            command.process.poll() is not None or read_channels() != previous
                        )
                    )
                    if channels == (channels := read_channels()):
                        return command.wait(), command.log, steps
                    steps.append([box for box in boxes if try_update(box)])
                    for box in steps[-1]:
                        publish_health(box)
                    if channels["default"].release and not channels["default"].halted:
                        assert read_channels() == channels  # because all are on probation
                    for box in steps[-1]:
                        publish_health(box, end_probation(box.slot))

        def list_boxes():
            return json.loads(run_cli("edge-fleet", "status", *address).stdout)["boxes"]

        client.publish("vedette/other/health", "[not a box", retain=True)
        for box in boxes:
            publish_health(box)
        yield SimpleNamespace(roll_out=roll_out, list_boxes=list_boxes, publisher=publisher)
        client.disconnect()


def try_update(box):
    try:
        return box.update(is_manual=False).startswith("Installed")
    except UpdateError:
        assert box.slot.read_state().failures
        return False


def confirm_model(slot):
    slot.apply(lifecycle.confirm_model, slot.read_state().active.digest)
    return "online"


@pytest.mark.parametrize("fleet", [len(NAMES)], indirect=True)
def test_good_release_reaches_every_box_in_steps(fleet):
    status, log, steps = fleet.roll_out(confirm_model)
    assert status == 0, log
    assert [len(step) for step in steps] == pytest.approx([10, 40, 150], abs=12)
    assert [(row["box"], row["model"], row["state"]) for row in fleet.list_boxes()] == [
        (name, "m@2", "ok") for name in NAMES
    ]


def test_release_that_boxes_roll_back_halts_in_the_first_step(fleet):
    def reject_model(slot):
        slot.apply(lifecycle.reject_model, slot.read_state().active.digest, "It raised an error.")
        return "online"

    status, log, steps = fleet.roll_out(reject_model)
    assert status == 1
    assert "m@2 is halted" in log
    assert "It raised an error" in log
    assert {box.name for step in steps for box in step} == FIRST_STEP != set()
    assert {row["box"] for row in fleet.list_boxes() if row["failed"]} == FIRST_STEP


def test_release_that_silences_boxes_is_reverted(fleet):
    status, log, steps = fleet.roll_out(lambda _: "offline", "--revert", "--silent", "1s")
    assert status == 1
    assert "m@2 is reverted" in log
    assert {box.name for step in steps for box in step} == FIRST_STEP != set()
    assert {row["box"] for row in fleet.list_boxes() if row["state"] == "silent"} == FIRST_STEP
    assert fleet.publisher.repository.read_channels()["default"].release is None


def test_health_of_another_version_is_decoded():
    health = parse_health(
        b'{"time": "2027-01-01T00:00:00.000Z", "disk": [1], "version": 2, "new": 1,'
        b' "sensors": {"s": {"model": "m@1", "state": {"code": 3}}},'
        b' "updates": {"s": {"channel": "beta", "trouble": "No space.", "new": 1}}}'
    )
    assert health.sensors["s"].model == "m@1"
    assert (health.updates["s"].channel, health.updates["s"].error) == ("beta", "No space.")


def test_monitor_reconnects_after_a_broker_restart(tmp_path):
    health = {
        "time": format_iso_time(time.time() - 3600),
        "updates": {"sensor": {"channel": "default"}},
    }
    with Broker(tmp_path) as broker:
        address = {"hostname": broker.host, "port": broker.port}
        single("vedette/old/health", json.dumps(health), 1, retain=True, **address)
        with closing(FleetMonitor(MqttSettings(host=broker.host, port=broker.port))) as monitor:
            assert [(device.box, device.is_silent) for device in monitor.list_devices()] == [
                ("old", True)
            ]
            broker.stop()
            broker.start()
            health["time"] = format_iso_time(time.time())
            single("vedette/new/health", json.dumps(health), 1, retain=True, **address)
            wait_until(lambda: monitor.poll_broker(0.1) or len(monitor.list_devices()) == 2)
            assert [device.is_online for device in monitor.list_devices()] == [True, False]


@pytest.mark.parametrize(
    ("outlier_state", "tolerated", "error"),
    [
        ("on probation", 0, "halted: 1 of 4 boxes have not confirmed it in time (d)"),
        ("on probation", 25, None),
        ("failed", 24, "halted: 1 of 4 boxes failed"),
        ("failed", 25, None),
    ],
)
def test_step_times_out_unless_the_outlier_is_tolerated(tmp_path, outlier_state, tolerated, error):
    publisher = Publisher(tmp_path)
    digest = publisher.publish(make_bundle(2), percent=0).stem
    healthy = {"channel": "default", "polls": True, "digest": digest, "on_probation": False}
    failure = {"failed": {digest: "It broke."}, "digest": None}
    outlier = healthy | (failure if outlier_state == "failed" else {"on_probation": True})
    with Broker(tmp_path) as broker:
        for box, slot in zip("abcd", (healthy, healthy, healthy, outlier), strict=True):
            health = json.dumps({"time": format_iso_time(time.time()), "updates": {"sensor": slot}})
            messages = [(f"vedette/{box}/health", health), (f"vedette/{box}/status", "online")]
            multiple([(*message, 1, True) for message in messages], broker.host, broker.port)
        plan = ("--auto", "--steps", 100, "--soak", 0, "--timeout", "0.1s", "--tolerate", tolerated)
        repository = (publisher.directory, "--keys", publisher.keys)
        address = ("--broker", f"{broker.host}:{broker.port}")
        result = run_cli(
            "edge-fleet", "promote", *repository, *address, *plan, status=int(bool(error))
        )
    assert (error or "3 of 4 boxes run it well") in result.stderr
    channel = publisher.repository.read_channels()["default"]
    assert (channel.halted, channel.percent) == ((True, 0) if error else (False, 100))


def create_down_fields(duration_s, what):
    since = format_iso_time(time.time() - duration_s)
    fault = {"sensor": "sensor", "what": what, "reason": "W1C is dead.", "since": since}
    return {"status": "down", "reason": "W1C is dead.", "since": since, "active_faults": [fault]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("down_s", "what", "expected_error"),
    [
        (1, "not_monitoring", "1 of 3 boxes failed or went silent (c: It stopped monitoring. W1C"),
        (90, "unplugged", "c: It stopped monitoring"),
        (1, "unplugged", "1 of 3 boxes have not confirmed it in time (c)"),
    ],
)
def test_box_that_is_down_halts_the_rollout(tmp_path, down_s, what, expected_error):
    publisher = Publisher(tmp_path)
    digest = publisher.publish(make_bundle(2), percent=0).stem
    updates = {"sensor": {"channel": "default", "polls": True, "digest": digest}}
    statuses = {"a": {}, "b": {"status": "degraded"}, "c": create_down_fields(down_s, what)}
    with Broker(tmp_path) as broker:
        for box, fields in statuses.items():  # `a` runs release 0.1.0, which sends no status
            health = json.dumps({"time": format_iso_time(time.time()), "updates": updates} | fields)
            single(f"vedette/{box}/health", health, 1, True, broker.host, broker.port)
        address = ("--broker", f"{broker.host}:{broker.port}")
        plan = ("--auto", "--steps", 100, "--soak", 0, "--timeout", "0.1s")
        repository = (publisher.directory, "--keys", publisher.keys)
        result = run_cli("edge-fleet", "promote", *repository, *address, *plan, status=1)
        rows = json.loads(run_cli("edge-fleet", "status", *address).stdout)["boxes"]
    assert expected_error in result.stderr
    assert [(row["state"], row["status"], row["reason"]) for row in rows] == [
        ("ok", None, None),
        ("degraded", "degraded", None),
        ("down", "down", "W1C is dead."),
    ]
