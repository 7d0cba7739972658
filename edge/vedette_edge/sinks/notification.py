"""Notify people through Apprise. A URL is a secret, so messages name an output by its number."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import override

from apprise import Apprise, NotifyFormat
from apprise.attachment.memory import AttachMemory

from vedette_edge.config.notification_service import load_notification_service
from vedette_edge.config.sinks import NotificationSettings
from vedette_edge.events import Event
from vedette_edge.sinks.base import DeliveryError, EventRejectedError, Sink, is_transient_status
from vedette_edge.sinks.notification_text import Message, format_message
from vedette_edge.sinks.outbox import run_url_outboxes
from vedette_edge.station.box import Box
from vedette_edge.store.database.journal import SequencedEvent

FAILURES_BEFORE_TEXT_FALLBACK = 3
MAX_ABANDONED_THREADS = 4

type PictureRenderer = Callable[[Event], bytes | None]

_HTTP_STATUS = re.compile(r"error=([345]\d\d)\b")  # as Apprise's plug-ins log it
_SMTP_REFUSAL = re.compile(r"SMTP recipient .* was refused|Sending email to .* failed")

log = logging.getLogger(__name__)


def run_notification_sinks(box: Box, render_png: PictureRenderer) -> AbstractContextManager[None]:
    sinks = [(item.url, _NotificationSink(item, render_png)) for item in box.config.notifications]
    return run_url_outboxes(box, "notification", sinks)


class _NotificationSink(Sink):
    max_retry_delay_s = 120.0
    receives_self_faults = False

    def __init__(self, settings: NotificationSettings, render_png: PictureRenderer) -> None:
        self._settings, self._render_png = settings, render_png
        self._service = load_notification_service(settings.url)
        self._threads: list[threading.Thread] = []
        self._failure_count = 0  # since the last delivery

    @override
    def accepts_event(self, entry: SequencedEvent) -> bool:
        return entry[1]["kind"] in self._settings.kinds

    @override
    def deliver_events(self, entries: list[SequencedEvent]) -> Iterator[int]:
        for seq, event in entries:
            message, picture = format_message(event), self._render_picture(event)
            try:
                self._send_with_deadline(message, picture)
            except DeliveryError:
                # A server that takes no attachments, or a slow link, must not block the text.
                self._failure_count += 1
                if not picture or self._failure_count < FAILURES_BEFORE_TEXT_FALLBACK:
                    raise
                self._send_with_deadline(message, None)
            self._failure_count = 0
            yield seq

    def _render_picture(self, event: Event) -> AttachMemory | None:
        if not (self._settings.picture and self._service.attachment_support):
            return None
        try:
            png = self._render_png(event)
        except Exception:  # a defect in an application's plots must not block the text
            log.exception("The picture of event %s could not be drawn.", event["id"])
            return None
        return AttachMemory(png, f"{event['id'][:8]}.png", "image/png") if png else None

    def _send_with_deadline(self, message: Message, picture: AttachMemory | None) -> None:
        """Apprise's socket timeouts do not bound a whole request, so it runs on a daemon thread."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= MAX_ABANDONED_THREADS:
            raise DeliveryError("earlier requests have not ended: check the server")
        future = Future[None]()

        def send_message() -> None:
            try:
                self._send_message(message, picture)
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(None)

        self._threads.append(threading.Thread(target=send_message, daemon=True))
        self._threads[-1].start()
        try:
            future.result(self._settings.timeout_s)
        except TimeoutError:
            raise DeliveryError(
                f"there is no answer within {self._settings.timeout_s:g} s: check the network, "
                "or raise timeout_s"
            ) from None

    def _send_message(self, message: Message, picture: AttachMemory | None) -> None:
        with Apprise(self._service).notify(
            message.body, message.title, message.severity, NotifyFormat.TEXT, attach=picture
        ) as result:
            if not result:
                raise _create_delivery_error("\n".join(entry.message for entry in result.logs()))


def _create_delivery_error(apprise_log: str) -> DeliveryError:
    """Only a status code is taken from `apprise_log`, which may quote the URL."""
    if match := _HTTP_STATUS.search(apprise_log):
        if is_transient_status(status := int(match[1])):
            return DeliveryError(f"the server answers {status}: events wait until it recovers")
        return EventRejectedError(f"the server answers {status}, so events wait: check the url")
    if _SMTP_REFUSAL.search(apprise_log):
        return EventRejectedError("the mail server refuses the message: check the addresses")
    return DeliveryError("the message cannot be sent: check the url, the login and the network")
