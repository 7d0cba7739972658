"""Model swaps on a live signal, and the error policies."""

import time

import numpy as np
import pytest

from releases import make_bundle, simulate_signal
from vedette_edge.events import EventFactory, parse_iso_time
from vedette_edge.manifest import MismatchError
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.slot import ModelSlot
from vedette_edge.pipeline import Pipeline
from vedette_edge.station.sensor import ErrorPolicy, Sensor
from vedette_hw.errors import InputError
from vedette_hw.signal import SignalSpec, counted_chunk

UNKNOWN_BOARD = counted_chunk(SignalSpec(("x", "y"), 10.0), np.zeros((50, 2)))


def create_sensor(models, options=None, policy=ErrorPolicy.REPORT):
    return Sensor(EventFactory("ridge"), models, options or {}, None, None, policy)


def run_with_swap(bundles, signal, swap_at_s, options=None):
    """Return the events of a run with one swap, and the IDs of all events that were open."""
    sensor = create_sensor(ModelSelector.from_bundle(bundles[0]), options)
    events, open_ids, row_count = [], set(), round(signal.spec.rate_hz)
    for second, start in enumerate(range(0, len(signal), row_count)):
        events += sensor.process_item(signal[start : start + row_count])
        open_ids |= {event["id"] for event in sensor.open_events}
        if second == swap_at_s:
            future = sensor.request_swap(bundles[1], must_fit=True, timeout_s=0)
            events += sensor.apply_pending_swap()
            assert future.result(timeout=0) == 0
    return events + sensor.close(), open_ids


def create_burst():
    """Five minutes of noise, with a burst from 200 s to 220 s."""
    pressure = np.random.default_rng(0).normal(0, 0.02, (15_000, 1))
    pressure[10_000:11_000] *= 50
    return counted_chunk(SignalSpec(("p",), 50.0, "Pa"), pressure, time.time() // 1)


@pytest.mark.parametrize("swap_at_s", [100, 199, 200, 201, 203, 210, 219, 222, 226, 235, 250])
def test_swap_publishes_detection_and_alarm_once(swap_at_s):
    signal, bundles = create_burst(), (make_bundle(1, "infrasound"), make_bundle(2, "infrasound"))
    options = {"infrasound": {"alarms": [{"min_peak_pa": 0.5}]}}
    expected, _ = run_with_swap(bundles, signal, None, options)
    events, open_ids = run_with_swap(bundles, signal, swap_at_s, options)
    assert [event["kind"] for event in events] == ["alarm", "detection"]
    for key in ("time", "end", "peak_pa"):
        assert events[1][key] == expected[1][key]
    assert open_ids == {events[1]["id"]}


def test_swap_to_different_window_phase_skips_no_reading():
    signal = simulate_signal("gas", 1400)  # longer than the signal buffer
    events, _ = run_with_swap((make_bundle(1), make_bundle(2)), signal[1:], 1350)
    times_s = [parse_iso_time(event["time"]) for event in events if event["kind"] == "reading"]
    steps_s = np.diff(times_s)
    assert 0 < steps_s.min() <= steps_s.max() <= np.median(steps_s) + 0.002


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ((1e3, 1e3), [("high", "m@1")]),
        ((1e-3, 1e3), [("high", "m@2")]),
        ((1e3, 1e-3), [("high", "m@1"), ("normal", "m@2")]),
    ],
)
def test_swap_publishes_alarm_level_only_if_it_changes(gains, expected):
    manifest, bundles = make_bundle(1).manifest, []
    for version, gain in enumerate(gains, 1):
        scales = [gain * scale for scale in manifest.settings["output_scale"]]
        bundles.append(make_bundle(version, settings=manifest.settings | {"output_scale": scales}))
    limits = {next(iter(manifest.targets)): {"levels": {"high": 0.5}, "average_s": 60}}
    options = {"gas": {"limits": limits, "warm_up_s": 0}}
    events, _ = run_with_swap(bundles, simulate_signal("gas", 100), 90, options)
    alarms = [event for event in events if event["kind"] == "alarm"]
    assert [(event["level"], event["model"]) for event in alarms] == expected


def test_swap_waits_for_open_events():
    signal = create_burst()
    sensor = create_sensor(ModelSelector.from_bundle(make_bundle(1, "infrasound")))
    sensor.process_item(signal[:10_500])
    future = sensor.request_swap(make_bundle(2, "infrasound"))
    assert sensor.apply_pending_swap() == []
    assert not future.done()
    assert [event["model"] for event in sensor.process_item(signal[10_500:])] == ["m@1"]
    assert sensor.apply_pending_swap() == []
    assert (future.done(), sensor.pipeline.bundle.title) == (True, "m@2")


def test_failed_swap_keeps_old_pipeline():
    sensor = create_sensor(ModelSelector.from_bundle(make_bundle(1, "infrasound")))
    sensor.process_item(create_burst()[:500])
    pipeline = sensor.pipeline
    future = sensor.request_swap(make_bundle(2, "gas"), must_fit=True)
    assert sensor.apply_pending_swap() == []
    assert isinstance(future.exception(timeout=0), MismatchError)
    assert (sensor.pipeline, sensor.models.preferred) == (pipeline, pipeline.bundle)


@pytest.mark.parametrize("policy", [ErrorPolicy.RAISE, ErrorPolicy.RAISE_ON_SETUP])
def test_configured_model_mismatch_is_raised(policy):
    with pytest.raises(MismatchError, match="needs the channels"):
        create_sensor(ModelSelector("gas", None), policy=policy).process_item(UNKNOWN_BOARD)


def test_configured_model_mismatch_is_one_fault_and_installs_nothing(tmp_path):
    slot = ModelSlot(tmp_path, "sensor")
    sensor = create_sensor(ModelSelector("gas", slot))
    (fault,) = sensor.process_item(UNKNOWN_BOARD[:25]) + sensor.process_item(UNKNOWN_BOARD[25:])
    assert (fault["kind"], fault["what"]) == ("fault", "model")
    assert "needs the channels" in fault["reason"]
    assert (sensor.get_health().model, slot.read_active_title()) == (None, None)
    assert "reading" in {event["kind"] for event in sensor.process_item(simulate_signal("gas", 60))}
    assert slot.read_active_title() == sensor.get_health().model is not None


@pytest.mark.parametrize("unusable", ["bundle", "slot"])
def test_load_error_is_raised_only_by_strict_selector(tmp_path, unusable):
    slot = ModelSlot(tmp_path, "sensor")
    ModelSelector("gas", slot).install_configured()
    configured, cause = str(tmp_path / "missing.bundle"), "Cannot read the model"
    if unusable == "slot":
        (slot.directory / "slot.json").write_text('{"format": 99}')
        configured, cause = "gas", "A newer Vedette"
    content = (slot.directory / "slot.json").read_bytes()
    with pytest.raises(InputError, match=cause):
        ModelSelector(configured, slot)
    sensor = create_sensor(ModelSelector(configured, slot, is_strict=False))
    fault, *events = sensor.process_item(simulate_signal("gas", 60))
    assert fault["what"] == "model"
    assert cause in fault["reason"]
    assert "reading" in {event["kind"] for event in events}
    assert (slot.directory / "slot.json").read_bytes() == content


def test_analysis_errors_follow_policy(monkeypatch):
    signal, models = simulate_signal("gas", 60), ModelSelector.from_bundle(make_bundle(1))
    monkeypatch.setattr(Pipeline, "push_chunk", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        create_sensor(models, policy=ErrorPolicy.RAISE).process_item(signal)
    sensor = create_sensor(models)
    events = sensor.process_item(signal[:10]) + sensor.process_item(signal[10:20])
    assert ([event["what"] for event in events], sensor.error_count) == (["analysis"], 2)
    monkeypatch.setattr(Pipeline, "__init__", lambda *_: 1 / 0)
    assert [event["what"] for event in sensor.process_item(signal[20:30])] == ["model"]
    assert sensor.process_item(signal[30:60]) == []
    (fault,) = sensor.process_item(signal[60:])
    assert (fault["what"], fault["offset_s"]) == ("not_monitoring", 60)
