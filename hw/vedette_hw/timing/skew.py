"""Estimate the clock skew between several ports from the arrival times of their samples."""

import math

WINDOW_S = 3.0
_MIN_ERROR_S = 0.002  # the latencies of USB adapters differ by this much, undetectably
_ERROR_STEP_FACTOR = 4
_SAFETY_FACTOR = 1.5
_FIRST_HOLD_S = 30.0


class SkewEstimator:
    """The skew is the spread of the ports' minimum latencies in a window.

    A change of `error_s` restarts the analysis, so it has hysteresis: it is quantized in large
    steps, rises immediately, and falls after a hold time that doubles with each fall.
    """

    def __init__(self, error_s: float = 0.0) -> None:
        self.error_s = error_s and _round_up_error(error_s)
        self.latencies_s: dict[int, float] = {}  # minimum by port, in the last complete window
        self._window: dict[int, float] = {}
        self._window_start_s: float | None = None
        self._hold_s = _FIRST_HOLD_S
        self._pending_decrease: tuple[float, float] | None = None  # start time, maximum error

    def record_arrival(self, port: int, time_s: float, arrival_s: float) -> None:
        self._window[port] = min(self._window.get(port, math.inf), arrival_s - time_s)
        if self._window_start_s is None:
            self._window_start_s = arrival_s

    def reset_port(self, port: int) -> None:
        self._window.pop(port, None)
        self.latencies_s.pop(port, None)

    def end_window(self, now_s: float, min_window_s: float) -> bool:
        """Update the estimate and return True, if the current window is long enough."""
        start_s = self._window_start_s
        if start_s is None or now_s - start_s < max(WINDOW_S, min_window_s):
            return False
        self.latencies_s, self._window, self._window_start_s = self._window, {}, None
        if latencies_s := self.latencies_s.values():
            self._update_error(max(latencies_s) - min(latencies_s), now_s)
        return True

    def _update_error(self, spread_s: float, now_s: float) -> None:
        error_s = _round_up_error(_SAFETY_FACTOR * spread_s)
        if error_s >= self.error_s:
            self.error_s, self._pending_decrease = error_s, None
            return
        since_s, max_error_s = self._pending_decrease or (now_s, 0.0)
        self._pending_decrease = (since_s, max(max_error_s, error_s))
        if now_s - since_s >= self._hold_s:
            self.error_s, self._pending_decrease = self._pending_decrease[1], None
            self._hold_s *= 2


def _round_up_error(error_s: float) -> float:
    exponent = math.ceil(math.log(max(error_s / _MIN_ERROR_S, 1), _ERROR_STEP_FACTOR))
    return float(_MIN_ERROR_S * _ERROR_STEP_FACTOR**exponent)
