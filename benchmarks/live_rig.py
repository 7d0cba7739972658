"""Run the real `edge-run` on a simulated port, and read its resource counters from /proc."""

import json
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np

from harness import Cost, build_command, get_process_tree_cpu_s, read_peak_mb, read_proc_counter
from vedette_hw.protocols.wire import load_wire_protocol
from vedette_hw.signal import SignalSpec, counted_chunk
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.sim.infrasound_array import simulate_plane_wave
from vedette_hw.sim.player import play_chunks
from vedette_hw.sim.terminal import PlaybackStopped, PseudoTerminal

RATE_HZ = 100.0
POSITIONS_M = {"a": [5.0, 60.0], "b": [55.0, -30.0], "c": [-50.0, -35.0]}


def simulate_pressure(seconds, blasts_deg, rate_hz=RATE_HZ, positions_m=POSITIONS_M):
    """Return microbaroms and blasts in millipascals. `blasts_deg` maps seconds to bearings."""
    random, row_count = np.random.default_rng(0), round(seconds * rate_hz)
    coordinates_m = list(positions_m.values())
    microbaroms = 0.05 * sources.simulate_microbaroms(random, row_count, rate_hz)
    pascals = simulate_plane_wave(microbaroms, rate_hz, coordinates_m, 275)
    pascals += random.normal(0, 0.02, pascals.shape)
    for time_s, bearing_deg in blasts_deg.items():
        blast = 5 * sources.simulate_near_blast(random, rate_hz)
        arrival = simulate_plane_wave(blast, rate_hz, coordinates_m, bearing_deg)
        window = pascals[round(time_s * rate_hz) :][: len(arrival)]
        window += arrival[: len(window)]
    return counted_chunk(SignalSpec(tuple(positions_m), rate_hz), np.rint(1000 * pascals))


@contextmanager
def open_sensor(chunks, **play_options):
    stop = threading.Event()
    terminal = PseudoTerminal(stop)

    def run_player():
        with suppress(PlaybackStopped):
            play_chunks(chunks, load_wire_protocol("lines"), terminal, **play_options)

    player = threading.Thread(target=run_player)
    player.start()
    try:
        yield terminal.path
    finally:
        stop.set()
        player.join()
        terminal.close()


@contextmanager
def _start_process(command, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, pipesize=1 << 20, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_until_ready(directory, *command, has_scipy=False):
    """SciPy is hidden, since a box has none and numba would load it."""
    (directory / "sitecustomize.py").write_text("import sys\nsys.modules['scipy'] = None\n")
    env = None if has_scipy else {**os.environ, "PYTHONPATH": str(directory)}
    with _start_process(command, cwd=directory, env=env) as process:
        log_lines = []
        while "Ready" not in (line := process.stderr.readline()):
            assert line, "".join(log_lines)
            log_lines.append(line)
        process.startup_log = "".join([*log_lines, line])
        yield process


@contextmanager
def start_station(directory, application, sensor, positions_m=POSITIONS_M, data_dir=None):
    config = "pa_per_count = 0.001\n" if application == "infrasound" else ""
    if config and len(positions_m) > 1:
        config += "[positions_m]\n" + "".join(
            f"{name} = {position_m}\n" for name, position_m in positions_m.items()
        )
    (directory / f"{application}.toml").write_text(f"{config}[web]\nport = 0\n")
    flags = ["--model", application, "--config", f"{application}.toml"]
    line = build_command("edge-run", *flags, "--data-dir", data_dir or application, "--device")
    with sensor as port, start_until_ready(directory, *line, port) as process:
        yield process


def measure_steady_costs(pairs, after_s, seconds):
    """Return the CPU load and the events of each pair of processes, and terminate them."""
    processes = [process for pair in pairs for process in pair]
    cpu_loads = measure_rates(
        lambda process: get_process_tree_cpu_s(process.pid), processes, after_s, seconds
    )
    costs = []
    for process, cpu_load in zip(processes, cpu_loads, strict=True):
        memory_mb = read_peak_mb(process.pid)
        process.terminate()
        costs.append(Cost(cpu_load, memory_mb, [json.loads(line) for line in process.stdout]))
    return list(zip(costs[::2], costs[1::2], strict=True))


def get_web_port(process):
    return int(re.search(r"http://127.0.0.1:(\d+)", process.startup_log)[1])


def measure_rates(count, processes, after_s, seconds):
    time.sleep(after_s)
    before = np.array([count(process) for process in processes])
    time.sleep(seconds)
    return ([count(process) for process in processes] - before) / seconds


def get_written_bytes(process):
    # Data that is truncated before write-back never reaches the disk.
    cancelled_bytes = read_proc_counter(process.pid, "io", "cancelled_write_bytes")
    return read_proc_counter(process.pid, "io", "write_bytes") - cancelled_bytes
