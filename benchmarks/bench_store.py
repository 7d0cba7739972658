"""`edge-ctl` and the web page on a full store, against plain sqlite3 on the same file."""

import csv
import http.client
import io
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import live_rig as rig
from full_store import END_S, fill_store
from harness import (
    COMMAND,
    LIVE,
    Bound,
    Cost,
    Row,
    Size,
    build_command,
    build_peer_command,
    get_process_tree_cpu_s,
    make_sizes,
    measure_calls,
    measure_commands,
    read_peak_mb,
)
from vedette_edge.events import format_iso_time
from vedette_edge.store.recordings import Recorder
from vedette_hw.files import read_recording
from vedette_hw.signal import join_chunks
from vedette_hw.util.plugins import load_plugin

REQUEST_COUNT = 60
START = [sys.executable, "-c", "import argparse, json, pathlib, sqlite3"]
START_CALL = "Python's start"


def measure_rows():
    for size in make_sizes(3_000, 300_000, "events"):
        with tempfile.TemporaryDirectory() as name:
            directory = fill_store(Path(name, "box"), size.count)
            yield from _measure_page(directory, size)
            yield from _measure_lookups(directory, size)
            yield from _measure_bulk_output(directory, size)
    yield from _measure_signal_export()


def _measure_signal_export():
    """The recording of one channel at 100 Hz."""
    for size in make_sizes(60, 1800, "s"):
        with tempfile.TemporaryDirectory() as name:
            directory, signal = (
                Path(name),
                rig.simulate_pressure(size.count, {}, positions_m={"a": (0, 0)}),
            )
            recorder = Recorder(directory / "box" / "recordings" / "sensor", "mseed")
            recorder.write(replace(signal, times_s=signal.times_s + END_S))
            recorder.close()
            for what, extension in (("mseed", "mseed"), ("raw", "csv")):
                ours = build_command(
                    "edge-ctl", "export", what, "--data-dir", "box", "--out", "ours"
                )
                theirs = build_peer_command(
                    "export_signal.py", recorder.path, f"theirs.{extension}"
                )
                costs = measure_commands(
                    ours, theirs, cwd=directory, rounds=1 if size.name == "10x" else 2
                )
                for path in (
                    *directory.glob(f"ours/*.{extension}"),
                    directory / f"theirs.{extension}",
                ):
                    samples = join_chunks(read_recording(path)).samples
                    assert (samples == signal.samples).all()
                yield Row(f"edge-ctl export {what}", "ObsPy", *costs, interface=COMMAND, size=size)


def _compare_with_sqlite(directory, job, flags=(), where="1", rounds=2):
    ours = build_command("edge-ctl", job, *flags, "--data-dir", directory)
    return measure_commands(
        ours,
        build_peer_command("store.py", job, "--data-dir", directory, "--where", where),
        rounds=rounds,
    )


def _measure_lookups(directory, size):
    (start,) = measure_commands(START)
    row = partial(Row, peer="sqlite3", interface=COMMAND, size=size)
    ours, theirs = _compare_with_sqlite(directory, "status")
    assert json.loads(ours.answer)["last_event"] == json.loads(theirs.answer)["last_event"]
    bound = Bound(START_CALL, start.seconds / ours.seconds)
    yield row("edge-ctl status", ours=ours, theirs=theirs, bound=bound)
    for feature, flags, where in (
        (
            "edge-ctl events, the last hour",
            ["--since", format_iso_time(END_S - 3600)],
            f"time_s >= {END_S - 3600}",
        ),
        (
            "edge-ctl events, all alarms",
            ["--kind", "alarm"],
            "kind != 'reading' AND kind = 'alarm'",
        ),
    ):
        ours, theirs = _compare_with_sqlite(directory, "events", flags, where)
        assert ours.answer == theirs.answer != ""
        bound = Bound(START_CALL, start.seconds / ours.seconds)
        yield row(feature, ours=ours, theirs=theirs, bound=bound)


def _measure_bulk_output(directory, size):
    """Uses a third of the store, to keep the run short."""
    count = size.count // 3
    with closing(sqlite3.connect(directory / "events.db")) as db:
        with db:
            db.execute("DELETE FROM events WHERE seq > ?", [count])
        (scan,) = measure_calls(
            lambda: db.execute("SELECT sum(length(body)) FROM events").fetchone()
        )
    size, rounds = Size(size.name, count, size.unit), 1 if size.name == "10x" else 2
    ours, theirs = _compare_with_sqlite(directory, "events", rounds=rounds)
    assert ours.answer == theirs.answer
    (start,) = measure_commands(START)
    bound = Bound("start and scan", (start.seconds + scan.seconds) / ours.seconds)
    yield Row(
        "edge-ctl events, all", "sqlite3", ours, theirs, interface=COMMAND, size=size, bound=bound
    )
    ours, theirs = _compare_with_sqlite(directory, "export", rounds=rounds)
    assert ours.answer.count("\n") == theirs.answer.count("\n") == count + 1
    assert _parse_cells(ours.answer.replace(",true", ",1")) == _parse_cells(theirs.answer)
    yield Row("edge-ctl export, as CSV", "sqlite3, csv", ours, theirs, interface=COMMAND, size=size)


def _parse_cells(text):
    rows = islice(csv.DictReader(io.StringIO(text[: text.rindex("\n", 0, 10**6)])), 2000)
    return [{column: cell for column, cell in row.items() if cell} for row in rows]


def _measure_page(directory, size):
    """The server's CPU time for each request, while the box reads its sensor."""
    with closing(sqlite3.connect(directory / "events.db")) as db:
        (alarm,) = db.execute("SELECT id FROM events WHERE seq = 2000").fetchone()
    paths = {
        "page: status": "/api/status",
        "page: the newest events": f"/api/events?until_s={END_S + 1}",
        "page: the oldest events": f"/api/events?until_s={END_S - size.count + 2500}",
        "page: an alarm's chart": f"/api/events/{alarm}/plots",
    }
    signal = load_plugin("simulator", "gas").chunks(0)
    with (
        rig.start_station(
            directory.parent, "gas", rig.open_sensor(signal), data_dir=directory
        ) as ours,
        rig.start_until_ready(directory.parent, *build_peer_command("web.py", directory)) as plain,
    ):
        floor = _measure_requests(plain, "/nothing")
        for feature, path in paths.items():
            costs = [_measure_requests(server, path) for server in (ours, plain)]
            if "events?" in path:
                assert costs[0].answer["events"] == costs[1].answer["events"] != []
            elif "plots" in path:
                assert costs[1].answer[0]["x"][0] in costs[0].answer[0]["x"]
            bound = Bound("uvicorn", floor.seconds / costs[0].seconds)
            yield Row(feature, "Starlette, sqlite3", *costs, interface=LIVE, size=size, bound=bound)
        ours.terminate()
        ours.wait()
    with closing(sqlite3.connect(directory / "events.db")) as db, db:
        db.execute("DELETE FROM events WHERE seq > ?", [size.count])


def _measure_requests(server, path):
    with closing(http.client.HTTPConnection("127.0.0.1", rig.get_web_port(server))) as connection:

        def fetch_body():
            connection.request("GET", path)
            response = connection.getresponse()
            body = response.read()
            assert response.status == 200, body
            return body

        answer, times_s = json.loads(fetch_body() or "null"), []
        for _ in range(3):
            start_s = get_process_tree_cpu_s(server.pid)
            for _ in range(REQUEST_COUNT // 3):
                fetch_body()
            times_s.append((get_process_tree_cpu_s(server.pid) - start_s) / (REQUEST_COUNT // 3))
    return Cost(min(times_s), read_peak_mb(server.pid), answer)
