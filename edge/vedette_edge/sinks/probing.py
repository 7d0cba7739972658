"""Distinguish an event that a receiver rejects from a receiver that rejects every event.

A captive portal, an expired token and a malformed event all look like a 3xx or 4xx response. So
while the oldest undelivered event (the head) is rejected, later events are sent as probes. An event
is dropped only after this sequence: rejected, a later one accepted, rejected, a later one accepted.
"""

from vedette_edge.store.database.journal import SequencedEvent


class ProbeState:
    """Positions in the event store while `head` is being rejected. It does no I/O.

    Attributes:
        scanned_seq: Every undelivered event up to here was rejected since the last accepted probe.
    """

    def __init__(self, head: SequencedEvent) -> None:
        self.head = head
        self.scanned_seq = self._last_rejected_seq = self._rotation_seq = head[0]
        self._last_accepted_seq: int | None = None

    def get_rotation_seq(self) -> int | None:
        """Return the position after which to retry one rejected probe, or None if there is none.

        Probes are retried in rotation, because an outage that has ended may have rejected them.
        """
        if self._rotation_seq >= self._last_rejected_seq:
            self._rotation_seq = self.head[0]
        return self._rotation_seq if self._rotation_seq < self._last_rejected_seq else None

    def record_rejection(self, seq: int) -> None:
        self._rotation_seq = seq
        self._last_rejected_seq = max(self._last_rejected_seq, seq)
        self.scanned_seq = max(self.scanned_seq, seq)

    def record_acceptance(self, seq: int) -> int | None:
        """Return the sequence number below which undelivered events are dropped, if any."""
        previous_seq, self._last_accepted_seq = self._last_accepted_seq, seq
        self.scanned_seq = self._last_rejected_seq = self._rotation_seq = self.head[0]
        return None if previous_seq is None else min(previous_seq, seq)
