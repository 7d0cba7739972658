import json
import os
import shutil
import sys
import time
from types import SimpleNamespace

import pytest

from broker import HOST, find_free_port
from outputs_support import open_bare_box, publish_events
from support import BackgroundCommand, run_cli
from vedette_edge.config import BoxConfig, SensorConfig
from vedette_edge.config.sinks import MqttSettings
from vedette_edge.deploy.diagnostics import Diagnostics
from vedette_edge.events import format_iso_time
from vedette_edge.health import BoxHealth, SensorHealth, Status, encode_status_file
from vedette_edge.store.datadir import DataDir


def create_diagnostics(directory, health=None, sensor=None, **settings):
    config = BoxConfig(sensors=(SensorConfig(**sensor or {}),), **settings)
    data = DataDir(directory / "data")
    if health is None:
        return Diagnostics(config, data, ["sensor"])
    with data.lock_exclusively():
        data.status.write_bytes(encode_status_file(health))
        return Diagnostics(config, data, ["sensor"])


def list_verdicts(checks):
    checks = list(checks)
    assert all(check.remedy for check in checks if check.verdict != "ok")
    return [check.verdict for check in checks]


def test_doctor_does_not_disturb_running_box_and_dump_has_no_secret(tmp_path):
    config, dump = tmp_path / "box.toml", tmp_path / "dump.json"
    config.write_text(f"""
        demo = "gas"
        data_dir = "data"
        web = {{enabled = false}}
        alarm_command = ["true", "hunter1"]
        mqtt = {{host = "{HOST}", port = {find_free_port()}, username = "u", password = "hunter2"}}
        [[webhooks]]
        url = "http://u:hunter3@{HOST}:{find_free_port()}/hunter4"
        headers = {{A = "hunter5"}}
    """)
    status = tmp_path / "data/status.json"
    with BackgroundCommand(
        "edge-run", "--config", config, env={**os.environ, "no_proxy": HOST}
    ) as box:
        box.wait_until(lambda: box.get_events("reading") and '"mqtt: ' in status.read_text())
        result = run_cli(
            "edge-ctl", "doctor", "--config", config, "--json", "--dump", dump, status=1
        )
        box.stop()
        output = result.stdout + box.log + "".join(box.lines)
    checks = json.loads(result.stdout)["checks"]
    assert {check["name"] for check in checks if check["verdict"] == "failed"} == {
        "health",
        "outputs",
    }
    assert checks[-1]["detail"].startswith("gas@")
    assert not box.get_events("gap")
    assert "mqtt: " in str(json.loads(dump.read_text())["events"])
    assert "hunter" not in dump.read_text() + output


def test_ports_are_checked_without_being_opened(tmp_path):
    controller, device = os.openpty()
    devices = (os.ttyname(device), str(tmp_path / "absent"), __file__, str(tmp_path))
    checks = list(create_diagnostics(tmp_path, sensor={"device": devices}).check_ports())[:4]
    os.close(controller)
    os.close(device)
    assert list_verdicts(checks) == ["warning", "failed", "failed", "ok"]
    assert f"pid {os.getpid()}" in checks[0].detail
    stalled = BoxHealth(time="", sensors={"ear": SensorHealth(state="stalled")})
    assert list_verdicts(create_diagnostics(tmp_path, stalled).check_ports()) == ["failed"]


@pytest.mark.parametrize("prefix", ["ze08:", "lines@9600:"])
def test_protocol_prefix_is_not_part_of_port_path(tmp_path, prefix):
    controller, device = os.openpty()
    port = os.ttyname(device)
    os.close(device)
    check = next(create_diagnostics(tmp_path, sensor={"device": (prefix + port,)}).check_ports())
    os.close(controller)
    assert (check.verdict, check.detail) == ("ok", f"{port} exists and may be opened")


def test_error_in_check_is_reported_under_check_name(tmp_path, monkeypatch):
    def fail_disk_usage(_path):
        raise OSError("no disk")

    monkeypatch.setattr(shutil, "disk_usage", fail_disk_usage)
    check = next(c for c in create_diagnostics(tmp_path).run_checks() if c.verdict == "failed")
    assert (check.name, check.detail) == ("disk", "no disk")


def test_missing_files_and_programs_are_named(tmp_path):
    assert list_verdicts(
        create_diagnostics(tmp_path, alarm_command=("true",)).check_permissions()
    ) == ["ok"]
    mqtt = MqttSettings(host="h", ca_file=str(tmp_path / "ca.pem"))
    checks = list(
        create_diagnostics(tmp_path, mqtt=mqtt, alarm_command=("absent",)).check_permissions()
    )
    assert list_verdicts(checks) == ["failed", "failed"]
    assert "ca.pem" in checks[0].detail
    assert not (tmp_path / "data").exists()


def test_clock_check(tmp_path, monkeypatch):
    for synced, verdict in ((True, "ok"), (False, "warning"), (None, "warning")):
        monkeypatch.setattr("vedette_edge.host.is_clock_synced", lambda synced=synced: synced)
        assert list_verdicts(create_diagnostics(tmp_path).check_clock()) == [verdict]
    assert list_verdicts(
        create_diagnostics(tmp_path, BoxHealth(time="2999-01-01T00:00:00.000Z")).check_clock()
    ) == ["failed"]


@pytest.mark.parametrize(("free", "verdict"), [(1e6, "failed"), (1e9, "warning"), (1e10, "ok")])
def test_disk_check(tmp_path, monkeypatch, free, verdict):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    assert list_verdicts(create_diagnostics(tmp_path).check_disk()) == [verdict]


def test_corrupt_store_is_reported_and_left_unchanged(tmp_path):
    with open_bare_box(tmp_path) as box:
        publish_events(box, 100)
    assert list_verdicts(create_diagnostics(tmp_path).check_store()) == ["ok"]
    corrupt_content = box.data.events.read_bytes()[:4096] + b"\xff" * 40_000
    box.data.events.write_bytes(corrupt_content)
    (tmp_path / "bad.bundle").write_text("no zip")
    (tmp_path / "box.toml").write_text('data_dir = "data"\nmodel = "bad.bundle"')
    result = run_cli("edge-ctl", "doctor", "--config", tmp_path / "box.toml", status=1)
    assert "failed: store, rules, model" in result.stderr
    assert "bad.bundle is refused" in result.stdout
    assert box.data.events.read_bytes() == corrupt_content


def test_model_that_crashes_process_is_reported(tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text("#!/bin/sh\nulimit -c 0\nkill -ILL $$")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    (check,) = create_diagnostics(tmp_path, sensor={"model": "gas"}).check_model()
    assert (check.verdict, check.detail) == (
        "failed",
        "gas crashed: A child process ended with SIGILL.",
    )


@pytest.mark.parametrize(
    ("status", "age_s", "expected_verdict", "expected_status"),
    [
        (Status.OK, 0, "ok", "ok"),
        (Status.DEGRADED, 0, "failed", "degraded"),
        (Status.DOWN, 0, "failed", "down"),
        (Status.OK, 600, "failed", "down"),
    ],
)
def test_health_check_follows_status(tmp_path, status, age_s, expected_verdict, expected_status):
    iso_time = format_iso_time(time.time() - age_s)
    health = BoxHealth(time=iso_time, status=status, since=iso_time)
    (check,) = create_diagnostics(tmp_path, health).check_health()
    assert check.verdict == expected_verdict
    assert check.detail.startswith(f"{expected_status} since")


def test_health_check_fails_for_stopped_box_but_not_before_first_run(tmp_path):
    assert list_verdicts(create_diagnostics(tmp_path).check_health()) == ["warning"]
    create_diagnostics(tmp_path, BoxHealth(time=format_iso_time(time.time()), status=Status.OK))
    assert list_verdicts(create_diagnostics(tmp_path).check_health()) == ["failed"]


@pytest.mark.slow
@pytest.mark.parametrize(("target", "exit_status"), [("co", 1), ("formaldehyde_ppb", 0)])
def test_doctor_fails_for_rule_that_can_never_match(tmp_path, target, exit_status):
    controller, device = os.openpty()
    config = tmp_path / "box.toml"
    config.write_text(f"""
        data_dir = "data"
        device = "{os.ttyname(device)}"
        protocol = "ze08"
        gas.limits.{target}.levels.high = 80
    """)
    result = run_cli("edge-ctl", "doctor", "--config", config, "--json", status=exit_status)
    os.close(controller)
    os.close(device)
    (check,) = (check for check in json.loads(result.stdout)["checks"] if check["name"] == "rules")
    assert check["verdict"] == ("failed" if exit_status else "ok")
