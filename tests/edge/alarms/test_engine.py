"""The alarm engine, driven by scripted observations at 1 Hz."""

from itertools import pairwise

import msgspec
import numpy as np
import pytest

from vedette_edge.alarms.engine import AlarmEngine
from vedette_edge.alarms.state import EngineState
from vedette_edge.events import create_alarm_finding, create_fault_finding, create_recovery_finding
from vedette_edge.rules import SENSOR_RULE, AlarmRule, Observation, RuleState
from vedette_hw.signal import Fault, Recovery, SignalSpec, counted_chunk

SPEC = SignalSpec(("x",), 1.0)
RULE = AlarmRule("co", "CO is high")
OBSERVATIONS = {
    "ok": {"state": RuleState.OK},
    "severe": {"state": RuleState.ALARM, "reason": "High.", "level": "severe", "value": 9.0},
    "none": {"state": RuleState.NO_DATA, "reason": "Dead."},
    "warm": {"state": RuleState.NO_DATA, "reason": "Cold.", "is_warm_up": True},
}


def create_engine(rules=(RULE,), previous=None, **options):
    state = previous and msgspec.json.decode(
        msgspec.json.encode(previous.export_state()), type=EngineState
    )
    engine = AlarmEngine(state)
    engine.start_analyser(rules, **options)
    return engine


def create_noise(start_s, end_s):
    samples = np.random.default_rng(start_s).normal(size=(end_s - start_s, 1))
    return counted_chunk(SPEC, samples, start_s)


def list_findings(engine):
    return [(f.kind, f.fields.get("what"), round(f.time_s, 2)) for f in engine.drain_findings()]


def run_script(engine, script, chunk_rows=7):
    """Play (state, duration_s) pairs. Return the times of `not_monitoring` and its recoveries."""
    states = [state for state, duration_s in script for _ in range(duration_s)]
    for start in range(0, len(states), chunk_rows):
        rows = range(start, min(start + chunk_rows, len(states)))
        results = [Observation("co", row, **OBSERVATIONS[states[row]]) for row in rows]
        engine.process_chunk(create_noise(start, rows.stop), results)
    return [time_s for _, what, time_s in list_findings(engine) if what == "not_monitoring"]


@pytest.mark.parametrize("chunk_rows", [1, 7, 10_000])
@pytest.mark.parametrize(
    ("script", "expected_s"),
    [
        pytest.param([("ok", 10), ("none", 59), ("ok", 10)], [], id="short outage"),
        pytest.param([("ok", 10), ("none", 100), ("ok", 10)], [70, 110], id="outage"),
        pytest.param(
            [("ok", 10), ("none", 900), ("ok", 5), ("none", 5), ("ok", 90)],
            [70, 910],
            id="short outage after a long one",
        ),
        pytest.param([("ok", 31), ("none", 29)] * 30, [], id="under half"),
        pytest.param([("ok", 10), ("none", 40)] * 12 + [("ok", 90)], [380, 660], id="over half"),
        pytest.param([("warm", 350), ("ok", 10)], [], id="warm-up"),
        pytest.param([("warm", 400), ("ok", 10)], [360, 400], id="overrun"),
        pytest.param([("warm", 180), ("ok", 20)] * 2, [], id="second warm-up"),
        pytest.param([("warm", 180), ("ok", 20)] * 3, [520], id="recurring warm-up"),
        pytest.param([("warm", 150), ("none", 20)] * 4, [400], id="interrupted warm-up"),
    ],
)
def test_not_monitoring_times(script, expected_s, chunk_rows):
    assert run_script(create_engine(), script, chunk_rows) == expected_s


@pytest.mark.parametrize("seed", range(20))
def test_first_fault_matches_brute_force(seed):
    durations_s = np.random.default_rng(seed).integers(1, 62, 80).tolist()
    script = list(zip(["ok", "none"] * 40, durations_s, strict=True))
    is_blind = np.repeat([False, True] * 40, durations_s)
    expected_s = [
        end
        for end in range(len(is_blind))
        if is_blind[max(end - 60, 0) : end].sum() == 60
        or is_blind[max(end - 600, 0) : end].sum() >= 300
    ]
    assert run_script(create_engine(), script)[:1] == expected_s[:1]


def test_declared_warm_up_length_is_allowed():
    engine = create_engine()
    observation = Observation("co", 0, warm_up_s=1800, **OBSERVATIONS["warm"])
    engine.process_chunk(create_noise(0, 2000), [observation])
    assert list_findings(engine) == [("fault", "not_monitoring", 1860)]


def test_alarm_is_latched_over_no_data_and_restart_until_valid_data():
    engine = create_engine()
    run_script(engine, [("severe", 10), ("none", 100)])
    restarted = create_engine(previous=engine)
    for health in (engine.get_rule_health()["co"], restarted.get_rule_health()["co"]):
        assert (health.state, health.latched) == (RuleState.NO_DATA, True)
        assert (health.level, health.value) == ("severe", 9.0)
    assert run_script(restarted, [("warm", 30), ("ok", 1)]) == [30]
    health = restarted.get_rule_health()["co"]
    assert (health.state, health.latched, health.level) == (RuleState.OK, False, None)
    assert not restarted.faults.active


@pytest.mark.parametrize("keeps_alarms", [True, False])
def test_latched_rule_that_disappears_is_reported(keeps_alarms):
    engine = create_engine()
    run_script(engine, [("severe", 10)])
    engine.process_final_results([])
    restarted = create_engine((), engine, keeps_alarms=keeps_alarms)
    restarted.process_chunk(create_noise(0, 10), [])
    assert list_findings(restarted) == [("fault", "rule", 0)]
    assert ("co" in restarted.get_rule_health()) == keeps_alarms


@pytest.mark.parametrize(("old_state", "alarm_count"), [("ok", 1), ("severe", 0)])
def test_alarm_that_only_the_new_model_sees_is_published_at_a_swap(old_state, alarm_count):
    engine, candidate = create_engine(), create_engine()
    run_script(engine, [(old_state, 10)])
    alarm = create_alarm_finding(5, {"reason": "High."})
    observation = Observation("co", 5, alarm=alarm, **OBSERVATIONS["severe"])
    candidate.process_chunk(create_noise(0, 10), [observation])
    engine.adopt_warm_up(candidate, is_current=True)
    assert engine.drain_findings() == [alarm] * alarm_count
    assert engine.get_rule_health()["co"].state == RuleState.ALARM


@pytest.mark.parametrize("is_published", [True, False])
def test_alarm_whose_event_a_kill_prevented_is_published_once_at_the_next_start(is_published):
    engine = create_engine()
    alarm = create_alarm_finding(5, {"reason": "High."}) if is_published else None
    observation = Observation("co", 5, alarm=alarm, **OBSERVATIONS["severe"])
    engine.process_chunk(create_noise(0, 10), [observation])
    restarted = create_engine(previous=engine)
    alarms = [(finding.time_s, finding.fields["value"]) for finding in restarted.drain_findings()]
    assert alarms == ([] if is_published else [(5, 9.0)])
    assert create_engine(previous=restarted).drain_findings() == []


def test_unsatisfiable_rule_has_no_data_until_it_is_corrected():
    engine = create_engine([RULE, AlarmRule("no2", "", unsatisfiable_reason="No such target.")])
    assert run_script(engine, [("ok", 100)]) == [60]
    states = {name: rule.state for name, rule in engine.get_rule_health().items()}
    assert states == {SENSOR_RULE: "ok", "co": "ok", "no2": "no_data"}
    assert set(engine.faults.active) == {("rule", "no2"), ("not_monitoring", None)}
    corrected = create_engine(previous=engine)
    assert run_script(corrected, [("ok", 1)]) == [0]
    assert not corrected.faults.active


def test_gap_is_one_fault_for_all_rules_and_lowers_monitored_fraction():
    engine = create_engine()
    for start_s in (0, 300):
        observation = Observation("co", start_s, RuleState.OK)
        engine.process_chunk(create_noise(start_s, start_s + 101), [observation])
        engine.process_final_results([])
    fault, recovery = engine.drain_findings()
    assert (fault.time_s, fault.fields["rules"], recovery.time_s) == (160, ["sensor", "co"], 300)
    assert engine.get_monitored_fraction() == 0.5


@pytest.mark.parametrize(("rule_outage_s", "expected_s"), [(30, [60]), (100, [60, 160])])
def test_rule_that_fails_after_the_sensor_is_reported_too(rule_outage_s, expected_s):
    engine = create_engine()
    observations = [
        Observation(SENSOR_RULE, 0, **OBSERVATIONS["none"]),
        Observation("co", 0, RuleState.OK),
        Observation("co", rule_outage_s, **OBSERVATIONS["none"]),
    ]
    engine.process_chunk(create_noise(0, 300), observations)
    assert [finding.time_s for finding in engine.drain_findings()] == expected_s


@pytest.mark.parametrize("step_s", [-1e6, 1e6])
def test_clock_step_during_warm_up_is_no_fault(step_s):
    engine = create_engine()
    for start_s in (2_000_000, 2_000_100 + int(step_s)):
        observation = Observation("co", start_s, **OBSERVATIONS["warm"])
        engine.process_chunk(create_noise(start_s, start_s + 100), [observation])
    assert engine.drain_findings() == []


@pytest.mark.parametrize("chunk_rows", [1, 37, 5000])
@pytest.mark.parametrize(("value", "fault_s"), [(np.nan, 160.9), (0.0, 165.0)])
def test_core_observes_missing_and_constant_input(value, fault_s, chunk_rows):
    engine, samples = create_engine(()), np.random.default_rng(0).normal(size=(3000, 2))
    samples[1000:2000] = value
    signal = counted_chunk(SignalSpec(("x", "y"), 10.0), samples)
    for start, end in pairwise([*range(0, len(signal), chunk_rows), len(signal)]):
        engine.process_chunk(signal[start:end], [])
    (_, _, start_s), (kind, _, end_s) = list_findings(engine)
    assert (start_s, kind) == (fault_s, "recovery")
    assert 200 <= end_s <= 200.1


def test_constant_input_is_valid_for_an_analyser_with_rules():
    engine = create_engine()
    chunk = counted_chunk(SPEC, np.zeros((1000, 1)))  # such as a concentration in clean air
    engine.process_chunk(chunk, [Observation("co", 0, RuleState.OK)])
    assert (engine.drain_findings(), engine.get_monitored_fraction()) == ([], 1)


def test_plain_alarm_is_latched_until_a_minute_of_valid_signal():
    engine = create_engine(())
    alarm = create_alarm_finding(5, {"reason": "Too loud."}, subject="bearing")
    engine.process_chunk(create_noise(0, 10), [alarm])
    assert engine.drain_findings() == [alarm]
    assert engine.get_rule_health()["bearing"].state == RuleState.ALARM
    restarted = create_engine((), engine)
    health = restarted.get_rule_health()["bearing"]
    assert (health.state, health.latched) == (RuleState.NO_DATA, True)
    restarted.process_chunk(create_noise(0, 59), [])
    assert restarted.get_rule_health()["bearing"].state == RuleState.ALARM
    restarted.process_chunk(create_noise(59, 62), [])
    assert "bearing" not in restarted.get_rule_health()


def test_plain_level_change_is_latched_until_its_first_level_returns():
    engine, levels = create_engine(()), []
    for index, (previous, level) in enumerate(pairwise(["low", "high", "flood", "high", "low"])):
        fields = {"reason": "The river.", "previous": previous, "level": level}
        alarm = create_alarm_finding(100 * index, fields, is_level_change=True)
        engine.process_chunk(create_noise(100 * index, 100 * index + 100), [alarm])
        levels.append(getattr(engine.get_rule_health().get("alarm"), "level", None))
    assert levels == ["high", "flood", "high", None]


@pytest.mark.parametrize("is_repeated", [True, False])
def test_inherited_fault_expires_unless_the_new_analyser_repeats_it(is_repeated):
    engine = create_engine(())
    fault = create_fault_finding(Fault(1, "dead", "x is dead.", "x", is_lasting=True))
    engine.process_chunk(create_noise(0, 100), [fault, fault])
    assert list_findings(engine) == [("fault", "dead", 1)]
    restarted = create_engine((), engine)
    restarted.process_chunk(create_noise(0, 100), [fault] * is_repeated)
    expected = ("fault", "dead", 1) if is_repeated else ("recovery", "dead", 60)
    assert list_findings(restarted) == [expected]
    recovery = create_recovery_finding(Recovery(100, "dead", "x works.", "x"))
    restarted.process_chunk(create_noise(100, 110), [recovery])
    assert len(restarted.drain_findings()) == is_repeated
    assert not restarted.faults.active
