"""Watched classes, and readings that the diagnostics distrust."""

import json

import pytest

from vedette_edge.apps.gas.alarms.reporter import Reporter
from vedette_edge.manifest import ExpectedInput, Manifest
from vedette_edge.rules import Observation

TARGET = "formaldehyde_mg_m3"
WATCH_RULE = "watch:spoiled"
DRIFT = "The inputs have drifted."


class ReporterDriver:
    def __init__(self, options, memory=None, *, independent_rows=False, **manifest_fields):
        expected = ExpectedInput(min_rate_hz=1.0, max_rate_hz=1.0)
        manifest = Manifest(application="gas", input=expected, **manifest_fields)
        self.memory = {} if memory is None else json.loads(json.dumps(memory))
        self.reporter = Reporter(
            manifest, options, 1.0, self.memory, independent_rows=independent_rows
        )
        self.time_s, self.states, self.alarms, self.levels = 0, {}, [], []

    def report(self, count, value=None, label=None, distrust_reason=None):
        self.levels = []
        for _ in range(count):
            self.time_s += 1
            for result in self.reporter.report_reading(
                self.time_s, {TARGET: value}, label, distrust_reason=distrust_reason
            ):
                if not isinstance(result, Observation):
                    self.levels.append(result.fields["level"])
                    continue
                self.states[result.rule] = result.state
                self.alarms += [result.alarm.fields["level"]] if result.alarm else []


def create_watch_driver(watch=("Spoiled",), **keywords):
    return ReporterDriver({"watch": watch}, labels=("fresh", "spoiled"), **keywords)


def test_distrusted_reading_is_never_normal_but_raises_level():
    driver = ReporterDriver({}, targets={TARGET: "mg/m3"})
    driver.report(100, 0.0)
    assert (driver.states[TARGET], driver.levels[-1]) == ("ok", "normal")
    driver.report(100, 0.0, distrust_reason=DRIFT)
    assert (driver.states[TARGET], set(driver.levels)) == ("no_data", {None})
    driver.report(100, 0.3, distrust_reason=DRIFT)
    assert (driver.states[TARGET], driver.alarms) == ("alarm", ["mild", "severe"])


def test_distrusted_readings_never_lower_level():
    driver = ReporterDriver({}, targets={TARGET: "mg/m3"})
    driver.report(100, 0.3)
    driver.report(200, 0.0, distrust_reason=DRIFT)
    assert driver.states[TARGET] == "no_data"
    driver.report(100, 0.3)
    assert driver.alarms == ["mild", "severe"]
    driver.report(100, 0.0)
    assert driver.alarms[2:] == ["mild", "normal"]


def test_watched_class_is_debounced():
    driver = create_watch_driver()
    for count, label in [(30, "fresh"), (9, "spoiled"), (30, "fresh")]:
        driver.report(count, label=label)
    assert (driver.alarms, driver.states[WATCH_RULE]) == ([], "ok")
    for count, label in [(10, "spoiled"), (19, "fresh"), (5, "spoiled")]:
        driver.report(count, label=label)
    assert (driver.alarms, driver.levels[-1]) == (["detected"], "detected")
    driver.report(20, label="fresh")
    assert (driver.alarms, driver.levels[-1]) == (["detected", "normal"], "normal")


def test_class_that_alternates_with_unknown_raises_alarm():
    driver = create_watch_driver()
    for label in ["spoiled", "unknown"] * 10:
        driver.report(1, label=label)
    assert driver.alarms == ["detected"]


def test_class_that_is_mostly_unknown_gives_no_data():
    driver = create_watch_driver()
    for label in ["unknown", "unknown", "spoiled", "unknown", "fresh"] * 10:
        driver.report(1, label=label)
    assert (driver.alarms, driver.states[WATCH_RULE]) == ([], "no_data")


@pytest.mark.parametrize(("label", "distrust_reason"), [("unknown", None), ("fresh", DRIFT)])
def test_unusable_readings_and_restart_do_not_clear_class_alarm(label, distrust_reason):
    driver = create_watch_driver()
    driver.report(20, label="spoiled")
    driver = create_watch_driver(memory=driver.memory)
    driver.report(100, label=label, distrust_reason=distrust_reason)
    assert (driver.states[WATCH_RULE], set(driver.levels)) == ("no_data", {None})
    driver.report(20, label="spoiled")
    assert (driver.states[WATCH_RULE], driver.alarms) == ("alarm", [])


def test_independent_rows_are_not_debounced():
    driver = create_watch_driver(independent_rows=True)
    for label in ["fresh", "spoiled", "unknown", "fresh"]:
        driver.report(1, label=label)
    assert driver.alarms == ["detected", "normal"]


def test_unknown_class_name_is_unsatisfiable():
    (rule,) = create_watch_driver(["rotten"]).reporter.get_rules()
    assert "choose from fresh, spoiled" in rule.unsatisfiable_reason
