"""A live sensor's and a box's faults and rule states, on a simulated host clock."""

import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from outputs_support import open_bare_box
from releases import make_bundle, simulate_signal
from vedette_edge.config import SensorConfig
from vedette_edge.events import EventFactory
from vedette_edge.health import read_status_file
from vedette_edge.models.selection import ModelSelector
from vedette_edge.pipeline import Pipeline
from vedette_edge.services import maintenance
from vedette_edge.station import source_monitor
from vedette_edge.station.rule_check import find_unsatisfiable_rules
from vedette_edge.station.sensor import ErrorPolicy, Sensor
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_storage import SensorStorage
from vedette_hw.errors import InputError
from vedette_hw.signal import Fault, Gap, SignalSpec, counted_chunk
from vedette_hw.sim.thz import MATERIALS, simulate_shot
from vedette_hw.source import SourceHealth

ZE08 = SignalSpec(("formaldehyde_ppb",), 1.0, "ppb", "gas")
SHOT = simulate_shot(np.random.default_rng(0), MATERIALS["lactose"], 1.5)
NO_WARM_UP = {"gas": {"warm_up_s": 0}}
WRONG_TARGET = {"gas": {"warm_up_s": 0, "limits": {"benzene": {"levels": {"high": 1}}}}}


class ScriptedSource:
    def __init__(self, state="running", *, can_wait=False):
        self.state, self.can_wait = state, can_wait

    def get_health(self):
        return SourceHealth("port", self.state)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=1000.0)
    clock.time = clock.monotonic = lambda: clock.now_s
    monkeypatch.setattr(source_monitor, "time", clock)
    return clock


def create_sensor(source, models=None, options=NO_WARM_UP, data=None, policy=ErrorPolicy.REPORT):
    storage = data and SensorStorage(data, "nose", records_signal=False)
    models = models or ModelSelector(None, None)
    return Sensor(EventFactory("ridge", "nose"), models, options, storage, source, policy)


def summarize(events):
    return [(event["kind"], event["what"]) for event in events if "what" in event]


def idle(sensor, clock, duration_s):
    events = sensor.advance_clock()
    for _ in range(duration_s):
        clock.now_s += 1
        events += sensor.advance_clock()
    return summarize(events)


def send_ppb(sensor, clock, ppb, duration_s):
    events = []
    for _ in range(duration_s):
        clock.now_s += 1
        events += sensor.process_item(counted_chunk(ZE08, np.full((1, 1), ppb), clock.now_s))
        events += sensor.advance_clock()
    return summarize(events)


def list_fault_names(sensor):
    return [fault.what for fault in sensor.get_active_faults()]


def test_port_that_never_connects_is_not_monitoring(clock):
    sensor = create_sensor(ScriptedSource("listening"))
    assert idle(sensor, clock, 59) == []
    assert idle(sensor, clock, 1) == [("fault", "not_monitoring")]
    assert sensor.get_health().monitored_fraction == 0


def test_outage_lasts_until_samples_return_also_over_a_kill(clock, tmp_path):
    source, data = ScriptedSource(), DataDir(tmp_path)
    sensor = create_sensor(source, data=data)
    send_ppb(sensor, clock, 1.0, 100)
    source.state = "unplugged"
    sensor.process_item(Fault(clock.now_s, "unplugged", "It was unplugged."))
    assert idle(sensor, clock, 59) == []
    assert idle(sensor, clock, 1) == [("fault", "not_monitoring")]
    restarted = create_sensor(ScriptedSource(), data=data)
    assert list_fault_names(restarted) == ["unplugged", "not_monitoring"]
    restarted.process_item(Gap(0, clock.now_s, "the box was not running"))
    expected = [("recovery", "unplugged"), ("recovery", "not_monitoring")]
    assert send_ppb(restarted, clock, 1.0, 60) == expected
    assert list_fault_names(create_sensor(source, data=data)) == []


def test_alarm_outlasts_a_kill(clock, tmp_path):
    send_ppb(create_sensor(ScriptedSource(), data=DataDir(tmp_path)), clock, 2000.0, 100)
    rules = create_sensor(ScriptedSource(), data=DataDir(tmp_path)).get_health().rules
    latched = [(rule.state, rule.level) for rule in rules.values() if rule.latched]
    assert latched == [("no_data", "severe")]


def test_source_that_stops_without_a_fault_is_stalled(clock):
    sensor = create_sensor(ScriptedSource())
    send_ppb(sensor, clock, 1.0, 100)
    assert idle(sensor, clock, 60) == [("fault", "stalled"), ("fault", "not_monitoring")]


def test_channel_fault_ends_when_that_channel_has_values_again(clock):
    sensor, spec = create_sensor(ScriptedSource()), SignalSpec(("a", "b", "c"), 1.0)
    sensor.process_item(Fault(0, "unplugged", "The second port is gone.", "b, c"))
    active_counts = []
    for time_s, value in enumerate([1.0, np.nan, np.nan, 1.0]):  # the first was buffered
        sensor.process_item(counted_chunk(spec, np.array([[1.0, value, value]]), time_s))
        active_counts.append(len(sensor.get_active_faults()))
    assert active_counts == [1, 1, 1, 0]


def test_idle_directory_is_healthy_unless_it_is_gone(clock):
    source = ScriptedSource(can_wait=True)
    sensor = create_sensor(source, ModelSelector("thz", None))
    assert idle(sensor, clock, 700) == []
    sensor.process_item(SHOT.to_chunk())
    assert idle(sensor, clock, 700) == []
    assert sensor.get_health().monitored_fraction == 1
    source.state = "unplugged"
    sensor.process_item(Fault(clock.now_s, "unplugged", "The directory is gone."))
    assert idle(sensor, clock, 60) == [("fault", "not_monitoring")]
    source.state = "running"
    assert idle(sensor, clock, 1) == [("recovery", "unplugged"), ("recovery", "not_monitoring")]


def test_directory_is_not_monitoring_only_after_consecutive_unusable_records(clock):
    sensor = create_sensor(ScriptedSource(can_wait=True), ModelSelector("thz", None))
    unusable = replace(SHOT, reference=None)
    events = []
    for shot in (unusable, SHOT, unusable, unusable, SHOT):
        events.append(summarize(sensor.process_item(shot.to_chunk())) + idle(sensor, clock, 100))
    assert events == [[], [], [], [("fault", "not_monitoring")], [("recovery", "not_monitoring")]]


@pytest.mark.parametrize("has_read_shot", [False, True])
def test_directory_of_unreadable_files_is_not_monitoring(clock, has_read_shot):
    sensor = create_sensor(ScriptedSource(can_wait=True), ModelSelector("thz", None))
    if has_read_shot:
        sensor.process_item(SHOT.to_chunk())
    events = []
    for _ in range(3):
        sensor.process_item(Fault(clock.now_s, "file", "It is corrupt."))
        events.append(idle(sensor, clock, 100))
    assert events == [[], [], [("fault", "not_monitoring")]]
    assert summarize(sensor.process_item(SHOT.to_chunk())) == [("recovery", "not_monitoring")]


def test_missing_model_is_reported_without_samples_and_ends_at_a_swap(clock, tmp_path):
    models = ModelSelector(str(tmp_path / "missing.bundle"), None, is_strict=False)
    sensor = create_sensor(ScriptedSource(can_wait=True), models)
    assert idle(sensor, clock, 60) == [("fault", "model"), ("fault", "not_monitoring")]
    sensor.request_swap(make_bundle(1, "thz"))
    assert summarize(sensor.apply_pending_swap()) == [("recovery", "model")]
    assert idle(sensor, clock, 1) == [("recovery", "not_monitoring")]


def test_analysis_fault_ends_after_a_minute_without_errors(clock, monkeypatch):
    sensor = create_sensor(ScriptedSource())
    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "push_chunk", lambda *_: 1 / 0)
        expected = [("fault", "analysis"), ("fault", "not_monitoring")]
        assert send_ppb(sensor, clock, 1.0, 100) == expected
    expected = [("recovery", "not_monitoring"), ("recovery", "analysis")]
    assert send_ppb(sensor, clock, 1.0, 130) == expected


def test_swap_leaves_rule_states_and_faults_unchanged():
    sensor = create_sensor(None, ModelSelector.from_bundle(make_bundle(1)))
    signal = simulate_signal("gas", 400)
    samples = signal.samples.copy()
    samples[200:] = np.nan
    sensor.process_item(replace(signal, samples=samples))
    faults = set(list_fault_names(sensor))
    sensor.request_swap(make_bundle(2), must_fit=True)
    assert summarize(sensor.apply_pending_swap()) == []
    assert "not_monitoring" in faults == set(list_fault_names(sensor))


@pytest.mark.parametrize("policy", [ErrorPolicy.RAISE, ErrorPolicy.RAISE_ON_SETUP])
def test_unsatisfiable_rule_is_refused(clock, policy):
    with pytest.raises(InputError, match="benzene"):
        send_ppb(create_sensor(None, options=WRONG_TARGET, policy=policy), clock, 1.0, 1)


def test_unsatisfiable_rule_under_a_service_leaves_readings_running():
    sensor = create_sensor(None, options=WRONG_TARGET)
    events = sensor.process_item(counted_chunk(ZE08, np.ones((100, 1))))
    assert summarize(events) == [("fault", "rule"), ("fault", "not_monitoring")]
    assert sum(event["kind"] == "reading" for event in events) == 100
    assert sensor.get_health().rules["benzene"].state == "no_data"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"protocol": "ze08", "options": WRONG_TARGET}, "benzene"),
        ({"device": ("ze08:/dev/absent",), "options": WRONG_TARGET}, "benzene"),
        ({"model": "thz", "options": {"thz": {"watch": ["kryptonite"]}}}, "kryptonite"),
        ({"protocol": "ze08"}, None),
        ({"protocol": "infra20"}, None),
        ({"protocol": "gem"}, None),
        ({"model": "gas"}, None),
        ({"options": WRONG_TARGET}, None),
    ],
)
def test_unsatisfiable_rule_is_found_without_a_port(tmp_path, settings, cause):
    reasons = find_unsatisfiable_rules(SensorConfig(**settings), DataDir(tmp_path))
    assert [cause in reason for reason in reasons] == [True] * bool(cause)
    assert list(tmp_path.iterdir()) == []


def test_unsatisfiable_rule_is_found_from_the_last_input(tmp_path):
    sensor = create_sensor(None, data=DataDir(tmp_path))
    sensor.process_item(counted_chunk(ZE08, np.ones((10, 1))))
    config = SensorConfig(name="nose", options=WRONG_TARGET)
    (reason,) = find_unsatisfiable_rules(config, DataDir(tmp_path))
    assert "benzene" in reason


def test_box_fault_is_written_at_once_and_expires_after_a_restart(tmp_path):
    with open_bare_box(tmp_path) as box:
        task, listener = maintenance.MaintenanceTask(box), Mock()
        task.run_once()
        box.status_listeners.append(listener)
        for _ in range(2):
            box.publish_fault("output", "The broker is down.", "mqtt", is_lasting=True)
        task.run_once()
        assert (len(box.get_recent_events()), listener.call_count) == (1, 1)
        assert read_status_file(box.data.status).status == "degraded"
    with open_bare_box(tmp_path) as box:
        assert read_status_file(box.data.status).status == "down"
        assert box.get_health().reason == "The broker is down."
        box.expire_faults(60)
        assert summarize(box.get_recent_events()) == [("recovery", "output")]
        assert box.get_health().status == "ok"


def test_stalled_pipeline_thread_makes_the_box_down(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(maintenance, "time", clock)
    clock.now_s = time.monotonic()
    with open_bare_box(tmp_path) as box:
        box.sensors.append(create_sensor(ScriptedSource()))
        send_ppb(box.sensors[0], clock, 1.0, 100)
        task = maintenance.MaintenanceTask(box)
        for _ in range(3):
            clock.now_s += 40
            task.run_once()
        health = read_status_file(box.data.status)
        assert (health.status, health.sensors["nose"].rules["sensor"].state) == ("down", "no_data")
        box.pipeline_heartbeat_s = clock.now_s
        task.run_once()
        assert read_status_file(box.data.status).status == "ok"
