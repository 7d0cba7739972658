"""Work that a service repeats on a thread of its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vedette_edge.station.service_monitor import STALL_TIMEOUT_S, ServiceMonitor

JOIN_TIMEOUT_S = 30.0


@contextmanager
def run_periodic_task(
    monitor: ServiceMonitor,
    name: str,
    step: Callable[[], None],
    interval_s: float,
    *,
    final_step: Callable[[], None] = lambda: None,
    stall_timeout_s: float = STALL_TIMEOUT_S,
    join_timeout_s: float = JOIN_TIMEOUT_S,
) -> Iterator[None]:
    """Call `step` every `interval_s` on a thread, and `final_step` on exit from the context.

    An exception is reported as a fault, and the task continues. A step that takes longer than
    `stall_timeout_s` stops the watchdog pings. On exit, a thread that is still busy after
    `join_timeout_s` is abandoned. `name` must be unique in the box.
    """
    stop_requested = threading.Event()

    def run_loop() -> None:
        while not stop_requested.wait(interval_s):
            with monitor.report_errors(name):
                step()
            monitor.record_heartbeat(name, interval_s + stall_timeout_s)
        with monitor.report_errors(name):
            final_step()

    monitor.record_heartbeat(name, interval_s + stall_timeout_s)
    thread = threading.Thread(target=run_loop, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join(join_timeout_s)
        monitor.remove_service(name)
