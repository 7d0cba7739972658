import json
import logging
import sys
from contextlib import contextmanager
from functools import partial

import pytest

from outputs_support import get_event_ids, get_fault_reasons, open_bare_box, publish_events
from support import parse_events, wait_until
from vedette_edge.sinks import command


@contextmanager
def run_command_box(directory, *arguments):
    with (
        open_bare_box(directory, alarm_command=tuple(map(str, arguments))) as box,
        command.run_alarm_command_sink(box),
    ):
        yield box


def get_sink_health(box):
    return box.get_health().sinks["alarm_command"]


def write_script(path, body):
    draft = path.with_suffix(".tmp")
    draft.write_text(f"#!/bin/sh\n{body}\n")
    draft.chmod(0o755)
    return draft.rename(path)


def test_alarm_is_sent_to_stdin_without_shell_and_output_is_logged(tmp_path, capfd, caplog):
    caplog.set_level(logging.INFO)
    output_path = tmp_path / "$(echo a); b"
    with run_command_box(tmp_path, "tee", "-a", output_path) as box:
        publish_events(box, 2)
        sent = publish_events(box, 2, "alarm", age_s=1e6, label="`x`")
        wait_until(lambda: get_sink_health(box).delivered == 2 and sent[1] in caplog.text)
    assert get_event_ids(parse_events(output_path.read_text())) == sent
    assert capfd.readouterr() == ("", "")


def test_stale_and_replayed_alarms_of_previous_run_are_skipped(tmp_path):
    output_path = tmp_path / "log"
    with open_bare_box(tmp_path, alarm_command=("tee", "-a", str(output_path))) as box:
        box.store.get_cursor("alarm_command")
        publish_events(box, 1, "alarm", age_s=3600)
        publish_events(box, 1, "alarm", input="old.csv")
        sent = publish_events(box, 1, "alarm")
        with command.run_alarm_command_sink(box):
            wait_until(lambda: get_sink_health(box).pending == 0)
    assert [json.loads(output_path.read_text())["id"]] == sent


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        (("false", "hunter2"), "status 1"),
        (("absent --key hunter2",), "cannot start"),
        ((sys.executable, "-c", "import time; time.sleep(600)"), "killed"),
    ],
)
def test_failing_command_publishes_one_fault(tmp_path, monkeypatch, arguments, expected_cause):
    if expected_cause == "killed":
        monkeypatch.setattr(command, "TIMEOUT_S", 0.2)
    with run_command_box(tmp_path, *arguments) as box:
        publish_events(box, 3, "alarm", age_s=2 * command.MAX_EVENT_AGE_S)
        wait_until(lambda: get_sink_health(box).dropped == 3)
    (reason,) = get_fault_reasons(box)
    assert expected_cause in reason
    assert "hunter2" not in reason


def test_recent_alarms_are_retried_until_command_can_start(tmp_path):
    with run_command_box(tmp_path, tmp_path / "siren") as box:
        sent = publish_events(box, 3, "alarm")
        wait_until(lambda: get_fault_reasons(box))
        write_script(tmp_path / "siren", f"cat >> {tmp_path}/log")
        wait_until(lambda: get_sink_health(box).delivered == 3)
    assert get_event_ids(parse_events((tmp_path / "log").read_text())) == sent


@pytest.mark.parametrize(
    ("box_directory", "arguments", "expected_directory"),
    [
        ("/", ["{path}/siren", "--seconds", "10"], "{path}/data"),
        ("/", [".{path}/siren"], "{path}/data"),
        ("/", ["sh", ".{path}/siren"], "/"),
        ("{path}", ["./siren"], "{path}"),
    ],
)
def test_working_directory_is_writable_and_relative_commands_resolve(
    tmp_path, monkeypatch, box_directory, arguments, expected_directory
):
    write_script(tmp_path / "siren", f"pwd -P > {tmp_path}/log")
    monkeypatch.chdir(box_directory.format(path=tmp_path))
    with run_command_box(tmp_path, *(word.format(path=tmp_path) for word in arguments)) as box:
        publish_events(box, 1, "alarm")
        wait_until(lambda: get_sink_health(box).pending == 0)
    assert (tmp_path / "log").read_text().strip() == expected_directory.format(path=tmp_path)


def test_fault_command_receives_faults_recoveries_and_active_count(tmp_path):
    log_path = tmp_path / "log"
    script = write_script(tmp_path / "relay", f'echo "$VEDETTE_ACTIVE_FAULTS $(cat)" >> {log_path}')
    with (
        open_bare_box(tmp_path, fault_command=(str(script),)) as box,
        command.run_fault_command_sink(box),
    ):
        steps = [
            partial(box.publish_fault, "disk", "Full.", is_lasting=True),
            partial(box.publish_fault, "store", "Failing.", is_lasting=True),
            partial(publish_events, box, 1, "alarm"),
            partial(box.publish_recovery, "disk", "Free."),
            partial(box.publish_recovery, "store", "Working."),
            partial(box.publish_fault, "clock", "Stepped."),
        ]
        for run_step in steps:
            run_step()
            wait_until(lambda: box.get_health().sinks["fault_command"].pending == 0)
    lines = [line.split(" ", 1) for line in log_path.read_text().splitlines()]
    assert [f"{count} {json.loads(event)['kind']}" for count, event in lines] == [
        *("1 fault", "2 fault", "1 recovery", "0 recovery", "0 fault")
    ]


def test_failing_fault_command_is_not_run_for_its_own_fault(tmp_path):
    script = write_script(tmp_path / "relay", f"cat >> {tmp_path}/log; test -e {tmp_path}/works")
    with (
        open_bare_box(tmp_path, fault_command=(str(script),)) as box,
        command.run_fault_command_sink(box),
    ):
        sent = publish_events(box, 1, "fault")
        (fault,) = wait_until(lambda: box.get_health().active_faults)
        assert (fault.what, fault.channel) == ("output", "fault_command")
        (tmp_path / "works").touch()
        sent += publish_events(box, 1, "recovery")
        wait_until(lambda: not box.get_health().active_faults)
    assert get_event_ids(parse_events((tmp_path / "log").read_text())) == sent


def test_flapping_output_gives_no_further_faults_within_holdoff(tmp_path):
    with run_command_box(tmp_path, "grep", "-q", "accepted") as box:
        for label in ["refused", "accepted"] * 4:
            publish_events(box, 1, "alarm", label=label)
            wait_until(lambda: get_sink_health(box).pending == 0)
    kinds = [event["kind"] for event in box.get_recent_events() if event["kind"] != "alarm"]
    assert kinds.count("fault") <= 2
    assert kinds.count("recovery") == 1
