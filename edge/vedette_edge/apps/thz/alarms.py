"""The watch-list: one alarm rule for each substance in `[thz] watch`."""

import math
from collections.abc import Mapping
from typing import Any

from vedette_edge.apps.thz.settings import Substance
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import create_alarm_finding
from vedette_edge.manifest import Manifest
from vedette_edge.rules import AlarmRule, Observation, RuleState

REARM_S = 10.0  # on a stream, an alarm clears only after this long without the substance


class SubstanceMonitor:
    """Evaluates the rule for one name in `watch`."""

    def __init__(self, name: str, manifest: Manifest, library: Mapping[str, Substance]) -> None:
        key = name.casefold()
        self._label = next((label for label in manifest.labels if label.casefold() == key), None)
        self._peaks_thz = library[self._label].peaks_thz if self._label else ()
        self._last_seen_s = -math.inf
        reason = (
            f"Model {manifest.title} does not know {name!r}, so it cannot watch for it: "
            f"in [thz] watch, choose from {', '.join(manifest.labels)}."
        )
        self.rule = AlarmRule(
            f"watch:{key}",
            f"{self._label or name} is identified",
            unsatisfiable_reason=None if self._label else reason,
        )

    def evaluate_shot(
        self, time_s: float, fields: Mapping[str, Any], unusable_reason: str | None, is_file: bool
    ) -> Observation:
        """`fields` are those of the `identification`. Each shot of a file is a separate sample."""
        name, reason = self.rule.name, f"{self._label} is on the watch-list."
        is_held = not is_file and abs(time_s - self._last_seen_s) <= REARM_S
        if fields["label"] == self._label:
            self._last_seen_s = time_s
            context = {key: fields[key] for key in ("label", "confidence", "shot")}
            alarm = None if is_held else create_alarm_finding(time_s, {**context, "reason": reason})
            return Observation(name, time_s, RuleState.ALARM, reason, alarm=alarm)
        if no_data_reason := (
            self.rule.unsatisfiable_reason or unusable_reason or self._get_band_reason(fields)
        ):
            return Observation(name, time_s, RuleState.NO_DATA, no_data_reason)
        if is_held:
            return Observation(name, time_s, RuleState.ALARM, reason)
        return Observation(name, time_s, RuleState.OK)

    def _get_band_reason(self, fields: Mapping[str, Any]) -> str | None:
        """Return a reason if an unidentified shot's band excludes every peak of the substance."""
        if fields["label"] != UNKNOWN or not self._peaks_thz:
            return None
        low_thz, high_thz = fields["band_thz"]
        if any(low_thz <= peak_thz <= high_thz for peak_thz in self._peaks_thz):
            return None
        return (
            f"The usable band, {low_thz:.2f} to {high_thz:.2f} THz, contains no peak of "
            f"{self._label}: use a thinner sample, or average more shots."
        )
