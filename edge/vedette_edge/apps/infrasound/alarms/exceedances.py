"""Finds the intervals in which most live elements of one group exceed an amplitude limit."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from vedette_edge.apps.infrasound.channels import ElementGroup, select_true_peak
from vedette_edge.apps.infrasound.detection import ElementPeak
from vedette_hw.signal import Floats

HOLD_S = 5.0  # below the limit, to end an exceedance: half a period at the lowest corner
PEAK_SETTLING_S = 1.5  # without a higher sample, before the peak is reported
MAX_ALARM_DELAY_S = 10.0  # for a pressure that keeps rising
# Samples wait this long for other elements, whose meters lag or turn out to be dead.
RETENTION_S = 8.0


@dataclass
class Exceedance:
    onset_s: float
    last_agreed_s: float
    peaks: dict[str, ElementPeak] = field(default_factory=dict)
    is_reported: bool = False

    def get_peak(self) -> ElementPeak:
        return select_true_peak(self.peaks.values())


class ExceedanceTracker:
    """An exceedance continues across a gap that is shorter than `HOLD_S`."""

    def __init__(self, group: ElementGroup, limit: float) -> None:
        self.group, self._limit = group, limit
        self.current: Exceedance | None = None
        # By channel, the times and magnitudes of the recent samples at or above the limit.
        self._samples: dict[str, tuple[Floats, Floats]] = {}
        self._last_agreed_s = -math.inf

    def add_samples(self, channel: str, times_s: Floats, magnitudes: Floats) -> None:
        if (is_over := magnitudes >= self._limit).any():
            old_times_s, old_magnitudes = self._samples.get(channel, (times_s[:0], magnitudes[:0]))
            self._samples[channel] = (
                np.concatenate([old_times_s, times_s[is_over]]),
                np.concatenate([old_magnitudes, magnitudes[is_over]]),
            )

    def has_exceeded(self, channel: str) -> bool:
        return channel in self._samples

    def update_exceedance(self, voters: Collection[str], now_s: float) -> Exceedance | None:
        """Return the current exceedance, once, when its peak is known."""
        samples = {name: self._samples[name] for name in voters if name in self._samples}
        if 2 * len(samples) > len(voters):
            self._extend_exceedance(samples, len(voters))
        self._discard_samples(now_s - RETENTION_S - self.group.travel_time_s)
        if not (exceedance := self.current):
            return None
        settling_s = PEAK_SETTLING_S + self.group.travel_time_s * (len(samples) < len(voters))
        has_ended = now_s - exceedance.last_agreed_s >= HOLD_S
        is_due = (
            has_ended
            or now_s - exceedance.get_peak().time_s >= settling_s
            or now_s - exceedance.onset_s >= MAX_ALARM_DELAY_S
        )
        unreported = self.take_unreported() if is_due else None
        if has_ended:
            self.current = None
        return unreported

    def take_unreported(self) -> Exceedance | None:
        if self.current is None or self.current.is_reported:
            return None
        self.current.is_reported = True
        return self.current

    def resume_at(self, time_s: float) -> None:
        """Start a new run of samples, which may be earlier if the clock was set back."""
        self._samples.clear()
        if not 0 <= time_s - self._last_agreed_s < HOLD_S:
            self.current, self._last_agreed_s = None, -math.inf

    def _extend_exceedance(
        self, samples: dict[str, tuple[Floats, Floats]], voter_count: int
    ) -> None:
        window_s = self.group.travel_time_s
        all_times_s = np.concatenate([times_s for times_s, _ in samples.values()])
        candidates_s = np.unique(all_times_s[all_times_s > self._last_agreed_s])
        votes = sum(
            times_s.searchsorted(candidates_s, "right")
            > times_s.searchsorted(candidates_s - window_s)
            for times_s, _ in samples.values()
        )
        agreed_s = candidates_s[2 * votes > voter_count]
        if len(agreed_s):
            self._last_agreed_s = float(agreed_s.max())
            if self.current is None:
                onset_s = all_times_s[all_times_s >= agreed_s.min() - window_s].min()
                self.current = Exceedance(float(onset_s), self._last_agreed_s)
            self.current.last_agreed_s = self._last_agreed_s
        if exceedance := self.current:
            from_s, to_s = exceedance.onset_s, exceedance.last_agreed_s + window_s
            for channel, (times_s, magnitudes) in samples.items():
                within = magnitudes * ((times_s >= from_s) & (times_s <= to_s))
                row = within.argmax()
                if within[row] > exceedance.peaks.get(channel, ElementPeak(0.0, 0.0)).peak:
                    exceedance.peaks[channel] = ElementPeak(float(within[row]), float(times_s[row]))

    def _discard_samples(self, before_s: float) -> None:
        self._samples = {
            channel: (times_s[start:], magnitudes[start:])
            for channel, (times_s, magnitudes) in self._samples.items()
            if (start := times_s.searchsorted(before_s)) < len(times_s)
        }
