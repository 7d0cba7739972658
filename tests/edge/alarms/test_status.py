import pytest

from vedette_edge.alarms.status import assess_status, assess_stored_health
from vedette_edge.events import format_iso_time
from vedette_edge.health import ActiveFault, BoxHealth, RuleHealth, SensorHealth, Status
from vedette_edge.rules import RuleState

START, LATER = format_iso_time(0), format_iso_time(100)


def create_fault(what, channel=None):
    return ActiveFault(sensor="nose", what=what, channel=channel, reason=what, since=START)


@pytest.mark.parametrize(
    ("state", "faults", "expected"),
    [
        ("ok", [], ("ok", None)),
        ("alarm", [], ("ok", None)),
        ("no_data", [], ("degraded", "The rule 'co' has no data.")),
        ("ok", [("stalled", "W1C")], ("degraded", "stalled")),
        ("no_data", [("disk",), ("not_monitoring",)], ("down", "not_monitoring")),
        ("no_data", [("not_monitoring",), ("unplugged",)], ("down", "unplugged")),
    ],
)
def test_status_and_reason(state, faults, expected):
    rules = {"nose": {"co": RuleHealth(state=RuleState(state), since=START)}}
    assert assess_status(rules, [create_fault(*fault) for fault in faults], START)[:2] == expected


def test_since_is_the_last_change_of_status_and_reason_names_the_sensor():
    sensors = {"ear": {}, "nose": {}}
    first = assess_status(sensors, [create_fault("disk")], START)
    second = assess_status(sensors, [create_fault("drift")], LATER, first)
    assert second == ("degraded", "nose: drift", START)
    assert assess_status(sensors, [], LATER, second).since == LATER


@pytest.mark.parametrize(
    ("is_running", "now_s", "cause"), [(False, 101, "not running"), (True, 400, "not updated")]
)
def test_stopped_or_stale_box_is_down_and_keeps_its_alarm(is_running, now_s, cause):
    alarm = RuleHealth(state=RuleState.ALARM, since=START, latched=True, level="severe")
    sensors = {"nose": SensorHealth(rules={"co": alarm})}
    stored = BoxHealth(time=LATER, status=Status.OK, since=START, sensors=sensors)
    assert assess_stored_health(stored, True, 101) == stored
    health = assess_stored_health(stored, is_running, now_s)
    rule = health.sensors["nose"].rules["co"]
    assert (health.status, health.since) == (Status.DOWN, LATER)
    assert (rule.state, rule.latched, rule.level) == (RuleState.NO_DATA, True, "severe")
    assert cause in health.reason
