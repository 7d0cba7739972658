"""POST events to URLs. A URL may be a secret, so messages name a webhook by its number."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import override

import msgspec

from vedette_edge.config.sinks import WebhookSettings
from vedette_edge.events import Event
from vedette_edge.http_client import Deadline, HttpClient, split_credentials
from vedette_edge.sinks.base import DeliveryError, EventRejectedError, Sink, is_transient_status
from vedette_edge.sinks.outbox import run_url_outboxes
from vedette_edge.station.box import Box
from vedette_edge.store.database.journal import SequencedEvent
from vedette_hw.util.plugins import get_installed_version


def run_webhook_sinks(box: Box) -> AbstractContextManager[None]:
    sinks = [(settings.url, _WebhookSink(settings)) for settings in box.config.webhooks]
    return run_url_outboxes(box, "webhook", sinks)


class _WebhookSink(Sink):
    max_retry_delay_s = 120.0

    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        self._client = HttpClient(settings.ca_file)
        self._url, authorization = split_credentials(settings.url)
        defaults = {
            "Content-Type": "application/json",
            "User-Agent": f"vedette/{get_installed_version()}",
            **({"Authorization": authorization} if authorization else {}),
        }
        # Header names are case-insensitive, so the user's `authorization` replaces the default.
        self._headers = {
            name.title(): value for name, value in (*defaults.items(), *settings.headers.items())
        }

    @override
    def accepts_event(self, entry: SequencedEvent) -> bool:
        return entry[1]["kind"] in self._settings.kinds

    @override
    def deliver_events(self, entries: list[SequencedEvent]) -> Iterator[int]:
        for seq, event in entries:
            status = self._post_event(event)
            if is_transient_status(status):
                raise DeliveryError(f"the server answers {status}: events wait until it recovers")
            if status >= 300:  # a redirect would carry the headers to another server
                remedy = "give the final url" if status < 400 else "check the url and headers"
                raise EventRejectedError(f"the server answers {status}, so events wait: {remedy}")
            yield seq

    def _post_event(self, event: Event) -> int:
        try:
            _ = self._settings.ca_file and self._client.ssl_context
        except OSError:
            raise DeliveryError("its ca_file cannot be read as PEM: check the file") from None
        with self._client.open(
            "POST",
            self._url,
            Deadline(self._settings.timeout_s),
            headers={**self._headers, "Idempotency-Key": event["id"]},
            body=msgspec.json.encode(event),
        ) as response:
            return response.status
