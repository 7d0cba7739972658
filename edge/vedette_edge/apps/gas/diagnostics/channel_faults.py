"""Report a persistently invalid channel as one lasting fault."""

from vedette_edge.apps.gas.diagnostics.active_faults import ActiveFaults
from vedette_edge.apps.gas.diagnostics.debouncer import Debouncer
from vedette_edge.apps.gas.preprocessing import validation
from vedette_edge.events import Finding
from vedette_hw.signal import Fault, Recovery

FAULT_READINGS = 10
RECOVERY_READINGS = 300
INCONSISTENT = "inconsistent"
_FAULT_TEXTS = {
    validation.SILENT: ("silent", "gives no usable values"),
    validation.STUCK: ("stuck", "keeps giving the very same value"),
    validation.DEAD: ("dead", "reads far below its range in training"),
    validation.SATURATED: ("saturated", "reads at its rail or far above its range in training"),
    validation.INCONSISTENT: (INCONSISTENT, "no longer moves with the others"),
}


class ChannelFaultDetector:
    def __init__(self, channels: tuple[str, ...], faults: ActiveFaults) -> None:
        self._channels, self._faults = channels, faults
        # The `what` of each active fault, by channel index.
        self._active = {
            index: what
            for index, name in enumerate(channels)
            for what, _ in _FAULT_TEXTS.values()
            if (what, name) in faults
        }
        # Only for channels that are faulty, or were in the last reading.
        self._debouncers = {
            index: Debouncer(FAULT_READINGS, RECOVERY_READINGS, is_active=True)
            for index in self._active
        }

    @property
    def is_idle(self) -> bool:
        return not self._debouncers

    def get_inconsistency_reason(self) -> str | None:
        for index, what in sorted(self._active.items()):
            if what == INCONSISTENT:
                return self._faults.get_reason(what, self._channels[index])
        return None

    def update(self, time_s: float, states: list[int]) -> list[Finding]:
        """Process the state of each channel in one reading."""
        findings = []
        for index, state in enumerate(states):
            is_faulty = state != validation.VALID
            if is_faulty and index not in self._debouncers:
                self._debouncers[index] = Debouncer(FAULT_READINGS, RECOVERY_READINGS)
            if debouncer := self._debouncers.get(index):
                if debouncer.update(is_faulty):
                    findings.append(self._report_change(time_s, index, state))
                if debouncer.is_idle:
                    del self._debouncers[index]
        return findings

    def _report_change(self, time_s: float, index: int, state: int) -> Finding:
        name = self._channels[index]
        if state == validation.VALID:
            reason = f"{name} has been valid for {RECOVERY_READINGS} readings."
            return self._faults.clear(Recovery(time_s, self._active.pop(index), reason, name))
        self._active[index], symptom = _FAULT_TEXTS[state]
        reason = f"{name} {symptom}, and is left out: check the sensor and its wiring."
        return self._faults.activate(Fault(time_s, self._active[index], reason, name))
