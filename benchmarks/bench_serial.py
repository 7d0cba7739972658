"""Decoding cost of each wire protocol. Serial ones are sent over a real pseudo-terminal."""

import asyncio
import json
import os
import subprocess
import tempfile
import threading
import time
import tty
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import serial
from pymodbus.client import ModbusTcpClient
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from harness import LIVE, Bound, Cost, Row, make_sizes, measure_calls
from vedette_hw.signal import Chunk, SignalSpec, counted_chunk
from vedette_hw.source import SourceOptions
from vedette_hw.sources import open_source
from vedette_hw.sources.modbus.connection import ModbusBus
from vedette_hw.sources.network.datacast import parse_datagram
from vedette_hw.util.plugins import load_plugin

RANDOM = np.random.default_rng(14)
ROUNDS = 2
PEER_BYTES = 20_000  # the peer's time is extrapolated from this many bytes
NAMES = [f"s{number:02}" for number in range(1, 17)]


def format_csv(values):
    return ",".join(f"{value:.2f}" for value in values)


def format_plotter(values):
    return ",".join(f"{name}:{value:.2f}" for name, value in zip(NAMES, values, strict=True))


def format_json(values):
    return json.dumps(dict(zip(NAMES, values.round(2).tolist(), strict=True)))


def generate_lines(format_line, row_count):
    values = RANDOM.uniform(0, 1000, (min(row_count, 1000), len(NAMES)))
    return "".join(f"{format_line(row)}\r\n" for row in values).encode() * (
        row_count // len(values)
    )


def generate_frames(protocol, unit, row_count):
    values = RANDOM.integers(0, 3000, (row_count, 1)) / (100 if unit == "Pa" else 1)
    chunk = counted_chunk(SignalSpec(("x",), 100.0, unit), values)
    return load_plugin("protocol", protocol).encode(chunk)


def read_csv(port):
    return [float(field) for field in port.readline().split(b",")]


def read_plotter(port):
    return [float(field.partition(b":")[2]) for field in port.readline().split(b",")]


def read_json(port):
    return list(json.loads(port.readline()).values())


def read_infra20(port):
    return [float(port.readline()) / 1000]


def read_gem(port):
    return [float(port.readline().rpartition(b",")[2])]


def read_paros(port):
    return [float(port.readline().rpartition(b",")[2]) * 100]


def read_ze08(port):
    frame = port.read(9)
    return [] if sum(frame[1:]) % 256 else [int.from_bytes(frame[4:6], "big")]


@contextmanager
def open_terminal(data):
    """Yield a port's path, and a function that has another process write the data to it."""
    master, slave = os.openpty()
    tty.setraw(slave)
    writers = []
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        try:
            yield (
                os.ttyname(slave),
                lambda: writers.append(subprocess.Popen(["cat", file.name], stdout=master)),
            )
        finally:
            for writer in writers:
                writer.kill()
                writer.wait()
            os.close(master)
            os.close(slave)


def measure_our_cost(protocol, data, row_count):
    with open_terminal(b"\r\n" * (protocol != "ze08") + data) as (path, start):
        source = open_source(path, SourceOptions(protocol, rate_hz=100))
        start()
        start_s, chunks, count = time.process_time(), [], 0
        while count < row_count:
            new = [item.samples for item in source.read() if isinstance(item, Chunk)]
            chunks, count = chunks + new, count + sum(map(len, new))
        cpu_s = time.process_time() - start_s
        source.close()
    return Cost(cpu_s, None, np.concatenate(chunks))


def measure_peer_cost(read, data, row_count):
    peer_row_count = min(row_count, row_count * PEER_BYTES // len(data))
    with open_terminal(data) as (path, start), serial.Serial(path, 115_200, timeout=10) as port:
        start()
        start_s = time.process_time()
        values = [read(port) for _ in range(peer_row_count)]
        return Cost((time.process_time() - start_s) * row_count / peer_row_count, None, values)


def measure_serial_rows():
    wide, narrow = make_sizes(1000, 3000, "lines"), make_sizes(3000, 30_000, "lines")
    for feature, protocol, generate, read, lengths, target in [
        ("16 columns", "lines", partial(generate_lines, format_csv), read_csv, wide, 50),
        (
            "16 plotter pairs",
            "lines",
            partial(generate_lines, format_plotter),
            read_plotter,
            wide,
            None,
        ),
        ("JSON of 16 keys", "lines", partial(generate_lines, format_json), read_json, wide, None),
        ("infra20", "infra20", partial(generate_frames, "infra20", "Pa"), read_infra20, narrow, 50),
        ("gem", "gem", partial(generate_frames, "gem", None), read_gem, wide, None),
        ("paros", "paros", partial(generate_frames, "paros", "Pa"), read_paros, wide, None),
        ("ze08", "ze08", partial(generate_frames, "ze08", None), read_ze08, wide, None),
    ]:
        for size in lengths:
            data = generate(size.count)
            ours, theirs = (
                min(
                    (cost(argument, data, size.count) for _ in range(ROUNDS)),
                    key=lambda result: result[0],
                )
                for cost, argument in ((measure_our_cost, protocol), (measure_peer_cost, read))
            )
            np.testing.assert_allclose(ours.answer[: len(theirs.answer)], theirs.answer)
            peer = "pyserial, row by row"
            yield Row(f"Serial, {feature}", peer, ours, theirs, target, interface=LIVE, size=size)


def measure_datacast_rows():
    def parse_with_split(data):
        _, start_s, *counts = data.decode().strip("{}").split(",")
        return float(start_s), np.array(list(map(int, counts)), float)

    for size in make_sizes(5, 25, "samples"):
        counts = RANDOM.integers(-20_000, 20_000, size.count).tolist()
        data = f"{{'HDF', 1700000000.250, {str(counts)[1:-1]}}}".encode()
        ours, theirs = measure_calls(partial(parse_datagram, data), partial(parse_with_split, data))
        np.testing.assert_array_equal(ours.answer.counts, theirs.answer[1])
        yield Row("Raspberry Shake datagram", "str.split", ours, theirs, size=size)


@contextmanager
def serve_modbus(words):
    async def start():
        device = SimDevice(1, simdata=SimData(0, values=words, datatype=DataType.REGISTERS))
        server = ModbusTcpServer(device, address=("127.0.0.1", 0))
        await server.serve_forever(background=True)
        return server

    with closing(asyncio.new_event_loop()) as loop:
        server = loop.run_until_complete(start())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield server.transport.sockets[0].getsockname()[1]
        finally:
            asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


def measure_modbus_rows():
    """Measure only the polling thread, since the server runs in this process."""
    with serve_modbus(RANDOM.integers(0, 999, 40).tolist()) as port:
        for size in make_sizes(1, 4, "registers"):
            table = {"channels": {f"c{n}": {"register": n} for n in range(size.count)}}
            bus = ModbusBus(f"tcp://127.0.0.1:{port}", SourceOptions(modbus=table))
            with closing(bus), ModbusTcpClient("127.0.0.1", port=port) as client:
                read_registers = partial(client.read_holding_registers, 0, count=size.count)
                ours, theirs = measure_calls(bus.poll, read_registers, clock=time.thread_time)
            assert list(ours.answer.values.values()) == theirs.answer.registers
            bound = Bound("pymodbus", theirs.seconds / ours.seconds)
            yield Row("Modbus poll", "pymodbus", ours, theirs, size=size, bound=bound)


def measure_rows():
    for job in (measure_serial_rows, measure_datacast_rows, measure_modbus_rows):
        yield from job()
