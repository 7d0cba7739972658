"""Receive the pressure channels of a SeedLink server."""

import logging
import re
import threading
from contextlib import suppress
from queue import Empty, Full, Queue
from urllib.parse import unquote

from pymseed import MS3Record, PymseedError
from seedlink_client import SeedLink

from vedette_hw.errors import InputError
from vedette_hw.files.waveform.mseed import to_seed_code
from vedette_hw.files.waveform.segments import to_finite_floats
from vedette_hw.inventory.elements import is_non_pressure_channel
from vedette_hw.signal import Item
from vedette_hw.source import SourceDriver, SourceHealth, SourceOptions
from vedette_hw.sources.network.packet_stream import PacketStream
from vedette_hw.timing.rate_rounding import round_rate
from vedette_hw.timing.resample import MIN_WAVEFORM_RATE_HZ
from vedette_hw.util.backoff import Backoff

log = logging.getLogger(__name__)

RETRY_S = 2.0
_MAX_RETRY_S = 30.0
_TIMEOUT_S = 20.0
_IDLE_TIMEOUT_S = 120.0  # detects a half-open connection
_READ_INTERVAL_S = 0.2
_MAX_PACKETS = 2000
_STREAM = re.compile(
    r"([A-Z0-9?*]{1,8})[._]([A-Z0-9?*]{1,8})(?::([A-Z0-9?-]{3,5})|\.([A-Z0-9?]{0,2})\.([A-Z0-9?]{3}))?"
)


class SeedLinkSource:
    """Runs the blocking client in a thread. A reconnection resumes after the last packet."""

    can_wait = False

    def __init__(self, device: str, options: SourceOptions) -> None:
        self._device, self._client = device, _create_client(device)
        self._stream = PacketStream(device, options.channels)
        self._stream.stall_hint = "check that the stations that it names have ?DF channels"
        self._queue: Queue[bytes | str] = Queue(_MAX_PACKETS)  # payloads, and disconnect causes
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run_client, name="seedlink", daemon=True)
        self._thread.start()

    def read(self) -> list[Item]:
        if self._queue.qsize() < _MAX_PACKETS // 2:
            self._stop.wait(_READ_INTERVAL_S)
        return self._drain_queue() + self._stream.drain_items()

    def close(self) -> list[Item]:
        self._stop.set()
        with suppress(AttributeError):  # the client's thread closed it concurrently
            self._client.close()
        return self._drain_queue() + self._stream.close()

    def get_health(self) -> SourceHealth:
        return self._stream.get_health("seedlink")

    def _drain_queue(self) -> list[Item]:
        items: list[Item] = []
        with suppress(Empty):
            for _ in range(_MAX_PACKETS):
                if isinstance(message := self._queue.get_nowait(), str):
                    reason = f"{self._device} is out of reach ({message}): it will be tried again."
                    items += self._stream.report_disconnect(reason)
                else:
                    self._decode_packet(message)
        return items

    def _decode_packet(self, payload: bytes) -> None:
        try:
            record = MS3Record.parse(payload, unpack_data=True)
            name = to_seed_code(record.sourceid)
        except PymseedError, ValueError:
            self._stream.rejects += 1
            return
        is_signal = (
            record.samprate >= MIN_WAVEFORM_RATE_HZ
            and record.numsamples
            and record.sampletype != "t"
        )
        if is_signal and not is_non_pressure_channel(name):
            rate_hz = round_rate(record.samprate, 2**-24)
            values = to_finite_floats(record.np_datasamples)
            self._stream.add(name, record.starttime / 1e9, rate_hz, values)

    def _run_client(self) -> None:
        backoff = Backoff(RETRY_S, _MAX_RETRY_S)
        while not self._stop.is_set():
            cause = "the server ended the stream"
            try:
                self._client.connect()
                for packet in () if self._stop.is_set() else self._client.collect(reconnect=False):
                    backoff.reset()
                    self._enqueue_message(bytes(packet.payload))
            except Exception as error:  # every failure is handled by reconnecting
                cause = str(error) or type(error).__name__
            with suppress(AttributeError):
                self._client.close()
            self._enqueue_message(cause)
            delay_s = backoff.get_next_delay_s()
            log.debug("SeedLink disconnected (%s); reconnecting in %g s.", cause, delay_s)
            self._stop.wait(delay_s)

    def _enqueue_message(self, message: bytes | str) -> None:
        while not self._stop.is_set():
            with suppress(Full):
                self._queue.put(message, timeout=_READ_INTERVAL_S)
                return


def _create_client(device: str) -> SeedLink:
    server, _, streams = device.removeprefix("seedlink://").partition("/")
    address_error = InputError(
        f"{device} is not a SeedLink address: write seedlink://host:18000/NET_STA,NET_STA:BDF."
    )
    if not re.fullmatch(r"([\w.-]+|\[[\w:]+\])(:\d+)?", server):
        raise address_error
    try:
        client: SeedLink = SeedLink.from_server_string(
            server, _TIMEOUT_S, idle_timeout=_IDLE_TIMEOUT_S
        )
    except ValueError as error:
        raise address_error from error
    selectors: dict[str, list[str]] = {}
    for stream in filter(None, unquote(streams).upper().split(",")):
        if not (match := _STREAM.fullmatch(stream.strip())):
            raise address_error
        selector = "".join(filter(None, match.groups()[2:])) or "?DF"
        selectors.setdefault(f"{match[1]}_{match[2]}", []).append(selector)
    for station, station_selectors in selectors.items():
        client.add_stream(station, station_selectors)
    if not selectors:
        client.set_all_stations("?DF")
    return client


DRIVER = SourceDriver(SeedLinkSource, has_timestamps=True)
