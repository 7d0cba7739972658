"""Align single-channel segments, given in any order, into multi-channel chunks."""

import logging
import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.streams import READ_ERRORS, open_bytes
from vedette_hw.inventory.elements import Element
from vedette_hw.signal import Floats, Item, SignalSpec
from vedette_hw.timing.joiner import GAP_TOLERANCE, Joiner, StreamBuffer
from vedette_hw.timing.resample import ON_SAMPLE_TOLERANCE

log = logging.getLogger(__name__)

_CHUNK_VALUES = 1 << 17
_SEGMENT_ROWS = 1 << 17


def to_finite_floats(stored: NDArray[Any], out: Floats | None = None) -> Floats:
    """Copy stored samples into float64, with NaN for any that is infinite."""
    out = np.empty(stored.shape) if out is None else out
    with np.errstate(invalid="ignore"):  # a signalling NaN
        out[:] = stored
        if stored.dtype.kind == "f" and not np.isfinite(stored).all():
            out[np.isinf(stored)] = np.nan
    return out


class LazyFileReader:
    """Reads byte ranges. It opens the file on first use, as thousands of files may be queued."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stream: BinaryIO | None = None

    def read(self, offset: int, size: int) -> bytes:
        try:
            if self._stream is None:  # it stays open, since a compressed file seeks slowly
                self._stream = open_bytes(self.path)
                weakref.finalize(self, self._stream.close)
            self._stream.seek(offset)
            if len(data := self._stream.read(size)) < size:
                raise EOFError("it was truncated while being read")
        except READ_ERRORS as error:
            raise InputError(f"{self.path} cannot be read to its end ({error}).") from error
        return data


@dataclass(frozen=True)
class Channel:
    """A channel's metadata as stored in a file."""

    name: str
    rate_hz: float
    unit: str | None  # of the stored values
    element: Element = field(default_factory=Element)
    timing_error_s: float = 0.0
    column: int | None = None  # where the file gives its channels an order


@dataclass(frozen=True, eq=False)
class Segment:
    """Contiguous samples of one channel. `load` decodes them on demand."""

    channel: Channel
    start_s: float
    last_s: float
    count: int
    load: Callable[[], NDArray[Any]]


def split_into_segments(
    channel: Channel, start_s: float, row_count: int, load: Callable[[int, int], NDArray[Any]]
) -> list[Segment]:
    """Split a contiguous channel into segments that call `load(first_row, row_count)`."""
    segments = []
    for first in range(0, row_count, _SEGMENT_ROWS):
        count = min(_SEGMENT_ROWS, row_count - first)
        times_s = (start_s + row / channel.rate_hz for row in (first, first + count - 1))
        segments.append(
            Segment(channel, next(times_s), next(times_s), count, partial(load, first, count))
        )
    return segments


def align_segments(
    name: str, spec: SignalSpec, segments: list[Segment], divisors: Mapping[Channel, float]
) -> Iterator[Item]:
    """Consume `segments`. Where two of a channel overlap, the earlier one is used.

    Channels with equal sample times are copied. Otherwise they are resampled by a `Joiner` until
    the next gap common to all. Stored values are divided by their channel's entry in `divisors`.
    """
    by_name: dict[str, list[Segment]] = {channel: [] for channel in spec.channels}
    for segment in sorted(segments, key=lambda segment: segment.start_s):
        by_name[segment.channel.name].append(segment)
    segments.clear()  # a file closes when its last segment is released
    cursors = [_SegmentCursor(channel_segments, divisors) for channel_segments in by_name.values()]
    joiner = Joiner(
        spec, [cursor.buffer for cursor in cursors], "the recording has no samples here"
    )
    window_rows = max(1, _CHUNK_VALUES // len(cursors))
    window_s = window_rows / spec.rate_hz
    margin_s = max(
        cursor.buffer.compute_margin_s(spec.rate_hz) + 2 / cursor.buffer.rate_hz
        for cursor in cursors
    )
    is_joining = False
    while (next_s := _load_next_samples(cursors)) < math.inf:
        if is_joining and all(cursor.buffer.has_gap_before(next_s) for cursor in cursors):
            yield from joiner.drain_until(math.inf)
            is_joining = False
        is_joining = is_joining or not all(cursor.is_aligned_with(cursors[0]) for cursor in cursors)
        if is_joining:
            for cursor in cursors:
                cursor.advance_to(next_s + window_s)
            yield from joiner.drain_until(next_s + window_s - margin_s)
        else:
            rows = min(window_rows, *(cursor.loaded_row_count for cursor in cursors))
            times_s, samples = cursors[0].compute_times_s(rows), np.empty((rows, len(cursors)))
            for cursor, column in zip(cursors, samples.T, strict=True):
                cursor.read_into(column)
            yield from joiner.forward_aligned(times_s, samples)
    yield from joiner.drain_until(math.inf)
    if conflict_count := sum(cursor.conflict_count for cursor in cursors):
        log.warning(
            "%s gives %d samples twice and differently; the first is used.", name, conflict_count
        )


def _load_next_samples(cursors: list[_SegmentCursor]) -> float:
    """Return the time of the earliest unread sample, and load every channel that has one then."""
    while (next_s := min(cursor.next_s for cursor in cursors)) < math.inf:
        for cursor in cursors:
            cursor.load_until(next_s + ON_SAMPLE_TOLERANCE / cursor.buffer.rate_hz)
        if any(cursor.loaded_row_count and cursor.next_s == next_s for cursor in cursors):
            break
    return next_s


class _SegmentCursor:
    """Iterates over one channel's samples, loading one segment at a time."""

    def __init__(self, segments: list[Segment], divisors: Mapping[Channel, float]) -> None:
        self.buffer = StreamBuffer(segments[0].channel.rate_hz)
        self.conflict_count = 0
        segments.reverse()
        self._pending, self._divisors = segments, divisors
        self._values: NDArray[Any] = np.empty(0)
        self._row, self._start_s, self._step_s, self._divisor = 0, -math.inf, 1.0, 1.0

    @property
    def loaded_row_count(self) -> int:
        return len(self._values) - self._row

    @property
    def next_s(self) -> float:
        if self.loaded_row_count:
            return self._start_s + self._row * self._step_s
        return self._pending[-1].start_s if self._pending else math.inf

    def load_until(self, until_s: float) -> None:
        """If no samples are loaded, load the next segment that starts by `until_s`."""
        while not self.loaded_row_count and self.next_s <= until_s:
            segment, previous_values = self._pending.pop(), self._values
            last_s = self._start_s + (len(previous_values) - 1) * self._step_s
            values, step_s = segment.load(), _compute_step_s(segment)
            row = math.ceil(max(0.0, (last_s - segment.start_s) / step_s + 1 - GAP_TOLERANCE))
            if row:
                overlap = values[max(0, row - len(previous_values)) : row]
                previous_overlap = previous_values[max(0, len(previous_values) - row) :][
                    : len(overlap)
                ]
                self.conflict_count += int(np.count_nonzero(abs(overlap - previous_overlap) > 0))
            if row < len(values):
                self._values, self._row = values, row
                self._start_s, self._step_s = segment.start_s, step_s
                self._divisor = self._divisors[segment.channel]

    def is_aligned_with(self, other: _SegmentCursor) -> bool:
        """Return True if the loaded samples have the same times as those of `other`."""
        offset_s = abs(self.next_s - other.next_s)
        offset_s += self.loaded_row_count * abs(self._step_s - other._step_s)
        return self.loaded_row_count > 0 and offset_s < ON_SAMPLE_TOLERANCE * self._step_s

    def compute_times_s(self, row_count: int) -> Floats:
        rows = np.arange(self._row, self._row + row_count, dtype=np.float64)
        return rows * self._step_s + self._start_s

    def read_into(self, out: Floats) -> None:
        to_finite_floats(self._values[self._row : self._row + len(out)], out)
        if self._divisor != 1:
            out /= self._divisor
        self._row += len(out)

    def advance_to(self, until_s: float) -> None:
        """Move the samples up to `until_s` into `buffer`."""
        self.load_until(until_s)
        while self.next_s <= until_s:
            due_row_count = 1 + int((until_s - self.next_s) / self._step_s)
            samples = np.empty((min(self.loaded_row_count, due_row_count, _CHUNK_VALUES), 1))
            times_s = self.compute_times_s(len(samples))
            self.read_into(samples[:, 0])
            self.buffer.add(times_s, samples)
            self.load_until(until_s)


def _compute_step_s(segment: Segment) -> float:
    """Return the nominal period, or the measured one if the timestamps drift from it."""
    nominal_step_s, span_s = 1 / segment.channel.rate_hz, segment.last_s - segment.start_s
    if abs(span_s - (segment.count - 1) * nominal_step_s) < 1e-4 or segment.count < 2:
        return nominal_step_s
    return span_s / (segment.count - 1)
