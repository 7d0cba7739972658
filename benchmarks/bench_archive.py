"""A directory of hourly miniSEED files at 100 Hz, with a simulated blast in each."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import obspy

from harness import (
    COMMAND,
    Cost,
    Row,
    build_command,
    build_peer_command,
    make_sizes,
    measure_commands,
)
from live_rig import simulate_pressure
from vedette_edge.events import parse_iso_time

START_S, HOUR_S, BLAST_S = 1_700_006_400, 3600, 1800


def _write_hourly_files(directory, hours):
    counts = (
        simulate_pressure(HOUR_S, {BLAST_S: 0}, positions_m={"a": (0, 0)})
        .samples[:, 0]
        .astype(np.int32)
    )
    for hour in range(len(list(Path(directory).iterdir())), hours):
        start = obspy.UTCDateTime(START_S + hour * HOUR_S)
        trace = obspy.Trace(counts, {"sampling_rate": 100, "channel": "HDF", "starttime": start})
        trace.write(f"{directory}/{hour:04}.mseed", "MSEED")


def _parse_events(lines):
    return [{**json.loads(line), "id": None} for line in lines.splitlines()]


def _measure_elapsed(command):
    start_s = time.perf_counter()
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Cost(time.perf_counter() - start_s, None, lines)


def measure_rows():
    with tempfile.TemporaryDirectory() as directory:
        command = build_command("edge-run", "--input", directory)
        for size in make_sizes(6, 72, "h"):
            _write_hourly_files(directory, size.count)
            rounds = 1 if size.name == "10x" else 2
            ours, theirs = measure_commands(
                command, build_peer_command("archive.py", directory), rounds=rounds
            )
            onsets_s = [parse_iso_time(event["time"]) for event in _parse_events(ours.answer)]
            blasts_s = START_S + BLAST_S + HOUR_S * np.arange(size.count)
            for detected_s in (onsets_s, json.loads(theirs.answer)):
                assert np.abs(np.subtract.outer(blasts_s, detected_s)).min(axis=1).max() < 10
            yield Row("archive", "ObsPy STA/LTA", ours, theirs, interface=COMMAND, size=size)
        parallel, serial = _measure_elapsed([*command, "--jobs"]), _measure_elapsed(command)
        assert _parse_events(parallel.answer) == _parse_events(serial.answer)
        feature = f"archive on {os.cpu_count()} cores, elapsed"
        yield Row(feature, "one core", parallel, serial, 1, interface=COMMAND, size=size)
