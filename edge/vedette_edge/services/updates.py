"""The update service: a lifecycle manager and a repository poller for each sensor."""

import logging
import random
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import msgspec

from vedette_edge.config.updates import UpdateSettings
from vedette_edge.events import format_iso_time
from vedette_edge.health import UpdateHealth
from vedette_edge.models import lifecycle, validation
from vedette_edge.models.manager import ModelLifecycleManager
from vedette_edge.models.reporting import get_slot_health
from vedette_edge.station.box import Box
from vedette_edge.station.periodic import run_periodic_task
from vedette_edge.updates.channel import ReportedError, UnreachableError
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.util.backoff import Backoff

MANAGER_INTERVAL_S = 1.0
MAX_FIRST_POLL_DELAY_S = 30.0  # random, so that boxes do not all poll when power returns
INITIAL_RETRY_S = 120.0
MAX_RETRY_S = 6 * 3600.0
JITTER_FRACTION = 0.25
JOIN_TIMEOUT_S = 10.0

log = logging.getLogger(__name__)


@contextmanager
def run_update_service(box: Box) -> Iterator[None]:
    settings = box.config.updates or UpdateSettings()
    if unknown := settings.sensor_channels.keys() - {sensor.name for sensor in box.sensors}:
        raise InputError(f"sensor_channels names {min(unknown)!r}, which is not a sensor here.")
    # A hung model or download must not block shutdown. Both are safe to interrupt at any point.
    with ExitStack() as stack:
        stop = threading.Event()
        for sensor in box.sensors:
            if sensor.models.slot is None:  # it could not be read, which is reported as a fault
                continue
            manager = ModelLifecycleManager(box, sensor)
            poller = UpdatePoller(box, manager, settings)
            box.update_health_providers[sensor.name] = poller.get_health
            stack.enter_context(
                run_periodic_task(
                    box.service_monitor,
                    f"models of {sensor.name}",
                    manager.poll,
                    MANAGER_INTERVAL_S,
                    final_step=manager.close,
                    stall_timeout_s=2 * validation.TIMEOUT_S,
                    join_timeout_s=JOIN_TIMEOUT_S,
                )
            )
            stack.callback(stop.set)
            if settings.repository:
                threading.Thread(
                    target=poller.run, args=(stop,), name="poller", daemon=True
                ).start()
        yield


class PollSchedule:
    """The delays between polls: the interval, or exponential back-off after failures."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._backoff = Backoff(min(INITIAL_RETRY_S, 2 * interval_s), max(interval_s, MAX_RETRY_S))

    def get_next_delay_s(self, has_succeeded: bool) -> float:
        if has_succeeded:
            self._backoff.reset()
        delay_s = self._interval_s if has_succeeded else self._backoff.get_next_delay_s()
        return delay_s * random.uniform(1 - JITTER_FRACTION, 1 + JITTER_FRACTION)


class UpdatePoller:
    """Polls the repository for one sensor."""

    def __init__(self, box: Box, manager: ModelLifecycleManager, settings: UpdateSettings) -> None:
        self._box, self._manager, self._settings = box, manager, settings
        self._last_success_time: str | None = None
        self._last_error: str | None = None

    def get_health(self) -> UpdateHealth:
        channel = self._settings.get_channel(self._manager.sensor.name)
        return msgspec.structs.replace(
            get_slot_health(self._manager.slot.read_state(), channel),
            polls=bool(self._settings.repository),
            checked=self._last_success_time,
            error=self._last_error,
        )

    def run(self, stop: threading.Event) -> None:
        interval_s = self._settings.interval_s
        schedule = PollSchedule(interval_s)
        delay_s = random.uniform(0.1, 1) * min(MAX_FIRST_POLL_DELAY_S, interval_s)
        while not stop.wait(delay_s):
            has_succeeded = False
            with self._box.service_monitor.report_errors(f"updates of {self._manager.sensor.name}"):
                has_succeeded = self._poll_repository()
            delay_s = schedule.get_next_delay_s(has_succeeded)
            log.debug("The next update poll is in %.0f s.", delay_s)

    def _poll_repository(self) -> bool:
        """Return True if the repository was reachable and valid."""
        from vedette_edge.updates.client import UpdateClient  # defers tuf

        box, sensor, slot = self._box, self._manager.sensor, self._manager.slot
        client = UpdateClient(
            box.data, box.config.box, sensor.name, slot, self._settings, self._manager.setup
        )
        try:
            client.update(self._manager.get_recent_signal())
        except ReportedError:
            pass
        except VedetteError as error:
            if str(error) != self._last_error:
                log.warning("No update. %s", error)
                # Field links are intermittent, so an outage shows only in the health.
                if not isinstance(error, UnreachableError):
                    slot.apply_or_buffer(lifecycle.queue_event, "refused", None, str(error))
            self._last_error = str(error)
            return False
        self._last_error, self._last_success_time = None, format_iso_time(time.time())
        return True
