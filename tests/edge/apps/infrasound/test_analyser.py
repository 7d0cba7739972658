"""The built-in bundle, through the pipeline."""

import subprocess
import sys
from collections import Counter
from itertools import islice, pairwise

import numpy as np
import obspy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import get_shared_path
from vedette_edge.bundle import load_bundle
from vedette_edge.events import parse_iso_time
from vedette_edge.kernels import FEATURE_NAMES
from vedette_edge.manifest import MismatchError
from vedette_edge.pipeline import Pipeline
from vedette_hw.signal import SignalSpec, join_chunks
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.sim.infrasound import SCENE_S, SCENE_SOURCES, SIMULATOR


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("infrasound")


def run_pipeline(bundle, samples, rate_hz=50, unit="Pa", boundaries=()):
    pipeline = Pipeline(bundle, SignalSpec(("p",), rate_hz, unit))
    edges = sorted([0, len(samples), *boundaries])
    events = [event for a, b in pairwise(edges) for event in pipeline.push(samples[a:b])]
    return [{**event, "id": None} for event in events + pipeline.finish()]


def summarize_events(events):
    return [(event.get("label") or event["what"], round(event["offset_s"])) for event in events]


def simulate_blasts(onsets_s, rate_hz=50, duration_s=150):
    """Smoothed Friedlander waves of 2 Pa, over a background that is the same at every rate."""
    times_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    rng = np.random.default_rng(0)
    tones = zip(rng.uniform(0.1, 8, 60), rng.uniform(0, 2 * np.pi, 60), strict=True)
    pressure = sum(0.002 * np.sin(2 * np.pi * hz * times_s + phase) for hz, phase in tones)
    for onset_s in onsets_s:
        age = np.maximum(times_s - onset_s, 0) / 0.25
        wave = (1 - np.exp(-((age / 0.4) ** 2))) * (1.2 - age) * np.exp(-age)
        pressure += 2 * wave / wave.max()
    return pressure


@pytest.mark.parametrize("rate_hz", [20, 40, 51.43, 100, 800, 1000])
def test_detection_is_invariant_to_sample_rate(bundle, rate_hz):
    (event,) = run_pipeline(bundle, simulate_blasts([70], rate_hz), rate_hz)
    (expected,) = run_pipeline(bundle, simulate_blasts([70]))
    assert (event["kind"], event["label"]) == ("detection", "explosion")
    peak_s, end_s = parse_iso_time(event["peak_time"]), parse_iso_time(event["end"])
    assert 70 <= event["offset_s"] <= peak_s < 70.3 < end_s
    assert event["peak_pa"] == pytest.approx(2, rel=0.1)
    assert event["peak_counts"] is event["back_azimuth_deg"] is event["trace_velocity_m_s"] is None
    assert tuple(event["features"]) == FEATURE_NAMES
    for name in ("peak", "rms", "third_moment_hz"):
        assert event["features"][name] == pytest.approx(expected["features"][name], rel=0.05)


@given(
    st.sampled_from([20, 51.43, 250]),
    st.lists(st.floats(0, 1), max_size=30),
    st.lists(st.tuples(st.floats(0, 1), st.floats(0, 5), st.sampled_from([0, np.nan])), max_size=3),
)
def test_events_are_invariant_to_chunking(bundle, rate_hz, boundaries, dropouts):
    pressure = simulate_blasts([30, 36, 75, 149], rate_hz)
    for position, length_s, value in dropouts:
        pressure[int(position * len(pressure)) :][: int(length_s * rate_hz)] = value
    rows = [int(fraction * len(pressure)) for fraction in boundaries]
    expected = run_pipeline(bundle, pressure, rate_hz)
    assert expected
    assert run_pipeline(bundle, pressure, rate_hz, boundaries=rows) == expected


def test_single_samples_give_the_same_events(bundle):
    pressure = simulate_blasts([30, 75])
    assert run_pipeline(bundle, pressure, boundaries=range(len(pressure))) == run_pipeline(
        bundle, pressure
    )


def test_multipath_is_merged_and_separate_arrivals_are_not(bundle):
    assert [
        onset for _, onset in summarize_events(run_pipeline(bundle, simulate_blasts([40, 46, 110])))
    ] == [40, 110]


@pytest.mark.parametrize(("scale", "offset"), [(56000, 0), (1e-5, 0), (1, 1e5)])
def test_detection_is_invariant_to_gain_and_offset(bundle, scale, offset):
    (expected,) = run_pipeline(bundle, simulate_blasts([70]))
    (event,) = run_pipeline(bundle, simulate_blasts([70]) * scale + offset, unit="counts")
    for key in ("time", "end", "peak_time", "label", "confidence"):
        assert event[key] == expected[key]
    assert event["peak_pa"] is None
    assert event["peak_counts"] == pytest.approx(expected["peak_pa"] * scale, rel=1e-4)


def test_missing_samples_are_interpolated(bundle):
    pressure = simulate_blasts([70]) + 1e5 + np.linspace(0, 50, 7500)
    pressure[::13] = pressure[2000:2100] = np.nan
    assert summarize_events(run_pipeline(bundle, pressure)) == [("explosion", 70)]


@pytest.mark.parametrize("zeros_s", [0.1, 15])
def test_zeros_after_power_on_cause_no_event(bundle, zeros_s):
    pressure = simulate_blasts([70]) + 5
    pressure[: round(50 * zeros_s)] = 0
    assert summarize_events(run_pipeline(bundle, pressure)) == [("explosion", 70)]


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize("start_s", [0, 40])
def test_flat_line_causes_one_fault_and_no_detection(bundle, start_s, value):
    pressure = simulate_blasts([120]) + 1e5
    pressure[50 * start_s : 50 * 80] = value
    assert summarize_events(run_pipeline(bundle, pressure)) == [
        ("flat", start_s),
        ("flat", 90),  # the recovery
        ("explosion", 120),
    ]


def test_repeated_flat_lines_cause_one_fault(bundle):
    events = run_pipeline(bundle, np.repeat(np.arange(50) % 2, 250))
    assert [event["what"] for event in events] == ["flat", "not_monitoring"]


def test_truncated_arrival_is_closed_as_unknown(bundle):
    assert summarize_events(run_pipeline(bundle, simulate_blasts([149]))) == [("unknown", 149)]


def test_no_window_spans_a_gap(bundle):
    pipeline = Pipeline(bundle, SignalSpec(("p",), 50))
    events = (
        pipeline.push(simulate_blasts([]))
        + pipeline.finish()
        + pipeline.push(simulate_blasts([70]) + 900)
    )
    assert summarize_events(events) == [("explosion", 220)]


@pytest.mark.parametrize(("channels", "rate_hz"), [(("a", "b"), 10), (("a",), 8000)])
def test_unsupported_rate_is_rejected(bundle, channels, rate_hz):
    with pytest.raises(MismatchError):
        Pipeline(bundle, SignalSpec(channels, rate_hz))


def test_the_model_is_full_int8(bundle):
    assert bundle.create_models()["classifier"].list_float_tensors() == []


@pytest.mark.compiled
def test_loading_bundle_compiles_kernels_for_every_rate():
    script = """
import gc, numba, numpy as np
from vedette_edge.pipeline import Pipeline
def count_signatures():
    kernels = [item for item in gc.get_objects() if type(item) is numba.core.registry.CPUDispatcher]
    return sum(len(kernel.signatures) for kernel in kernels)
pipelines = [Pipeline.open("infrasound", rate) for rate in (20, 51.43, 100, 1000)]
before = count_signatures()
for pipeline in pipelines:
    second = round(pipeline.spec.rate_hz)
    x = np.random.default_rng(0).normal(size=100 * second)
    x[40 * second : 41 * second] *= 100
    x[70 * second : 80 * second] = np.nan
    assert len(pipeline.push(x) + pipeline.finish()) == 3
assert count_signatures() == before > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_demo_backlog_gives_detection_and_most_labels_are_correct(bundle):
    signal = join_chunks(islice(SIMULATOR.chunks(0), 61)).samples
    backlog = signal[: round(50 * SIMULATOR.backlog_s)]
    assert summarize_events(Pipeline(bundle, SignalSpec(("p",), 50)).push(backlog)) == [
        ("explosion", 41)
    ]
    expected_labels = {
        sources.simulate_near_blast: "explosion",
        sources.simulate_thunder: "lightning",
        sources.simulate_gust: "noise",
    }
    outcomes = Counter()
    for event in run_pipeline(bundle, signal):
        source, _ = SCENE_SOURCES[(int(event["offset_s"] // SCENE_S) - 1) % len(SCENE_SOURCES)]
        outcome_by_label = {expected_labels[source]: "correct", "unknown": "unknown"}
        outcomes[outcome_by_label.get(event["label"], "wrong")] += 1
    assert outcomes.total() >= 48
    assert outcomes["correct"] > outcomes.total() / 2
    assert outcomes["wrong"] <= 3


@pytest.mark.parametrize(
    ("pattern", "from_s", "allowed", "min_events"),
    [
        ("brp_uttr_explosion/*.SAC", 0, {"explosion"}, 12),
        ("adak_bogoslof/*.mseed", 0, {"explosion"}, 6),
        ("gem_noise/*.mseed", 1800, {"noise"}, 5),
        ("i53_transient_noise/*.SAC", 0, {"noise", "storm"}, 0),
        ("i59_hawaii/*.mseed", 0, {"noise", "storm"}, 0),
        ("park_gem_array/noise.mseed", 0, {"noise", "storm"}, 0),
        ("park_gem_array/aftershock_beginning.mseed", 0, set(), 15),
    ],
)
def test_unseen_recordings_are_correct_or_unknown(bundle, pattern, from_s, allowed, min_events):
    labels = []
    for trace in obspy.read(get_shared_path("infrasound") / pattern):
        rate_hz = trace.stats.sampling_rate
        events = run_pipeline(bundle, trace.data[round(from_s * rate_hz) :], rate_hz)
        if pattern.startswith("brp"):  # the next test has the gusts before the first arrival
            events = [event for event in events if event["offset_s"] > 420]
        labels += [event["label"] for event in events]
    assert len(labels) >= min_events
    assert set(labels) <= allowed | {"unknown"}


@pytest.mark.parametrize("element", [3, 4])
def test_brp_gusts_are_not_classified_as_explosion(bundle, element):
    (trace,) = obspy.read(
        get_shared_path(f"infrasound/brp_uttr_explosion/YJ.BRP{element}..EDF.SAC")
    )
    labels = {event["label"] for event in run_pipeline(bundle, trace.data[:42_000], 100)}
    assert labels
    assert labels <= {"noise", "unknown"}
