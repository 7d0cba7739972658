"""Report an outage of all channels of a source as one fault, followed by one gap."""

import math
import time
from collections.abc import Sequence

from vedette_hw.signal import Chunk, Fault, Gap, Item


class OutageTracker:
    def __init__(self) -> None:
        self.what: str | None = None  # `Fault.what` of the open outage
        self._last_s = -math.inf  # time of the last sample
        self._last_at_s = 0.0  # monotonic time at which it was emitted

    def begin_outage(self, what: str, reason: str) -> list[Item]:
        if self.what in (what, "unplugged"):
            return []
        self.what = what
        return [Fault(time.time(), what, reason)]

    def insert_gap(self, aligned: Sequence[Chunk | Gap]) -> list[Item]:
        """End the open outage if `aligned` has samples, and insert its gap before them."""
        if not aligned:
            return []
        items: list[Item] = list(aligned)
        chunks = [item for item in aligned if isinstance(item, Chunk)]
        if self.what and self._last_s > -math.inf:
            start_s = float(chunks[0].times_s[0])
            gap = Gap(min(self._last_s, start_s), start_s, self.what)
            items[: isinstance(items[0], Gap)] = [gap]
        self.what = None
        self._last_s, self._last_at_s = float(chunks[-1].times_s[-1]), time.monotonic()
        return items

    def close(self, remaining: Sequence[Chunk | Gap]) -> list[Item]:
        """Return `remaining`, the samples from before the open outage, and then its gap."""
        what, self.what = self.what, None
        idle_s = time.monotonic() - self._last_at_s
        items = self.insert_gap(remaining)
        if what and self._last_s > -math.inf:
            items.append(Gap(self._last_s, self._last_s + (idle_s if self._last_at_s else 0), what))
        return items
