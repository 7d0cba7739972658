import os
import socket
import threading
import uuid
from contextlib import suppress

import pytest

from outputs_support import get_fault_reasons, open_bare_box
from support import BackgroundCommand, wait_until
from vedette_edge.services.watchdog import run_watchdog
from vedette_edge.station.periodic import run_periodic_task


@pytest.fixture
def systemd(monkeypatch):
    name = uuid.uuid4().hex
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setenv("WATCHDOG_USEC", "60000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        listener.settimeout(120)
        yield listener


def assert_no_notification(systemd):
    systemd.settimeout(0.3)
    with pytest.raises(TimeoutError):
        systemd.recv(99)
    systemd.settimeout(120)


def discard_notifications(systemd):
    systemd.setblocking(False)
    with suppress(BlockingIOError):
        while systemd.recv(99):
            pass


def test_pings_require_pipeline_progress(systemd, tmp_path):
    with open_bare_box(tmp_path) as box, run_watchdog(box):
        assert systemd.recv(99) == b"READY=1"
        box.pipeline_heartbeat_s += 1
        assert systemd.recv(99) == b"WATCHDOG=1"
        assert_no_notification(systemd)
    assert systemd.recv(99) == b"STOPPING=1"


def test_stalled_task_publishes_fault_and_stops_pings_until_it_resumes(systemd, tmp_path):
    resumed = threading.Event()
    with (
        open_bare_box(tmp_path) as box,
        run_watchdog(box),
        run_periodic_task(box.service_monitor, "sync", resumed.wait, 0.01, stall_timeout_s=0.2),
    ):
        (reason,) = wait_until(lambda: get_fault_reasons(box))
        assert reason == "The task 'sync' has stalled: systemd restarts the box."
        discard_notifications(systemd)
        box.pipeline_heartbeat_s += 1
        assert_no_notification(systemd)
        resumed.set()
        wait_until(lambda: not box.service_monitor.list_stalled_services())
        box.pipeline_heartbeat_s += 1
        assert systemd.recv(99) == b"WATCHDOG=1"


def test_edge_run_sends_ready_and_pings(systemd, tmp_path):
    config = tmp_path / "box.toml"
    config.write_text("[web]\nenabled = false")
    with BackgroundCommand("edge-run", "--demo", "gas", "--config", config, env=os.environ) as run:
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        run.stop()
