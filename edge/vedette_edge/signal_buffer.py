"""The last minutes of a sensor's raw signal, for clips, the live view and model warm-up."""

import math
import threading
from collections import deque

from vedette_edge.sample_buffer import SampleBuffer
from vedette_hw.signal import Chunk, join_chunks

# These two limit what is held in addition to the latest chunk.
MAX_HISTORY_S = 1200.0
MAX_BYTES = 12_000_000
MAX_RECORDS = 4


class SignalBuffer:
    """Thread-safe. It spans gaps, but is cleared when the spec changes or time steps backwards."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._samples, self._times_s = SampleBuffer(), SampleBuffer()
        self._record_chunks: deque[Chunk] = deque(maxlen=MAX_RECORDS)
        self.latest: Chunk | None = None
        self.contiguous_since_s = -math.inf

    def append(self, chunk: Chunk) -> None:
        with self._lock:
            if self.latest is None or not _is_continuation(self.latest, chunk):
                self._samples, self._times_s = SampleBuffer(chunk.samples.shape[1:]), SampleBuffer()
                self._record_chunks.clear()
            if chunk.records:
                self._record_chunks.append(chunk)
                self.contiguous_since_s = -math.inf
            else:
                self._append_samples(chunk)
            self.latest = chunk

    def mark_gap(self) -> None:
        self.contiguous_since_s = math.inf

    def get_range(self, start_s: float = -math.inf, end_s: float = math.inf) -> Chunk | None:
        """Return a copy of the samples in [`start_s`, `end_s`], or None if there are none.

        Records are not filtered, because their timestamps need not be their arrival times.
        """
        with self._lock:
            if self.latest is None:
                return None
            if self.latest.records:
                return join_chunks(self._record_chunks)
            rows = self._times_s.search_sorted(start_s), self._times_s.search_sorted(end_s, "right")
            spec = self.latest.spec
            samples, times_s = self._samples.get_rows(*rows), self._times_s.get_rows(*rows)
        return Chunk(spec, samples.copy(), times_s.copy()) if len(times_s) else None

    def get_last(self, seconds: float) -> Chunk | None:
        latest = self.latest
        return latest and self.get_range(float(latest.times_s[-1]) - seconds)

    def _append_samples(self, chunk: Chunk) -> None:
        start_s = float(chunk.times_s[0])
        max_rows = MAX_BYTES * len(chunk) // chunk.size_bytes
        first_row = max(
            self._times_s.search_sorted(start_s - MAX_HISTORY_S), self._times_s.stop - max_rows
        )
        for buffer, rows in ((self._samples, chunk.samples), (self._times_s, chunk.times_s)):
            buffer.discard_before(first_row)
            buffer.append(rows)
        if self.contiguous_since_s == math.inf:
            self.contiguous_since_s = start_s


def _is_continuation(previous: Chunk, chunk: Chunk) -> bool:
    return previous.spec == chunk.spec and bool(
        chunk.records or chunk.times_s[0] >= previous.times_s[-1]
    )
