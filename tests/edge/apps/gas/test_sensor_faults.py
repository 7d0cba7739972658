"""Desensitized sensors, drift, and the recovery of lasting faults, with the built-in model."""

import json
from dataclasses import replace
from itertools import islice

import msgspec
import numpy as np
import pytest

from support import get_shared_path
from vedette_edge.application import Site
from vedette_edge.apps.gas.diagnostics.active_faults import ActiveFaults
from vedette_edge.apps.gas.diagnostics.baseline import BaselineTracker
from vedette_edge.apps.gas.prediction import Prediction
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer
from vedette_edge.apps.gas.settings import GasSettings
from vedette_edge.bundle import Bundle, load_bundle
from vedette_edge.events import Finding
from vedette_edge.pipeline import Pipeline
from vedette_hw.signal import counted_chunk, join_chunks
from vedette_hw.sim.gas import SPEC, TARGET, generate_labelled_chunks, simulate_exposure

ONSET_S = 300
DRIFT_GAINS = np.resize([1.1, 1.1, 0.9], 10)


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("gas")


def simulate_steps(*steps):
    """Each step is (formaldehyde in mg/m3, seconds)."""
    parts = [np.ones((1, 10))]
    for mg_m3, duration_s in steps:
        parts.append(simulate_exposure(parts[-1][-1], np.array([mg_m3, 0, 0, 0]), duration_s))
    return np.concatenate(parts[1:])


def add_noise(samples):
    return samples * np.random.default_rng(0).normal(1, 0.004, samples.shape)


def desensitize(samples, names, remaining_fraction=0.0, rows=slice(None)):
    samples, columns = samples.copy(), [SPEC.channels.index(name) for name in names]
    samples[rows, columns] = 1 + remaining_fraction * (samples[rows, columns] - 1)
    return samples


def run_pipeline(bundle, samples, site=None, start_s=0.0):
    return Pipeline(bundle, SPEC, site=site, start_s=start_s).push(add_noise(samples))


def list_diagnostics(events, kind="fault"):
    """Return the sorted `what` and `channel` of the array's own faults or recoveries."""
    return sorted(
        (event["what"], event["channel"])
        for event in events
        if event["kind"] == kind and event["what"] != "not_monitoring"
    )


def get_offset_s(events, kind, what):
    return next(e["offset_s"] for e in events if e["kind"] == kind and e["what"] == what)


def list_readings(events, start_s=0, end_s=np.inf):
    return [e for e in events if e["kind"] == "reading" and start_s <= e["offset_s"] < end_s]


def list_levels(events, start_s=0, end_s=np.inf):
    return {reading["level"] for reading in list_readings(events, start_s, end_s)}


def list_startup_changes(bundle, site, spec=SPEC):
    """Return the faults and recoveries that a new analyser reports at its first sample."""
    analyser = bundle.application.start(bundle.manifest, bundle.create_models(), spec, site)
    return [
        (item.kind, item.fields["what"], item.fields["channel"])
        for item in analyser.push(counted_chunk(spec, np.ones((1, 10))))
        if isinstance(item, Finding)
    ]


def copy_as_json(memory):
    return json.loads(json.dumps(memory))


def test_recorded_case_names_both_sensors_and_raises_alarm(bundle):
    path = get_shared_path("../cases/alarms/gas-two-desensitized.csv.xz")
    events = Pipeline(bundle, SPEC).push(np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:])
    assert list_diagnostics(events) == [("desensitized", "W1W"), ("desensitized", "W5S")]
    assert list_levels(events, ONSET_S + 60) == {"severe"}
    values = [reading["values"][TARGET] for reading in list_readings(events, ONSET_S + 30)]
    assert np.mean(values) == pytest.approx(0.3, rel=0.1)
    assert values == pytest.approx([0.3] * len(values), rel=0.25)  # imputation amplifies noise


@pytest.mark.parametrize("start_s", [0, ONSET_S + 150])
@pytest.mark.parametrize(
    ("names", "remaining_fraction"),
    [
        (["W5S"], 0),
        (["W2W"], 0.5),
        (["W1W", "W5S"], 0),
        (["W2W", "W5S"], 0.4),
        (["W1S", "W1W", "W5S"], 0),
        (["W1W", "W2S", "W2W"], 0.25),
    ],
)
def test_desensitized_sensors_are_named_and_imputed(bundle, names, remaining_fraction, start_s):
    samples = simulate_steps((0, ONSET_S), (0.3, 300))
    events = run_pipeline(
        bundle, desensitize(samples, names, remaining_fraction, slice(start_s, None))
    )
    assert list_diagnostics(events) == [("desensitized", name) for name in names]
    # The windows that contain the failure itself can be unknown.
    assert list_levels(events, ONSET_S + 90) <= {"severe", None}
    assert list_levels(events, ONSET_S + 170) == {"severe"}
    last = list_readings(events)[-1]
    assert last["values"][TARGET] == pytest.approx(0.3, rel=0.2)
    assert set(names) <= set(last["lost"])


@pytest.mark.parametrize("clean_air_s", [1, ONSET_S])
def test_concentration_is_unknown_without_its_three_main_sensors(bundle, clean_air_s):
    names = ["W1W", "W2W", "W5S"]
    samples = desensitize(simulate_steps((0, clean_air_s), (0.3, 200), (0, 200)), names)
    events = run_pipeline(bundle, samples)
    assert list_diagnostics(events) == [("desensitized", name) for name in names]
    readings = list_readings(events, clean_air_s + 120)
    assert {(reading["values"][TARGET], reading["level"]) for reading in readings} == {(None, None)}
    assert get_offset_s(events, "fault", "not_monitoring") < clean_air_s + 120


def test_four_desensitized_sensors_are_never_normal_and_no_healthy_one_is_named(bundle):
    names = ["W1S", "W1W", "W2W", "W5S"]
    events = run_pipeline(bundle, desensitize(simulate_steps((0, ONSET_S), (0.3, 500)), names))
    assert {channel for _, channel in list_diagnostics(events)} <= {None, *names}
    assert "normal" not in list_levels(events, ONSET_S + 250)


def test_four_dead_sensors_give_no_data_and_no_drift_fault(bundle):
    samples = simulate_steps((0, 700))
    samples[ONSET_S:, :4] = 0
    pipeline = Pipeline(bundle, SPEC)
    events = pipeline.push(add_noise(samples))
    assert list_diagnostics(events) == sorted(("dead", name) for name in SPEC.channels[:4])
    health = pipeline.get_rule_health()[TARGET]
    assert (health.state, health.reason) == (
        "no_data",
        "The array cannot measure without W1C, W5S, W3C, W6S.",
    )


@pytest.mark.parametrize("interference", [0, 1, 1.5])
def test_healthy_array_has_no_fault(bundle, interference):
    exposures = join_chunks(islice(generate_labelled_chunks(11, interference), 40)).samples[:, :-1]
    samples = np.concatenate([add_noise(simulate_steps((0, ONSET_S))), exposures])
    assert [e for e in Pipeline(bundle, SPEC).push(samples) if e["kind"] == "fault"] == []


def test_desensitization_outlasts_clean_air_and_a_restart_until_a_gas_test(bundle):
    memory, expected = {}, [("desensitized", "W5S")]
    samples = desensitize(simulate_steps((0, ONSET_S), (0.3, 100), (0, 600)), ["W5S"])
    events = run_pipeline(bundle, samples, Site(memory=memory))
    assert list_diagnostics(events, "recovery") == []
    assert "normal" not in list_levels(events, ONSET_S + 40)

    samples = simulate_steps((0, 200), (0.3, 120), (0, 200))
    events = run_pipeline(bundle, samples, Site(memory=copy_as_json(memory)), len(samples) + 500)
    assert list_diagnostics(events) == list_diagnostics(events, "recovery") == expected
    assert get_offset_s(events, "fault", "desensitized") == 0
    assert 200 < get_offset_s(events, "recovery", "desensitized") < 320
    assert "normal" not in list_levels(events, 0, 320)
    assert list_readings(events)[-1]["level"] == "normal"


def test_channel_fault_recovers_once_despite_intermittent_contact(bundle):
    samples = simulate_steps((0, 900))
    for start_s in (100, 200, 400):
        samples[start_s : start_s + 20, 1] = 0
    events = run_pipeline(bundle, samples)
    assert list_diagnostics(events) == list_diagnostics(events, "recovery") == [("dead", "W5S")]
    assert get_offset_s(events, "recovery", "dead") == 719


def test_inconsistent_sensor_prevents_normal_until_its_recovery(bundle):
    samples = simulate_steps((0, 900))
    samples[200:300, 8] = 2.5
    events = run_pipeline(bundle, samples)
    assert list_diagnostics(events, "recovery") == [("inconsistent", "W2W")]
    start_s, end_s = (get_offset_s(events, kind, "inconsistent") for kind in ("fault", "recovery"))
    assert "normal" not in list_levels(events, start_s, end_s)
    assert list_readings(events)[-1]["level"] == "normal"


def test_drift_prevents_normal_but_not_an_alarm_until_its_recovery(bundle):
    samples = simulate_steps((0, 400), (0.3, 200), (0, 1000))
    samples[:800] *= DRIFT_GAINS
    events = run_pipeline(bundle, samples)
    assert list_diagnostics(events) == list_diagnostics(events, "recovery") == [("drift", None)]
    start_s, end_s = (get_offset_s(events, kind, "drift") for kind in ("fault", "recovery"))
    assert end_s >= 800 + 540
    levels = list_levels(events, start_s + 1, end_s)
    assert "severe" in levels
    assert "normal" not in levels
    assert list_readings(events)[-1]["level"] == "normal"


def test_drift_survives_a_restart_and_ends_with_a_new_calibration(bundle):
    memory, samples = {}, simulate_steps((0, 200))
    run_pipeline(bundle, samples * DRIFT_GAINS, Site(memory=memory))
    events = run_pipeline(bundle, samples * DRIFT_GAINS, Site(memory=copy_as_json(memory)), 200)
    assert get_offset_s(events, "fault", "drift") == 0
    assert "normal" not in list_levels(events)
    site = Site(memory=memory, calibration={"version": 1})
    assert list_startup_changes(bundle, site) == [("recovery", "drift", None)]


def test_range_fault_ends_with_a_new_calibration(bundle):
    memory, samples = {}, simulate_steps((0, 50))
    run_pipeline(bundle, samples * np.where(np.arange(10), 1, 0.2), Site(memory=memory))
    site = Site(memory=memory, calibration={"version": 1})
    assert list_startup_changes(bundle, site) == [("recovery", "dead", "W1C")]


def test_calibration_fault_recovers_when_the_file_is_replaced(bundle):
    memory = {}
    site = Site(memory=memory, calibration={"version": "two"})
    assert list_startup_changes(bundle, site) == [("fault", "calibration", None)]
    assert list_startup_changes(bundle, Site(memory=memory)) == [("recovery", "calibration", None)]


def test_baseline_fault_has_hysteresis(bundle):
    scaling = bundle.manifest.settings_as(GasSettings).scaling
    normalizer, clean_air = ChannelNormalizer(scaling), np.array(scaling.clean_air)
    tracker = BaselineTracker(normalizer, SPEC.channels, clean_air, {}, ActiveFaults([]))
    changes = []
    for step, log_gain in enumerate(np.repeat([0.11, 0.09, 0.11, 0.05], 60)):
        offsets = log_gain * (np.arange(10) == 9) / normalizer.spread - tracker.shift
        findings = tracker.update(step * 6 * 3600.0, offsets)
        changes += [(finding.kind, finding.fields["channel"], log_gain) for finding in findings]
    assert changes == [("fault", "W3S", 0.11), ("recovery", "W3S", 0.05)]


def test_fault_of_a_sensor_that_the_model_lacks_is_cleared(bundle):
    memory, samples = {}, simulate_steps((0, 50))
    run_pipeline(bundle, samples * (np.arange(10) > 0), Site(memory=memory))
    spec = replace(SPEC, channels=("other", *SPEC.channels[1:]))
    expected_input = msgspec.structs.replace(bundle.manifest.input, channels=spec.channels)
    renamed = Bundle(
        msgspec.structs.replace(bundle.manifest, input=expected_input), bundle.flatbuffers
    )
    assert list_startup_changes(renamed, Site(memory=memory), spec) == [("recovery", "dead", "W1C")]


def test_distrusted_prediction_loses_its_class_and_keeps_its_values():
    prediction = Prediction({"co_ppm": 3.0}, "fresh", {"confidence": 0.99})
    prediction.mark_distrusted("The inputs have drifted.")
    assert (prediction.label, prediction.extra_fields) == ("unknown", {"confidence": None})
    assert prediction.values == {"co_ppm": 3.0}


@pytest.mark.slow
@pytest.mark.parametrize("chunk_rows", [1, 37])
def test_desensitization_events_are_chunking_invariant(bundle, chunk_rows):
    samples = simulate_steps((0, 130), (0.3, 270))
    samples = add_noise(desensitize(samples, ["W5S", "W1W"], 0.3, slice(0, 240)))

    def compute_events(row_count):
        pipeline = Pipeline(bundle, SPEC)
        chunks = np.split(samples, range(row_count, len(samples), row_count))
        return [{**event, "id": ""} for chunk in chunks for event in pipeline.push(chunk)]

    expected = compute_events(len(samples))
    assert len(list_diagnostics(expected, "recovery")) == 2
    assert compute_events(chunk_rows) == expected
