"""Simulated single-channel and array recordings, compared with ObsPy."""

import json
import tempfile
import time
from functools import partial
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
    measure_calls,
    measure_commands,
)
from live_rig import simulate_pressure
from peers import infrasound as plain
from vedette_edge.apps.infrasound.array.bands import Band
from vedette_edge.apps.infrasound.array.coherence import PlaneWaveEstimator
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.signal import SignalSpec, make_channel_names
from vedette_hw.sim.infrasound_array import simulate_plane_wave

RATE_HZ, BEARING_DEG = 100, 123.4
BLAST_EVERY_S = 600
TIMED_S = 60  # ObsPy's array processing is timed for this long, and extrapolated linearly
ARRAY_PEER = "ObsPy, one band, scaled"


def measure_rows():
    yield from measure_single_channel()
    yield from measure_array()
    yield from measure_bearings()


def _run_pipeline(bundle, samples, positions_m=None):
    spec = SignalSpec(make_channel_names(samples.shape[1]), RATE_HZ, positions_m=positions_m)
    pipeline = Pipeline(bundle, spec)
    return pipeline.push(samples) + pipeline.finish()


def _to_stream(samples, rate_hz=RATE_HZ):
    header = {"sampling_rate": rate_hz, "channel": "HDF"}
    return obspy.Stream(
        [obspy.Trace(x.copy(), {**header, "station": f"S{n}"}) for n, x in enumerate(samples.T)]
    )


def _write_mseed(directory, samples):
    traces = _to_stream(samples.astype(np.int32))
    paths = [str(Path(directory, f"{trace.stats.station}.mseed")) for trace in traces]
    for trace, path in zip(traces, paths, strict=True):
        trace.write(path, "MSEED")
    return paths


def _get_detection_values(events, key):
    events = map(json.loads, events.splitlines()) if isinstance(events, str) else events
    return [event[key] for event in events if event["kind"] == "detection"]


def _assert_blasts_detected(blasts_s, *detected_s):
    for onsets_s in detected_s:
        assert all(np.abs(np.subtract(onsets_s, blast_s)).min() < 10 for blast_s in blasts_s)


def measure_single_channel():
    bundle, feature, peer = load_bundle("infrasound"), "infrasound, one channel", "ObsPy STA/LTA"
    for size in make_sizes(600, 10_800, "s"):
        blasts_s = range(BLAST_EVERY_S // 2, size.count, BLAST_EVERY_S)
        samples = simulate_pressure(
            size.count, dict.fromkeys(blasts_s, 0), positions_m={"a": (0, 0)}
        ).samples
        ours, theirs = measure_calls(
            partial(_run_pipeline, bundle, samples),
            lambda x=samples: plain.detect_onsets_s(_to_stream(x)[0]),
        )
        _assert_blasts_detected(
            blasts_s, _get_detection_values(ours.answer, "offset_s"), theirs.answer
        )
        yield Row(feature, peer, ours, theirs, size=size)
        with tempfile.TemporaryDirectory() as directory:
            (path,) = _write_mseed(directory, samples)
            ours = build_command("edge-run", "--input", path, "--model", "infrasound")
            ours, theirs = measure_commands(
                ours, build_peer_command("infrasound.py", path), rounds=2
            )
        _assert_blasts_detected(
            blasts_s, _get_detection_values(ours.answer, "offset_s"), json.loads(theirs.answer)
        )
        yield Row(feature, peer, ours, theirs, interface=COMMAND, size=size)


def _simulate_ring_array(elements, aperture_m, rate_hz, duration_s):
    rng, rows = np.random.default_rng(elements), round(rate_hz * duration_s)
    angles = 2 * np.pi * (np.arange(elements) + rng.uniform(0, 0.5, elements)) / elements
    positions_m = aperture_m / 2 * np.column_stack([np.sin(angles), np.cos(angles)])
    wave = simulate_plane_wave(rng.normal(size=rows), rate_hz, positions_m, BEARING_DEG)
    return np.rint(1000 * (wave + rng.normal(0, 0.5, wave.shape))), positions_m


def _create_band(positions_m, rate_hz=RATE_HZ):
    return Band(plain.LOW_HZ, plain.HIGH_HZ, rate_hz, positions_m)


def _measure_obspy(samples, positions_m, rate_hz=RATE_HZ):
    window_s = _create_band(positions_m, rate_hz).window_s
    plain.estimate_bearings_deg(
        _to_stream(samples[: round(2 * window_s * rate_hz)], rate_hz), positions_m, window_s
    )
    start_s = time.process_time()
    bearings_deg = plain.estimate_bearings_deg(_to_stream(samples, rate_hz), positions_m, window_s)
    return Cost(time.process_time() - start_s, None, bearings_deg)


def _compute_rms_error_deg(bearings_deg):
    return float(np.sqrt(np.mean(np.subtract(bearings_deg, BEARING_DEG) ** 2)))


def measure_array():
    """All four bands, to events."""
    bundle, feature = load_bundle("infrasound"), "infrasound, four elements"
    _, positions_m = _simulate_ring_array(4, 150, RATE_HZ, 1)
    positions = {f"S{number}": (x, y) for number, (x, y) in enumerate(positions_m.tolist())}

    def simulate_recording(seconds):
        blasts_deg = dict.fromkeys(range(TIMED_S // 2, seconds, BLAST_EVERY_S), BEARING_DEG)
        return simulate_pressure(seconds, blasts_deg, positions_m=positions).samples, len(
            blasts_deg
        )

    first, _ = simulate_recording(TIMED_S)
    steady = _measure_obspy(first, positions_m)
    with tempfile.TemporaryDirectory() as directory:
        geometry = Path(directory, "geometry.csv")
        lines = [f"{code},{x},{y}\n" for code, (x, y) in positions.items()]
        geometry.write_text("".join(["code,east_m,north_m\n", *lines]))
        peer = build_peer_command(
            "infrasound.py",
            geometry,
            _create_band(positions_m).window_s,
            *_write_mseed(directory, first),
        )
        (cold,) = measure_commands(peer, rounds=1)
        assert _count_correct_bearings(json.loads(cold.answer))
        for size in make_sizes(TIMED_S, 1800, "s"):
            samples, blasts = simulate_recording(size.count)
            extra_s = steady.seconds * (size.count / TIMED_S - 1)
            (ours,) = measure_calls(
                partial(_run_pipeline, bundle, samples, tuple(positions.values()))
            )
            assert (
                _count_correct_bearings(_get_detection_values(ours.answer, "back_azimuth_deg"))
                >= blasts
            )
            yield Row(feature, ARRAY_PEER, ours, steady.seconds + extra_s, size=size)
            flags = ("--model", "infrasound", "--geometry", geometry)
            line = build_command("edge-run", "--input", *_write_mseed(directory, samples), *flags)
            (ours,) = measure_commands(line, rounds=1 if size.name == "10x" else 2)
            assert (
                _count_correct_bearings(_get_detection_values(ours.answer, "back_azimuth_deg"))
                >= blasts
            )
            theirs = Cost(cold.seconds + extra_s, None if extra_s else cold.peak_mb)
            yield Row(feature, ARRAY_PEER, ours, theirs, interface=COMMAND, size=size)


def _count_correct_bearings(bearings_deg):
    return sum(abs(deg - BEARING_DEG) < 5 for deg in bearings_deg if deg is not None)


def _estimate_bearings_deg(samples, positions_m, rate_hz):
    band = _create_band(positions_m, rate_hz)
    estimator, bearings_deg = PlaneWaveEstimator(band, {}), []
    for stop in range(band.rows, len(samples), band.rows // 2):
        window = estimator.analyse_window(samples[stop - band.rows : stop].T, band.elements)
        bearings_deg += [wave.bearing_deg for wave in estimator.estimate_waves(window, 0, 0)[:1]]
    return bearings_deg


def measure_bearings():
    """The same band and windows on both sides."""
    for elements, aperture_m, rate_hz in ((4, 150, 100), (8, 1500, 20)):
        case = (*_simulate_ring_array(elements, aperture_m, rate_hz, 120), rate_hz)
        (ours,), theirs = (
            measure_calls(partial(_estimate_bearings_deg, *case)),
            _measure_obspy(*case),
        )
        name, peer = f"{elements} elements over {aperture_m} m", "ObsPy array_processing"
        yield Row(f"bearings, {name}", peer, ours, theirs, 50)
        errors = (1000 * _compute_rms_error_deg(cost.answer) for cost in (ours, theirs))
        yield Row(f"RMS error, {name}", peer, *errors, 1, "mdeg")
