"""An STA/LTA trigger with hysteresis, and the merging of its fragments into spans."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.infrasound.settings import WORKING_RATE_HZ, Stages, to_working_samples
from vedette_edge.kernels import BandPass, StaLta
from vedette_edge.kernels.jit import kernel
from vedette_hw.signal import Floats

# Before the warm-up has ended, the background is a few seconds long and therefore uncertain.
MIN_BACKGROUND_S = 2.0
EARLY_ON_FACTOR = 1.5  # multiplies `on_ratio`, as does 1 + 1 / (the background's length in s)
SETTLING_EXPONENT = 4  # of the weight that fades in the signal while the filters settle


@dataclass(frozen=True)
class Span:
    """The indices of an arrival's first and last triggered samples, at the working rate."""

    onset: int
    end: int


class Trigger:
    """STA/LTA of amplitude. With power, a loud blast would raise the LTA for many minutes.

    `background` is the mean amplitude before a gap. Without it, the trigger warms up for
    `Stages.warm_up_s`, or until the onset of a strong arrival.
    """

    def __init__(self, stages: Stages, background: float | None = None) -> None:
        self._band = BandPass(stages.trigger_low_hz, stages.high_hz, WORKING_RATE_HZ)
        self._short_samples = to_working_samples(stages.short_s)
        self._long_samples = to_working_samples(stages.long_s)
        self._sta_lta = StaLta(self._short_samples, self._long_samples)
        self._warm_up_samples = to_working_samples(stages.warm_up_s)
        self._settling_samples = to_working_samples(1 / stages.trigger_low_hz)
        self._min_samples = self._settling_samples + to_working_samples(MIN_BACKGROUND_S)
        # Training forces the trigger with an `on_ratio` below 1, and needs the whole warm-up.
        self._on_ratio = stages.on_ratio if stages.on_ratio > 1 else math.inf
        self._warm_up_roots: Floats | None = np.empty(0)
        self._initial_background = background or 0.0
        self._fade_in_weights = np.empty(0)
        self.blind_s = min(self._min_samples, self._warm_up_samples) / WORKING_RATE_HZ
        if background:
            self._end_warm_up(np.array([math.sqrt(background)]))
            fractions = np.arange(self._settling_samples) / self._settling_samples
            self._fade_in_weights, self.blind_s = fractions**SETTLING_EXPONENT, 0.0

    def push(self, x: Floats) -> Floats:
        """Return the ratio at every sample; 0 during the warm-up."""
        roots = self._band.push(x)
        if len(self._fade_in_weights):
            weights, self._fade_in_weights = np.split(self._fade_in_weights, [len(roots)])
            head = roots[: len(weights)]
            head[:] = weights * np.abs(head) + (1 - weights) * self._initial_background
        _apply_square_root(roots)  # StaLta squares them
        if self._warm_up_roots is None:
            return self._sta_lta.push(roots)
        self._warm_up_roots = history = np.concatenate([self._warm_up_roots, roots])
        if (onset := self._find_early_onset(history[: self._warm_up_samples])) is not None:
            start = onset + 1 - self._short_samples
            self._end_warm_up(history[self._settling_samples : start])
            ratios = self._sta_lta.push(history[start:])[onset - start :]
        elif len(history) >= self._warm_up_samples:
            self._end_warm_up(history[self._warm_up_samples // 10 : self._warm_up_samples])
            ratios = self._sta_lta.push(history[self._warm_up_samples :])
        else:
            ratios = np.empty(0)
        return np.concatenate([np.zeros(len(roots) - len(ratios)), ratios])

    def get_background(self) -> float | None:
        """Return the long-term mean amplitude, or None if there has been too little signal."""
        if self._warm_up_roots is None:
            return self._sta_lta.get_long_mean()
        if len(self._warm_up_roots) < self._min_samples:
            return None
        return float(np.mean(self._warm_up_roots[self._settling_samples :] ** 2))

    def _end_warm_up(self, background_roots: Floats) -> None:
        """Fill the long window by repeating `background_roots`."""
        repeat_count = math.ceil(self._long_samples / len(background_roots))
        self._sta_lta.push(np.tile(background_roots, repeat_count)[: self._long_samples])
        self._warm_up_roots = None

    def _find_early_onset(self, roots: Floats) -> int | None:
        """Return the first index at which the short window far exceeds all that precedes it."""
        sums = np.cumsum(roots[self._settling_samples :] ** 2)
        lengths = np.arange(
            self._min_samples - self._settling_samples, len(sums) - self._short_samples + 1
        )
        background_sums = sums[lengths - 1]
        short_means = (
            sums[lengths - 1 + self._short_samples] - background_sums
        ) / self._short_samples
        factors = EARLY_ON_FACTOR * (1 + WORKING_RATE_HZ / lengths)
        if len(roots) == self._warm_up_samples:
            factors[-1:] = 1  # an arrival in progress must not enter the long window
        onsets = lengths[short_means / (factors * self._on_ratio) > background_sums / lengths]
        if not len(onsets):
            return None
        return int(onsets[0]) + self._settling_samples + self._short_samples - 1


@kernel
def _apply_square_root(x: Floats) -> None:
    for index in range(len(x)):
        x[index] = math.sqrt(abs(x[index]))


class SpanMerger:
    """A span opens above `on_ratio`, and closes after `merge_s` below `off_ratio`."""

    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self.merge_samples = to_working_samples(stages.merge_s)
        self._max_samples = to_working_samples(stages.max_duration_s)
        self._sample_count = 0
        self.open_span: Span | None = None

    @property
    def earliest_onset(self) -> int:
        """The lowest onset index of any span that has not been returned yet."""
        return self.open_span.onset if self.open_span else self._sample_count

    def push(self, ratios: Floats) -> list[Span]:
        above_off = (ratios > self._stages.off_ratio).nonzero()[0]
        first, self._sample_count = self._sample_count, self._sample_count + len(ratios)
        spans = []
        if len(above_off):
            onsets = above_off[ratios[above_off] > self._stages.on_ratio] + first
            spans = self._extend_spans(above_off + first, onsets)
        if self.open_span and self._sample_count > self.open_span.end + self.merge_samples:
            spans += self.finish()
        return spans

    def finish(self) -> list[Span]:
        spans, self.open_span = [self.open_span] if self.open_span else [], None
        return spans

    def _extend_spans(self, above_off: NDArray[np.intp], onsets: NDArray[np.intp]) -> list[Span]:
        spans: list[Span] = []
        while self.open_span or len(onsets):
            span = self.open_span or Span(int(onsets[0]), int(onsets[0]))
            start, stop = above_off.searchsorted([span.end, span.onset + self._max_samples])
            chain = np.concatenate([[span.end], above_off[start:stop]])
            breaks = (np.diff(chain) > self.merge_samples).nonzero()[0]
            self.open_span = Span(span.onset, int(chain[breaks[0] if len(breaks) else -1]))
            if self.open_span.end >= above_off[-1]:
                break
            onsets = onsets[onsets.searchsorted(self.open_span.end, "right") :]
            spans += self.finish()
        return spans
