"""Resolve the configured presets and limits for a bundle's targets."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from vedette_edge.apps.gas.options import GasOptions, LimitOptions
from vedette_edge.apps.gas.units import (
    FORMALDEHYDE_G_MOL,
    convert_concentration,
    get_molar_mass_g_mol,
    parse_gas_name,
    parse_unit,
)
from vedette_edge.manifest import Manifest
from vedette_edge.rules import AlarmRule
from vedette_hw.signal import normalize_channel_name
from vedette_hw.util.config import read_settings

PRESETS = {
    "paper": LimitOptions(levels={"mild": 0.08, "severe": 0.16}, unit="mg/m3", average_s=60.0),
    "gbt18883": LimitOptions(levels={"exceeded": 0.08}, unit="mg/m3", average_s=3600.0),
    "who": LimitOptions(levels={"exceeded": 0.10}, unit="mg/m3", average_s=1800.0),
}


@dataclass(frozen=True)
class Limits:
    levels: dict[str, float]  # name -> threshold, ascending, in the target's unit
    average_s: float


@dataclass(frozen=True)
class ResolvedLimits:
    by_target: dict[str, Limits]
    unsatisfiable_rules: list[AlarmRule]


def resolve_alarm_limits(manifest: Manifest, options: Mapping[str, Any]) -> ResolvedLimits:
    """Match the presets and limits of `options`, the config's `[gas]` table, with the targets."""
    gas_options = read_settings(options, GasOptions, "[gas]")
    selected: dict[str, LimitOptions] = {}
    reasons: dict[str, str] = {}  # by rule name
    if gas_options.preset != "none":
        for target, unit in manifest.targets.items():
            if unit and get_molar_mass_g_mol(target) == FORMALDEHYDE_G_MOL:
                selected[target] = PRESETS[gas_options.preset or "paper"]
        if gas_options.preset and not selected:
            reasons[f"preset:{gas_options.preset}"] = (
                f"The preset {gas_options.preset} needs a target named like formaldehyde_mg_m3, "
                f"which {manifest.title} lacks: give your own limits under [gas.limits.TARGET]."
            )
    configured_names: dict[str, str] = {}  # by target
    for name, limit_options in gas_options.limits.items():
        matches = _match_targets(name, manifest.targets)
        if len(matches) != 1:
            reasons[name] = (
                f"[gas.limits] names {name}, but {manifest.title} gives "
                f"{', '.join(matches or manifest.targets) or 'no concentration'}: "
                "name one of its targets."
            )
        elif (other_name := configured_names.setdefault(matches[0], name)) != name:
            reasons[f"limits:{name}"] = (
                f"[gas.limits] names both {other_name} and {name}, which are the same target, "
                f"{matches[0]}: merge their levels."
            )
        else:
            # A name with another unit than the target's states the unit of its levels.
            if not limit_options.unit and parse_unit(name) != parse_unit(matches[0]):
                selected[matches[0]] = msgspec.structs.replace(limit_options, unit=parse_unit(name))
            else:
                selected[matches[0]] = limit_options
    by_target = {}
    for target, limit_options in selected.items():
        if limits := _convert_limits(limit_options, target, manifest.targets[target]):
            by_target[target] = limits
        else:
            reasons[f"limits:{target}"] = (
                f"Cannot convert a limit in {limit_options.unit} for {target}: "
                f"state it in the target's own unit under [gas.limits.{target}], without `unit`."
            )
    rules = [
        AlarmRule(name, "A concentration limit", unsatisfiable_reason=reason)
        for name, reason in reasons.items()
    ]
    return ResolvedLimits(by_target, rules)


def _match_targets(name: str, targets: Collection[str]) -> list[str]:
    """Return the target with this name, or else those that differ only in unit or synonym."""
    key = normalize_channel_name(name)
    return [target for target in targets if normalize_channel_name(target) == key] or [
        target for target in targets if parse_gas_name(target) == parse_gas_name(name)
    ]


def _convert_limits(limit_options: LimitOptions, target: str, unit: str | None) -> Limits | None:
    factor: float | None = 1.0
    if limit_options.unit and limit_options.unit != unit:
        factor = convert_concentration(1.0, limit_options.unit, unit, target) if unit else None
    if not factor:
        return None
    ascending = sorted(limit_options.levels.items(), key=lambda level: level[1])
    return Limits(
        {name: threshold * factor for name, threshold in ascending}, limit_options.average_s
    )
