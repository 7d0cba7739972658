"""The `LiveSource` contract, checked for every source and every wrapper against a mock device."""

import itertools
import select
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from live_sources import (
    SerialBoard,
    SourceRecorder,
    connect_modbus_bus,
    find_free_udp_port,
    read_until,
    select_items,
    send_datacast,
    serve_seedlink,
)
from radar_pictures import create_shower, draw_sweep
from vedette_edge.station import source_wrappers
from vedette_edge.station.source_wrappers import DowntimeGapSource, RetryingSource
from vedette_hw.inventory.metadata import ChannelMetadata, MetadataSource
from vedette_hw.signal import Chunk, Fault, Gap
from vedette_hw.sim.thz import encode_toptica_csv, simulate_shot
from vedette_hw.source import SourceOptions, SourceWrapper
from vedette_hw.sources import open_sources
from vedette_hw.util.plugins import list_plugins
from xvfb import VirtualDisplay

MAX_READ_S = 3.0  # the contract's 0.5 s, with a margin for a loaded machine
SHORT_DELAYS = {
    "radar.screen.CAPTURE_INTERVAL_S": 0.05,
    "sources.directory.source.POLL_S": 0.02,
    "sources.directory.source.SETTLE_S": 0.0,
    "sources.modbus.connection.REOPEN_S": 0.1,
    "sources.network.packet_stream.SETTLE_S": 0.1,
    "sources.network.seedlink.RETRY_S": 0.1,
    "sources.serial.source.BOOT_S": 0.1,
    "timing.skew.WINDOW_S": 0.2,
}


@dataclass
class MockDevice:
    devices: list[str]
    send_next: Callable[[], object]  # called before each read, while samples are expected
    disconnect: Callable[[], object]
    reconnect: Callable[[], object] = lambda: None
    options: SourceOptions = field(default_factory=SourceOptions)
    can_wait: bool = False
    wrap: Callable = lambda open_source: open_source()

    def open(self):
        return SourceRecorder(self.wrap(lambda: open_sources(self.devices, self.options)))


def create_serial_device(stack, tmp_path, port_count=1):
    links = [tmp_path / f"port{index}" for index in range(port_count)]
    boards = [stack.enter_context(closing(SerialBoard(link))) for link in links]
    return MockDevice(
        list(map(str, links)),
        send_next=lambda: [board.send(b"\n" + b"+00123\n" * 5) for board in boards],
        disconnect=lambda: [board.close() for board in boards],
        reconnect=lambda: [board.connect() for board in boards],
        options=SourceOptions("infra20", rate_hz=5),
    )


def create_multiport_device(stack, tmp_path):
    return create_serial_device(stack, tmp_path, port_count=2)


def create_directory_device(stack, tmp_path):
    def save_file():
        time_s = 2 * next(indices)
        (directory / f"{time_s}.csv").write_text(f"time_s,a\n{time_s},1\n{time_s + 1},2\n")

    (directory := tmp_path / "in").mkdir()
    indices = itertools.count()
    return MockDevice(
        [str(directory)],
        send_next=save_file,
        disconnect=lambda: directory.rename(tmp_path / "removed"),
        reconnect=lambda: (tmp_path / "removed").rename(directory),
        can_wait=True,
    )


def create_modbus_device(stack, tmp_path):
    def connect_bus():
        bus_stack.enter_context(connect_modbus_bus(tmp_path / "bus"))

    bus_stack = stack.enter_context(ExitStack())
    connect_bus()
    options = SourceOptions("modbus", rate_hz=10, modbus={"channels": {"a": {"register": 0}}})
    return MockDevice([str(tmp_path / "bus")], lambda: None, bus_stack.close, connect_bus, options)


def create_udp_device(stack, tmp_path):
    """UDP has no connection, so an outage is a stall."""
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    patch.setattr("vedette_hw.sources.network.packet_stream.STALL_S", 0.5)
    port, indices = find_free_udp_port(), itertools.count()
    return MockDevice(
        [f"udp://127.0.0.1:{port}"], lambda: send_datacast(port, [next(indices)]), lambda: None
    )


def create_seedlink_device(stack, tmp_path):
    server, seconds = stack.enter_context(serve_seedlink()), itertools.count()
    return MockDevice(
        [server.url],
        send_next=lambda: server.send_records("A", [next(seconds)]),
        disconnect=lambda: server.packets.put(None),
    )


def create_teraflash_device(stack, tmp_path):
    def send_shot():
        if select.select([server], [], [], 0)[0]:
            connection = connection_stack.enter_context(server.accept()[0])
            shot = simulate_shot(random, None)
            body = encode_toptica_csv(shot.sample, shot.reference)
            connection.sendall(b"%06d%b" % (len(body), body))

    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    connection_stack, random = stack.enter_context(ExitStack()), np.random.default_rng(0)
    url = f"teraflash://127.0.0.1:{server.getsockname()[1]}"
    return MockDevice([url], send_shot, connection_stack.close)


def create_screen_device(stack, tmp_path):
    """A blank screen is an outage."""

    def draw_next_sweep():
        display.draw_image(draw_sweep(create_shower(next(azimuths_deg)))[0])

    display, azimuths_deg = VirtualDisplay(tmp_path), itertools.count(60, 70)
    stack.callback(display.stop)
    draw_next_sweep()
    return MockDevice(
        [display.region],
        send_next=lambda: None,
        disconnect=lambda: display.draw_image(np.zeros((400, 570, 3), np.uint8)),
        reconnect=draw_next_sweep,
        options=SourceOptions(tables={"radar": {"picture": draw_sweep(create_shower())[1]}}),
    )


DEVICES = {
    "directory": create_directory_device,
    "modbus": create_modbus_device,
    "multiport": create_multiport_device,
    "screen": create_screen_device,
    "seedlink": create_seedlink_device,
    "serial": create_serial_device,
    "teraflash": create_teraflash_device,
    "udp": create_udp_device,
}
WRAPPERS = {
    DowntimeGapSource: lambda open_source: DowntimeGapSource(open_source(), 0.0),
    MetadataSource: lambda open_source: MetadataSource(
        open_source(), ChannelMetadata(SourceOptions(pa_per_count=0.5))
    ),
    RetryingSource: lambda open_source: RetryingSource("device", open_source, "not found"),
}
# Each wrapper runs over one source that can wait, and one that cannot.
CASES = {name: (name, None) for name in DEVICES} | {
    f"{wrapper.__name__}-{name}": (name, wrapper)
    for wrapper in WRAPPERS
    for name in ("directory", "serial")
}


@pytest.fixture(params=CASES)
def device(request, tmp_path, monkeypatch):
    for name, delay_s in SHORT_DELAYS.items():
        monkeypatch.setattr(f"vedette_hw.{name}", delay_s)
    monkeypatch.setattr(source_wrappers, "RETRY_S", 0)
    name, wrapper = CASES[request.param]
    with ExitStack() as stack:
        device = DEVICES[name](stack, tmp_path)
        yield replace(device, wrap=WRAPPERS[wrapper]) if wrapper else device


@pytest.fixture
def recorder(device):
    """The source of `device`, which has returned its first chunk."""
    with closing(device.open()) as recorder:
        recorder.read_until(recorder.get_chunks, device.send_next)
        yield recorder


def read_until_outage(recorder):
    def has_outage(items):
        return any(fault.is_outage and not fault.channel for fault in select_items(Fault, items))

    return read_until(recorder, has_outage)


def test_suite_covers_all_drivers_and_wrappers():
    assert set(list_plugins("source")) <= set(DEVICES)
    assert set(SourceWrapper.__subclasses__()) <= set(WRAPPERS)


def test_running_source_gives_valid_chunks_and_health(device, recorder):
    assert recorder.source.can_wait is device.can_wait
    with ThreadPoolExecutor(1) as pool:
        health = pool.submit(recorder.get_health).result(MAX_READ_S)
    assert (health.state, health.device) == ("running", ", ".join(device.devices))
    recorder.close()
    assert (recorder.get_health().samples, health.rejects) == (recorder.count_rows(), 0)
    for chunk in recorder.get_chunks():
        assert len(chunk) == len(chunk.times_s) > 0
        assert chunk.records or chunk.samples.shape == (len(chunk), len(chunk.spec.channels))
    times_s = np.concatenate([chunk.times_s for chunk in recorder.get_chunks()])
    assert (np.diff(times_s) > 0).all()
    device.open().close()  # fails if the first source still holds its port or socket


def test_outage_gives_one_fault_and_one_gap(device, recorder):
    device.disconnect()
    read_until_outage(recorder)
    assert recorder.get_health().state in ("unplugged", "stalled")
    for _ in range(3):
        start_s = time.monotonic()
        assert recorder.read() == []
        assert time.monotonic() - start_s < MAX_READ_S

    device.reconnect()
    items = read_until(recorder, lambda items: select_items(Chunk, items), device.send_next)
    [gap] = select_items(Gap, items)
    assert (items[0], type(items[1])) == (gap, Chunk)
    assert gap.start_s <= gap.end_s
    assert recorder.get_health().state == "running"


def test_close_during_outage_returns_its_gap(device, recorder):
    device.disconnect()
    read_until_outage(recorder)
    item_count = len(recorder.items)
    recorder.close()
    [gap] = select_items(Gap, recorder.items[item_count:])
    assert gap.start_s <= gap.end_s
    assert gap.reason == recorder.get_faults()[-1][0]
