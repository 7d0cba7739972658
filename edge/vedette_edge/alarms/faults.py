"""The lasting faults of one sensor, or of the box itself."""

from collections.abc import Iterable

from vedette_edge.alarms.state import FaultOrigin, LastingFault
from vedette_edge.events import format_iso_time, to_valid_unicode
from vedette_edge.health import ActiveFault
from vedette_hw.signal import Fault, Recovery

NOT_MONITORING = "not_monitoring"
EXPIRY_REASON = "The condition is no longer observed."

type FaultKey = tuple[str, str | None]  # `what` and `channel`


class FaultRegistry:
    """A fault is active until its recovery.

    If whatever reported it has been replaced, no recovery will come. The fault then gets an expiry,
    which is cancelled if the replacement reports it too. The owner chooses the clock for expiries.
    """

    def __init__(self, inherited: Iterable[LastingFault] = ()) -> None:
        self.active: dict[FaultKey, LastingFault] = {
            (fault.what, fault.channel): fault for fault in inherited
        }
        self.expiries_s: dict[FaultKey, float] = {}

    def activate(self, fault: Fault, origin: FaultOrigin = FaultOrigin.CORE) -> bool:
        """Return False if the same fault, with the same reason, was already reported."""
        key = fault.what, fault.channel
        previous, was_expiring = self.active.get(key), self.expiries_s.pop(key, None) is not None
        since_s = previous.since_s if previous else float(fault.time_s)
        reason = to_valid_unicode(fault.reason)
        self.active[key] = LastingFault(fault.what, fault.channel, reason, since_s, origin)
        return was_expiring or previous is None or previous.reason != reason

    def clear(self, recovery: Recovery) -> bool:
        """Return True if the fault was active."""
        key = recovery.what, recovery.channel
        self.expiries_s.pop(key, None)
        return self.active.pop(key, None) is not None

    def schedule_expiry(self, keys: Iterable[FaultKey], expiry_s: float) -> None:
        self.expiries_s |= dict.fromkeys(keys, expiry_s)

    def expire_faults(self, clock_s: float, time_s: float) -> list[Recovery]:
        """Clear the faults that have expired at `clock_s`. Their recoveries have the `time_s`."""
        recoveries = [
            Recovery(time_s, what, EXPIRY_REASON, channel)
            for (what, channel), expiry_s in self.expiries_s.items()
            if expiry_s <= clock_s
        ]
        return list(filter(self.clear, recoveries))

    def list_active_faults(self, sensor: str) -> tuple[ActiveFault, ...]:
        return tuple(
            ActiveFault(
                sensor=sensor,
                what=fault.what,
                channel=fault.channel,
                reason=fault.reason,
                since=format_iso_time(fault.since_s),
            )
            for fault in self.active.values()
        )
