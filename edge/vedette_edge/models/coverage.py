"""What a model monitors on a sensor, and what a candidate would monitor less."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from vedette_edge.manifest import Manifest
from vedette_edge.rules import AlarmRule
from vedette_hw.signal import SignalSpec, make_channel_names

MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class Coverage:
    application: str
    rules: Mapping[str, AlarmRule]  # by name
    targets: Mapping[str, str | None]  # name -> unit
    labels: tuple[str, ...]

    @classmethod
    def from_manifest(cls, manifest: Manifest, rules: Iterable[AlarmRule] = ()) -> Self:
        rules_by_name = {rule.name: rule for rule in rules}
        return cls(manifest.application, rules_by_name, manifest.targets, manifest.labels)


def find_reductions(active: Coverage, candidate: Coverage) -> list[str]:
    """Return a phrase for each thing that `active` monitors and `candidate` does not."""
    if active.application != candidate.application:
        return [f"it is for {candidate.application}, but this sensor is for {active.application}"]
    reductions = []
    for name, rule in active.rules.items():
        if rule.unsatisfiable_reason:
            continue
        if (counterpart := candidate.rules.get(name)) is None:
            reductions.append(f"the alarm rule {name} ({rule.description}) would end")
        elif reason := counterpart.unsatisfiable_reason:
            reductions.append(f"the alarm rule {name} could never fire ({reason.rstrip('.')})")
    for name, unit in active.targets.items():
        if name not in candidate.targets:
            targets = _join_names(list(candidate.targets)) or "none"
            reductions.append(f"it lacks the target {name} (it has {targets})")
        elif unit and (new_unit := candidate.targets[name]) != unit:
            reductions.append(f"it gives {name} in {new_unit or 'no unit'} instead of {unit}")
    if labels := [label for label in active.labels if label not in candidate.labels]:
        reductions.append(f"it lacks the label{'s' * (len(labels) > 1)} {_join_names(labels)}")
    return reductions


def infer_signal_spec(active: Manifest, candidate: Manifest) -> SignalSpec:
    """Return a source that fits `active`, and `candidate` too if any does.

    It replaces the spec of a sensor that has stored no signal.
    """
    first, second = active.input, candidate.input
    channels = tuple(dict.fromkeys((*(first.channels or ()), *(second.channels or ()))))
    rate_hz = min(max(first.min_rate_hz, second.min_rate_hz) or 1.0, first.max_rate_hz)
    return SignalSpec(
        channels or make_channel_names(1), rate_hz, independent_rows=first.independent_rows
    )


def _join_names(names: list[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + f" and {omitted_count} more" * (omitted_count > 0)
