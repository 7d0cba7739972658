"""Report services that raise, and detect services that hang."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from vedette_hw.util.latch import Latch

STALL_TIMEOUT_S = 600.0
FAULT_HOLDOFF_S = 60.0  # a failure that recurs sooner is not reported again

log = logging.getLogger(__name__)


class FaultPublisher(Protocol):
    def publish_fault(
        self, what: str, reason: str, channel: str | None = None, *, is_lasting: bool = False
    ) -> None: ...

    def publish_recovery(self, what: str, reason: str, channel: str | None = None) -> None: ...


class ServiceMonitor:
    """Thread-safe."""

    def __init__(self, publisher: FaultPublisher) -> None:
        self._publisher = publisher
        self._lock = threading.Lock()
        self._deadlines_s: dict[str, float] = {}
        self._failed_at_s: dict[str, float] = {}
        self._failure_latch = Latch()

    def record_heartbeat(self, name: str, timeout_s: float = STALL_TIMEOUT_S) -> None:
        """The service `name` is stalled unless it calls again within `timeout_s`."""
        with self._lock:
            self._deadlines_s[name] = time.monotonic() + timeout_s

    def remove_service(self, name: str) -> None:
        with self._lock:
            self._deadlines_s.pop(name, None)

    def list_stalled_services(self) -> list[str]:
        with self._lock:
            now_s = time.monotonic()
            return [name for name, deadline_s in self._deadlines_s.items() if now_s > deadline_s]

    @contextmanager
    def report_errors(self, name: str) -> Iterator[None]:
        """Suppress any `Exception`, and publish one lasting `service` fault for a series."""
        try:
            yield
        except Exception as error:
            with self._lock:
                self._failed_at_s[name] = time.monotonic()
                is_new = self._failure_latch.activate(name)
            if is_new:
                log.exception("The task %r raised an exception.", name)
                self._publish_failure(name, error)
        else:
            with self._lock:
                healthy_s = time.monotonic() - self._failed_at_s.get(name, -math.inf)
                has_recovered = healthy_s > FAULT_HOLDOFF_S and self._failure_latch.clear(name)
            if has_recovered:
                with _log_publishing_errors():
                    reason = f"The task {name!r} works again."
                    self._publisher.publish_recovery("service", reason, name)

    def _publish_failure(self, name: str, error: Exception) -> None:
        # The exception's message may quote a secret, and events leave the box.
        reason = f"The task {name!r} failed with {type(error).__name__}: report it, with the log."
        with _log_publishing_errors():
            self._publisher.publish_fault("service", reason, name, is_lasting=True)


@contextmanager
def _log_publishing_errors() -> Iterator[None]:
    try:
        yield
    except Exception:  # the task may have failed because publishing does
        log.exception("The event could not be published.")
