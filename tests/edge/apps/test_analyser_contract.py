"""The contract of `Analyser`, for every registered application and for the example plug-in."""

import copy
import importlib
import json
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from scipy.special import softmax

from analyser_support import list_observations, start_analyser
from simulated_signals import simulate_signal
from support import ROOT
from vedette_edge.application import Site
from vedette_edge.bundle import load_bundle
from vedette_edge.classes import MODEL_NAME, UNKNOWN, FeatureScaler
from vedette_edge.events import EventKind, parse_iso_time
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_edge.pipeline import Pipeline
from vedette_edge.rules import SENSOR_RULE, RuleState
from vedette_hw.runs import Blocks
from vedette_hw.util.plugins import list_plugins, load_plugin

MAX_ROWS, MAX_DURATION_S, RECORD_COUNT = 8200, 900, 3
GAP_S = 1000.0
# The kinds that the core and the diagnostics publish, as opposed to an application's results.
DIAGNOSTIC_KINDS = {EventKind.FAULT, EventKind.RECOVERY}
# Options that make an application raise alarms on its simulated signal.
OPTIONS = {
    "infrasound": {"alarms": [{"min_peak_pa": 1}]},
    "radar": {"alarm_area_km2": 0},
    "thz": {"watch": ["lactose"]},
}


def load_vibration_case():
    """Load the example, with a nearest-centroid model in place of a trained network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples" / "vibration")
        application = importlib.import_module("vedette_vibration.application")
        sensor = importlib.import_module("vedette_vibration.sensor")
    signal = simulate_signal(sensor.SIMULATOR, 30 * application.WINDOW_ROWS, 0)
    windows = Blocks(application.WINDOW_ROWS).push(signal)
    features, classes = np.array(list(map(application.features, windows))), np.arange(30) // 10
    scaler = FeatureScaler.fit(features, classes)
    centroids = scaler.transform(features).reshape(3, 10, -1).mean(axis=1)
    manifest = Manifest(
        application="vibration",
        input=ExpectedInput(min_rate_hz=400, max_rate_hz=400),
        settings=msgspec.to_builtins(scaler),
        labels=tuple(sensor.CONDITIONS),
        thresholds=dict.fromkeys(sensor.CONDITIONS, 0.6),
    )

    def predict(batch):
        return softmax(-((batch[:, np.newaxis] - centroids) ** 2).sum(axis=2), axis=1)

    bundle = SimpleNamespace(
        manifest=manifest,
        title=manifest.title,
        application=application.APPLICATION,
        create_models=lambda: {MODEL_NAME: predict},
    )
    return bundle, signal


@pytest.fixture(
    scope="module", params=[*list_plugins("application"), "infrasound array", "vibration"]
)
def case(request):
    name, _, variant = request.param.partition(" ")
    if name == "vibration":
        bundle, signal = load_vibration_case()
    else:
        simulator = load_plugin("simulator", name)
        signal = simulate_signal(simulator.demo if variant else simulator, MAX_ROWS, RECORD_COUNT)
        signal = signal[: round(MAX_DURATION_S * signal.spec.rate_hz)]
        bundle = load_bundle(name)

    def create_pipeline(memory=None):
        site = Site(OPTIONS.get(name, {}), {} if memory is None else memory)
        return Pipeline(bundle, signal.spec, site=site)

    def create_analyser():
        return start_analyser(bundle, signal.spec, OPTIONS.get(name, {}))

    return SimpleNamespace(
        name=name, signal=signal, create_pipeline=create_pipeline, create_analyser=create_analyser
    )


def run_pipeline(pipeline, *chunks):
    return [event for chunk in chunks for event in pipeline.push_chunk(chunk)] + pipeline.finish()


def split_signal(signal, boundaries):
    return [signal[start:stop] for start, stop in pairwise(sorted({0, len(signal), *boundaries}))]


def select_boundaries(row_count, chunking):
    return {
        "random": np.random.default_rng(0).integers(row_count, size=20).tolist(),
        "regular": range(0, row_count, 97),
        "single rows": range(row_count // 4, row_count // 4 + min(500, row_count // 2)),
    }[chunking]


def observe_signal(analyser, *chunks):
    return list_observations(analyser, chunks, finish=True)


def list_transitions(observations):
    """Return, by rule, the observations that the contract requires: changes and alarms."""
    transitions, last_keys = {}, {}
    for item in observations:
        key = (item.state, item.level, item.is_warm_up)
        if item.alarm or last_keys.get(item.rule) != key:
            transitions.setdefault(item.rule, []).append(item)
        last_keys[item.rule] = key
    return transitions


def erase_measurements(signal):
    def erase_array(array):
        """Keep integer arrays and rising axes, which a sensor does not measure."""
        is_measured = array.dtype.kind == "f" and not (np.diff(array.ravel()) > 0).all()
        return np.full_like(array, np.nan) if is_measured else array

    records = tuple(
        replace(record, arrays={name: erase_array(array) for name, array in record.arrays.items()})
        for record in signal.records
    )
    return replace(signal, samples=signal.samples * np.nan, records=records)


def remove_ids(events):
    return [{**event, "id": None} for event in events]


def assert_strict_json(value):
    assert json.loads(json.dumps(value, allow_nan=False)) == value


def assert_valid_events(events):
    assert_strict_json(events)
    assert {event["kind"] for event in events} <= set(EventKind)
    assert len({event["id"] for event in events}) == len(events)


def test_events_and_memory_are_strict_json(case):
    memory = {}
    events = run_pipeline(case.create_pipeline(memory), case.signal)
    assert {event["kind"] for event in events} - DIAGNOSTIC_KINDS
    assert_valid_events(events)
    assert_strict_json(memory)


@pytest.mark.parametrize("chunking", ["random", "regular", "single rows"])
def test_events_are_invariant_to_chunking(case, chunking):
    boundaries = select_boundaries(len(case.signal), chunking)
    expected = run_pipeline(case.create_pipeline(), case.signal)
    actual = run_pipeline(case.create_pipeline(), *split_signal(case.signal, boundaries))
    assert remove_ids(actual) == remove_ids(expected)


@pytest.mark.parametrize("chunking", ["random", "regular", "single rows"])
def test_observations_are_invariant_to_chunking(case, chunking):
    samples = case.signal.samples.copy()
    samples[len(samples) * 3 // 10 : len(samples) * 4 // 10] = np.nan
    signal = replace(case.signal, samples=samples)
    chunks = split_signal(signal, select_boundaries(len(signal), chunking))
    expected = list_transitions(observe_signal(case.create_analyser(), signal))
    assert list_transitions(observe_signal(case.create_analyser(), *chunks)) == expected


def test_observations_are_valid_and_cover_every_rule_after_each_gap(case):
    analyser = case.create_analyser()
    rules = list(analyser.get_rules())
    names = {rule.name for rule in rules}
    assert len(names - {SENSOR_RULE}) == len(rules)
    assert all(rule.description and not rule.unsatisfiable_reason for rule in rules)
    before, after = split_signal(case.signal, [len(case.signal) * 52 // 100])
    for segment in (before, replace(after, times_s=after.times_s + GAP_S)):
        observations = observe_signal(analyser, segment)
        assert names <= {item.rule for item in observations} <= names | {SENSOR_RULE}
        for name in names | {SENSOR_RULE}:
            times_s = [item.time_s for item in observations if item.rule == name]
            assert times_s == sorted(times_s)
        for item in observations:
            assert segment.times_s.min() - 0.001 <= item.time_s <= segment.times_s.max() + 0.001
            assert item.reason or item.state == RuleState.OK
            assert item.state == RuleState.NO_DATA or not item.is_warm_up
            assert item.alarm is None or item.alarm.kind == EventKind.ALARM
        assert list(analyser.get_rules()) == rules


def test_signal_without_data_is_never_observed_as_valid(case):
    observations = observe_signal(case.create_analyser(), erase_measurements(case.signal))
    assert {item.state for item in observations} <= {RuleState.NO_DATA}


def test_input_is_not_modified(case):
    signal = copy.deepcopy(case.signal)
    run_pipeline(case.create_pipeline(), signal)
    np.testing.assert_array_equal(signal.samples, case.signal.samples)
    np.testing.assert_array_equal(signal.times_s, case.signal.times_s)
    for record, original in zip(signal.records, case.signal.records, strict=True):
        np.testing.assert_equal(vars(record), vars(original))


def test_finish_without_new_input_gives_no_events(case):
    pipeline = case.create_pipeline()
    assert pipeline.finish() == []
    run_pipeline(pipeline, case.signal)
    assert (pipeline.ongoing(), pipeline.finish()) == ([], [])


def test_no_event_spans_a_gap_and_analysis_resumes(case):
    before, after = split_signal(case.signal, [len(case.signal) * 52 // 100])
    after = replace(after, times_s=after.times_s + GAP_S)
    pipeline = case.create_pipeline()
    for segment in (before, after):
        events = run_pipeline(pipeline, segment)
        assert {event["kind"] for event in events} - DIAGNOSTIC_KINDS
        assert_valid_events(events)
        events = [event for event in events if event.get("what") != "not_monitoring"]  # in the gap
        times_s = [
            parse_iso_time(event[key]) for event in events for key in {"time", "end"} & {*event}
        ]
        assert segment.times_s.min() - 0.001 <= min(times_s)
        assert max(times_s) <= segment.times_s.max() + 0.001


def test_nan_samples_give_valid_events(case):
    samples = case.signal.samples.copy()
    samples[np.random.default_rng(0).random(samples.shape) < 0.0005] = np.nan
    samples[len(samples) // 2 :][: len(samples) // 10 + 1] = np.nan
    memory = {}
    events = run_pipeline(case.create_pipeline(memory), replace(case.signal, samples=samples))
    assert {event["kind"] for event in events} - DIAGNOSTIC_KINDS
    assert_valid_events(events)
    assert_strict_json(memory)


def test_signal_without_data_gives_no_label_or_alarm(case):
    events = run_pipeline(case.create_pipeline(), erase_measurements(case.signal))
    assert events
    assert_valid_events(events)
    assert {event.get("label") for event in events} <= {None, UNKNOWN}
    assert EventKind.ALARM not in {event["kind"] for event in events}


def test_ongoing_events_close_with_the_same_id_and_polling_changes_nothing(case):
    pipeline, events, open_ids = case.create_pipeline(), [], set()
    for chunk in split_signal(case.signal, range(0, len(case.signal), 100)):
        events += pipeline.push_chunk(chunk)
        ongoing = pipeline.ongoing()
        assert_valid_events(events + ongoing)  # a closed ID is never open again
        open_ids |= {event["id"] for event in ongoing}
    events += pipeline.finish()
    assert open_ids == {event["id"] for event in events if "end" in event}
    assert remove_ids(events) == remove_ids(run_pipeline(case.create_pipeline(), case.signal))
