"""The state of a running box that its pipeline and services share."""

import logging
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import msgspec

from vedette_edge import host
from vedette_edge.alarms.faults import NOT_MONITORING, FaultRegistry
from vedette_edge.alarms.state import LastingFault
from vedette_edge.alarms.status import (
    STARTING_REASON,
    STOPPED_REASON,
    Assessment,
    assess_status,
    mark_inactive,
)
from vedette_edge.config import BoxConfig
from vedette_edge.events import (
    Event,
    EventFactory,
    EventListener,
    Finding,
    create_fault_finding,
    create_recovery_finding,
    format_iso_time,
    parse_iso_time,
    to_valid_unicode,
)
from vedette_edge.health import (
    ActiveFault,
    BoxHealth,
    DiskHealth,
    SensorHealth,
    SinkHealth,
    UpdateHealth,
    read_status_file,
    write_status_file,
)
from vedette_edge.station.sensor import Sensor
from vedette_edge.station.service_monitor import ServiceMonitor
from vedette_edge.store.database.reader import EventReader
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.datadir import DataDir
from vedette_hw.signal import Fault, Recovery
from vedette_hw.util.plugins import get_installed_version

BOX_SENSOR = "box"  # the `sensor` of the box's own events
FAULT_CONFIRMATION_S = 15.0  # a fault of the previous run ends unless it is reported again by then

MAX_RECENT_EVENTS = 1200

log = logging.getLogger(__name__)


class Box:
    """Thread-safe. Sensors, listeners and health providers are registered during start-up."""

    def __init__(self, config: BoxConfig, data: DataDir, store: EventStore) -> None:
        self.config, self.data, self.store = config, data, store
        self.reader = EventReader(data.events)
        self.sensors: list[Sensor] = []
        # Each is called with events after they are stored, and must not block.
        self.listeners: list[EventListener] = []
        # Each is called when the status, a fault or a rule's state changes, and must not block.
        self.status_listeners: list[Callable[[], None]] = []
        self.status_revision = 0  # counts those changes
        self.sink_health_providers: dict[str, Callable[[], SinkHealth]] = {}  # by sink name
        self.update_health_providers: dict[str, Callable[[], UpdateHealth]] = {}  # by sensor name
        self.service_monitor = ServiceMonitor(self)
        self.pipeline_heartbeat_s = time.monotonic()  # of the pipeline loop's last iteration
        self.stored_bytes = 0
        # POSIX time of each sensor's last sample in the previous run.
        self.previous_run_end_s: dict[str, float] = {}
        # With `--input`: each sensor's health and active faults at the end of the last recording.
        self.replayed_sensors: dict[str, tuple[SensorHealth, tuple[ActiveFault, ...]]] = {}
        self._started_s = time.monotonic()
        self._recent_events: deque[Event] = deque(maxlen=MAX_RECENT_EVENTS)
        self._event_factory = EventFactory(config.box, BOX_SENSOR)
        self._lock = threading.RLock()
        self._faults = FaultRegistry(_load_box_faults(data))
        self._faults.schedule_expiry(self._faults.active, FAULT_CONFIRMATION_S)
        # Not `_lock`: a sink may read the health while a listener waits for that sink.
        self._status_lock = threading.Lock()
        self._assessment: Assessment | None = None
        self._status_key: object = None
        self._is_stopped = False

    def publish_events(self, events: list[Event]) -> None:
        """Store `events`, then pass them to the listeners."""
        if not events:
            return
        is_synced = host.is_clock_synced()
        for event in events:
            if "input" not in event:
                event["clock_synced"] = is_synced
        with self._lock:
            self.store.add_events(events)
            self._recent_events.extend(events)
            for listener in self.listeners:
                listener(events)

    def publish_fault(
        self, what: str, reason: str, channel: str | None = None, *, is_lasting: bool = False
    ) -> None:
        """Log and publish a fault of the box itself.

        A lasting fault is active until `publish_recovery` with the same `what` and `channel`.
        Repeating it with the same `reason` has no effect.
        """
        fault = Fault(time.time(), what, reason, channel, is_lasting)
        with self._status_lock:
            if is_lasting and not self._faults.activate(fault):
                return
        log.warning("%s", reason)
        self._publish_finding(create_fault_finding(fault))

    def publish_recovery(self, what: str, reason: str, channel: str | None = None) -> None:
        """End a lasting fault of the box itself. It has no effect if none is active."""
        recovery = Recovery(time.time(), what, reason, channel)
        with self._status_lock:
            if not self._faults.clear(recovery):
                return
        log.info("%s", reason)
        self._publish_finding(create_recovery_finding(recovery))

    def expire_faults(self, running_s: float) -> None:
        """End the previous run's faults that the services have not repeated in `running_s`."""
        with self._status_lock:
            recoveries = self._faults.expire_faults(running_s, time.time())
        for recovery in recoveries:
            self._publish_finding(create_recovery_finding(recovery))

    def refresh_status(self, *, is_stopped: bool = False) -> None:
        """Assess the status, and call the `status_listeners` if anything in it has changed."""
        self._is_stopped |= is_stopped
        assessment, faults = self._assess_status()
        rules = [
            (name, rule.state, rule.level, rule.latched, rule.warming_up)
            for sensor in self.sensors
            for name, rule in sensor.snapshot.rules.items()
        ]
        key = assessment.status, self._is_stopped, faults, rules
        with self._status_lock:
            if key == self._status_key:
                return
            self._status_key = key
            self.status_revision += 1
        for listener in self.status_listeners.copy():
            listener()

    def _assess_status(self) -> tuple[Assessment, tuple[ActiveFault, ...]]:
        with self._status_lock:
            snapshots = {sensor.name: sensor.snapshot for sensor in self.sensors}
            faults = tuple(fault for snapshot in snapshots.values() for fault in snapshot.faults)
            faults += sum((entry[1] for entry in self.replayed_sensors.copy().values()), ())
            faults += self._faults.list_active_faults(BOX_SENSOR)
            self._assessment = assess_status(
                {name: snapshot.rules for name, snapshot in snapshots.items()},
                faults,
                format_iso_time(time.time()),
                self._assessment,
                STOPPED_REASON if self._is_stopped else None,
            )
            return self._assessment, faults

    def _publish_finding(self, finding: Finding) -> None:
        self.publish_events([self._event_factory.create_event(finding)])
        self.refresh_status()

    def get_recent_events(self) -> list[Event]:
        with self._lock:
            return list(self._recent_events)

    def get_health(self) -> BoxHealth:
        assessment, faults = self._assess_status()
        sensors = {name: entry[0] for name, entry in self.replayed_sensors.copy().items()}
        health = BoxHealth(
            box=self.config.box,
            version=get_installed_version(),
            time=format_iso_time(time.time()),
            status=assessment.status,
            reason=assessment.reason,
            since=assessment.since,
            active_faults=faults,
            uptime_s=round(time.monotonic() - self._started_s),
            clock_synced=host.is_clock_synced(),
            temperature_c=host.read_temperature_c(),
            disk=DiskHealth(
                free_bytes=shutil.disk_usage(self.data.root).free,
                stored_bytes=self.stored_bytes,
                quota_bytes=self.config.quota_bytes,
                store_failing=self.store.is_failing,
                dropped_events=self.store.dropped_count,
            ),
            sensors=sensors
            | {sensor.name: self.get_sensor_health(sensor) for sensor in self.sensors},
            sinks=_call_providers(self.sink_health_providers),
            updates=_call_providers(self.update_health_providers),
        )
        if self._is_stopped:
            return mark_inactive(health, STOPPED_REASON)
        if stall := self._faults.active.get((NOT_MONITORING, None)):
            return mark_inactive(health, stall.reason)
        return health

    def get_sensor_health(self, sensor: Sensor) -> SensorHealth:
        chunk = sensor.signal_buffer.latest
        last_s = float(chunk.times_s[-1]) if chunk else self.previous_run_end_s.get(sensor.name)
        last_sample = None if last_s is None else format_iso_time(last_s)
        health = sensor.get_health()
        device = health.device and to_valid_unicode(health.device)
        return msgspec.structs.replace(health, device=device, last_sample=last_sample)


def _load_box_faults(data: DataDir) -> Iterator[LastingFault]:
    health = read_status_file(data.status)
    for fault in health.active_faults if health else ():
        if fault.sensor == BOX_SENSOR:
            with suppress(ValueError):
                since_s = parse_iso_time(fault.since)
                yield LastingFault(fault.what, fault.channel, fault.reason, since_s)


def _call_providers[Health](providers: dict[str, Callable[[], Health]]) -> dict[str, Health]:
    # The copy allows for a service that registers while an earlier one reads the health.
    return {name: get_health() for name, get_health in providers.copy().items()}


@contextmanager
def open_box(config: BoxConfig, data: DataDir) -> Iterator[Box]:
    with data.lock_exclusively(), closing(EventStore(data.events)) as store:
        if previous := read_status_file(data.status):  # after a kill, it may still say `ok`
            write_status_file(data.status, mark_inactive(previous, STARTING_REASON))
        yield Box(config, data, store)
