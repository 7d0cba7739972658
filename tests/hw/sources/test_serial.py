import errno
import os
import select
import socket
import termios
from contextlib import closing
from types import SimpleNamespace

import pytest
import serial

from live_sources import SerialBoard, SourceRecorder, select_items
from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Fault, Gap
from vedette_hw.source import SourceOptions
from vedette_hw.sources import open_source, throughput
from vedette_hw.sources.serial import identity, source
from vedette_hw.sources.serial.protocol_detector import ProtocolDetector
from vedette_hw.timing.clock import ClockReading


class RecordedBoard(SerialBoard):
    """A mock board together with the recorder of the source that reads it."""

    recorder = None

    def open(self, device=None, **options):
        self.source = open_source(str(device or self.link), SourceOptions(**options))
        self.recorder = SourceRecorder(self.source)

    def read_until(self, condition, repeated_bytes=b""):
        self.recorder.read_until(condition, lambda: repeated_bytes and self.send(repeated_bytes))

    def select_items(self, item_type):
        return select_items(item_type, self.recorder.items)

    def get_rows(self):
        return [row for chunk in self.recorder.get_chunks() for row in chunk.samples.tolist()]

    def get_faults(self):
        return [what for what, _ in self.recorder.get_faults()]


@pytest.fixture
def board(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BOOT_S", 0.1)
    with closing(RecordedBoard(tmp_path / "port")) as board:
        yield board
        if board.recorder:
            board.recorder.close()


def test_unplug_gives_one_gap_and_reading_resumes(board):
    board.open(rate_hz=100)
    board.send(b"a,b\n1,2\n3,4\n5,")
    board.read_until(lambda: len(board.get_rows()) == 2)
    board.close()
    board.read_until(board.get_faults)
    assert board.source.get_health().state == "unplugged"
    board.connect()
    board.read_until(lambda: board.source.get_health().state == "listening")
    board.send(b"9,9\n7,8\n")
    board.read_until(lambda: len(board.get_rows()) == 3)
    board.recorder.close()
    before, fault, gap, after = board.recorder.items[-4:]
    assert (fault.what, len(board.select_items(Gap))) == ("unplugged", 1)
    assert before.times_s[-1] == gap.start_s < gap.end_s == after.times_s[0]
    assert (after.spec, board.get_rows()) == (before.spec, [[1, 2], [3, 4], [7, 8]])


@pytest.mark.parametrize(
    ("repeated_bytes", "what"), [(b"", "stalled"), (b"\xf3" * 99, "undecodable")]
)
def test_silence_or_noise_gives_one_fault_and_gap_at_close(
    board, monkeypatch, repeated_bytes, what
):
    board.open(rate_hz=100)
    board.send(b"a,b\n1,2\n")
    board.read_until(board.get_rows)
    monkeypatch.setattr(source, "STALL_S", 0.3)
    board.read_until(board.get_faults, repeated_bytes)
    board.recorder.read()
    board.recorder.close()
    assert (board.get_faults(), [gap.reason for gap in board.select_items(Gap)]) == ([what], [what])


def test_stalled_port_is_reopened(board, monkeypatch):
    board.open(rate_hz=100)
    board.send(b"a,b\n1,2\n")
    board.read_until(board.get_rows)
    monkeypatch.setattr(source, "STALL_S", 0.3)
    monkeypatch.setattr(source, "REOPEN_STALLED_S", 0)
    poller = select.poll()
    poller.register(board.master, select.POLLHUP)
    board.read_until(lambda: poller.poll(0))
    board.read_until(lambda: not poller.poll(0))
    board.read_until(lambda: len(board.get_rows()) > 1, b"3,4\n")
    assert (board.get_faults(), len(board.select_items(Gap))) == (["stalled"], 1)


def test_undecodable_stream_is_reported_and_detection_continues(board, monkeypatch):
    monkeypatch.setattr(source, "FIRST_SAMPLE_TIMEOUT_S", 0.3)
    board.open(rate_hz=1)
    board.read_until(lambda: "undecodable" in board.get_faults(), b"$GPGGA,,,*47\r\n")
    assert "--baud" in board.select_items(Fault)[-1].reason
    board.read_until(board.get_rows, b"1,2\n")
    assert not board.select_items(Gap)


@pytest.mark.parametrize(
    ("line", "protocol", "value"),
    [(b"-00123", "infra20", -0.123), (b"12345", "lines", 12345), (b"x:7", "lines", 7)],
)
def test_protocol_is_detected_without_writing_or_losing_samples(board, line, protocol, value):
    board.open(rate_hz=50)
    board.send(b"\r\n" + (line + b"\r\n") * 20)
    board.read_until(lambda: len(board.get_rows()) == 20)
    assert (board.source.get_health().protocol, board.get_rows()) == (protocol, [[value]] * 20)
    assert not select.select([board.master], [], [], 0)[0]


def test_baud_rate_is_detected(board):
    board.open(rate_hz=50)
    board.read_until(lambda: termios.tcgetattr(board.master)[4] == termios.B9600, b"\x80\x00\xf8")
    board.read_until(board.get_rows, b"-00123\r\n")
    assert (board.source.get_health().protocol, board.source.get_health().baud) == ("infra20", 9600)


def test_boot_noise_silence_and_slow_rows_keep_baud_rate():
    detector = ProtocolDetector(SourceOptions())
    boot = [(0, b"\xfe\x80" * 50), (0.3, b"\xf0" * 9), (20, b""), (30, b"\r\na "), (31, b"b\n")]
    for time_s, data in [*boot, (90, b"1 2\n"), (150, b"3 4\n")]:
        assert detector.feed_bytes(data, ClockReading(0, time_s)) is None
        assert detector.baud == 115_200
    ((block, _),) = detector.feed_bytes(b"5 6\n", ClockReading(0, 210)).blocks
    assert (block.names, len(block.values)) == (("a", "b"), 3)


def test_pyserial_url_is_opened(board):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"socket://127.0.0.1:{server.getsockname()[1]}"
        board.open(url, rate_hz=1)
        with server.accept()[0] as peer:
            peer.sendall(b"a,b\n1,2\n")
        board.read_until(board.get_faults)
    assert (board.get_rows(), board.get_faults()) == ([[1, 2]], ["unplugged"])


def test_busy_port_error_names_process(board):
    board.open()
    with pytest.raises(InputError, match=rf"in use by .*pid {os.getpid()}\b"):
        open_source(str(board.link), SourceOptions())


def test_missing_port_or_regular_file_error_gives_remedy(tmp_path):
    with pytest.raises(InputError, match=r"does not exist: plug .*serial ports here"):
        open_source(str(tmp_path / "port"), SourceOptions())
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--input"):
        open_source(str(tmp_path / "file"), SourceOptions())


def test_permission_error_names_group(board, monkeypatch):
    def raise_access_error(*_, **__):  # file modes do not stop root, who may run the tests
        raise serial.SerialException(errno.EACCES, "Permission denied")

    monkeypatch.setattr(serial, "serial_for_url", raise_access_error)
    with pytest.raises(InputError, match="usermod -aG"):
        board.open()


def create_usb_port(device, serial_number, location):
    return SimpleNamespace(
        device=device, vid=1, pid=2, serial_number=serial_number, location=location
    )


@pytest.mark.parametrize(
    ("serial_number", "other_serial_number", "new_location"),
    [("A", "B", "1-3"), (None, None, "1-1")],
)
def test_usb_device_is_not_confused_with_another_at_its_path(
    monkeypatch, serial_number, other_serial_number, new_location
):
    ports = [create_usb_port("/dev/ttyUSB7", serial_number, "1-1")]
    monkeypatch.setattr(identity, "comports", lambda: ports)
    find_device = identity.create_device_finder("/dev/ttyUSB7")
    ports[:] = [create_usb_port("/dev/ttyUSB7", other_serial_number, "1-2")]
    assert find_device() is None
    ports.append(create_usb_port("/dev/ttyUSB8", serial_number, new_location))
    assert find_device() == "/dev/ttyUSB8"


def test_pseudo_terminal_without_link_is_never_reopened(board):
    assert identity.create_device_finder(str(board.link.resolve())) is None


@pytest.mark.parametrize("ending", ["time", "unplug", "close"])
def test_waveform_is_batched_without_loss(board, monkeypatch, ending):
    monkeypatch.setattr(throughput, "WINDOW_S", 0.1)
    board.open(rate_hz=100)
    board.send(b"a,b\n")
    board.read_until(lambda: (board.source.get_health().measured_rate_hz or 0) > 10, b"1,2\n" * 200)
    monkeypatch.setattr(source, "BATCH_S", 1e9)
    for _ in range(3):
        board.send(b"3,4\n")
        assert board.source.read() == []
    if ending == "time":
        monkeypatch.setattr(source, "BATCH_S", 0)
        board.read_until(lambda: [3, 4] in board.get_rows())
    elif ending == "unplug":
        board.close()
        board.read_until(board.get_faults)
    else:
        board.recorder.close()
    assert board.select_items(Chunk)[-1].samples.tolist()[-3:] == [[3, 4]] * 3


@pytest.mark.parametrize(("protocol", "expected"), [("paros", 2 * b"*0100P4\r\n"), (None, b"")])
def test_start_command_is_sent_only_with_protocol_paros(board, monkeypatch, protocol, expected):
    monkeypatch.setattr(source, "PROMPT_S", 0)
    board.open(protocol=protocol)
    board.source.read()
    is_readable = select.select([board.master], [], [], 30 if expected else 0.2)[0]
    assert (os.read(board.master, 99) if is_readable else b"") == expected


def test_dtr_and_rts_are_set_before_port_opens(board, monkeypatch):
    def record_and_open(port):
        line_states.append((port.dtr, port.rts))
        open_port(port)

    line_states, open_port = [], serial.Serial.open
    monkeypatch.setattr(serial.Serial, "open", record_and_open)
    board.open(dtr=False)
    assert line_states == [(False, True)]
