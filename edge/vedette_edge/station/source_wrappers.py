"""Wrappers that adapt a live source to a box that starts unattended and restarts."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import override

import msgspec

from vedette_edge.events import parse_iso_time, to_valid_unicode
from vedette_edge.health import read_status_file
from vedette_edge.redaction import redact_credentials
from vedette_edge.store.database.reader import EventFilter, EventReader
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.signal import Chunk, Fault, Gap, Item
from vedette_hw.source import LiveSource, SourceHealth, SourceWrapper

log = logging.getLogger(__name__)

RETRY_S = 2.0
MAX_EVENTS_SEARCHED = 100  # bounds the start-up time when a sensor has no recent event
_READ_INTERVAL_S = 0.25


class RetryingSource:
    """A source that failed to open with the error `cause`. `open_source` is retried forever."""

    def __init__(self, device: str, open_source: Callable[[], LiveSource], cause: str) -> None:
        self._device, self._open_source = device, open_source
        self._pending_items: list[Item] = [Fault(time.time(), "unplugged", cause)]
        self._source: LiveSource | None = None
        self._last_attempt_s = time.monotonic()

    @property
    def can_wait(self) -> bool:
        return self._source is not None and self._source.can_wait

    def read(self) -> list[Item]:
        if self._source:
            return self._source.read()
        time.sleep(_READ_INTERVAL_S)
        if time.monotonic() - self._last_attempt_s >= RETRY_S:
            self._last_attempt_s = time.monotonic()
            try:
                self._source = self._open_source()
            except InputError as error:
                log.debug("Still cannot open the source: %s", redact_credentials(str(error)))
        items, self._pending_items = self._pending_items, []
        return items

    def close(self) -> list[Item]:
        return self._source.close() if self._source else []

    def get_health(self) -> SourceHealth:
        if self._source:
            return self._source.get_health()
        return SourceHealth(self._device, "unplugged")


class DowntimeGapSource(SourceWrapper):
    """Inserts a gap from `since_s`, the last sample of the previous run, to the first chunk."""

    def __init__(self, source: LiveSource, since_s: float) -> None:
        super().__init__(source)
        self._since_s: float | None = since_s

    @override
    def _transform_items(self, items: list[Item]) -> list[Item]:
        if self._since_s is not None:
            for index, item in enumerate(items):
                if isinstance(item, Chunk):
                    end_s = float(item.times_s[0])
                    gap = Gap(min(self._since_s, end_s), end_s, "the box was not running")
                    self._since_s = None
                    return [*items[:index], gap, *items[index:]]
        return items


def read_last_sample_time(data: DataDir, sensor: str, device: str) -> float | None:
    """Return the POSIX time of the last sample that an earlier run had from `device`, if any.

    After a crash the status file is up to a minute old, so the sensor's last event may be later.
    """
    health = read_status_file(data.status)
    status = health.sensors.get(sensor) if health else None
    if not status or status.device != redact_credentials(to_valid_unicode(device)):
        return None
    times = [status.last_sample]
    with suppress(OSError, KeyError, msgspec.DecodeError, VedetteError):
        rows = EventReader(data.events).get_newest_events(EventFilter(), MAX_EVENTS_SEARCHED)
        live_event_times = (
            event["time"]
            for _, event in rows
            if event["sensor"] == sensor and "model" in event and "input" not in event
        )
        times.append(next(live_event_times, None))
    with suppress(ValueError):
        return max(map(parse_iso_time, filter(None, times)))
    return None
