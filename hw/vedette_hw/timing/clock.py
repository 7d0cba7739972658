"""Convert a board's elapsed seconds to POSIX times."""

import time
from collections import deque
from typing import NamedTuple, override

from vedette_hw.signal import Fault, Floats, Gap

_WINDOW_S = 10.0
_WINDOW_ARRIVALS = 8
_DRIFT_WINDOW_COUNT = 12
_MAX_SLEW = 0.05
_HOST_STEP_S = 1.0
_MAX_LATENCY_S = 2.0


class ClockReading(NamedTuple):
    """A simultaneous reading of the host's wall clock and monotonic clock."""

    wall_s: float
    monotonic_s: float

    @classmethod
    def now(cls) -> ClockReading:
        return cls(time.time(), time.monotonic())


class FreeClock:
    """A free-running clock: a fixed offset from the board's time."""

    def __init__(self, start_s: float) -> None:
        self._board_s, self._time_s, self._scale = 0.0, start_s, 1.0

    def to_posix_times(self, board_s: Floats) -> Floats:
        return self._time_s + (board_s - self._board_s) * self._scale

    def set_reference(self, board_s: float, time_s: float) -> None:
        self._board_s, self._time_s = board_s, time_s

    def record_arrival(self, board_s: float, arrival: ClockReading) -> Gap | Fault | None:
        """Record when the sample at `board_s` arrived. Return any resulting gap or fault."""
        return None


class _Arrival(NamedTuple):
    latency_s: float
    board_s: float
    monotonic_s: float


class DisciplinedClock(FreeClock):
    """Tracks the host's clock by slewing the sample spacing, so that times never decrease.

    Latency is never negative, so the minimum latency in each window estimates the clock error.
    If the board's rate is off by a fraction above `tolerance`, it is a replay, and runs free.
    """

    def __init__(
        self, start_s: float, first: ClockReading, period_s: float, tolerance: float
    ) -> None:
        super().__init__(start_s)
        self._period_s, self._tolerance = period_s, tolerance
        self._boot_s = first.wall_s - first.monotonic_s
        self._drift_ratio = 1.0  # host seconds per board second
        self._window: list[_Arrival] = []
        self._min_latency_arrivals: deque[_Arrival] = deque(maxlen=_DRIFT_WINDOW_COUNT)

    @override
    def set_reference(self, board_s: float, time_s: float) -> None:
        super().set_reference(board_s, time_s)
        self._window.clear()
        self._min_latency_arrivals.clear()

    @override
    def record_arrival(self, board_s: float, arrival: ClockReading) -> Gap | Fault | None:
        time_s = self._time_s + (board_s - self._board_s) * self._scale
        step_s = arrival.wall_s - arrival.monotonic_s - self._boot_s
        if abs(step_s) > _HOST_STEP_S:
            self._boot_s += step_s
            self.set_reference(board_s, max(time_s, min(time_s + step_s, arrival.wall_s)))
            direction = "forward" if step_s > 0 else "back"
            reason = (
                f"The host's clock was set {direction} by {abs(step_s):.0f} s; sample times follow."
            )
            return Fault(arrival.wall_s, "clock", reason)
        self._window.append(_Arrival(arrival.wall_s - time_s, board_s, arrival.monotonic_s))
        span_s = arrival.monotonic_s - self._window[0].monotonic_s
        if span_s < _WINDOW_S or len(self._window) < _WINDOW_ARRIVALS:
            return None
        return self._adjust_scale(board_s, time_s, span_s)

    def _adjust_scale(self, board_s: float, time_s: float, span_s: float) -> Gap | None:
        first, last, min_latency = self._window[0], self._window[-1], min(self._window)
        self._window.clear()
        self._board_s, self._time_s = board_s, time_s
        window_ratio = span_s / (last.board_s - first.board_s)
        if abs(window_ratio - 1) > self._tolerance:
            self._scale = 1.0
            self._min_latency_arrivals.clear()
            return None
        limit_s = max(_MAX_LATENCY_S, 3 * self._period_s)
        if min_latency.latency_s > limit_s:
            if abs(window_ratio / self._drift_ratio - 1) > _MAX_SLEW:
                self._drift_ratio = window_ratio  # the board has slowed down
            drift_s = (self._drift_ratio - self._scale) * (board_s - min_latency.board_s)
            self.set_reference(board_s, time_s + min_latency.latency_s + drift_s)
            self._scale = self._drift_ratio
            return Gap(time_s, self._time_s, "Fewer samples came than the rate calls for.")
        oldest = self._min_latency_arrivals[0] if self._min_latency_arrivals else min_latency
        if (baseline_s := min_latency.monotonic_s - oldest.monotonic_s) > span_s:
            self._drift_ratio = baseline_s / (min_latency.board_s - oldest.board_s)
        self._min_latency_arrivals.append(min_latency)
        # Times that are far ahead, as after the host's clock was set back, advance at half speed.
        min_slew = -0.5 if min_latency.latency_s < -limit_s else -_MAX_SLEW
        slew = min(max(min_latency.latency_s / (3 * span_s), min_slew), _MAX_SLEW)
        self._scale = self._drift_ratio * (1 + slew)
        return None
