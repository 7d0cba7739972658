"""End a run cleanly on a signal or after a duration."""

import math
import signal
import time
from types import FrameType


class ShutdownController:
    """Handles SIGINT and SIGTERM, so that a run ends between two chunks."""

    def __init__(self) -> None:
        self.is_signalled = False
        self._deadline_s = math.inf
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self._on_signal)

    def set_duration(self, duration_s: float | None) -> None:
        """End the run `duration_s` from now, unless a signal ends it sooner."""
        if duration_s is not None:
            self._deadline_s = min(self._deadline_s, time.monotonic() + duration_s)

    @property
    def remaining_s(self) -> float:
        return 0.0 if self.is_signalled else max(0.0, self._deadline_s - time.monotonic())

    def _on_signal(self, _signal_number: int, _frame: FrameType | None) -> None:
        self.is_signalled = True
        # A second Ctrl-C raises KeyboardInterrupt.
        signal.signal(signal.SIGINT, signal.default_int_handler)
