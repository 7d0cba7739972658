"""Names and describes the configured rules, and finds those that can never be met."""

from collections.abc import Sequence

from vedette_edge.apps.infrasound.alarms.fields import format_amplitude, round_significant
from vedette_edge.apps.infrasound.options import Rule
from vedette_edge.rules import SENSOR_RULE, AlarmRule
from vedette_hw.signal import SignalSpec

AIRBLAST_BAND_HZ = 200.0  # the upper band edge that airblast limits assume


def name_rules(rules: Sequence[Rule]) -> dict[str, Rule]:
    """Return the rules by unique names. A repeated name gets the rule's number as a suffix."""
    named: dict[str, Rule] = {}
    for number, rule in enumerate(rules, 1):
        name = rule.name or f"rule {number}"
        while name in named or name == SENSOR_RULE:
            name += f" ({number})"
        named[name] = rule
    return named


def get_band_hz(rule: Rule, spec: SignalSpec) -> tuple[float, float]:
    return rule.high_pass_hz, round_significant(spec.rate_hz / 2, 3)


def format_band(band_hz: tuple[float, float]) -> str:
    low_hz, high_hz = band_hz
    caveat = f" (airblast limits assume {AIRBLAST_BAND_HZ:g} Hz or more)"
    return f"{low_hz:g}-{high_hz:g} Hz{caveat if high_hz < AIRBLAST_BAND_HZ else ''}"


def declare_rule(
    name: str, rule: Rule, spec: SignalSpec, labels: Sequence[str], no_bearing_reason: str | None
) -> AlarmRule:
    in_pascals, problem = spec.unit == "Pa", None
    if not set(rule.labels) <= {label.casefold() for label in labels}:
        problem = f"names a label that the model lacks: use {', '.join(labels)}"
    elif rule.limit_pa is not None and not in_pascals:
        problem = "needs pascals: give the sensitivity, or use min_peak_counts"
    elif rule.min_peak_counts is not None and in_pascals:
        problem = "is in counts, but the source gives pascals: use min_peak_pa"
    elif rule.bearing_deg and no_bearing_reason:
        problem = f"needs a bearing: {no_bearing_reason}"
    reason = problem and f"The alarm {name!r} {problem}."
    return AlarmRule(name, _describe_rule(rule, spec), unsatisfiable_reason=reason)


def _describe_rule(rule: Rule, spec: SignalSpec) -> str:
    peak = f"a peak of {format_amplitude(rule.min_peak, rule.limit_pa is not None)} or more"
    if rule.is_amplitude_only:
        return f"{peak} in {format_band(get_band_hz(rule, spec))}"
    phrases = ["a detection"]
    if rule.labels:
        phrases.append(f"of {' or '.join(rule.labels)}")
    if rule.bearing_deg:
        phrases.append("from {:g} to {:g} degrees".format(*rule.bearing_deg))
    if rule.min_peak:
        phrases.append(f"with {peak}")
    if rule.min_duration_s:
        phrases.append(f"lasting {rule.min_duration_s:g} s or more")
    return " ".join(phrases)
