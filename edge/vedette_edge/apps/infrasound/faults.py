"""Turns a detector's momentary fault conditions into lasting faults and their recoveries."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from vedette_hw.signal import Fault, Recovery

RECOVERY_S = 10.0  # of signal without the condition
REPEATED_RECOVERY_S = 60.0  # for a repeated fault, so that a loose contact gives few events
REPEAT_WINDOW_S = 600.0  # after a recovery, in which the same fault counts as repeated

type FaultKey = tuple[str, str | None]  # `Fault.what` and `Fault.channel`


@dataclass
class _ActiveFault:
    recovery_rows: int
    healthy_rows: int = 0


class FaultTracker:
    """Counts rows instead of seconds, so that a gap never ends a fault."""

    def __init__(self, rate_hz: float) -> None:
        self._rate_hz = rate_hz
        self._active: dict[FaultKey, _ActiveFault] = {}
        self._recoveries_s: dict[FaultKey, float] = {}

    def is_active(self, key: FaultKey) -> bool:
        return key in self._active

    def get_rows_until_recovery(self, key: FaultKey) -> int:
        """Return the number of healthy rows that end the fault `key`; 0 if it is not active."""
        fault = self._active.get(key)
        return fault.recovery_rows - fault.healthy_rows if fault else 0

    def update(
        self, reasons: Mapping[FaultKey, str], row_count: int, time_s: float
    ) -> list[Fault | Recovery]:
        """Take the conditions that hold in the `row_count` rows up to `time_s`."""
        results: list[Fault | Recovery] = []
        for key, fault in list(self._active.items()):
            fault.healthy_rows = 0 if key in reasons else fault.healthy_rows + row_count
            if fault.healthy_rows >= fault.recovery_rows:
                del self._active[key]
                self._recoveries_s[key] = time_s
                what, channel = key
                subject = f"Channel {channel}" if channel else "The array"
                results.append(Recovery(time_s, what, f"{subject} works again.", channel))
        for key, reason in reasons.items():
            if key not in self._active:
                is_repeated = abs(time_s - self._recoveries_s.get(key, -math.inf)) < REPEAT_WINDOW_S
                recovery_s = REPEATED_RECOVERY_S if is_repeated else RECOVERY_S
                self._active[key] = _ActiveFault(round(recovery_s * self._rate_hz))
                results.append(Fault(time_s, key[0], reason, key[1], is_lasting=True))
        return results
