"""The Modbus source against a real pymodbus server, over pseudo-terminals and TCP."""

import subprocess
import sys
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
from pymodbus.server import ModbusTcpServer

from live_sources import (
    connect_modbus_bus,
    create_modbus_devices,
    read_until,
    select_items,
    serve_modbus,
)
from support import BackgroundCommand
from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Fault, Gap, join_chunks
from vedette_hw.source import SourceOptions
from vedette_hw.sources import open_source
from vedette_hw.sources.modbus import connection
from vedette_hw.sources.modbus import source as modbus
from vedette_hw.sources.modbus.register_map import build_requests, read_register_map
from vedette_hw.sources.modbus.source import ModbusSource

CHANNELS = {
    "humidity": {"register": 0, "scale": 0.1},
    "temperature": {"register": 1, "type": "int16", "scale": 0.1},
    "count": {"register": 2, "type": "uint32"},
    "hcho": {"register": 4, "type": "float32", "word_order": "little"},
    "co2": {"register": 0, "function": 4, "offset": 400},
    "other": {"register": 0, "address": 2, "function": 4},
}
VALUES = [62.6, -5.3, 65538, 0.0625, 411, 22]


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(modbus, "STALL_S", 1.5)
    monkeypatch.setattr(connection, "REOPEN_S", 0.1)


def open_modbus(device, channels=CHANNELS, **settings):
    options = SourceOptions(rate_hz=10, modbus={"channels": channels, **settings})
    return closing(ModbusSource(str(device), options))


def read_values(source, values=VALUES):
    def has_values(items):
        return any(chunk.samples[-1].tolist() == values for chunk in select_items(Chunk, items))

    return read_until(source, has_values)


def test_all_types_functions_and_addresses_are_polled_at_fixed_rate(tmp_path):
    with connect_modbus_bus(tmp_path / "bus"), open_modbus(tmp_path / "bus") as source:
        read_values(source)
        items = read_until(source, lambda items: len(select_items(Chunk, items)) >= 4)
        assert (source.get_health().state, source.get_health().protocol) == ("running", "modbus")
    chunk = join_chunks(select_items(Chunk, items))
    assert (chunk.spec.channels, chunk.spec.application) == (tuple(CHANNELS), None)
    assert np.allclose(np.diff(chunk.times_s), 0.1, atol=0.01)


def test_request_bytes_match_specification_and_echo_is_ignored(tmp_path):
    channels = {name: CHANNELS[name] for name in ("temperature", "humidity")}
    with connect_modbus_bus(tmp_path / "bus") as modem:
        modem.echo = True
        with open_modbus(tmp_path / "bus", channels, echo=True) as source:
            read_values(source, [-5.3, 62.6])
        assert modem.requests[:8] == bytes.fromhex("01 03 00 00 00 02 C4 0B")


def test_rejected_register_gives_nan_and_one_fault(tmp_path):
    channels = {"humidity": CHANNELS["humidity"], "absent": {"register": 40001}}
    with (
        connect_modbus_bus(tmp_path / "bus"),
        open_modbus(tmp_path / "bus", channels, timeout_s=5) as source,
    ):
        items = read_until(source, lambda items: select_items(Fault, items))
        items += read_until(source, lambda items: len(items) > 3)
        assert source.get_health().rejects >= len(select_items(Chunk, items))
    [fault] = select_items(Fault, items)
    assert (fault.channel, fault.is_outage) == ("absent", False)
    assert "40001 is register 0" in fault.reason
    assert np.array_equal(
        select_items(Chunk, items)[-1].samples[-1], [62.6, np.nan], equal_nan=True
    )


def test_corrupt_reply_gives_nan(tmp_path, monkeypatch):
    monkeypatch.setattr(modbus, "STALL_S", 60)
    channels = {"humidity": CHANNELS["humidity"]}
    with (
        connect_modbus_bus(tmp_path / "bus") as modem,
        open_modbus(tmp_path / "bus", channels) as source,
    ):
        items = read_values(source, [62.6])
        modem.transform_reply = lambda data: data.replace(b"\x02\x72", b"\x42\x72")
        rejects = source.get_health().rejects
        items += read_until(source, lambda _: source.get_health().rejects > rejects)
        modem.transform_reply = lambda data: data
        items += read_values(source, [62.6])
    assert items == select_items(Chunk, items)
    assert set(map(str, join_chunks(items).samples[:, 0])) == {"62.6", "nan"}


def test_stall_gives_one_fault_and_one_gap(tmp_path):
    with connect_modbus_bus(tmp_path / "bus") as modem, open_modbus(tmp_path / "bus") as source:
        read_values(source)
        modem.transform_reply = lambda _: b""
        items = read_until(source, lambda items: select_items(Fault, items))
        assert source.get_health().state == "stalled"
        modem.transform_reply = lambda data: data
        items += read_until(source, lambda items: select_items(Chunk, items))
    assert [fault.what for fault in select_items(Fault, items)] == ["stalled"]
    [gap] = select_items(Gap, items)
    assert gap.end_s == select_items(Chunk, items)[-1].times_s[0]


def test_late_reply_is_not_assigned_to_next_request(tmp_path):
    channels = {"humidity": {"register": 0}, "count": {"register": 2}}

    def delay_once(data):
        if data[3:5] == b"\x02\x72":
            modem.transform_reply = lambda data: data
            time.sleep(1.1)
        return data

    with connect_modbus_bus(tmp_path / "bus") as modem:
        modem.transform_reply = delay_once
        with open_modbus(tmp_path / "bus", channels, timeout_s=1) as source:
            items = read_values(source, [626, 1])
    assert 626 not in join_chunks(select_items(Chunk, items)).samples[:, 1]


def test_unplugged_adapter_is_reopened_through_its_link(tmp_path):
    with ExitStack() as stack:
        with connect_modbus_bus(tmp_path / "bus"):
            source = stack.enter_context(open_modbus(tmp_path / "bus"))
            read_values(source)
        items = read_until(source, lambda _: source.get_health().state == "unplugged")
        with connect_modbus_bus(tmp_path / "bus"):
            items += read_until(source, lambda items: select_items(Chunk, items))
        assert [fault.what for fault in select_items(Fault, items)].count("unplugged") == 1
        assert len(select_items(Gap, items)) == 1
        read_until(source, lambda _: source.get_health().state == "unplugged")
        assert len(select_items(Gap, source.close())) == 1


@pytest.fixture
def tcp_port():
    address = ("127.0.0.1", 0)
    with serve_modbus(lambda: ModbusTcpServer(create_modbus_devices(), address=address)) as server:
        yield server.transport.sockets[0].getsockname()[1]


@pytest.mark.parametrize(
    ("prefix", "protocol"), [("tcp://", "modbus"), ("modbus:tcp://", None), ("modbus://", None)]
)
def test_tcp_is_selected_by_protocol_prefix_or_scheme(tcp_port, prefix, protocol):
    table = {"channels": {"formaldehyde_ppb": {"register": 0}}}
    options = SourceOptions(protocol, rate_hz=10, modbus=table)
    with closing(open_source(f"{prefix}127.0.0.1:{tcp_port}", options)) as source:
        assert select_items(Chunk, read_values(source, [626]))[-1].spec.application == "gas"


def test_edge_run_accepts_protocol_modbus(tcp_port, tmp_path):
    config = tmp_path / "box.toml"
    config.write_text("[web]\nport = 0\n[modbus.channels]\nco2_ppm = { register = 0 }\n")
    flags = ["--config", config, "--data-dir", tmp_path / "box", "--protocol", "modbus"]
    with BackgroundCommand("edge-run", *flags, "--device", f"tcp://127.0.0.1:{tcp_port}") as box:
        reading = box.wait_until(lambda: box.get_events("reading"))[0]
        box.stop()
    assert reading["values"] == {"co2_ppm": 626}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "needs a register map"),
        ({"channels": {"a": {"registr": 1}}}, "write 'register'"),
        ({"channels": {"a": {"register": 1, "function": 6}}}, "function"),
        ({"channels": {"a": {"register": 1}}, "address": 0}, "address"),
        ({"channels": {"a": {"register": 65535, "type": "int32"}}}, "past the last"),
        ({"channels": {"a": {"register": 1, "scale": 0}}}, "scale"),
        ({"channels": {"a": {"register": 1}, "A": {"register": 2}}}, "letter case"),
        ({"channels": {"a": {"register": 1}}}, "does not exist"),
    ],
)
def test_invalid_register_map_or_port_is_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        ModbusSource(str(tmp_path / "absent"), SourceOptions(modbus=table))


def test_requests_skip_unmapped_registers_and_read_at_most_125():
    channels = {f"c{register}": {"register": register} for register in [*range(130), 140]}
    requests = build_requests(read_register_map({"channels": channels}))
    ranges = [(request.start, request.end) for request in requests]
    assert ranges == [(0, 125), (125, 130), (140, 141)]


def test_pymodbus_is_imported_only_when_used():
    code = "import sys, vedette_hw.sources; print('pymodbus' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
