"""The interface between the outbox and a sink, and the delivery errors."""

import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from http import HTTPStatus

from vedette_edge import host
from vedette_edge.events import format_iso_time
from vedette_edge.store.database.journal import SequencedEvent

_X509_NOT_YET_VALID, _X509_EXPIRED = 9, 10  # OpenSSL's verification codes
_TRANSIENT_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_EARLY,
    HTTPStatus.TOO_MANY_REQUESTS,
)


class DeliveryError(Exception):
    """The event is retried. The message gives the cause and the remedy, and holds no secret."""


class EventRejectedError(DeliveryError):
    """The receiver refused the event. It is dropped only if the receiver accepts later ones."""


class PermanentDeliveryError(DeliveryError):
    """The event must not be retried, and is dropped."""


class Sink(ABC):
    """A destination with at-least-once delivery. Only its outbox's thread calls it."""

    max_retry_delay_s = 30.0
    max_delivery_s = 0.0  # how long a shutdown waits for a delivery in progress
    receives_self_faults = True  # the faults about this sink, and their recoveries

    def accepts_event(self, entry: SequencedEvent) -> bool:
        return True

    @abstractmethod
    def deliver_events(self, entries: list[SequencedEvent]) -> Iterator[int]:
        """Send `entries` in order, and yield each one's sequence number once it is acknowledged.

        Raises:
            DeliveryError: For the first entry that was not yielded.
            OSError: A network failure, which is retried.
        """

    def keep_alive(self) -> bool:
        """Service the connection, about once a second. Return True if that proves it works."""
        return False

    def close(self) -> None:  # noqa: B027 - most sinks hold nothing open
        """Release the connection at shutdown."""


def is_transient_status(status: int) -> bool:
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_STATUSES


def describe_network_error(error: OSError) -> str:
    """Return a cause and a remedy. `str(error)` is avoided because it may quote a secret URL."""
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code == _X509_NOT_YET_VALID or (
            error.verify_code == _X509_EXPIRED and not host.is_clock_synced()
        ):
            return (
                f"the certificate is not valid at {format_iso_time(time.time())}, which is what "
                "this box's clock says: set the clock"
            )
        if error.verify_code == _X509_EXPIRED:
            return "the server's certificate has expired: renew it"
        cause = error.verify_message.partition(",")[0]
        return f"the certificate is not trusted ({cause}): check the address and ca_file"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}): check the port and the certificates"
    if error.filename:
        return f"cannot read {error.filename} ({error.strerror}): check the path and its owner"
    cause = error.strerror or type(error).__name__
    return f"there is no answer ({cause}): check the address and the network"
