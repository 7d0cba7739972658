"""Report stalled services, and notify systemd of readiness and liveness (see sd_notify(3))."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vedette_edge.station.box import Box
from vedette_edge.station.periodic import run_periodic_task
from vedette_hw.util.latch import Latch

PINGS_PER_TIMEOUT = 6
DEFAULT_INTERVAL_S = 30.0  # without a systemd watchdog
JOIN_TIMEOUT_S = 3.0


@contextmanager
def run_watchdog(box: Box) -> Iterator[None]:
    timeout_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
    watchdog = _Watchdog(box, sends_pings=timeout_s > 0)
    _notify_systemd(b"READY=1")
    try:
        with run_periodic_task(
            box.service_monitor,
            "watchdog",
            watchdog.check_liveness,
            timeout_s / PINGS_PER_TIMEOUT or DEFAULT_INTERVAL_S,
            join_timeout_s=JOIN_TIMEOUT_S,
        ):
            yield
    finally:
        _notify_systemd(b"STOPPING=1")


class _Watchdog:
    def __init__(self, box: Box, *, sends_pings: bool) -> None:
        self._box, self._sends_pings = box, sends_pings
        self._pipeline_heartbeat_s = box.pipeline_heartbeat_s
        self._overdue_names: set[str] = set()
        self._stall_latch = Latch()

    def check_liveness(self) -> None:
        """Ping only if the pipeline has advanced since the last call and no service is stalled."""
        previous_s = self._pipeline_heartbeat_s
        self._pipeline_heartbeat_s = self._box.pipeline_heartbeat_s
        stalled_names = self._report_stalled_services()
        if self._sends_pings and self._pipeline_heartbeat_s != previous_s and not stalled_names:
            _notify_systemd(b"WATCHDOG=1")

    def _report_stalled_services(self) -> set[str]:
        # After SIGSTOP and SIGCONT every service is overdue for a moment, so it takes two checks.
        previous_names = self._overdue_names
        self._overdue_names = set(self._box.service_monitor.list_stalled_services())
        for name in previous_names - self._overdue_names:
            if self._stall_latch.clear(name):
                reason = f"The task {name!r} runs again."
                self._box.publish_recovery("service", reason, _format_stall_channel(name))
        stalled_names = previous_names & self._overdue_names
        for name in sorted(filter(self._stall_latch.activate, stalled_names)):
            remedy = "systemd restarts the box" if self._sends_pings else "restart the box"
            reason = f"The task {name!r} has stalled: {remedy}."
            self._box.publish_fault("service", reason, _format_stall_channel(name), is_lasting=True)
        return stalled_names


def _format_stall_channel(name: str) -> str:
    """Distinguish a task's stall from its exceptions, which end at another time."""
    return f"{name} heartbeat"


def _notify_systemd(state: bytes) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address.startswith("@"):  # the abstract namespace
        address = f"\0{address[1:]}"
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(1.0)
        sender.sendto(state, address)
