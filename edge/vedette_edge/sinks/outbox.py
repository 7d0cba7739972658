"""Deliver stored events to a sink at least once, on a thread of its own (the outbox pattern).

The event store is the queue. A sink has only a cursor in it, so an outage takes no memory.
"""

import hashlib
import logging
import math
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice, takewhile

from vedette_edge.health import SinkHealth
from vedette_edge.sinks.base import (
    DeliveryError,
    EventRejectedError,
    PermanentDeliveryError,
    Sink,
    describe_network_error,
)
from vedette_edge.sinks.probing import ProbeState
from vedette_edge.station.box import Box
from vedette_edge.station.service_monitor import FAULT_HOLDOFF_S
from vedette_edge.store.database.journal import SequencedEvent
from vedette_hw.util.backoff import Backoff
from vedette_hw.util.latch import Latch

OUTPUT_FAULT = "output"  # a fault's `what`; its `channel` is the sink's name
MAX_BATCH_EVENTS = 500
IDLE_INTERVAL_S = 1.0
INITIAL_RETRY_DELAY_S = 0.5
FLUSH_TIMEOUT_S = 3.0  # at shutdown
STALL_TIMEOUT_S = 900.0  # exceeds the longest delivery timeout plus the longest retry delay
REJECTIONS_BEFORE_PROBING = 3

log = logging.getLogger(__name__)


@contextmanager
def run_outbox(box: Box, name: str, sink: Sink, cursor_name: str | None = None) -> Iterator[None]:
    """`name` appears in the health and in faults. `cursor_name` keys the stored position."""
    outbox = _Outbox(box, name, sink, cursor_name or name)
    box.sink_health_providers[name] = outbox.get_health
    box.listeners.append(lambda _: outbox.wakeup.set())
    # A daemon thread, because a DNS lookup cannot be interrupted and must not delay a shutdown.
    thread = threading.Thread(target=outbox.run, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        outbox.stop()
        thread.join(FLUSH_TIMEOUT_S + IDLE_INTERVAL_S + sink.max_delivery_s)
        box.service_monitor.remove_service(name)


@contextmanager
def run_url_outboxes(box: Box, prefix: str, sinks: Iterable[tuple[str, Sink]]) -> Iterator[None]:
    """Run each (URL, sink) pair under the name `prefix_1`, `prefix_2`, ..."""
    with ExitStack() as stack:
        url_counts = Counter[str]()
        for number, (url, sink) in enumerate(sinks, 1):
            url_counts[url] += 1
            # The cursor is keyed by the URL, so that reordering the tables does not move it.
            digest = hashlib.sha256(url.encode()).hexdigest()[:16]
            cursor_name = f"{prefix} {digest} {url_counts[url]}"
            stack.enter_context(run_outbox(box, f"{prefix}_{number}", sink, cursor_name))
        yield


class _Outbox:
    def __init__(self, box: Box, name: str, sink: Sink, cursor_name: str) -> None:
        self._box, self._store = box, box.store
        self._name, self._sink, self._cursor_name = name, sink, cursor_name
        self.wakeup, self._stop_requested = threading.Event(), threading.Event()
        self._stop_at_s = math.inf
        self._delivered_count = self._dropped_count = self._unreported_eviction_count = 0
        self._error: str | None = None
        self._failed_at_s = self._recovered_at_s = self._head_retry_at_s = -math.inf
        self._is_flapping = False
        self._fault_latch = Latch()
        self._backoff = Backoff(INITIAL_RETRY_DELAY_S, sink.max_retry_delay_s)
        self._rejection_count = 0  # since the last in-order delivery
        self._probe_state: ProbeState | None = None
        self._resolved_seqs: set[int] = set()  # delivered or dropped ahead of the cursor
        self._get_cursor()  # a new sink starts here, before the first sample is read

    def get_health(self) -> SinkHealth:
        return SinkHealth(
            error=self._error,
            pending=self._store.last_seq - self._get_cursor(),
            delivered=self._delivered_count,
            dropped=self._dropped_count,
        )

    def stop(self) -> None:
        self._stop_at_s = time.monotonic() + FLUSH_TIMEOUT_S
        self._stop_requested.set()
        self.wakeup.set()

    def run(self) -> None:
        with closing(self._sink):
            while self._record_progress():
                self.wakeup.clear()
                is_last_attempt = self._stop_requested.is_set()
                try:
                    if self._deliver_pending_events():
                        continue
                    condition, timeout_s = self.wakeup, IDLE_INTERVAL_S
                except Exception as error:  # the thread must outlive any failure of the sink
                    self._record_failure(error)
                    condition, timeout_s = self._stop_requested, self._backoff.get_next_delay_s()
                if is_last_attempt:
                    return
                condition.wait(timeout_s)

    def _record_progress(self) -> bool:
        """Send a heartbeat. Return False once the flush timeout of a shutdown has expired."""
        self._box.service_monitor.record_heartbeat(self._name, STALL_TIMEOUT_S)
        return time.monotonic() < self._stop_at_s

    def _deliver_pending_events(self) -> bool:
        """Return True if it should be called again without a delay."""
        if self._sink.keep_alive():
            self._error = None
        state = self._probe_state
        has_more = self._send_probes(state) if state else self._deliver_batch()
        if self._error is None and self._probe_state is None:
            self._record_success()
        return has_more

    def _record_success(self) -> None:
        """End the fault: at once, or after `FAULT_HOLDOFF_S` if it followed a recent recovery."""
        is_stable = time.monotonic() - self._failed_at_s > FAULT_HOLDOFF_S
        if is_stable:
            self._backoff.reset()
        if (is_stable or not self._is_flapping) and self._fault_latch.clear():
            self._recovered_at_s = time.monotonic()
            self._box.publish_recovery(OUTPUT_FAULT, f"{self._name} works again.", self._name)

    def _deliver_batch(self) -> bool:
        entries = self._store.get_events_after(self._get_cursor(), MAX_BATCH_EVENTS)
        selected = list(filter(self._is_deliverable, entries))
        seqs, index = (seq for seq, _ in entries), 0
        try:
            for seq in self._sink.deliver_events(selected):
                self._advance_cursor(seqs, seq)
                index += 1
                self._delivered_count += 1
                self._error, self._rejection_count = None, 0
                if not self._record_progress():
                    return False
        except PermanentDeliveryError as error:
            self._advance_cursor(seqs, selected[index][0])
            self._dropped_count += 1
            self._record_failure(error)
            return True
        except EventRejectedError:
            if not self._rejection_count:
                self._backoff.reset()
            self._rejection_count += 1
            if self._rejection_count >= REJECTIONS_BEFORE_PROBING:
                self._probe_state, self._head_retry_at_s = ProbeState(selected[index]), -math.inf
            raise
        self._advance_cursor(seqs, math.inf)
        return len(entries) == MAX_BATCH_EVENTS or self._report_evictions()

    def _send_probes(self, state: ProbeState) -> bool:
        """Retry the head when that is due or a new event waits, then try the events behind it."""
        last_seq = self._store.last_seq
        untried = self._iter_deliverable(state.scanned_seq)
        probes = list(islice(untried, 1))
        is_retry_due = time.monotonic() >= self._head_retry_at_s
        if (probes or is_retry_due) and self._try_delivery(state.head):
            self._probe_state, self._error, self._rejection_count = None, None, 0
            return True
        if is_retry_due:
            self._head_retry_at_s = time.monotonic() + self._backoff.get_next_delay_s()
            if not probes and (rotation_seq := state.get_rotation_seq()) is not None:
                probes = list(islice(self._iter_deliverable(rotation_seq), 1))
        for entry in chain(probes, untried):
            if not self._record_progress():
                return False
            if not self._try_delivery(entry):
                state.record_rejection(entry[0])
                continue
            if (end_seq := state.record_acceptance(entry[0])) is not None:
                self._drop_rejected_events(end_seq)
            return True
        state.scanned_seq = max(state.scanned_seq, last_seq)
        return False

    def _try_delivery(self, entry: SequencedEvent) -> bool:
        """Send one event without moving the cursor. Return False if the receiver rejects it."""
        try:
            self._resolved_seqs.update(self._sink.deliver_events([entry]))
        except EventRejectedError as error:
            self._record_failure(error)
            return False
        self._delivered_count += 1
        return True

    def _drop_rejected_events(self, end_seq: int) -> None:
        pending_seqs = (seq for seq, _ in self._iter_deliverable(self._get_cursor()))
        seqs = list(takewhile(lambda seq: seq < end_seq, pending_seqs))
        log.warning(
            "%s: dropped %d events that the receiver rejects while it accepts others.",
            self._name,
            len(seqs),
        )
        self._resolved_seqs.update(seqs)
        self._dropped_count += len(seqs)
        self._probe_state = self._error = None
        self._backoff.reset()

    def _is_deliverable(self, entry: SequencedEvent) -> bool:
        seq, event = entry
        is_self_fault = event.get("what") == OUTPUT_FAULT and event.get("channel") == self._name
        if seq in self._resolved_seqs or (is_self_fault and not self._sink.receives_self_faults):
            return False
        return self._sink.accepts_event(entry)

    def _iter_deliverable(self, after_seq: int) -> Iterator[SequencedEvent]:
        while entries := self._store.get_events_after(after_seq, MAX_BATCH_EVENTS):
            yield from filter(self._is_deliverable, entries)
            after_seq = entries[-1][0]

    def _get_cursor(self) -> int:
        return self._store.get_cursor(self._cursor_name)

    def _advance_cursor(self, seqs: Iterator[int], last_seq: float) -> None:
        """Consume `seqs` up to `last_seq`. Numbers are consecutive, so a hole is an eviction."""
        for seq in seqs:
            eviction_count = max(0, seq - self._get_cursor() - 1)
            self._dropped_count += eviction_count
            self._unreported_eviction_count += eviction_count
            self._store.advance_cursor(self._cursor_name, seq)
            self._resolved_seqs.discard(seq)
            if seq == last_seq:
                return

    def _report_evictions(self) -> bool:
        count, self._unreported_eviction_count = self._unreported_eviction_count, 0
        if count:
            reason = f"{self._name}: {count} events left the store before their turn came."
            self._box.publish_fault(OUTPUT_FAULT, reason)
        return bool(count)

    def _record_failure(self, error: Exception) -> None:
        is_new = self._fault_latch.activate()
        if isinstance(error, DeliveryError):
            cause = str(error)
        elif isinstance(error, OSError):
            cause = describe_network_error(error)
        else:
            cause = f"an unexpected {type(error).__name__}: report it, with the log"
            if is_new:  # without the exception's message, which may quote a secret
                log.error("%s", "".join(traceback.format_tb(error.__traceback__)))
        self._error, self._failed_at_s = f"{self._name}: {cause}.", time.monotonic()
        log.debug("Delivery failed. %s", self._error)
        if is_new and time.monotonic() < self._stop_at_s:
            self._is_flapping = self._failed_at_s - self._recovered_at_s < FAULT_HOLDOFF_S
            self._box.publish_fault(OUTPUT_FAULT, self._error, self._name, is_lasting=True)
