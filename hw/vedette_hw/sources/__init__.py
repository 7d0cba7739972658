"""Open live sources. A URL's scheme selects a `SourceDriver` from the group `vedette.sources`.

A directory is watched. Anything else is a serial port, or one of pyserial's URLs.
"""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vedette_hw.errors import InputError
from vedette_hw.inventory.metadata import ChannelMetadata, MetadataSource
from vedette_hw.protocols.wire import POLLED_PROTOCOLS, list_protocols
from vedette_hw.source import LiveSource, SourceDriver, SourceOptions
from vedette_hw.sources.directory.source import DirectorySource
from vedette_hw.sources.multiport.port_reader import PortReader
from vedette_hw.sources.multiport.source import MultiportSource
from vedette_hw.sources.serial.source import READ_INTERVAL_S, SerialSource
from vedette_hw.util.plugins import list_plugins, load_plugin

__all__ = [
    "DeviceAddress",
    "list_protocol_applications",
    "open_source",
    "open_sources",
    "parse_device",
]

log = logging.getLogger(__name__)

_PREFIXED_DEVICE = re.compile(r"(\w+)(?:@([1-9]\d{0,7}))?:(?!//)(.+)")
# Incommensurate with common sample periods, so that some reads see a sample with minimal latency.
_MULTIPORT_INTERVAL_S = 0.0373


class DeviceAddress(NamedTuple):
    path: str  # of a port or a directory, or a URL
    protocol: str | None = None
    baud: int | None = None


def parse_device(device: str) -> DeviceAddress:
    """Split `PROTOCOL[@BAUD]:PATH`, such as `ze08:/dev/ttyUSB1` or `lines@9600:/dev/ttyACM0`.

    A device that does not start with the name of a protocol is returned unchanged as the path.
    """
    match = _PREFIXED_DEVICE.fullmatch(device)
    if not match or match[1].lower() not in list_protocols():
        return DeviceAddress(device)
    return DeviceAddress(match[3], match[1].lower(), int(match[2]) if match[2] else None)


def list_protocol_applications(protocol: str | None) -> list[str]:
    """List the applications that a stream in `protocol`, or in any detected one, can select."""
    plugins = [
        load_plugin("source" if name.lower() in POLLED_PROTOCOLS else "protocol", name)
        for name in ([protocol] if protocol else list_plugins("protocol"))
    ]
    return sorted({plugin.application for plugin in plugins} - {None})


def open_source(device: str, options: SourceOptions) -> LiveSource:
    """Open a port, a URL or a directory. Raises `InputError` with the cause and the remedy."""
    return open_sources([device], options)


def open_sources(devices: Sequence[str], options: SourceOptions) -> LiveSource:
    """Open the devices of one sensor as one source, with their channels in the order given."""
    if len(devices) > 1:
        metadata = _load_metadata(options)
        return MetadataSource(_open_multiport(devices, options), metadata)
    if Path(devices[0]).is_dir():
        path, driver = devices[0], SourceDriver(DirectorySource)
    else:
        path, options = _apply_prefix(devices[0], options, options.baud)
        driver = _select_driver(path, options, READ_INTERVAL_S)
    if not driver.has_channels:
        return driver.open(path, options)
    metadata = _load_metadata(options)  # first, so that its errors leave no port open
    return MetadataSource(driver.open(path, options), metadata)


def _load_metadata(options: SourceOptions) -> ChannelMetadata:
    metadata = ChannelMetadata(options)
    if options.channels:
        metadata.check_channels(options.channels)
    return metadata


def _open_multiport(devices: Sequence[str], options: SourceOptions) -> LiveSource:
    ports = [_apply_prefix(device, replace(options, channels=None), None) for device in devices]
    drivers = [_select_driver(*port, _MULTIPORT_INTERVAL_S) for port in ports]
    for device, driver in zip(devices, drivers, strict=True):
        if not driver.has_channels:
            raise InputError(f"{device} cannot be joined to another device: make each a sensor.")
    if len({os.path.realpath(path) for path, _ in ports}) < len(ports):
        raise InputError(f"{', '.join(devices)} name one port twice: give each port once.")
    with ExitStack() as cleanup:
        sources = []
        for port, driver in zip(ports, drivers, strict=True):
            sources.append(driver.open(*port))
            cleanup.callback(sources[-1].close)
        cleanup.pop_all()
    readers = [
        PortReader(source, driver.has_timestamps)
        for source, driver in zip(sources, drivers, strict=True)
    ]
    return MultiportSource(readers, options)


def _apply_prefix(
    device: str, options: SourceOptions, default_baud: int | None
) -> tuple[str, SourceOptions]:
    path, protocol, baud = parse_device(device)
    if protocol is None:
        return path, options
    return path, replace(options, protocol=protocol, baud=baud or default_baud)


def _select_driver(path: str, options: SourceOptions, read_interval_s: float) -> SourceDriver:
    scheme, separator, _ = path.partition("://")
    protocol = (options.protocol or "").lower()
    if separator and scheme in list_plugins("source"):
        name = scheme
    elif protocol in POLLED_PROTOCOLS:
        name = protocol
    else:
        return SourceDriver(partial(SerialSource, interval_s=read_interval_s))
    log.debug("Selected the %s source.", name)
    driver: SourceDriver = load_plugin("source", name)
    return driver
