"""Mock devices on pseudo-terminals and the loopback interface, and a recorder for live sources."""

import asyncio
import io
import os
import select
import socket
import socketserver
import struct
import threading
import tty
from contextlib import closing, contextmanager
from queue import Queue

import numpy as np
import obspy
from pymodbus.server import ModbusSerialServer
from pymodbus.simulator import DataType, SimData, SimDevice

from support import wait_until
from vedette_hw.signal import Chunk, Fault, Gap

START_S = 1_700_000_000
COUNTS = np.random.default_rng(0).integers(-9000, 9000, 6000).astype(np.int32)
_HIGH_WORD, _LOW_WORD = struct.unpack(">HH", struct.pack(">f", 0.0625))
HOLDING_REGISTERS = [626, 65536 - 53, 1, 2, _LOW_WORD, _HIGH_WORD]


def select_items(item_type, items):
    return [item for item in items if isinstance(item, item_type)]


def read_until(source, condition, before_read=lambda: None):
    """Read until `condition(items)` is true, and return the items."""
    items = []

    def read_once():
        if is_met := condition(items):
            return is_met
        before_read()
        items.extend(source.read())
        return False

    wait_until(read_once, 90, lambda: (items[-5:], source.get_health()))
    return items


class SourceRecorder:
    """Collects all items of a live source."""

    def __init__(self, source):
        self.source, self.items, self._is_closed = source, [], False

    def read(self):
        self.items += (items := self.source.read())
        return items

    def get_health(self):
        return self.source.get_health()

    def read_until(self, condition, before_read=lambda: None):
        return read_until(self, lambda _: condition(), before_read)

    def close(self):
        if not self._is_closed:
            self._is_closed = True
            self.items += self.source.close()

    def get_chunks(self):
        return select_items(Chunk, self.items)

    def count_rows(self):
        return sum(map(len, self.get_chunks()))

    def get_samples(self):
        return np.concatenate([chunk.samples for chunk in self.get_chunks()])

    def get_gap_reasons(self):
        return [gap.reason for gap in select_items(Gap, self.items)]

    def get_faults(self):
        return [(fault.what, fault.channel) for fault in select_items(Fault, self.items)]


class SerialBoard:
    """The master side of a pseudo-terminal, whose slave is found through the symlink `link`."""

    def __init__(self, link):
        self.link = link
        self.connect()

    def connect(self):
        self.master, slave = os.openpty()
        tty.setraw(slave)
        self.link.symlink_to(os.ttyname(slave))
        os.close(slave)

    def close(self):
        if self.link.is_symlink():
            self.link.unlink()
            os.close(self.master)

    def send(self, data):
        os.write(self.master, data)


def find_free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def send_datacast(port, indices, sender="127.0.0.1", shift_s=0):
    """Send the quarter seconds of `COUNTS` with these indices, on two channels."""
    with socket.socket(type=socket.SOCK_DGRAM) as boom:
        boom.bind((sender, 0))
        for index in indices:
            counts = ", ".join(map(str, COUNTS[25 * index :][:25]))
            for channel in ("HDF", "EHZ"):
                text = f"{{'{channel}', {START_S + shift_s + index / 4:.3f}, {counts}}}"
                boom.sendto(text.encode(), ("127.0.0.1", port))


class SeedLinkHandler(socketserver.BaseRequestHandler):
    def handle(self):
        text = b""
        while not text.startswith(b"END"):
            text = b""
            while not text.endswith(b"\r"):
                if not (byte := self.request.recv(1)):
                    return
                text = (text + byte).lstrip()
            self.server.commands.append(text.decode().strip())
            if text.startswith(b"HELLO"):
                self.request.sendall(b"SeedLink v3.1 (test)\r\nTest\r\n")
            elif not text.startswith(b"END"):
                self.request.sendall(b"OK\r\n")
        while packet := self.server.packets.get():
            self.request.sendall(packet)


class SeedLinkServer(socketserver.ThreadingTCPServer):
    """None in the queue `packets` ends the current connection."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), SeedLinkHandler)
        self.commands, self.packets, self.sequence = [], Queue(), 0
        self.url = f"seedlink://127.0.0.1:{self.server_address[1]}/XX_A,XX.B..HDF,xx_c:HDF"

    def send_records(self, stations, seconds, channel="HDF"):
        for second in seconds:
            for station in stations:
                header = {"network": "XX", "station": station, "channel": channel}
                header |= {"sampling_rate": 100, "starttime": START_S + second}
                record = io.BytesIO()
                obspy.Trace(COUNTS[100 * second :][:100], header).write(record, "MSEED", reclen=512)
                self.sequence += 1
                self.packets.put(b"SL%06X" % self.sequence + record.getvalue())


@contextmanager
def serve_seedlink():
    with SeedLinkServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.packets.put(None)
            server.shutdown()


def create_modbus_devices():
    def create_device(address):
        bits = [[SimData(0, values=[False] * 16, datatype=DataType.BITS)] for _ in range(2)]
        words = [
            [SimData(0, values=values, datatype=DataType.REGISTERS)]
            for values in (HOLDING_REGISTERS, [11 * address])
        ]
        return SimDevice(address, simdata=(*bits, *words))

    return [create_device(1), create_device(2)]


@contextmanager
def serve_modbus(create_server):
    async def start():
        server = create_server()
        await server.serve_forever(background=True)
        return server

    with closing(asyncio.new_event_loop()) as loop:
        server = loop.run_until_complete(start())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield server
        finally:
            asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


class NullModem:
    """Two pseudo-terminals back to back. `transform_reply` may modify the bytes of the device."""

    def __init__(self):
        self.terminals = [os.openpty() for _ in range(2)]
        for _, slave in self.terminals:
            tty.setraw(slave)
        self.host, self.device = (os.ttyname(slave) for _, slave in self.terminals)
        self.transform_reply, self.requests, self.echo, self.is_closed = (
            (lambda data: data),
            b"",
            False,
            False,
        )
        self.thread = threading.Thread(target=self.forward_bytes)
        self.thread.start()

    def forward_bytes(self):
        (host, _), (device, _) = self.terminals
        while not self.is_closed:
            ready = select.select([host, device], [], [], 0.02)[0]
            if host in ready:
                self.requests += (request := os.read(host, 512))
                os.write(host, request * self.echo)
                os.write(device, request)
            if device in ready:
                os.write(host, self.transform_reply(os.read(device, 512)))

    def close(self):
        self.is_closed = True
        self.thread.join()
        for terminal in self.terminals:
            for descriptor in terminal:
                os.close(descriptor)


@contextmanager
def connect_modbus_bus(link):
    with (
        closing(NullModem()) as modem,
        serve_modbus(
            lambda: ModbusSerialServer(create_modbus_devices(), port=modem.device, baudrate=9600)
        ),
    ):
        link.symlink_to(modem.host)
        try:
            yield modem
        finally:
            link.unlink()
