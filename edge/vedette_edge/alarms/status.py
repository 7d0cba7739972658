"""Derive the status of a box. Every output shows this value, and computes none of its own."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from vedette_edge.alarms.faults import NOT_MONITORING
from vedette_edge.events import format_iso_time, parse_iso_time
from vedette_edge.health import ActiveFault, BoxHealth, RuleHealth, Status
from vedette_edge.rules import SENSOR_RULE, RuleState
from vedette_hw.signal import OUTAGE_FAULTS

STATUS_INTERVAL_S = 60.0  # a running box rewrites its status file at least this often
MAX_STATUS_AGE_S = 3 * STATUS_INTERVAL_S
STOPPED_REASON = "The box is not running."
STARTING_REASON = "The box is starting."


class Assessment(NamedTuple):
    status: Status
    reason: str | None
    since: str  # ISO 8601


def assess_status(
    rules: Mapping[str, Mapping[str, RuleHealth]],
    faults: Iterable[ActiveFault],
    time: str,
    previous: Assessment | None = None,
    inactive_reason: str | None = None,
) -> Assessment:
    """Return the status, with its most serious cause.

    Args:
        rules: The rules by name, of each sensor by name.
        faults: The active faults.
        time: The present time, in ISO 8601.
        previous: The last result. Its `since` is kept if the status is the same.
        inactive_reason: Why the box as a whole does not run, if so.
    """
    causes = [(Status.DOWN, "", inactive_reason)] if inactive_reason else []
    # A specific fault explains more than `not_monitoring` does, so it comes first.
    for fault in sorted(faults, key=lambda fault: fault.what == NOT_MONITORING):
        is_outage = fault.channel is None and fault.what in OUTAGE_FAULTS
        status = Status.DOWN if is_outage or fault.what == NOT_MONITORING else Status.DEGRADED
        causes.append((status, fault.sensor, fault.reason))
    for sensor, healths in rules.items():
        for name, rule in sorted(healths.items(), key=lambda item: item[0] != SENSOR_RULE):
            if rule.state == RuleState.NO_DATA:
                subject = "The sensor" if name == SENSOR_RULE else f"The rule {name!r}"
                condition = "is warming up" if rule.warming_up else "has no data"
                reason = f"{subject} {condition}. {rule.reason or ''}".rstrip()
                causes.append((Status.DEGRADED, sensor, reason))
    status, text = Status.OK, None
    if causes:
        status, sensor, reason = max(causes, key=lambda cause: cause[0] == Status.DOWN)
        text = f"{sensor}: {reason}" if len(rules) > 1 and sensor in rules else reason
    return Assessment(status, text, previous.since if previous and previous[0] == status else time)


def assess_stored_health(health: BoxHealth | None, is_running: bool, now_s: float) -> BoxHealth:
    """Return what the `health` from a status file means at `now_s`.

    It is `down` if the box does not run, or has stopped updating the file.
    """
    if health is None:
        reason = STARTING_REASON if is_running else STOPPED_REASON
        return mark_inactive(BoxHealth(time=format_iso_time(now_s)), reason)
    if not is_running:
        return mark_inactive(health, STOPPED_REASON)
    try:
        is_stale = abs(now_s - parse_iso_time(health.time)) > MAX_STATUS_AGE_S
    except ValueError:
        is_stale = True
    if is_stale and health.reason != STARTING_REASON:
        return mark_inactive(health, f"The box has not updated its status since {health.time}.")
    if health.status is None:
        return mark_inactive(health, "The running version reports no status: restart the box.")
    return health


def mark_inactive(health: BoxHealth, reason: str) -> BoxHealth:
    """Return `health` as `down` from its `time` on. No rule has data, and alarms stay latched."""
    sensors = {
        name: replace(
            sensor,
            rules={
                rule_name: _mark_no_data(rule, reason, health.time)
                for rule_name, rule in sensor.rules.items()
            },
        )
        for name, sensor in health.sensors.items()
    }
    previous = None
    if health.status and health.since:
        previous = Assessment(health.status, health.reason, health.since)
    assessment = assess_status({}, (), health.time, previous, reason)
    return replace(health, sensors=sensors, **assessment._asdict())


def _mark_no_data(rule: RuleHealth, reason: str, time: str) -> RuleHealth:
    since = rule.since if rule.state == RuleState.NO_DATA else time
    rule = replace(rule, state=RuleState.NO_DATA, since=since, reason=reason, warming_up=False)
    return rule if rule.latched else replace(rule, level=None, value=None)
