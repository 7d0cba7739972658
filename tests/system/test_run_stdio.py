"""`edge-run` with a stdout or stderr that is full, closed or stopped."""

import os
import pty
import select
import subprocess
import termios
from contextlib import contextmanager, suppress

import pytest

from support import build_command, parse_events, run_cli, wait_until
from vedette_edge.store.database.reader import EventFilter, EventReader
from vedette_hw.files import TableWriter
from vedette_hw.util.plugins import load_plugin

EXIT_TIMEOUT_S = 60


@contextmanager
def run_process(*arguments, **options):
    with subprocess.Popen(build_command("edge-run", *arguments), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def open_unwritable_output(state):
    """Yield a descriptor on which a write blocks or fails."""
    reader, writer = pty.openpty() if state == "stopped terminal" else os.pipe()
    if state == "stopped terminal":
        termios.tcflow(writer, termios.TCOOFF)  # what Ctrl-S does
    elif state == "full pipe":
        os.set_blocking(writer, False)
        with suppress(BlockingIOError):
            while True:
                os.write(writer, b"\n" * select.PIPE_BUF)
        os.set_blocking(writer, True)
    with os.fdopen(reader, "rb") as reader_file, os.fdopen(writer, "wb"):
        if state == "closed pipe":
            reader_file.close()
        yield writer


@pytest.mark.parametrize(
    ("state", "expected_cause"),
    [
        ("full pipe", "stdout has not been read for 5 s"),
        ("stopped terminal", "stdout has not been read for 5 s"),
        ("closed pipe", "stdout cannot be written (Broken pipe)"),
    ],
)
def test_live_box_keeps_monitoring_and_stops_on_sigterm(tmp_path, state, expected_cause):
    config = tmp_path / "box.toml"
    config.write_text(
        'data_dir = "data"\nalarm_command = ["sh", "-c", "echo log line && touch alarmed"]\n'
        "web = {enabled = false}\ngas = {warm_up_s = 0}"
    )
    reader = EventReader(tmp_path / "data" / "events.db")

    def get_last_event(kind):
        return reader.get_last_event(EventFilter(kinds=[kind]))

    with (
        open_unwritable_output(state) as output,
        run_process(
            "--demo", "gas", "--config", config, stdout=output, stderr=output, cwd=tmp_path
        ) as process,
    ):
        wait_until((tmp_path / "alarmed").exists)
        fault = wait_until(lambda: get_last_event("fault"))
        assert fault["what"] == "output"
        assert fault["reason"].startswith(expected_cause)
        last_time = get_last_event("reading")["time"]
        wait_until(lambda: get_last_event("reading")["time"] > last_time)
        process.terminate()
        assert process.wait(EXIT_TIMEOUT_S) == 0


@pytest.fixture(scope="module")
def replay_arguments(tmp_path_factory):
    """Replay a recording whose events exceed a pipe's capacity and the stdout backlog."""
    path = tmp_path_factory.mktemp("recording") / "nose.csv"
    chunks = load_plugin("simulator", "gas").chunks(0)
    chunk = next(chunks)
    writer, row_count = TableWriter(path, chunk.spec), 0
    while row_count < 5000:
        writer.write(chunk)
        row_count, chunk = row_count + len(chunk), next(chunks)
    writer.close()
    return "--input", path, "--model", "gas"


def test_replay_loses_no_line_to_paused_reader(replay_arguments):
    expected = parse_events(run_cli("edge-run", *replay_arguments).stdout)
    with run_process(*replay_arguments, stdout=subprocess.PIPE, text=True) as process:
        first_line = process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(5)  # longer than the flush timeout at exit
        actual = parse_events(first_line + process.stdout.read())
        assert process.wait(EXIT_TIMEOUT_S) == 0
    assert [event["time"] for event in actual] == [event["time"] for event in expected]


def test_replay_ends_quietly_when_reader_closes_pipe(replay_arguments):
    with run_process(*replay_arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(EXIT_TIMEOUT_S)) == (b"", 0)


def test_replay_stops_on_sigterm_with_unread_pipe_and_leaves_whole_lines(replay_arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with run_process(*replay_arguments, **pipes) as process:
        first_line = process.stdout.readline()
        process.terminate()
        assert process.wait(EXIT_TIMEOUT_S) == 0
        assert parse_events(first_line + process.stdout.read())
        assert "lines were not written to stdout" in process.stderr.read()


def test_replay_reports_full_disk_on_stdout(replay_arguments, tmp_path):
    with (
        os.fdopen(os.open("/dev/full", os.O_WRONLY), "wb") as full_disk,
        run_process(*replay_arguments, stdout=full_disk, stderr=subprocess.PIPE) as process,
    ):
        assert b"No space left" in process.stderr.read()
        assert process.wait(EXIT_TIMEOUT_S) == 1
