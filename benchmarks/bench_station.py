"""Live infrasound stations, with the store and the web page on, as by default.

Steady-state CPU is compared with a plain script that reads the same signal at the same time.
Both must first detect a blast.
Memory and start-up time are compared with a process that only loads numba and LiteRT.
"""

import json
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import live_rig as rig
from harness import LIVE, Row, build_peer_command, get_process_tree_cpu_s, make_sizes, read_peak_mb
from vedette_edge.apps.infrasound.array.bands import create_bands, get_tick_rows
from vedette_edge.bundle import load_bundle

BLAST_S, BLAST_DEG, MAX_ERROR_DEG = 25, 160.0, 5
WARM_UP_S, MEASURED_S = 42, 16
RATES = make_sizes(20, 100, "Hz")
START_COUNT = 2  # the first fills the caches
BASELINE_SCRIPT = """
import sys
import numba, numpy
from ai_edge_litert.interpreter import Interpreter

@numba.njit(cache=True)
def double_value(values):
    values[0] *= 2

double_value(numpy.ones(1))
Interpreter(sys.argv[1]).allocate_tensors()
print("Ready", file=sys.stderr, flush=True)
sys.stdin.read()
"""


def measure_rows():
    row = partial(Row, interface=LIVE)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        model = Path(name, "model.tflite")
        model.write_bytes(load_bundle("infrasound").flatbuffers["classifier"])
        baseline_mb, baseline_s, start_s = _measure_startup(Path(name), model)
        pairs = [
            _start_pair(stack, model, size.count, positions_m)
            for positions_m in ({"a": [0, 0]}, rig.POSITIONS_M)
            for size in RATES
        ]
        pair_costs = rig.measure_steady_costs(pairs, WARM_UP_S, MEASURED_S)
    for size, costs in zip(RATES, pair_costs[:3], strict=True):
        assert all(any(event["kind"] == "detection" for event in cost.answer) for cost in costs)
        yield row("one channel, each second", "pyserial, SciPy", *costs, size=size)
    for size, costs in zip(RATES, pair_costs[3:], strict=True):
        for cost in costs:
            bearings_deg = filter(None, (event.get("back_azimuth_deg") for event in cost.answer))
            assert min(abs(bearing - BLAST_DEG) for bearing in bearings_deg) < MAX_ERROR_DEG
        target, peer = 5 if size.name == "usual" else None, "pyserial, SciPy, LiteRT"
        yield row("three elements, each second", peer, *costs, target, size=size)
    usual_mb, baseline = pair_costs[4][0].peak_mb, "numba, LiteRT alone"
    yield row("three elements, memory", baseline, usual_mb, baseline_mb, 1 / 1.4, "MB")
    yield row("three elements, start", baseline, start_s, baseline_s, 1 / 2)


def _measure_startup(directory, model):
    (directory / "baseline.py").write_text(BASELINE_SCRIPT)
    baselines_s, stations_s = [], []
    for _ in range(START_COUNT):
        with rig.start_until_ready(directory, sys.executable, "baseline.py", model) as baseline:
            baselines_s.append(get_process_tree_cpu_s(baseline.pid))
            baseline_mb = read_peak_mb(baseline.pid)
        sensor = rig.open_sensor([rig.simulate_pressure(60, {})])
        with rig.start_station(directory, "infrasound", sensor) as ours:
            stations_s.append(get_process_tree_cpu_s(ours.pid))
    return baseline_mb, min(baselines_s), min(stations_s)


def _start_pair(stack, model, rate_hz, positions_m):
    (directory := model.parent / f"{len(positions_m)}-{rate_hz}").mkdir()
    signal = [rig.simulate_pressure(300, {BLAST_S: BLAST_DEG}, rate_hz, positions_m)]
    port = stack.enter_context(rig.open_sensor(signal))
    peer = build_peer_command("trigger_station.py", port, str(rate_hz))
    if len(positions_m) > 1:
        peer = build_peer_command(
            "array_station.py", port, _write_plan(directory, rate_hz, positions_m), model
        )
    theirs = stack.enter_context(rig.start_until_ready(directory, *peer, has_scipy=True))
    ours = stack.enter_context(
        rig.start_station(directory, "infrasound", rig.open_sensor(signal), positions_m)
    )
    return ours, theirs


def _write_plan(directory, rate_hz, positions_m):
    coordinates_m = np.array(list(positions_m.values()))
    bands = [
        {"rows": band.rows, "hop": band.hop_ticks, "grid": band.grid.tolist()}
        | {"low_hz": band.low_hz, "high_hz": band.high_hz}
        for band in create_bands(rate_hz, coordinates_m)
    ]
    plan = {
        "rate_hz": rate_hz,
        "tick": get_tick_rows(rate_hz),
        "positions_m": coordinates_m.tolist(),
    }
    (directory / "plan.json").write_text(json.dumps({**plan, "bands": bands}))
    return directory / "plan.json"
