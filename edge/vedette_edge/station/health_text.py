"""The wording of the health, which the page, the terminal, `edge-ctl` and `edge-fleet` share."""

from collections.abc import Iterator

from vedette_edge.health import BoxHealth, RuleHealth
from vedette_edge.rules import RuleState


def format_utc_time(iso_time: str) -> str:
    return iso_time[:19].replace("T", " ") + "Z"


def format_status(health: BoxHealth) -> str:
    """Return a line such as `down since 2027-01-08 12:00:00Z: REASON`."""
    since = f" since {format_utc_time(health.since)}" if health.since else ""
    reason = f": {health.reason}" if health.reason else ""
    return f"{health.status or 'not reported'}{since}{reason}"


def is_alarm_active(rule: RuleHealth) -> bool:
    return rule.state is RuleState.ALARM or rule.latched


def format_rule_state(rule: RuleHealth) -> str:
    """Return a phrase such as `ok`, `severe`, `no data` or `last severe, now unknown`."""
    if rule.state is RuleState.OK:
        return "ok"
    if rule.state is RuleState.ALARM:
        return rule.level or "in alarm"
    if rule.latched:
        return f"last {rule.level or 'in alarm'}, now unknown"
    return "warming up" if rule.warming_up else "no data"


def format_rule(name: str, rule: RuleHealth) -> str:
    """Return the rule's name and state, the value of an active alarm, and the reason."""
    text = f"{name}: {format_rule_state(rule)}"
    if is_alarm_active(rule) and rule.value is not None:
        prefix = "last value " if rule.state is RuleState.NO_DATA else ""
        quantity = f"{float(f'{rule.value:.3g}'):g} {rule.unit or ''}".rstrip()
        text += f" ({prefix}{quantity})"
    return f"{text}. {rule.reason}" if rule.reason else f"{text}."


def iter_alarm_messages(health: BoxHealth) -> Iterator[str]:
    """Yield a message for each active alarm, including one that is latched without data."""
    for sensor_name, sensor in health.sensors.items():
        for name, rule in sensor.rules.items():
            if is_alarm_active(rule):
                yield f"Alarm on {sensor_name}, {format_rule(name, rule)}"
