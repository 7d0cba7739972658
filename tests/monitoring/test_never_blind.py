"""An alarm is never off without the sensor saying so, under random schedules of disturbances.

`VEDETTE_SEEDS=100:200` selects other seeds than the default `0:6`.
"""

import os
from itertools import groupby

import numpy as np
import pytest

from monitoring.scenarios import SCENARIOS, START_S
from monitoring.schedule import INTERRUPTIONS, Disturbance, Schedule, draw_schedule, play_schedule
from vedette_edge.events import parse_iso_time
from vedette_hw.util.plugins import list_plugins

SEEDS = range(*map(int, os.environ.get("VEDETTE_SEEDS", "0:6").split(":")))
NO_DATA_TIMEOUT_S = 60

pytestmark = [pytest.mark.slow, pytest.mark.compiled]


def is_alarm(event):
    return event["kind"] == "alarm" and event.get("level") != "normal"


def get_state(step):
    if step.rule is None:
        return "lost"
    return step.rule.state + "+latched" * (step.rule.latched and step.rule.state != "alarm")


def describe_run(schedule, steps):
    timeline, index = [], 0
    for state, run in groupby(map(get_state, steps)):
        timeline.append(f"{index}:{state}")
        index += len(list(run))
    events = [
        f"{index}:{event['kind']}:{event.get('what') or event.get('level')}"
        for index, step in enumerate(steps)
        for event in step.events
        if event["kind"] in ("alarm", "fault", "recovery")
    ]
    disturbances = [tuple(item) for item in schedule.disturbances]
    return f"over: {schedule.stretches}\n{disturbances}\n{' '.join(timeline)}\n{' '.join(events)}"


def find_blind_stretches(scenario, schedule, steps):
    """Yield each stretch in which the rule claimed `ok`, or whose alarm was never published."""
    undetectable = {
        index
        for item in schedule.disturbances
        if item.kind == "stuck"
        for index in item.steps[: scenario.stuck_steps]
    }
    for stretch in schedule.stretches:
        ok_steps = [i for i in stretch if get_state(steps[i]) == "ok" and i not in undetectable]
        if len(ok_steps) > scenario.response_steps:
            yield f"{stretch} is ok in {len(ok_steps)} steps"
    # An event may follow the state by seconds, while the peak is measured.
    for is_ok, run in groupby(range(len(steps)), lambda index: get_state(steps[index]) == "ok"):
        indices = list(run)
        is_raised = not is_ok and any(get_state(steps[index]) == "alarm" for index in indices)
        events = [event for step in steps[indices[0] : indices[-1] + 2] for event in step.events]
        if is_raised and not any(map(is_alarm, events)):
            yield f"the alarm in steps {indices[0]} to {indices[-1]} has no event"


def find_lost_latches(schedule, steps):
    """Yield each step at which an alarm ended, without valid data or while still over the limit."""
    was_latched, latched_at = False, None
    for index, step in enumerate(steps):
        if step.rule is None:
            continue
        is_still_over = any(index in item and latched_at in item for item in schedule.stretches)
        if was_latched and not step.rule.latched and (step.rule.state != "ok" or is_still_over):
            yield f"the latch is lost at {index}"
        if step.rule.latched and not was_latched:
            latched_at = index
        was_latched = step.rule.latched


def find_unreported_outages(scenario, schedule, steps):
    gaps_s = [
        (parse_iso_time(event["time"]), parse_iso_time(event["end"]))
        for step in steps
        for event in step.events
        if event["kind"] == "gap"
    ]
    last_index = max(index for index, step in enumerate(steps) if step.rule)
    is_time_series, no_data_s = not schedule.chunks[0].records, 0
    for index, step in enumerate(steps[:last_index]):
        time_s = START_S + index * scenario.step_s
        if step.rule is None and not any(start <= time_s < end for start, end in gaps_s):
            yield f"step {index} is in no gap"
        has_no_data = step.rule and step.rule.state == "no_data" and not step.rule.warming_up
        no_data_s = no_data_s + scenario.step_s if has_no_data else 0
        # The fault of a sensor of records follows the host's clock, which this test does not run.
        is_due = is_time_series and no_data_s > NO_DATA_TIMEOUT_S + 2 * scenario.step_s
        if is_due and "not_monitoring" not in step.active_faults:
            yield f"no_data at {index} has no fault"
            return


def list_violations(scenario, schedule, steps):
    return [
        *find_blind_stretches(scenario, schedule, steps),
        *find_lost_latches(schedule, steps),
        *find_unreported_outages(scenario, schedule, steps),
    ]


def assert_no_violation(scenario, schedule, steps):
    if violations := list_violations(scenario, schedule, steps):
        pytest.fail(f"{violations}\n{describe_run(schedule, steps)}")


def get_monitored_fraction(steps):
    states = [step.rule.state for step in steps if step.rule]
    return 1 - states.count("no_data") / len(states)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("seed", SEEDS)
def test_stretch_over_limit_is_alarm_gap_or_no_data(tmp_path, name, seed):
    scenario = SCENARIOS[name]
    schedule = draw_schedule(scenario, seed)
    steps = play_schedule(scenario, schedule, tmp_path)
    assert_no_violation(scenario, schedule, steps)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("seed", SEEDS[:2])
def test_undisturbed_sensor_alarms_in_every_stretch_and_has_no_fault(tmp_path, name, seed):
    scenario = SCENARIOS[name]
    schedule = draw_schedule(scenario, seed, kinds=())
    steps = play_schedule(scenario, schedule, tmp_path)
    description = describe_run(schedule, steps)
    for stretch in schedule.stretches:
        assert "alarm" in map(get_state, steps[stretch.start : stretch.stop + 1]), description
    assert not any(step.rule.latched for step in steps[: schedule.stretches[0].start - 1])
    assert "ok" in map(get_state, steps[schedule.stretches[0].stop :]), description
    assert not any(step.active_faults for step in steps), description
    assert get_monitored_fraction(steps) >= 0.97, description


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_short_interruptions_and_updates_leave_healthy_sensor_monitoring(tmp_path, name, seed):
    scenario = SCENARIOS[name]
    max_fault_steps = scenario.max_fault_steps // 20 + 1
    schedule = draw_schedule(scenario, seed, (*INTERRUPTIONS, "update"), max_fault_steps)
    steps = play_schedule(scenario, schedule, tmp_path)
    assert get_monitored_fraction(steps) >= 0.9, describe_run(schedule, steps)
    assert_no_violation(scenario, schedule, steps)


def test_every_application_has_a_scenario():
    assert {item.application for item in SCENARIOS.values()} >= {*list_plugins("application")}


@pytest.mark.parametrize("name", ["infrasound", "infrasound array"])
@pytest.mark.parametrize("kind", [*INTERRUPTIONS, "dead", "update"])
def test_disturbance_while_peak_is_measured_loses_no_alarm(tmp_path, name, kind):
    """The rule's state changes before its event is published."""
    scenario, stretch = SCENARIOS[name], range(20, 22)
    chunks = scenario.simulate_chunks(np.random.default_rng(0), np.isin(np.arange(40), stretch))
    channels = list(range(len(chunks[0].spec.channels)))
    schedule = Schedule([stretch], [Disturbance(kind, range(22, 25), channels)], chunks)
    assert_no_violation(scenario, schedule, play_schedule(scenario, schedule, tmp_path))
