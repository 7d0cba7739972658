import os
import pty
import re
import shutil
import signal
import socket
import subprocess
from collections import Counter
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

import numpy as np
import obspy
import pytest

from support import BackgroundCommand, build_command, parse_events, run_cli
from vedette_edge.config import load_config
from vedette_edge.events import parse_iso_time
from vedette_edge.pipeline import Pipeline
from vedette_edge.replay import partitioning
from vedette_edge.replay.run import run_recordings
from vedette_edge.station.shutdown import ShutdownController
from vedette_hw.errors import InputError
from vedette_hw.files.archive.grouping import find_recordings
from vedette_hw.files.archive.listing import inspect_file
from vedette_hw.signal import Gap, join_chunks
from vedette_hw.sim import gas, infrasound_sources, radar, thz
from vedette_hw.sim.infrasound_array import POSITIONS_M, simulate_plane_wave
from vedette_hw.source import SourceOptions
from vedette_training.trainer import Recipe, run_repeats

START_S = 1_700_006_400  # a midnight
RATE_HZ = 20
HOUR_S = 3600
BOUNDARY_S = 12.5 * HOUR_S  # where the second partition starts
# Across file ends, the start of a lead-in and two partition boundaries, and just before one.
BLASTS_S = (
    900,
    HOUR_S - 1,
    12 * HOUR_S - 1,
    BOUNDARY_S - 40,
    BOUNDARY_S - 1,
    24.5 * HOUR_S - 8,
    90_000,
)


def save_mseed(path, counts, start_s, station="HILL"):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {"station": station, "channel": "BDF", "sampling_rate": RATE_HZ}
    trace = obspy.Trace(counts, header | {"starttime": obspy.UTCDateTime(START_S + start_s)})
    trace.write(str(path), "MSEED")


def save_table(path, times_s, samples, channels):
    header = ",".join(["time", *channels])
    np.savetxt(path, np.column_stack([times_s, samples]), "%.4f", ",", header=header, comments="")


def collect_events(*arguments, **options):
    """Return the events of `edge-run` without their IDs, which are random."""
    events = parse_events(run_cli("edge-run", *arguments, **options).stdout)
    assert len({event.pop("id") for event in events}) == len(events)
    return events


def strip_origin(events):
    return [
        {key: value for key, value in event.items() if key not in ("id", "input", "offset_s")}
        for event in events
    ]


@pytest.fixture(scope="module")
def counts():
    random = np.random.default_rng(5)
    pressure = random.normal(0, 0.02, 26 * HOUR_S * RATE_HZ)
    for time_s in BLASTS_S:
        wave = 5 * infrasound_sources.simulate_near_blast(random, RATE_HZ)
        pressure[round(time_s * RATE_HZ) :][: len(wave)] += wave
    return (1000 * pressure).astype(np.int32)


@pytest.fixture(scope="module")
def archive(tmp_path_factory, counts):
    """Hourly files in a directory for each day, among a user's notes."""
    directory = tmp_path_factory.mktemp("archive") / "hill"
    for hour, part in enumerate(counts.reshape(26, -1)):
        save_mseed(directory / f"day{hour // 24}" / f"{hour % 24}.mseed", part, hour * HOUR_S)
    for name in ("README.txt", "station.xml", "plot.png", ".DS_Store", "day1/2.mseed.part"):
        (directory / name).write_text("not a recording")
    return directory


@pytest.fixture(scope="module")
def serial(archive):
    return collect_events("--input", "hill", cwd=archive.parent)


@pytest.fixture(scope="module")
def scheduler():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


def test_directory_gives_the_collect_events_one_contiguous_signal(serial, counts):
    pipeline = Pipeline.open("infrasound", RATE_HZ, channels=[".HILL..BDF"], start_s=START_S)
    assert strip_origin(serial) == strip_origin(pipeline.push(counts) + pipeline.finish())
    onsets_s = [parse_iso_time(event["time"]) - START_S for event in serial]
    assert onsets_s == pytest.approx(BLASTS_S, abs=3)


def test_event_names_the_file_that_contains_its_onset(serial):
    for event in serial:
        hour, offset_s = divmod(parse_iso_time(event["time"]) - START_S, HOUR_S)
        assert event["input"] == f"hill/day{hour // 24:.0f}/{hour % 24:.0f}.mseed"
        assert event["offset_s"] == pytest.approx(offset_s, abs=0.001)


def test_workers_give_the_serial_events_and_save_their_clips(archive, serial, tmp_path):
    flags = ("--input", "hill", "--jobs", 2, "--data-dir", tmp_path)
    assert collect_events(*flags, cwd=archive.parent) == serial
    stored = parse_events(run_cli("edge-ctl", "events", "--json", "--data-dir", tmp_path).stdout)
    assert len(stored) == len(serial)
    assert {event["id"] for event in stored} <= {path.stem for path in tmp_path.rglob("*.npz")}


def test_cluster_gives_the_serial_events(archive, serial, scheduler):
    assert collect_events("--input", "hill", "--scheduler", scheduler, cwd=archive.parent) == serial


def test_cluster_fits_the_same_repeated_splits(scheduler):
    def get_seed_and_pid(seed):
        return seed, os.getpid()

    local, remote = (
        np.array(run_repeats(get_seed_and_pid, Recipe("any", repeats=5, jobs=1, scheduler=address)))
        for address in (None, scheduler)
    )
    assert local[:, 0].tolist() == remote[:, 0].tolist()
    assert set(local[:, 1]) == {os.getpid()}
    assert os.getpid() not in remote[:, 1]


def test_invalid_scheduler_address_is_reported(archive):
    result = run_cli(
        "edge-run", "--input", archive, "--scheduler", "tcp://127.0.0.1:port", status=2
    )
    assert "No Dask scheduler" in result.stderr


def test_unreachable_scheduler_is_reported(archive):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{not_listening.getsockname()[1]}"
        result = run_cli("edge-run", "--input", archive, "--scheduler", address, status=2)
    assert "No Dask scheduler" in result.stderr


def test_missing_and_corrupt_files_become_gaps_and_lose_no_other_event(archive, serial, tmp_path):
    directory = shutil.copytree(archive, tmp_path / "hill")
    (directory / "day0/5.mseed").unlink()
    os.truncate(directory / "day0/20.mseed", 10_000)
    data = bytearray((directory / "day0/14.mseed").read_bytes())
    data[4096 + 52] = 99  # an encoding that only shows when the samples are decoded
    (directory / "day0/14.mseed").write_bytes(data)
    result = run_cli("edge-run", "--input", "hill", "--jobs", 2, cwd=tmp_path, status=2)
    assert strip_origin(parse_events(result.stdout, "detection")) == strip_origin(serial)
    gaps = parse_events(result.stdout, "gap")
    assert [(gap["input"], round(gap["duration_s"])) for gap in gaps] == [
        ("hill/day0/4.mseed", HOUR_S),
        ("hill/day0/19.mseed", HOUR_S),
    ]
    assert re.findall(r"Skipped: hill/day0/(\d+)", result.stderr) == ["14", "20"]
    assert "2 of the 25 files" in result.stderr


def test_steady_sources_remain_single_events_across_partitions(tmp_path, monkeypatch):
    """Each element has separate files, which start at different times."""
    monkeypatch.setattr(partitioning, "MIN_LEAD_INS_PER_PARTITION", 2)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    random, rows = np.random.default_rng(2), 4 * HOUR_S * RATE_HZ
    pressure, hz = random.normal(0, 0.01, (rows, 4)), np.fft.rfftfreq(rows, 1 / RATE_HZ)
    for start_h, (low_hz, high_hz), bearing_deg in ((0, (0.7, 3), 200), (1.2, (5, 9), 40)):
        band = (hz > low_hz) & (hz < high_hz)
        wave = np.fft.irfft(np.fft.rfft(random.normal(0, 0.1, rows)) * band)
        wave[: round(start_h * HOUR_S * RATE_HZ)] = 0
        pressure += simulate_plane_wave(wave, RATE_HZ, POSITIONS_M, bearing_deg)
    for element, column in enumerate((1000 * pressure).astype(np.int32).T.copy()):
        first_rows = [0, *range((HOUR_S + 700 * element) * RATE_HZ, rows, HOUR_S * RATE_HZ)]
        for first, part in zip(first_rows, np.split(column, first_rows[1:]), strict=True):
            save_mseed(tmp_path / f"{element}-{first}", part, first / RATE_HZ, f"E{element}")
    positions = [f"E{number},{east},{north}" for number, (east, north) in enumerate(POSITIONS_M)]
    (tmp_path / "array.csv").write_text("\n".join(["code,east_m,north_m", *positions]))
    events, flags = [], {"input": [str(tmp_path)], "geometry": str(tmp_path / "array.csv")}
    run_recordings(load_config(None, flags), events.extend, ShutdownController())
    spans = sorted(
        (parse_iso_time(event["time"]), parse_iso_time(event["end"]), event["back_azimuth_deg"])
        for event in events
        if event["kind"] == "detection" and parse_iso_time(event["end"]) > START_S + 1.7 * HOUR_S
    )
    hours = (np.array(spans)[:, :2] - START_S) / HOUR_S
    assert hours == pytest.approx(np.array([(0, 4), (1.2, 4)]), abs=0.2)
    assert [bearing_deg for *_, bearing_deg in spans] == pytest.approx([200, 40], abs=3)
    assert not [event for event in events if event["kind"] != "detection"]


def test_tables_of_one_logger_are_one_recording(tmp_path):
    signals = {}
    for seed, logger in enumerate(("nose1", "nose2")):
        chunk = join_chunks(islice(gas.SIMULATOR.chunks(seed), 50))[:900]
        signals[logger] = chunk.samples
        for first in (0, 300, 600):
            rows = chunk[max(first - 1, 0) : first + 300]  # a logger may repeat the last row
            path = tmp_path / f"{logger}-{first:03}.csv"
            save_table(path, START_S + rows.times_s, rows.samples, gas.SPEC.channels)
    events = collect_events("--input", tmp_path, "--model", "gas")
    assert collect_events("--input", tmp_path, "--model", "gas", "--jobs") == events
    for logger, samples in signals.items():
        actual = [event for event in events if Path(event["input"]).name.startswith(logger)]
        expected = Pipeline.open("gas", 1, start_s=START_S).push(samples)
        assert strip_origin(actual) == strip_origin(expected)
        assert len({event["input"] for event in actual}) == 3


def test_tables_that_start_at_zero_are_separate_recordings(tmp_path):
    chunk = join_chunks(islice(gas.SIMULATOR.chunks(0), 10))[:200]
    for name in ("run1.csv", "run2.csv"):
        save_table(tmp_path / name, chunk.times_s, chunk.samples, gas.SPEC.channels)
    events = strip_origin(collect_events("--input", tmp_path, "--model", "gas"))
    assert events[: len(events) // 2] == events[len(events) // 2 :]
    assert {event["kind"] for event in events} <= {"reading", "alarm"}


def find_table_recordings(directory, *spans_s):
    files = []
    for number, span_s in enumerate(spans_s):
        times_s, path = np.arange(*span_s, 0.1), directory / f"log{number}.csv"
        save_table(path, times_s, np.sin(times_s), ["pressure"])
        files.append(inspect_file(str(path), SourceOptions()))
    return find_recordings(files, SourceOptions(), partitioning.MAX_GAP_S)


def test_short_table_is_not_joined_to_one_that_restarts_at_zero(tmp_path):
    assert len(find_table_recordings(tmp_path, (0, 3), (0, 60))) == 2


def test_gap_before_an_unreadable_table_is_reported_once(tmp_path):
    spans_s = [(START_S + start_s, START_S + start_s + 9.95) for start_s in (0, 100, 110)]
    (recording,) = find_table_recordings(tmp_path, *spans_s)
    (tmp_path / "log1.csv").unlink()
    errors = {}
    items = recording.read_items(SourceOptions(), errors.__setitem__)
    (gap,) = [item for item in items if isinstance(item, Gap)]
    assert (gap.start_s - START_S, gap.end_s - START_S) == pytest.approx((9.9, 110), abs=0.01)
    assert [*errors] == [str(tmp_path / "log1.csv")]


def test_directory_named_like_the_builtin_model_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("gas", "other"):
        Path(name).mkdir()
        Path(name, "a.csv").touch()
    config = load_config(None, {"input": ["."], "model": "gas"})
    assert partitioning.list_input_files(config) == ["./gas/a.csv", "./other/a.csv"]


def test_every_file_that_the_model_does_not_fit_is_refused(tmp_path, monkeypatch):
    """None falls back to the built-in model of its sensor type, as it might on a live box."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    name, content = next(thz.SIMULATOR.files(0))
    (tmp_path / name).write_bytes(content)
    counts = np.random.default_rng(0).integers(-20, 20, 1200, np.int32)
    for day in (0, 30):
        save_mseed(tmp_path / f"day{day}.mseed", counts, day * 86_400)
    config = load_config(None, {"input": [str(tmp_path)], "model": "thz"})
    with pytest.raises(InputError, match="2 of the 3 files"):
        run_recordings(config, lambda _events: None, ShutdownController())


def test_shots_and_sweeps_come_in_order_from_workers(tmp_path):
    (tmp_path / "in").mkdir()
    for name, content in (
        *islice(thz.SIMULATOR.files(0), 70),
        *islice(radar.SIMULATOR.files(0), 2),
    ):
        (tmp_path / "in" / name).write_bytes(content)
    flags = ("--input", "in", "--masks", "in/masks")
    events = collect_events(*flags, "--jobs", 2, cwd=tmp_path)
    assert events == collect_events(*flags, cwd=tmp_path)
    counts = Counter(event["kind"] for event in events)
    assert counts["identification"] == 70
    assert counts["clutter"] == len(list((tmp_path / "in/masks").iterdir())) >= 2


def run_on_terminal(stream, *arguments):
    """Attach `stream` of `edge-run` to a terminal. Return its text, and the other stream's."""
    master, terminal = pty.openpty()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: terminal}
    command, environment = build_command("edge-run", *arguments), os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, env=environment, text=True, **streams) as child:
        os.close(terminal)
        screen = b""
        with suppress(OSError):  # EIO, once the child has closed the terminal
            while True:
                screen += os.read(master, 4096)
        os.close(master)
        piped = (child.stdout or child.stderr).read()
    assert child.returncode == 0, (screen, piped)
    return screen.decode(), piped


def test_terminal_shows_a_progress_bar_while_events_go_to_the_pipe(archive, serial):
    screen, stdout = run_on_terminal("stderr", "--input", archive)
    assert len(parse_events(stdout)) == len(serial)
    assert "Analysing 26 files" in screen
    assert "100%" in screen
    assert "detection" not in screen


def test_corrupt_store_is_reported_on_a_terminal_and_the_replay_continues(archive, tmp_path):
    (tmp_path / "events.db").write_bytes(b"\xff" * 4096)
    recording = archive / "day0/0.mseed"
    screen, _ = run_on_terminal("stdout", "--input", recording, "--data-dir", tmp_path)
    assert "The store was corrupt" in screen
    assert "detection" in screen


def test_ctrl_c_stops_the_workers_cleanly(tmp_path):
    name, content = next(thz.SIMULATOR.files(0))
    (tmp_path / name).write_bytes(content)
    file_count = 4000  # enough that the run is still in progress when the signal arrives
    for number in range(file_count):
        (tmp_path / f"{number}-{name}").symlink_to(name)
    with BackgroundCommand(
        "edge-run", "--input", tmp_path, "--jobs", 2, start_new_session=True
    ) as command:
        command.wait_until(lambda: command.lines)
        os.killpg(command.process.pid, signal.SIGINT)
        assert command.wait() == 0
        assert not command.log
        assert len(command.lines) < file_count  # one event per file, so the run ended early


def test_directory_without_recordings_is_refused(tmp_path):
    (tmp_path / "README.md").write_text("soon")
    assert "no recordings in" in run_cli("edge-run", "--input", tmp_path, status=2).stderr


def test_warning_is_logged_once_for_all_recordings(tmp_path, counts):
    for week, station in product((0, 2), "AB"):
        save_mseed(tmp_path / f"{week}{station}", counts[:2000], week * 7 * 24 * HOUR_S, station)
    assert run_cli("edge-run", "--input", tmp_path).stderr.count("no bearing") == 1


def test_data_directory_among_pictures_does_not_hide_them(tmp_path):
    (tmp_path / "state").mkdir()
    for name in ("sweep.png", "state/clip.npz"):
        (tmp_path / name).touch()
    config = load_config(None, {"input": [str(tmp_path)], "data_dir": str(tmp_path / "state")})
    assert partitioning.list_input_files(config) == [str(tmp_path / "sweep.png")]


def collect_watched_events(directory, *flags, until):
    with BackgroundCommand("edge-run", "--device", directory, *flags) as box:
        box.wait_until(lambda: until(box))
        box.stop()
    events = box.get_events()
    for event in events:
        del event["clock_synced"]
    return events


def test_watched_directory_of_waveforms_gives_the_collect_events_an_archive(tmp_path, counts):
    directory, config, cut = tmp_path / "in", tmp_path / "box.toml", HOUR_S * RATE_HZ
    config.write_text("pa_per_count = 0.001\n")
    save_mseed(directory / "0.mseed", counts[: cut + 1], 0)  # as a data centre's files overlap
    save_mseed(directory / "1.mseed", counts[cut : 2 * cut], HOUR_S)
    save_mseed(directory / "5.mseed", counts[: cut // 2] + 50_000, 5 * HOUR_S)
    flags = ("--config", config)
    events = collect_watched_events(directory, *flags, until=lambda box: len(box.get_events()) >= 6)
    kinds = " ".join(event["kind"] for event in events)
    assert kinds == "detection detection gap fault recovery detection"
    assert events[0]["peak_pa"] > 0
    archived = collect_events("--input", directory, *flags)
    for index in (2, 3):  # the gap, and the fault that quotes it
        events[index]["reason"] = archived[index]["reason"]
    assert strip_origin(events) == strip_origin(archived)
