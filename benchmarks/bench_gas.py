"""The gas pipeline, with faults and alarms, against an SVR on simulated data."""

import json
import pickle
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np

import live_rig as rig
from harness import (
    COMMAND,
    LIVE,
    Row,
    Size,
    build_command,
    build_peer_command,
    make_sizes,
    measure_calls,
    measure_commands,
)
from peers import gas as peer_script
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.signal import counted_chunk, join_chunks
from vedette_hw.sim.gas import SPEC, TARGET, generate_labelled_chunks

PEER = "scikit-learn SVR"


def measure_rows():
    yield from measure_recording_rows()
    yield from measure_live_rows()


def simulate_samples(seed, rows):
    """Return the sensor columns, followed by the true concentration."""
    return join_chunks(islice(generate_labelled_chunks(seed), rows // 30 + 2)).samples[:rows]


def write_csv(path, table):
    names = ["time_s", *SPEC.channels, TARGET][: table.shape[1] + 1]
    timed = np.column_stack([np.arange(len(table)), table])
    np.savetxt(path, timed, "%.7g", ",", header=",".join(names), comments="")
    return path


@cache
def _fit_svr():
    training = simulate_samples(1, 4 * 3600)  # as long as the public two-gas recording
    return peer_script.fit(training[:, :-1], training[:, -1])


def _get_values(events):
    readings = (event for event in events if event["kind"] == "reading")
    values = {round(event["offset_s"]): next(iter(event["values"].values())) for event in readings}
    return {second: value for second, value in values.items() if value is not None}


def _assert_correlated(ours, theirs):
    pairs = [(ours[second], theirs[second]) for second in ours.keys() & theirs.keys()]
    assert np.corrcoef(np.transpose(pairs))[0, 1] > 0.8


def measure_recording_rows():
    bundle, svr = load_bundle("gas"), _fit_svr()
    with tempfile.TemporaryDirectory() as name:
        (model := Path(name, "svr.pickle")).write_bytes(pickle.dumps(svr))
        for size in make_sizes(300, 3600, "samples"):
            samples = simulate_samples(77, size.count)[:, :-1]
            ours, theirs = measure_calls(
                lambda x=samples: Pipeline(bundle, SPEC).push(x),
                lambda x=samples: svr.predict(peer_script.compute_features(x)),
            )
            _assert_correlated(
                _get_values(ours.answer), dict(enumerate(theirs.answer, peer_script.WINDOW - 1))
            )
            yield Row("gas recording", PEER, ours, theirs, size=size)
            path = write_csv(Path(name, "air.csv"), samples)
            ours = build_command("edge-run", "--input", path, "--model", "gas")
            costs = measure_commands(ours, build_peer_command("gas.py", model, path), rounds=2)
            _assert_correlated(
                *(_get_values(map(json.loads, cost.answer.splitlines())) for cost in costs)
            )
            yield Row("gas recording", PEER, *costs, interface=COMMAND, size=size)


def measure_live_rows():
    """Play the signal at several speeds, with one box for each."""
    signal = [counted_chunk(SPEC, simulate_samples(78, 3600)[:, :-1])]
    speeds = [Size("usual", 1, "samples/s"), Size("10x", 10, "samples/s")]
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        (model := Path(name, "svr.pickle")).write_bytes(pickle.dumps(_fit_svr()))
        pairs = []
        for size in speeds:
            (directory := Path(name, size.name)).mkdir()
            sensor = partial(rig.open_sensor, signal, speed=size.count, backlog_s=300)
            peer = build_peer_command("gas.py", model, stack.enter_context(sensor()))
            theirs = stack.enter_context(rig.start_until_ready(directory, *peer, has_scipy=True))
            pairs.append(
                (stack.enter_context(rig.start_station(directory, "gas", sensor())), theirs)
            )
        for size, costs in zip(speeds, rig.measure_steady_costs(pairs, 5, 16), strict=True):
            _assert_correlated(*(_get_values(cost.answer) for cost in costs))
            yield Row("gas box, each second", "pyserial, SVR", *costs, interface=LIVE, size=size)
