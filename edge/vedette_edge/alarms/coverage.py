"""Decide when one rule's lack of data becomes a fault, and when that fault ends."""

import math
from collections import deque

NO_DATA_TIMEOUT_S = 60.0
WINDOW_S = 600.0
MAX_NO_DATA_IN_WINDOW_S = WINDOW_S / 2
STABLE_DATA_S = 60.0  # of uninterrupted data, which ends a fault for intermittent data


class CoverageTracker:
    """Times never decrease. The rule starts without data.

    An outage is a maximal interval without data. A warm-up does not count towards
    `NO_DATA_TIMEOUT_S`, unless it overruns by that much. It counts towards
    `MAX_NO_DATA_IN_WINDOW_S` only if an earlier outage's warm-up ended within `WINDOW_S`.

    Attributes:
        deadline_s: The time at which `is_faulty` toggles, unless `set_state` is called before.
        outage_start_s: The start of the present or last outage.
        is_intermittent: The fault is due to `MAX_NO_DATA_IN_WINDOW_S`.
    """

    def __init__(self, time_s: float) -> None:
        self.has_data = self.is_faulty = self.is_intermittent = False
        self.deadline_s = time_s + NO_DATA_TIMEOUT_S
        self._changed_at_s = self.outage_start_s = time_s
        self._warm_up_s: float | None = None
        self._warm_up_start_s, self._warm_up_end_s = time_s, -math.inf
        self._is_counted, self._is_warm_up_recurring = True, False
        self._unexpected_s = 0.0  # of the present outage, before `_changed_at_s`
        self._monitored_s = 0.0  # before `_changed_at_s`
        self._intervals: deque[tuple[float, float]] = deque()  # counted time without data
        self._intervals_total_s = 0.0
        self._timeout_at_s = self.deadline_s

    def set_state(self, time_s: float, has_data: bool, warm_up_s: float | None = None) -> None:
        """`warm_up_s` is the expected length of the warm-up, if the lack of data is one."""
        if (has_data, warm_up_s) == (self.has_data, self._warm_up_s):
            return
        time_s = max(time_s, self._changed_at_s)
        self._close_interval(time_s)
        if warm_up_s is not None and self._warm_up_s is None:
            if self.has_data or self._warm_up_end_s <= self.outage_start_s:
                self._is_warm_up_recurring = time_s - self._warm_up_end_s < WINDOW_S
            self._warm_up_start_s, self._is_counted = time_s, self._is_warm_up_recurring
        elif warm_up_s is None:
            self._is_counted = True
            if self._warm_up_s is not None and time_s > self._warm_up_start_s:
                self._warm_up_end_s = time_s
        if self.has_data:
            self.outage_start_s, self._unexpected_s = time_s, 0.0
        elif has_data and self.is_faulty and self._intervals_total_s >= MAX_NO_DATA_IN_WINDOW_S:
            earlier_s = self._intervals_total_s - (time_s - self.outage_start_s)
            self.is_intermittent |= earlier_s >= NO_DATA_TIMEOUT_S
        self.has_data, self._warm_up_s, self._changed_at_s = has_data, warm_up_s, time_s
        self._update_deadline()

    def toggle_fault(self) -> None:
        """Raise or end the fault, at `deadline_s`."""
        self.is_faulty = not self.is_faulty
        self.is_intermittent = self.is_faulty and self.deadline_s < self._timeout_at_s
        if not self.is_faulty and self._intervals_total_s >= MAX_NO_DATA_IN_WINDOW_S:
            self._intervals.clear()  # they were reported, and would make any short gap a fault
            self._intervals_total_s = 0.0
        self._update_deadline()

    def resume_fault(self) -> None:
        """Continue the fault of an earlier run."""
        self.is_faulty = True
        self._update_deadline()

    def get_monitored_s(self, time_s: float) -> float:
        """Return the total time with data, up to `time_s`."""
        return self._monitored_s + self.has_data * max(time_s - self._changed_at_s, 0.0)

    def _close_interval(self, time_s: float) -> None:
        duration_s = time_s - self._changed_at_s
        if self.has_data:
            self._monitored_s += duration_s
        elif self._is_counted and duration_s:
            self._unexpected_s += duration_s if self._warm_up_s is None else 0.0
            self._intervals.append((self._changed_at_s, time_s))
            self._intervals_total_s += duration_s
        while self._intervals and self._intervals[0][1] <= time_s - WINDOW_S:
            start_s, end_s = self._intervals.popleft()
            self._intervals_total_s -= end_s - start_s

    def _update_deadline(self) -> None:
        if self.has_data != self.is_faulty:
            self.deadline_s = math.inf
        elif self.has_data:
            self.deadline_s = self._changed_at_s + self.is_intermittent * STABLE_DATA_S
        else:
            if self._warm_up_s is None:
                timeout_at_s = self._changed_at_s + NO_DATA_TIMEOUT_S - self._unexpected_s
            else:
                timeout_at_s = self.outage_start_s + self._warm_up_s + NO_DATA_TIMEOUT_S
                timeout_at_s += self._unexpected_s
            self.deadline_s = self._timeout_at_s = max(timeout_at_s, self._changed_at_s)
            max_total_s = self._intervals_total_s + self.deadline_s - self._changed_at_s
            if self._is_counted and max_total_s >= MAX_NO_DATA_IN_WINDOW_S:
                self.deadline_s = min(self.deadline_s, self._find_window_deadline())

    def _find_window_deadline(self) -> float:
        """Return the end of the first window that holds too little data, if the outage lasts."""
        window_start_s, allowance_s = self._changed_at_s, WINDOW_S - MAX_NO_DATA_IN_WINDOW_S
        for start_s, end_s in reversed(self._intervals):
            if window_start_s - end_s > allowance_s:
                break
            allowance_s -= window_start_s - end_s
            window_start_s = start_s
        return max(window_start_s - allowance_s + WINDOW_S, self._changed_at_s)
