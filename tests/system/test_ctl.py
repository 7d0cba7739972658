"""The stored data of a box, through `edge-ctl`."""

import csv
import io
import json
from contextlib import closing

import numpy as np
import obspy
import pytest

from support import BackgroundCommand, parse_events, run_cli
from vedette_edge.events import EventFactory, Finding
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.recordings import Recorder
from vedette_hw.signal import SignalSpec, counted_chunk


def run_ctl(data_directory, *arguments, status=0):
    return run_cli("edge-ctl", *arguments, "--data-dir", data_directory, status=status)


def test_printed_events_survive_a_kill_and_a_second_box_is_refused(tmp_path):
    with BackgroundCommand("edge-run", "--demo", "gas", "--data-dir", tmp_path) as box:
        box.wait_until(box.get_events)
        second = run_cli("edge-run", "--demo", "--data-dir", tmp_path, status=2)
        assert "Another edge-run" in second.stderr
        status = json.loads(run_ctl(tmp_path, "status", "--json").stdout)
        assert (status["running"], status["model"]) == (True, box.get_events()[0]["model"])
        box.process.kill()
        box.wait()
        printed = box.get_events()
    assert all("clock_synced" in event for event in printed)
    assert parse_events(run_ctl(tmp_path, "events", "--json").stdout)[: len(printed)] == printed
    assert json.loads(run_ctl(tmp_path, "status", "--json").stdout)["running"] is False


def test_labelled_detection_is_exported_with_its_signal(tmp_path):
    data_directory = tmp_path / "box"
    with BackgroundCommand("edge-run", "--demo", "--data-dir", data_directory) as box:
        detection = box.wait_until(lambda: box.get_events("detection"))[0]
        box.stop()
    assert (
        "Nothing"
        in run_ctl(data_directory, "export", "set", "--out", tmp_path / "set", status=2).stderr
    )
    run_ctl(data_directory, "label", "--event", detection["id"], "--as", "../quarry")
    (event,) = parse_events(run_ctl(data_directory, "events", "--label", "../quarry").stdout)
    assert event == {**detection, "user_label": "../quarry"}

    run_ctl(data_directory, "export", "set", "--out", tmp_path / "set")
    run_ctl(data_directory, "export", "mseed", "--out", tmp_path / "raw")
    onset, end = (obspy.UTCDateTime(detection[key]) for key in ("time", "end"))
    for pattern in ("set/___quarry/*.mseed", "raw/*.mseed"):
        traces = obspy.read(str(tmp_path / pattern)).merge()
        for trace in traces:
            assert trace.stats.starttime < onset - 20
            assert trace.stats.endtime >= end


def test_csv_export_escapes_formulas(tmp_path):
    fields = {"label": "=cmd()", "reason": "a;@b", "values": {"+x": -1.5}, "band_hz": [1, 5]}
    with closing(EventStore(DataDir(tmp_path).events)) as store:
        store.add_events([EventFactory().create_event(Finding("reading", 0, fields))])
        store.add_events([EventFactory().create_event(Finding("gap", 86_400, {"duration_s": 2}))])
    first, second = csv.DictReader(io.StringIO(run_ctl(tmp_path, "export").stdout))
    assert [first[key] for key in ("label", "reason", "values.+x", "band_hz")] == [
        *("'=cmd()", "a;'@b", "-1.5", "[1,5]")
    ]
    assert (second["duration_s"], second["label"]) == ("2", "")
    for flags in (["--since", "1970-01-02"], ["--last", 1], ["--kind", "GAP"]):
        events = parse_events(run_ctl(tmp_path, "events", *flags).stdout)
        assert [event["kind"] for event in events] == ["gap"]


def test_export_reports_corrupt_event_without_traceback(tmp_path):
    path = DataDir(tmp_path).events
    with closing(EventStore(path)) as store:
        store.add_events([EventFactory().create_event(Finding("gap", 0, {"reason": "victim"}))])
    path.write_bytes(path.read_bytes().replace(b'"victim"', b"<victim>"))
    assert "Cannot use the store" in run_ctl(tmp_path, "export", status=1).stderr


def test_marks_become_columns_of_the_recording(tmp_path):
    data_directory = tmp_path / "box"
    recorder = Recorder(DataDir(data_directory).recordings / "nose", "csv")
    recorder.write(counted_chunk(SignalSpec(("a",), 1.0), np.arange(60.0)[:, None], 1_798_761_600))
    recorder.close()
    run_ctl(
        data_directory, "label", "--as", "air", "--set", "co_ppm=0", "--at", "2027-01-01T00:00:10"
    )
    run_ctl(
        data_directory,
        "label",
        "--set",
        "co_ppm=200",
        "--at",
        "2027-01-01T01:00:20+01:00",
        "--for",
        "5s",
    )
    run_ctl(data_directory, "label", "--as", "tea", "--at", "2027-01-01T00:00:30Z")
    run_ctl(data_directory, "label", "--end", "--at", "2027-01-01T00:00:32Z")
    run_ctl(data_directory, "export", "set", "--out", tmp_path / "set")
    (path,) = (tmp_path / "set").iterdir()
    rows = [(row["co_ppm"], row["label"]) for row in csv.DictReader(io.StringIO(path.read_text()))]
    unmarked = [("", "")]
    assert rows == (
        unmarked * 10
        + [("0.0", "air")] * 10
        + [("200.0", "")] * 5
        + unmarked * 5
        + [("", "tea")] * 2
    )


def test_json_export_writes_events_unchanged(tmp_path):
    data_directory, output = tmp_path / "box", tmp_path / "events.jsonl"
    data_directory.mkdir()
    event = EventFactory("box", "sensor").create_event(Finding("alarm", 1e9, {"what": "co_ppm"}))
    with closing(EventStore(DataDir(data_directory).events)) as store:
        store.add_events([event])
    run_ctl(data_directory, "export", "--json", "--out", output)
    printed = run_ctl(data_directory, "export", "--json").stdout
    assert json.loads(output.read_text()) == json.loads(printed) == event


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("events", "--since", "01/02/2027"), "is not a time"),
        (("events", "--since", "2h", "--until", "3h"), "swap them"),
        (("events", "--kind", "detections"), "write 'detection'"),
        (("label", "--event", "none", "--as", "x"), "no event"),
        (("label",), "--as NAME"),
        (("export", "raw"), "--out DIR"),
        (("export", "--out", "no/such/directory/events.csv"), "a directory that exists"),
        (("export", "library", "--out", "."), "a directory that exists"),
        (("statsu",), "install, calibrate"),
    ],
)
def test_invalid_arguments_report_cause_or_remedy(tmp_path, arguments, expected):
    assert expected in run_ctl(tmp_path, *arguments, status=2).stderr


def test_common_options_may_precede_the_command(tmp_path):
    event = EventFactory().create_event(Finding("gap", 0, {}))
    with closing(EventStore(DataDir(tmp_path).events)) as store:
        store.add_events([event])
    assert (
        json.loads(run_cli("edge-ctl", "--json", "--data-dir", tmp_path, "export").stdout) == event
    )


def test_help_lists_the_commands_of_applications():
    assert "\n  calibrate " in run_cli("edge-ctl", "--help").stdout
    assert "usage: edge-ctl calibrate" in run_cli("edge-ctl", "calibrate", "--help").stdout
