"""Run live sensors: one reader thread for each, and one pipeline thread for all."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

from vedette_edge.events import Event
from vedette_edge.models.crash_guard import GuardedThread
from vedette_edge.station.box import Box
from vedette_edge.station.sample_queue import SampleQueue
from vedette_edge.station.sensor import Sensor
from vedette_edge.station.shutdown import ShutdownController
from vedette_hw.source import LiveSource

POLL_INTERVAL_S = 1.0
BACKLOG_WAIT_S = 0.02


def run_live(box: Box, shutdown: ShutdownController) -> None:
    """Run until shutdown, then process the queued samples and close the open events."""
    queue, stop = SampleQueue(), threading.Event()
    with ThreadPoolExecutor(len(box.sensors), "reader") as pool:
        readers = [
            pool.submit(_read_source, sensor.name, sensor.source, queue, stop)
            for sensor in box.sensors
            if sensor.source
        ]
        try:
            while shutdown.remaining_s and not any(reader.done() for reader in readers):
                _process_queue(box, queue, min(POLL_INTERVAL_S, shutdown.remaining_s))
        finally:
            stop.set()
    _process_queue(box, queue, 0)
    for sensor in box.sensors:
        box.publish_events(sensor.close())
    box.refresh_status(is_stopped=True)
    box.store.set_open_events([])
    for reader in readers:
        reader.result()  # raises the exception of a reader that failed


def _process_queue(box: Box, queue: SampleQueue, timeout_s: float) -> None:
    sensors = {sensor.name: sensor for sensor in box.sensors}
    for name, item in queue.drain_items(timeout_s):
        _run_step(box, sensors[name], partial(sensors[name].process_item, item))
    for sensor in box.sensors:
        if sensor.has_pending_swap:
            _run_step(box, sensor, sensor.apply_pending_swap)
        _run_step(box, sensor, sensor.advance_clock)
    box.pipeline_heartbeat_s = time.monotonic()


def _run_step(box: Box, sensor: Sensor, step: Callable[[], list[Event]]) -> None:
    guard = sensor.models.guard
    with guard.mark_busy(GuardedThread.PIPELINE) if guard else nullcontext():
        events = step()
    box.publish_events(events)
    box.refresh_status()
    box.store.set_open_events([event for other in box.sensors for event in other.open_events])
    box.pipeline_heartbeat_s = time.monotonic()


def _read_source(name: str, source: LiveSource, queue: SampleQueue, stop: threading.Event) -> None:
    try:
        while not stop.is_set():
            if source.can_wait and not queue.is_empty:
                stop.wait(BACKLOG_WAIT_S)
            else:
                queue.put(name, source.read())
    finally:
        queue.put(name, source.close())
