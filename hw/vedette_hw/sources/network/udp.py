"""Receive the UDP datacast of one or more Raspberry Booms."""

import socket
import time
from urllib.parse import urlsplit

from vedette_hw.errors import InputError
from vedette_hw.signal import Item
from vedette_hw.source import SourceDriver, SourceHealth, SourceOptions
from vedette_hw.sources.network.datacast import Datagram, Sequencer, parse_datagram
from vedette_hw.sources.network.packet_stream import MAX_CHANNELS, PacketStream

_DEFAULT_PORT = 8888
_COUNTS_PER_PA = 56_000.0
_NTP_ERROR_S = 0.02  # between two senders whose clocks are each within 10 ms
_READ_TIMEOUT_S = 0.2
_DATAGRAM_BYTES = 8192
_BUFFER_BYTES = 1 << 22


class UdpSource:
    can_wait = False

    def __init__(self, device: str, options: SourceOptions) -> None:
        try:
            url = urlsplit(device)
            host, port = url.hostname or "", url.port or _DEFAULT_PORT
        except ValueError as error:
            raise InputError(
                f"{device} is not a valid address ({error}): write udp://:8888."
            ) from error
        self._socket = socket.socket(
            socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM
        )
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            self._socket.bind((host, port))
        except OSError as error:
            self._socket.close()
            raise InputError(
                f"{device} cannot be listened on ({error.strerror}): give a free port of this box, "
                "as in udp://:8888, and point the Boom's datacast at it."
            ) from error
        self._rate_hz = options.rate_hz
        self._stream = PacketStream(device, options.channels, _NTP_ERROR_S, _COUNTS_PER_PA)
        self._sequencers: dict[str, Sequencer] = {}

    def read(self) -> list[Item]:
        deadline_s = time.monotonic() + _READ_TIMEOUT_S
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            self._socket.settimeout(remaining_s)
            try:
                data, address = self._socket.recvfrom(_DATAGRAM_BYTES)
            except TimeoutError:
                break
            self._handle_datagram(address[0], parse_datagram(data))
        return self._stream.drain_items()

    def close(self) -> list[Item]:
        self._socket.close()
        for name, sequencer in self._sequencers.items():
            self._forward_datagrams(name, sequencer.release_datagrams())
        return self._stream.close()

    def get_health(self) -> SourceHealth:
        return self._stream.get_health("datacast")

    def _handle_datagram(self, sender: str, datagram: Datagram | None) -> None:
        if datagram is None:
            self._stream.rejects += 1
        elif datagram.channel[1] == "D":  # the SEED instrument code of pressure
            name = f"{sender}.{datagram.channel}"
            if name in self._sequencers or len(self._sequencers) < MAX_CHANNELS:
                sequencer = self._sequencers.setdefault(name, Sequencer(self._rate_hz))
                self._forward_datagrams(name, sequencer.add(datagram))
        elif not self._sequencers:
            self._stream.stall_hint = f"{sender} sends {datagram.channel}, but HDF is needed"

    def _forward_datagrams(self, name: str, datagrams: list[Datagram]) -> None:
        self._stream.stall_hint = "check the Boom's power, network and datacast address"
        rate_hz = self._sequencers[name].rate_hz
        for datagram in datagrams:
            self._stream.add(name, datagram.start_s, rate_hz, datagram.counts)


DRIVER = SourceDriver(UdpSource, has_timestamps=True)
