"""Periodic maintenance of the data directory: store sync, quota and the status file."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from vedette_edge.alarms.coverage import NO_DATA_TIMEOUT_S
from vedette_edge.alarms.faults import NOT_MONITORING
from vedette_edge.alarms.status import STATUS_INTERVAL_S
from vedette_edge.health import write_status_file
from vedette_edge.station.box import Box
from vedette_edge.station.periodic import run_periodic_task
from vedette_edge.store.quota import QuotaEnforcer
from vedette_hw.util.files import describe_storage_error
from vedette_hw.util.latch import Latch

MAINTENANCE_INTERVAL_S = 1.0
QUOTA_INTERVAL_S = 30.0
PIPELINE_STALL_REASON = "The analysis has stalled, so no sensor is monitoring: restart the box."


@contextmanager
def run_maintenance(box: Box) -> Iterator[None]:
    task = MaintenanceTask(box)
    task.run_once()
    with run_periodic_task(
        box.service_monitor,
        "maintenance",
        task.run_once,
        MAINTENANCE_INTERVAL_S,
        final_step=task.write_status,
    ):
        yield


class MaintenanceTask:
    def __init__(self, box: Box) -> None:
        self._box = box
        self._quota_at_s = self._status_at_s = -math.inf
        self._started_s = time.monotonic()
        self._is_pipeline_overdue = False
        self._sensor_states: object = None  # as last written to the status file
        sensor_names = [sensor.name for sensor in box.config.sensors]
        self._quota_enforcer = QuotaEnforcer(
            box.data, box.store, box.config.quota_bytes, sensor_names
        )
        self._quota_error_latch = Latch()

    def run_once(self) -> None:
        """An exception in one step does not skip the others."""
        box = self._box
        with box.service_monitor.report_errors("store sync"):
            box.store.sync()
        if box.store.is_failing or time.monotonic() - self._quota_at_s >= QUOTA_INTERVAL_S:
            self._quota_at_s = time.monotonic()
            with box.service_monitor.report_errors("quota"):
                self._enforce_quota()
        with box.service_monitor.report_errors("fault check"):
            self._check_store()
            self._check_pipeline()
            box.expire_faults(time.monotonic() - self._started_s)
        with box.service_monitor.report_errors("status file"):
            self._refresh_status()

    def _check_store(self) -> None:
        box = self._box
        for reason in box.store.drain_errors():
            box.publish_fault("store", reason, is_lasting=box.store.is_failing)
        if not box.store.is_failing:
            box.publish_recovery("store", "Events can be stored again.")

    def _check_pipeline(self) -> None:
        """The alarm engines run on the pipeline thread, so they cannot report that it hangs."""
        box, was_overdue = self._box, self._is_pipeline_overdue
        idle_s = time.monotonic() - max(box.pipeline_heartbeat_s, self._started_s)
        self._is_pipeline_overdue = bool(box.sensors) and idle_s > NO_DATA_TIMEOUT_S
        if not self._is_pipeline_overdue:
            box.publish_recovery(NOT_MONITORING, "The analysis runs again.")
        elif was_overdue:  # after SIGSTOP and SIGCONT, it is overdue for a moment
            box.publish_fault(NOT_MONITORING, PIPELINE_STALL_REASON, is_lasting=True)

    def _refresh_status(self) -> None:
        healths = map(self._box.get_sensor_health, self._box.sensors)
        states: list[object] = [
            (sensor.signal_buffer.latest is None, health.state, health.model)
            for sensor, health in zip(self._box.sensors, healths, strict=True)
        ]
        states.append(self._box.status_revision)
        now_s = time.monotonic()
        if states != self._sensor_states or now_s - self._status_at_s >= STATUS_INTERVAL_S:
            self._sensor_states, self._status_at_s = states, now_s
            self.write_status()

    def _enforce_quota(self) -> None:
        try:
            result = self._quota_enforcer.enforce_quota()
        except OSError as error:
            if self._quota_error_latch.activate():
                cause = describe_storage_error(error)
                reason = f"Cannot enforce the quota in {self._box.data.root} {cause}."
                self._box.publish_fault("quota", reason, is_lasting=True)
            return
        self._quota_error_latch.clear()
        self._box.publish_recovery("quota", "The quota is enforced again.")
        self._box.stored_bytes = result.stored_bytes
        for reason in result.faults:
            self._box.publish_fault("quota", reason)

    def write_status(self) -> None:
        write_status_file(self._box.data.status, self._box.get_health())
