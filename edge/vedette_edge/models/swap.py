"""A request to replace a sensor's pipeline between two chunks."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from vedette_edge.bundle import Bundle

OPEN_EVENT_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class ModelSwapRequest:
    """See `Sensor.request_swap`."""

    bundle: Bundle | None
    digest: str | None
    must_fit: bool
    timeout_s: float
    future: Future[int] = field(default_factory=Future)
    _requested_at_s: float = field(default_factory=time.monotonic)

    def is_due(self, has_open_events: bool) -> bool:
        """Open events delay a swap, so that one model classifies each of them."""
        return not has_open_events or time.monotonic() - self._requested_at_s >= self.timeout_s
