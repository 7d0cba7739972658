"""The bounded queue from the reader threads to the pipeline thread."""

import threading
from dataclasses import dataclass

from vedette_hw.signal import Chunk, Gap, Item

# Hours of a 100 Hz sensor, so samples are dropped only if the pipeline is persistently too slow.
CAPACITY_BYTES = 64_000_000
# Counted for each item besides its samples, which also bounds the number of small items.
ITEM_OVERHEAD_BYTES = 512


@dataclass
class _DroppedSpan:
    start_s: float
    end_s: float
    sample_count: int = 0

    def to_gap(self) -> Gap:
        reason = f"the box fell behind and dropped {self.sample_count} samples"
        return Gap(self.start_s, self.end_s, reason)


class SampleQueue:
    """`put` never blocks. Chunks that exceed the capacity are dropped and reported as one gap."""

    def __init__(self, capacity_bytes: int = CAPACITY_BYTES) -> None:
        self._capacity_bytes = capacity_bytes
        self._queued_bytes = 0
        self._items: list[tuple[str, Item]] = []
        self._dropped: dict[str, _DroppedSpan] = {}
        self._condition = threading.Condition()

    def put(self, sensor: str, items: list[Item]) -> None:
        with self._condition:
            for item in items:
                if isinstance(item, Chunk) and self._queued_bytes >= self._capacity_bytes:
                    self._drop_chunk(sensor, item)
                    continue
                self._items.append((sensor, item))
                self._queued_bytes += ITEM_OVERHEAD_BYTES
                if isinstance(item, Chunk):
                    self._queued_bytes += item.size_bytes
            if items:
                self._condition.notify()

    @property
    def is_empty(self) -> bool:
        return not self._items

    def drain_items(self, timeout_s: float) -> list[tuple[str, Item]]:
        """Remove and return all (sensor, item) pairs, waiting up to `timeout_s` for the first."""
        with self._condition:
            self._condition.wait_for(lambda: self._items, timeout_s)
            gaps = [(sensor, span.to_gap()) for sensor, span in self._dropped.items()]
            items = [*self._items, *gaps]
            self._items, self._dropped, self._queued_bytes = [], {}, 0
        return items

    def _drop_chunk(self, sensor: str, chunk: Chunk) -> None:
        end_s = float(chunk.times_s[-1]) + 1 / chunk.spec.rate_hz
        span = self._dropped.setdefault(sensor, _DroppedSpan(float(chunk.times_s[0]), end_s))
        span.end_s = end_s
        span.sample_count += len(chunk)
