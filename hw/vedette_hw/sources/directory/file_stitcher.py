"""Concatenate the files of a watched directory into one signal."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from vedette_hw.signal import Chunk, Gap, Item, SignalSpec
from vedette_hw.timing.joiner import GAP_TOLERANCE, RATE_TOLERANCE


class FileStitcher:
    """Drops rows that repeat the previous file, and inserts a gap at each discontinuity."""

    def __init__(self) -> None:
        self._last_chunk: Chunk | None = None

    def stitch_file(self, read: Callable[[], Iterator[Item]]) -> Iterator[Item]:
        """`read` yields a file's items. It is called twice if the file overlaps the last one."""
        previous, skip_before_s = self._last_chunk, -math.inf
        for item in read():
            if not isinstance(item, Chunk) or item.spec.independent_rows:
                if not (isinstance(item, Gap) and item.start_s < skip_before_s):
                    yield item
                continue
            if self._last_chunk and _is_same_signal(self._last_chunk.spec, item.spec):
                item = replace(item, spec=self._last_chunk.spec)
            if previous and previous.spec == item.spec:
                start_s, end_s = float(item.times_s[0]), float(previous.times_s[-1])
                periods = (start_s - end_s) * item.spec.rate_hz
                if periods > 1 + GAP_TOLERANCE:
                    yield Gap(end_s, start_s, "no file has samples of this time")
                elif periods < 1 - GAP_TOLERANCE and _contains_chunk(read(), previous):
                    skip_before_s = end_s + (1 - GAP_TOLERANCE) / item.spec.rate_hz
                elif periods < 1 - GAP_TOLERANCE:
                    yield Gap(start_s, start_s, "a file starts before the last one ended")
            previous = None
            if len(new_rows := item[int(item.times_s.searchsorted(skip_before_s)) :]):
                self._last_chunk = item
                yield new_rows


def _is_same_signal(old: SignalSpec, new: SignalSpec) -> bool:
    """Rates may differ slightly, since each is estimated from its own file's timestamps."""
    is_same_rate = math.isclose(old.rate_hz, new.rate_hz, rel_tol=RATE_TOLERANCE)
    return is_same_rate and old == replace(new, rate_hz=old.rate_hz)


def _contains_chunk(items: Iterator[Item], previous: Chunk) -> bool:
    """Compare the overlapping samples. Equal times prove nothing: undated files start at 0."""
    end_s, half_period_s = float(previous.times_s[-1]), 0.5 / previous.spec.rate_hz
    for item in items:
        if isinstance(item, Chunk) and item.times_s[-1] > end_s - half_period_s:
            overlap = item.samples[: item.times_s.searchsorted(end_s + half_period_s)][
                -len(previous) :
            ]
            return bool(len(overlap)) and np.array_equal(
                overlap, previous.samples[-len(overlap) :], equal_nan=True
            )
    return False
