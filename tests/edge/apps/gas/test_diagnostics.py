"""Over range raises an alarm, a broken array does not, and a cold one reports no value."""

import json
from itertools import islice

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analyser_support import list_observations
from support import get_shared_path, run_cli
from vedette_edge.application import Site
from vedette_edge.apps.gas.diagnostics.over_range import OverRangeDetector
from vedette_edge.apps.gas.prediction import CLEAN_AIR_FRACTION
from vedette_edge.apps.gas.settings import GasSettings, ResponseRange
from vedette_edge.bundle import Bundle, load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.signal import counted_chunk, join_chunks
from vedette_hw.sim.gas import SPEC, TARGET, generate_labelled_chunks, simulate_exposure

ONSET_S, END_S = 300, 600


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("gas")


def simulate_steps(*steps):
    """Each step is (formaldehyde in mg/m3, seconds)."""
    parts = [np.ones((1, 10))]
    for mg_m3, seconds in steps:
        parts.append(simulate_exposure(parts[-1][-1], np.array([mg_m3, 0, 0, 0]), seconds))
    samples = np.concatenate(parts[1:])
    return samples * np.random.default_rng(0).normal(1, 0.004, samples.shape)


def simulate_spill(mg_m3):
    return simulate_steps((0, ONSET_S), (mg_m3, END_S - ONSET_S), (0, 300))


def filter_events(kind, events):
    return [event for event in events if event["kind"] == kind]


def get_alarms(events):
    return [(event["offset_s"], event["level"]) for event in filter_events("alarm", events)]


@pytest.mark.parametrize(
    ("mg_m3", "rail"), [(0.6, np.inf), (1.2, np.inf), (4, np.inf), (400, np.inf), (10, 8.0)]
)
def test_over_range_raises_alarm_and_reports_no_value(bundle, mg_m3, rail):
    events = Pipeline(bundle, SPEC).push(simulate_spill(mg_m3).clip(max=rail))
    (raised_s, level), *_, (cleared_s, last) = get_alarms(events)
    assert (level, last) == ("over_range", "normal")
    assert ONSET_S < raised_s < ONSET_S + 20
    assert END_S < cleared_s < END_S + 150
    during = [
        event for event in filter_events("reading", events) if raised_s <= event["offset_s"] < END_S
    ]
    assert {(event["values"][TARGET], event["label"], event["level"]) for event in during} == {
        (None, "unknown", "over_range")
    }
    assert filter_events("fault", events) == []


def test_full_scale_is_not_over_range(bundle):
    events = Pipeline(bundle, SPEC).push(simulate_spill(0.4))
    assert [level for _, level in get_alarms(events)] == ["mild", "severe", "mild", "normal"]


def test_over_range_falls_to_level_of_remaining_concentration(bundle):
    events = Pipeline(bundle, SPEC).push(simulate_steps((0, 300), (4, 200), (0.3, 300)))
    assert [level for _, level in get_alarms(events)] == ["over_range", "severe"]


def test_target_without_limits_has_over_range_alarm_unless_disabled(bundle):
    manifest = msgspec.structs.replace(bundle.manifest, targets={"co_ppm": "ppm"})
    events = Pipeline(Bundle(manifest, bundle.flatbuffers), SPEC).push(simulate_spill(4))
    assert [level for _, level in get_alarms(events)] == ["over_range", "normal"]
    assert events[-1]["level"] is None
    assert (
        get_alarms(Pipeline(bundle, SPEC, site=Site({"preset": "none"})).push(simulate_spill(4)))
        == []
    )


def test_restart_neither_repeats_nor_clears_over_range_alarm(bundle):
    samples, memory = simulate_spill(4), {}
    assert (
        len(get_alarms(Pipeline(bundle, SPEC, site=Site(memory=memory)).push(samples[:400]))) == 1
    )
    site = Site(memory=json.loads(json.dumps(memory)))
    events = Pipeline(bundle, SPEC, site=site, start_s=400).push(samples[400:END_S])
    assert (get_alarms(events), events[-1]["level"]) == ([], "over_range")


FAILURES = {
    "silent": lambda rng, shape: np.nan,
    "grounded": lambda rng, shape: rng.normal(0, 0.01, shape),
    "at the rail": lambda rng, shape: 1023 / 100,
    "flickering at the rail": lambda rng, shape: rng.integers(1021, 1024, shape) / 100,
    "floating": lambda rng, shape: rng.uniform(0, 20, shape),
    "error codes": lambda rng, shape: rng.uniform(4e9, 4.1e9, shape),
}


@pytest.mark.parametrize("sensor_count", [1, 3, 10])
@pytest.mark.parametrize("failure", FAILURES)
def test_broken_array_raises_fault_and_no_alarm(bundle, failure, sensor_count):
    samples = simulate_steps((0, 2000))
    broken = samples[ONSET_S:, :sensor_count]
    broken[:] = FAILURES[failure](np.random.default_rng(1), broken.shape)
    events = Pipeline(bundle, SPEC).push(samples)
    assert get_alarms(events) == []
    assert filter_events("fault", events)


@pytest.mark.parametrize(("ohms", "is_gas"), [(1000.0, True), (0.0, False), (1e6, False)])
def test_low_but_nonzero_resistance_is_over_range(ohms, is_gas):
    detector = OverRangeDetector(ResponseRange(weakest=(50_000.0,) * 2, strongest=(5000.0,) * 2))
    values, false_flags = ohms + np.random.default_rng(0).normal(0, 5, (20, 2)), np.zeros(20, bool)
    assert detector.update(values, false_flags, false_flags)[0][-1] == is_gas


@pytest.mark.parametrize(("overshoot", "settling_s"), [(1, 60), (2, 20), (2, 150), (5, 60)])
def test_warm_up_overshoot_is_not_reported_as_gas(bundle, overshoot, settling_s):
    """While an overshoot decays, a value is reported only if it counts as clean air.

    The bound is therefore the clean-air threshold, a tenth of the first alarm limit. Requiring
    `unknown` throughout would also suppress the correct readings of a warm array in recovery.
    """
    gains = 1 + overshoot * np.exp(-np.arange(180) / settling_s)[:, np.newaxis]
    samples = simulate_steps((0, 180)) * gains
    (full_scale,) = bundle.manifest.settings_as(GasSettings).output_scale
    threshold = CLEAN_AIR_FRACTION * full_scale
    assert threshold <= 0.008

    def compute_values(options):
        events = Pipeline(bundle, SPEC, site=Site(options)).push(samples)
        return np.array(
            [event["values"][TARGET] for event in filter_events("reading", events)], float
        )

    values, unfiltered = compute_values({}), compute_values({"warm_up_s": 0})
    is_false_gas = unfiltered > threshold
    assert is_false_gas.any()
    assert np.isnan(values[is_false_gas]).all()
    assert np.nanmax(values) <= threshold


def test_rise_from_below_clean_air_is_unknown(bundle):
    gains = np.interp(np.arange(180), [0, 25, 180], [0.7, 3, 1])[:, np.newaxis]
    readings = filter_events(
        "reading", Pipeline(bundle, SPEC).push(simulate_steps((0, 180)) * gains)
    )
    assert {(event["label"], event["values"][TARGET]) for event in readings[:25]} == {
        ("unknown", None)
    }


def simulate_cold_start(shape, seconds=700):
    times_s = np.arange(seconds)[:, np.newaxis]
    rng = np.random.default_rng(2)
    gains = {
        "decay": 1 + 2 * np.exp(-times_s / 60),
        "slow decay": 1 + 2 * np.exp(-times_s / 150),
        "beyond range": 1 + 20 * np.exp(-times_s / 40),
        "from zero": (1 - np.exp(-times_s / 4)) * (1 + 2 * np.exp(-times_s / 60)),
        "by sensor": 1 + rng.uniform(0.5, 3, 10) * np.exp(-times_s / rng.uniform(30, 90, 10)),
    }
    return simulate_steps((0, seconds)) * gains[shape]


@pytest.mark.parametrize("shape", ["decay", "slow decay", "beyond range", "from zero", "by sensor"])
@pytest.mark.parametrize("gap_s", [None, 20, 3600])
def test_cold_start_raises_no_alarm(bundle, shape, gap_s):
    pipeline = Pipeline(bundle, SPEC)
    if gap_s:
        pipeline.push_chunk(counted_chunk(SPEC, simulate_steps((0, 100)), -100.0 - gap_s))
        pipeline.finish()
    events = pipeline.push(simulate_cold_start(shape))
    readings = filter_events("reading", events)
    assert get_alarms(events) == []
    assert {fault["what"] for fault in filter_events("fault", events)} <= {"not_monitoring"}
    assert (readings[10]["state"], readings[-1]["state"]) == ("warming_up", "ready")


def test_warm_array_is_ready_at_once(bundle):
    events = Pipeline(bundle, SPEC).push(simulate_steps((0.2, 60), (0, 60)))
    readings = filter_events("reading", events)
    assert {(event["label"], event["state"]) for event in readings} == {(None, "ready")}
    assert readings[50]["values"][TARGET] == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("steps", "level"),
    [
        ([(0, 30), (0.35, 60)], "severe"),
        ([(0.35, 45)], "severe"),
        ([(4, 60)], "over_range"),
        ([(0, 20), (400, 30)], "over_range"),
    ],
)
def test_warm_array_alarms_in_short_recording(bundle, steps, level):
    assert get_alarms(Pipeline(bundle, SPEC).push(simulate_steps(*steps)))[-1][1] == level


def test_decaying_gas_at_start_is_not_warm_up(bundle):
    steps = [(0.38 * np.exp(-second / 100), 1) for second in range(-1, 90)]
    samples = simulate_steps((0.38, 60), *steps)[61:]
    assert "severe" in dict(get_alarms(Pipeline(bundle, SPEC).push(samples))).values()


@pytest.mark.parametrize(("segment_s", "gap_s"), [(150, 20), (50, 100), (25, 16)])
def test_repeated_restarts_do_not_hide_concentration(bundle, segment_s, gap_s):
    samples, memory, events = simulate_steps((0.35, 1000))[60:], {}, []
    for start_s in range(0, 4 * (segment_s + gap_s), segment_s + gap_s):
        memory = json.loads(json.dumps(memory))
        pipeline = Pipeline(bundle, SPEC, site=Site(memory=memory), start_s=start_s)
        events += pipeline.push(samples[start_s : start_s + segment_s])
    assert [level for _, level in get_alarms(events)] == ["mild", "severe"]
    assert {event["state"] for event in filter_events("reading", events)} == {"ready"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gas-dropouts", "gas-puff-in-warm-up"])
def test_recorded_case_raises_severe_alarm(name):
    path = get_shared_path(f"../cases/alarms/{name}.csv.xz")
    output = run_cli("edge-run", "--model", "gas", "--input", path).stdout
    events = list(map(json.loads, output.splitlines()))
    assert [level for _, level in get_alarms(events)][:2] == ["mild", "severe"]
    assert filter_events("fault", events) == []


def test_configured_warm_up_applies_to_warm_array(bundle):
    pipeline = Pipeline(bundle, SPEC, site=Site({"warm_up_s": 500}))
    events = pipeline.push(simulate_steps((0.35, 500)))
    assert {(event["state"], event["values"][TARGET]) for event in events} == {("warming_up", None)}
    assert get_alarms(pipeline.push(simulate_steps((0.35, 60))))[-1][1] == "severe"


def test_saturating_network_still_gives_over_range(bundle):
    """A network that has seen one concentration returns about that for any excess."""
    models = {
        name: lambda batch, model=model: model(batch).clip(max=0.97)
        for name, model in bundle.create_models().items()
    }

    def list_levels(mg_m3):
        analyser = bundle.application.start(bundle.manifest, models, SPEC, Site())
        chunk = counted_chunk(SPEC, simulate_steps((0, 60), (mg_m3, 100)))
        return [item.level for item in list_observations(analyser, [chunk]) if item.alarm]

    assert list_levels(0.4) == ["mild", "severe"]
    assert list_levels(0.6)[-1] == list_levels(0.8)[-1] == "over_range"


def test_mixtures_within_training_range_are_not_over_range(bundle):
    samples = join_chunks(islice(generate_labelled_chunks(5), 200)).samples[:, :-1]
    assert "over_range" not in dict(get_alarms(Pipeline(bundle, SPEC).push(samples))).values()


@settings(max_examples=20)
@given(cuts=st.lists(st.integers(0, 400), max_size=30), mg_m3=st.sampled_from([0.5, 2, 40]))
def test_events_are_chunking_invariant(bundle, cuts, mg_m3):
    samples = simulate_steps((0, 200), (mg_m3, 40), (0, 160))
    samples[:60] *= np.linspace(2, 1, 60)[:, np.newaxis]

    def compute_events(chunks):
        pipeline = Pipeline(bundle, SPEC)
        return [{**event, "id": ""} for chunk in chunks for event in pipeline.push(chunk)]

    assert compute_events(np.split(samples, sorted(cuts))) == compute_events([samples])
