"""End-to-end tests of `edge-run`."""

import os
import pty
import select
import signal
import subprocess
import tty
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from support import BackgroundCommand, build_command, parse_events, run_cli, wait_until
from vedette_edge.pipeline import Pipeline
from vedette_hw.files import TableWriter, read_recording
from vedette_hw.signal import join_chunks
from vedette_hw.util.plugins import list_plugins, load_plugin


def simulate_signal(app, seconds):
    chunks = []
    for chunk in load_plugin("simulator", app).chunks(0):
        chunks.append(chunk)
        if sum(map(len, chunks)) >= seconds * chunk.spec.rate_hz:
            return join_chunks(chunks)
    raise AssertionError("a simulator is endless")


def save_csv(path, chunk):
    writer = TableWriter(path, chunk.spec)
    writer.write(chunk)
    writer.close()
    return path


def start_simulator(source, link, *options):
    sim = BackgroundCommand("edge-sim", source, "--link", link, *options)
    sim.wait_until(link.exists)
    return sim


def list_state_files(pattern="*"):
    return [path for path in Path(os.environ["XDG_DATA_HOME"]).rglob(pattern) if path.is_file()]


@pytest.mark.parametrize("app", list_plugins("simulator"))
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_demo_emits_events_until_signal_and_stores_nothing(app, signal_number):
    with BackgroundCommand("edge-run", "--demo", app) as box:
        box.wait_until(box.get_events)
        box.stop(signal_number)
        for event in box.get_events():
            assert event["model"].startswith(f"{app}@")
            assert {"id", "kind", "time", "box", "sensor"} <= event.keys()
    assert not list_state_files()


def test_model_runs_when_header_arrives_after_first_rows():
    board, port = pty.openpty()
    tty.setraw(port)
    recording = simulate_signal("gas", 60)
    rows = [",".join(map(str, row)) + "\n" for row in recording.samples]
    flags = ("--protocol", "lines", "--baud", 115200, "--rate", 1, "--model", "gas")
    with BackgroundCommand("edge-run", "--device", os.ttyname(port), *flags) as box:
        box.wait_until(lambda: "Ready" in box.log)
        os.write(
            board, "".join([*rows[:9], ",".join(recording.spec.channels), "\n", *rows[9:]]).encode()
        )
        box.wait_until(lambda: box.get_events("reading") or box.process.poll() is not None)
        box.stop()
    assert box.get_events()[0]["kind"] == "reading"
    os.close(board)
    os.close(port)


def test_unplugged_port_gives_one_gap_and_run_continues(tmp_path):
    link, options = tmp_path / "port", ("--protocol", "lines", "--speed", 50)
    with (
        start_simulator("gas", link, *options) as first,
        BackgroundCommand("edge-run", "--device", link, "--model", "gas") as box,
    ):
        box.wait_until(lambda: box.get_events("reading"))
        first.stop()
        box.wait_until(lambda: box.get_events("fault"))
        before = len(box.get_events("reading"))
        with start_simulator("gas", link, *options):
            box.wait_until(lambda: len(box.get_events("reading")) > before + 5)
            box.stop()
        (gap,) = box.get_events("gap")
        assert gap["duration_s"] > 0
        times = [event["time"] for event in box.get_events("reading")]
        assert times == sorted(times)
        assert times[before - 1] <= gap["time"] < gap["end"] <= times[before]


def test_detected_protocol_selects_application(tmp_path):
    link = tmp_path / "port"
    with (
        start_simulator("infrasound", link, "--protocol", "infra20", "--speed", 50),
        BackgroundCommand("edge-run", "--device", link) as box,
    ):
        assert box.wait_until(lambda: box.get_events("detection"))[0]["peak_pa"] > 0


def test_unknown_stream_is_recorded_and_installed_model_runs_after_restart(tmp_path):
    link = tmp_path / "port"
    with start_simulator("gas", link, "--protocol", "lines", "--speed", 50):
        with BackgroundCommand("edge-run", "--device", link) as box:
            box.wait_until(
                lambda: sum(len(path.read_bytes()) for path in list_state_files("*.csv")) > 5000
            )
            box.stop()
            (recording,) = list_state_files("*.csv")
            assert f"recorded to {recording}" in box.log
            assert "edge-train APP" in box.log
        recorded = join_chunks(read_recording(recording))
        sent = simulate_signal("gas", 2000)[: len(recorded)]
        assert recorded.spec.channels == sent.spec.channels
        np.testing.assert_allclose(recorded.samples, sent.samples, rtol=1e-4)

        for options in (["--model", "gas"], []):
            with BackgroundCommand("edge-run", "--device", link, *options) as box:
                box.wait_until(lambda: box.get_events("reading"))
                box.stop()
                assert [gap["reason"] for gap in box.get_events("gap")] == [
                    "the box was not running"
                ]


def test_gap_after_kill_starts_at_last_reading(tmp_path):
    link = tmp_path / "port"
    with start_simulator("gas", link, "--protocol", "lines", "--speed", 50):
        with BackgroundCommand("edge-run", "--device", link, "--model", "gas") as killed:
            killed.wait_until(lambda: killed.get_events("reading"))
        with BackgroundCommand("edge-run", "--device", link) as box:
            (gap,) = box.wait_until(lambda: box.get_events("gap"))
            box.stop()
    last = killed.get_events("reading")[-1]
    assert gap["time"] >= min(last["time"], gap["end"])


def test_mismatched_model_is_rejected_and_not_installed(tmp_path):
    link = tmp_path / "port"
    with start_simulator("infrasound", link, "--protocol", "infra20", "--speed", 50):
        assert "gas@" in run_cli("edge-run", "--device", link, "--model", "gas", status=2).stderr
    assert not list_state_files("*.bundle")


def test_shutdown_closes_open_event(tmp_path):
    quiet = np.random.default_rng(0).normal(0, 20, 30_000)
    counts = np.concatenate([quiet, quiet[:3000] * 50])
    capture, link = tmp_path / "loud.csv", tmp_path / "port"
    np.savetxt(capture, counts, "%d")
    play = ("--protocol", "infra20", "--rate", 100)
    with (
        start_simulator(capture, link, *play, "--speed", 1000) as sim,
        BackgroundCommand("edge-run", "--device", link, *play) as box,
    ):
        assert sim.wait() == 0
        box.stop()
        assert [round(event["offset_s"], -1) for event in box.get_events("detection")] == [300]


def test_two_sensors_run_from_one_config(tmp_path):
    config = tmp_path / "box.toml"
    config.write_text(
        f'box = "hill"\n[[sensors]]\nname = "nose"\ndevice = "{tmp_path}/a"\nmodel = "gas"\n'
        f'[[sensors]]\nname = "ear"\ndevice = "{tmp_path}/b"\nprotocol = "infra20"\n'
    )
    with (
        start_simulator("gas", tmp_path / "a", "--protocol", "lines", "--speed", 50),
        start_simulator("infrasound", tmp_path / "b", "--protocol", "infra20", "--speed", 50),
        BackgroundCommand("edge-run", "--config", config) as box,
    ):
        expected = {("hill", "nose", "reading"), ("hill", "ear", "detection")}
        box.wait_until(
            lambda: expected <= {(e["box"], e["sensor"], e["kind"]) for e in box.get_events()}
        )


def test_service_waits_for_device_absent_at_boot(tmp_path):
    link, environment = tmp_path / "port", {**os.environ, "NOTIFY_SOCKET": str(tmp_path / "none")}
    with BackgroundCommand("edge-run", "--device", link, "--model", "gas", env=environment) as box:
        assert box.wait_until(lambda: box.get_events("fault"))[0]["what"] == "unplugged"
        with start_simulator("gas", link, "--protocol", "lines", "--speed", 50):
            box.wait_until(lambda: box.get_events("reading"))


def test_terminal_shows_live_view():
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    command = build_command("edge-run", "--demo")
    box = subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment)
    output = bytearray()

    def is_view_complete():
        while select.select([screen], [], [], 0)[0]:
            output.extend(os.read(screen, 65536))
        words = [b"lines", b"Hz", b"infrasound@", b"latest", b"detection"]
        return all(word in output for word in words)

    try:
        wait_until(is_view_complete, explain=lambda: bytes(output[-2000:]))
    finally:
        box.kill()
        box.wait()
        os.close(screen)
        os.close(terminal)
    assert b'"kind"' not in output


def test_python_api_and_command_give_equal_events(tmp_path):
    signal = simulate_signal("gas", 400)
    path = save_csv(tmp_path / "nose.csv", signal)
    from_command = parse_events(run_cli("edge-run", "--input", path, "--model", "gas").stdout)
    pipeline = Pipeline.open("gas", signal.spec.rate_hz, start_s=signal.times_s[0])
    from_python = pipeline.push(signal.samples[:77]) + pipeline.push(signal.samples[77:])
    assert from_command
    for actual, command_event in zip(from_python + pipeline.finish(), from_command, strict=True):
        assert command_event == {**actual, "id": command_event["id"], "input": str(path)}
        datetime.strptime(command_event["time"], "%Y-%m-%dT%H:%M:%S.%f%z")
    assert not list_state_files()


def test_unusable_recording_does_not_stop_other_files(tmp_path):
    good = save_csv(tmp_path / "nose.csv", simulate_signal("gas", 400))
    result = run_cli("edge-run", "--input", tmp_path / "none.csv", good, "--model", "gas", status=2)
    assert "none.csv" in result.stderr
    assert parse_events(result.stdout, "reading")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give one source"),
        (["--demo", "--input", "x"], "not allowed with"),
        (["--demo", "--rate", "0"], "above zero"),
        (["--demo", "--model", "none.bundle"], "none.bundle"),
        (["--demo", "--model", __file__], "no bundle"),
        (["--config", "none.toml"], "none.toml"),
        (["--device", "/dev/ttyNONE"], "/dev/ttyNONE"),
    ],
)
def test_usage_error_prints_one_line_and_exits_with_2(arguments, cause):
    result = run_cli("edge-run", *arguments, status=2)
    assert cause in result.stderr.splitlines()[-1]
    assert not result.stdout
