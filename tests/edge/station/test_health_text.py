import pytest

from vedette_edge.health import BoxHealth, RuleHealth, SensorHealth
from vedette_edge.rules import RuleState
from vedette_edge.station.health_text import format_rule_state, iter_alarm_messages

TIME = "2027-01-08T12:00:00.000Z"
SEVERE = {"latched": True, "level": "severe", "value": 1234.5, "unit": "ppm"}


@pytest.mark.parametrize(
    ("state", "fields", "expected_state", "expected_suffix"),
    [
        ("ok", {"level": "normal", "value": 0.0}, "ok", None),
        ("no_data", {}, "no data", None),
        ("no_data", {"warming_up": True}, "warming up", None),
        ("alarm", SEVERE, "severe", " (1230 ppm)."),
        ("alarm", {"latched": True, "reason": "Spoiled."}, "in alarm", ". Spoiled."),
        (
            "no_data",
            SEVERE | {"warming_up": True},
            "last severe, now unknown",
            " (last value 1230 ppm).",
        ),
    ],
)
def test_rule_state_and_alarm_message(state, fields, expected_state, expected_suffix):
    rule = RuleHealth(state=RuleState(state), since=TIME, **fields)
    health = BoxHealth(time=TIME, sensors={"nose": SensorHealth(rules={"co": rule})})
    expected = [f"Alarm on nose, co: {expected_state}{expected_suffix}"] if expected_suffix else []
    assert format_rule_state(rule) == expected_state
    assert list(iter_alarm_messages(health)) == expected
