"""Identify a serial device across replugs, which can give its path to another device."""

import os
from collections.abc import Callable
from pathlib import Path

from serial.tools.list_ports import comports
from serial.tools.list_ports_common import ListPortInfo


def is_pseudo_terminal(device: str) -> bool:
    return os.path.realpath(device).startswith("/dev/pts/")


def create_device_finder(device: str) -> Callable[[], str | None] | None:
    """Return a function that looks up the current path, or None if there is no stable identity."""
    if "://" in device or Path(device).is_symlink():
        return lambda: device
    if is_pseudo_terminal(device):
        return None  # its number is reused by the next terminal that is opened
    path = os.path.realpath(device)
    ports = comports()
    original = next((port for port in ports if port.device == path and port.vid), None)
    if original is None:
        return lambda: device  # not USB, so its path is fixed
    # Cheap adapters often share one serial number, or have none.
    is_unique = (
        list(map(_get_serial_number_key, ports)).count(_get_serial_number_key(original)) == 1
    )
    key = _get_serial_number_key if original.serial_number and is_unique else _get_location_key
    return lambda: next((port.device for port in comports() if key(port) == key(original)), None)


def _get_serial_number_key(port: ListPortInfo) -> tuple[object, ...]:
    interface = (port.location or "").partition(":")[2]
    return port.vid, port.pid, port.serial_number, interface


def _get_location_key(port: ListPortInfo) -> tuple[object, ...]:
    return port.vid, port.pid, port.serial_number, port.location
