"""Open a serial port exclusively, and read it in large blocks."""

import errno
import fcntl
import grp
import os
import termios
import time
from contextlib import suppress
from pathlib import Path

import serial
from serial.tools.list_ports import comports

from vedette_hw.errors import InputError
from vedette_hw.sources.serial.identity import is_pseudo_terminal

PORT_ERRORS = (OSError, termios.error)  # pyserial's exceptions are subclasses of OSError
_SAFE_BYTES = 2048  # half of the kernel's buffer; a USB adapter loses bytes when that is full
_MAX_READ_BYTES = 1 << 17
_MAX_READ_S = 0.1
_REFILL_S = 0.001


class SerialPort:
    def __init__(self, device: str, baud: int, dtr: bool = True, rts: bool = True) -> None:
        try:
            self._serial = serial.serial_for_url(
                device, baud, timeout=0, exclusive=True, do_not_open=True
            )
            # These lines power some sensors, and reset others.
            self._serial.dtr, self._serial.rts = dtr, rts
            self._serial.open()
        except (*PORT_ERRORS, ValueError, OverflowError) as error:
            raise InputError(_describe_open_error(device, baud, error)) from error
        if "://" not in device and not is_pseudo_terminal(device):
            # pyserial's lock is only advisory. On a pseudo-terminal, TIOCEXCL would outlive us.
            with suppress(OSError):
                fcntl.ioctl(self._serial.fileno(), termios.TIOCEXCL)
        self._read_at_s = time.monotonic()
        self._bytes_per_s = self._peak_bytes_per_s = 0.0
        self._deferred_error: Exception | None = None

    def set_baud(self, baud: int) -> None:
        with suppress(ValueError):  # the adapter does not support this baud rate
            self._serial.baudrate = baud

    def write(self, data: bytes) -> None:
        """Send a command. Unsent output is discarded first, so that this never blocks."""
        self._serial.reset_output_buffer()
        self._serial.write(data)

    def read(self, interval_s: float, is_steady: bool = False) -> bytes:
        """Read `interval_s` after the last read, or sooner if the kernel's buffer could fill.

        The fill time assumes the full line rate, or the peak rate so far if `is_steady`.
        """
        if self._deferred_error:
            raise self._deferred_error
        line_bytes_per_s = self._serial.baudrate / 10
        expected_bytes_per_s = self._peak_bytes_per_s if is_steady else 0.0
        fill_s = _SAFE_BYTES / max(self._bytes_per_s, expected_bytes_per_s or line_bytes_per_s)
        time.sleep(max(0.0, self._read_at_s + min(interval_s, fill_s) - time.monotonic()))
        data = self._read_available()
        previous_read_s, self._read_at_s = self._read_at_s, time.monotonic()
        self._bytes_per_s = len(data) / (self._read_at_s - previous_read_s)
        sustained_bytes_per_s = len(data) / max(self._read_at_s - previous_read_s, _MAX_READ_S)
        self._peak_bytes_per_s = min(
            max(self._peak_bytes_per_s, sustained_bytes_per_s), line_bytes_per_s
        )
        return data

    def _read_available(self) -> bytes:
        data, has_waited = bytearray(), False
        deadline_s = time.monotonic() + _MAX_READ_S
        try:
            while len(data) < _MAX_READ_BYTES and time.monotonic() < deadline_s:
                if block := self._serial.read(2 * _SAFE_BYTES):
                    data += block
                    has_waited = False
                elif has_waited or len(data) < _SAFE_BYTES:
                    break
                else:
                    time.sleep(_REFILL_S)
                    has_waited = True
        except PORT_ERRORS as error:
            self._deferred_error = error  # raised by the next read, so that `data` is not lost
        return bytes(data)

    def close(self) -> None:
        with suppress(*PORT_ERRORS):
            self._serial.close()


def _describe_open_error(device: str, baud: int, error: Exception) -> str:
    code, path = getattr(error, "errno", None), Path(device)
    if "://" in device:
        return f"{device} cannot be opened ({error}): check the address."
    if code in (errno.EBUSY, errno.EAGAIN):
        problem = (
            f"is in use by {describe_port_users(device)}: stop that program, or choose another port"
        )
    elif code in (errno.EACCES, errno.EPERM):
        problem = (
            f"may not be opened by this user: run `sudo usermod -aG {_get_group_name(path)} $USER` "
            "and log in again"
        )
    elif not path.exists():
        problem = "does not exist: plug the sensor in, or choose another port"
    elif not path.is_char_device():
        problem = "is not a serial port: choose one, or read a recording with --input"
    else:
        problem = f"cannot be opened at {baud} baud ({error}): check the port and --baud"
    return f"{device} {problem} (serial ports here: {format_port_list()})."


def format_port_list() -> str:
    return ", ".join(sorted(port.device for port in comports())) or "none"


def _get_group_name(path: Path) -> str:
    with suppress(OSError, KeyError):
        if group := path.stat().st_gid:
            return grp.getgrgid(group).gr_name
    return "dialout"


def describe_port_users(device: str) -> str:
    target, processes = Path(os.path.realpath(device)), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has exited, or belongs to another user
            if any(_is_link_to(link, target) for link in (process / "fd").iterdir()):
                processes.append(f"{(process / 'comm').read_text().strip()} (pid {process.name})")
    return " and ".join(processes) or "another program, such as ModemManager or a serial monitor"


def _is_link_to(link: Path, target: Path) -> bool:
    try:
        return link.readlink() == target
    except FileNotFoundError:
        return False
