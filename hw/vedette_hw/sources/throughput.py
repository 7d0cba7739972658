"""Measure a source's sample rate and reject rate, and warn once if either is abnormal."""

import logging
from typing import NamedTuple

from vedette_hw.protocols.timeline import RATE_TOLERANCE
from vedette_hw.source import SourceOptions
from vedette_hw.util.latch import Latch

log = logging.getLogger(__name__)

WINDOW_S = 10.0
_WINDOW_SAMPLES = 5
_MAX_REJECT_FRACTION = 0.25


class _Snapshot(NamedTuple):
    time_s: float
    sample_count: int
    reject_count: int


class ThroughputMonitor:
    def __init__(self, device: str, options: SourceOptions) -> None:
        self.sample_count = 0
        self.measured_hz: float | None = None
        self._device = device
        self._backlog_samples = options.backlog_s * (options.rate_hz or 0)
        self._window_start: _Snapshot | None = None
        self._warnings = Latch()

    def add(
        self, row_count: int, reject_count: int, timed_at_hz: float | None, now_s: float
    ) -> None:
        """`reject_count` is cumulative. `timed_at_hz` is the rate used for the sample times."""
        self.sample_count += row_count
        now = _Snapshot(now_s, self.sample_count, reject_count)
        start = self._window_start
        if start is None or start.sample_count < self._backlog_samples:
            start = self._window_start = now
        span_s, samples = now_s - start.time_s, self.sample_count - start.sample_count
        if span_s < WINDOW_S or samples < _WINDOW_SAMPLES:
            return
        self.measured_hz = samples / span_s
        if timed_at_hz and abs(self.measured_hz / timed_at_hz - 1) > RATE_TOLERANCE:
            self._warn_once(
                "%s sends %.4g samples per second, but they are timed at %g Hz.",
                self.measured_hz,
                timed_at_hz,
            )
        if (rejected := reject_count - start.reject_count) > _MAX_REJECT_FRACTION * samples:
            self._warn_once(
                "%s sent %d unreadable lines or values among %d samples: "
                "check that the board prints each sample as one line of numbers.",
                rejected,
                samples,
            )
        self._window_start = now

    def reset_window(self) -> None:
        self._window_start = None

    def _warn_once(self, message: str, *numbers: float) -> None:
        if self._warnings.activate(message):
            log.warning(message, self._device, *numbers)
