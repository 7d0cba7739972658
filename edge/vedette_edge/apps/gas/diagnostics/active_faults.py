"""The lasting faults of one array, which survive restarts and model updates."""

from collections.abc import Callable
from dataclasses import replace

from vedette_edge.events import Finding, create_fault_finding, create_recovery_finding
from vedette_hw.signal import Fault, Recovery

type FaultKey = tuple[str, str | None]  # `what` and `channel`


class ActiveFaults:
    """`records` is part of the site's memory, with one [what, channel, reason] per fault."""

    def __init__(self, records: list[list[str | None]]) -> None:
        self._records = records
        self._reasons: dict[FaultKey, str] = {
            (str(what), channel): str(reason) for what, channel, reason in records
        }

    def __contains__(self, key: FaultKey) -> bool:
        return key in self._reasons

    def get_reason(self, what: str, channel: str | None = None) -> str | None:
        return self._reasons.get((what, channel))

    def activate(self, fault: Fault) -> Finding:
        self._reasons[fault.what, fault.channel] = fault.reason
        self._save_records()
        return create_fault_finding(replace(fault, is_lasting=True))

    def clear(self, recovery: Recovery) -> Finding:
        del self._reasons[recovery.what, recovery.channel]
        self._save_records()
        return create_recovery_finding(recovery)

    def clear_matching(
        self, time_s: float, is_obsolete: Callable[[str, str | None], bool], reason: str
    ) -> list[Finding]:
        """Clear each fault for whose `what` and `channel` the predicate holds."""
        return [
            self.clear(Recovery(time_s, what, reason, channel))
            for what, channel in list(self._reasons)
            if is_obsolete(what, channel)
        ]

    def repeat_findings(self, time_s: float) -> list[Finding]:
        """Report every active fault again, for a new run."""
        return [
            create_fault_finding(Fault(time_s, what, reason, channel, is_lasting=True))
            for (what, channel), reason in self._reasons.items()
        ]

    def _save_records(self) -> None:
        self._records[:] = [[*key, reason] for key, reason in self._reasons.items()]
