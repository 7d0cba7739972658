"""The `teraflash://` source: the TCP stream of Toptica's TeraFlash host software."""

import logging
import socket
import time
from urllib.parse import urlsplit

from vedette_hw.errors import InputError
from vedette_hw.signal import Fault, Gap, Item
from vedette_hw.source import SourceDriver, SourceHealth, SourceOptions
from vedette_hw.thz.reference import attach_reference, get_reference_path, load_reference
from vedette_hw.thz.text.parser import parse_text_shots
from vedette_hw.util.latch import Latch

SAMPLE_ONLY_PORT, WITH_REFERENCE_PORT = 6007, 6006
COUNT_DIGITS = 6
RETRY_INTERVAL_S = 1.0
STALL_TIMEOUT_S = 120.0  # a long average takes a minute
_READ_TIMEOUT_S = 0.4
_HEADER_START = b"Time"

log = logging.getLogger(__name__)


class FrameDecoder:
    """Splits the stream into frames: a six-digit byte count, then that many bytes of CSV."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self.rejects = 0

    def feed(self, data: bytes) -> list[bytes]:
        buffer, frames = self._buffer, []
        buffer += data
        while (start := buffer.find(_HEADER_START, COUNT_DIGITS)) >= 0:
            self.rejects += start > COUNT_DIGITS
            del buffer[: start - COUNT_DIGITS]
            count = bytes(buffer[:COUNT_DIGITS])
            end = COUNT_DIGITS + int(count) if count.isdigit() else 0
            # A second header inside the frame means that the frame is truncated.
            if end <= COUNT_DIGITS or buffer.find(_HEADER_START, COUNT_DIGITS + 1, end) >= 0:
                del buffer[:1]
            elif len(buffer) >= end:
                frames.append(bytes(buffer[COUNT_DIGITS:end]))
                del buffer[:end]
            else:
                return frames
        del buffer[: -(COUNT_DIGITS + len(_HEADER_START))]
        return frames


class TeraFlashSource:
    """A receive-only client that reconnects after every outage."""

    can_wait = False

    def __init__(self, device: str, options: SourceOptions) -> None:
        self._device, self._reference = device, get_reference_path(options)
        default_port = SAMPLE_ONLY_PORT if self._reference else WITH_REFERENCE_PORT
        try:
            url = urlsplit(device)
            self._address = (url.hostname or "", url.port or default_port)
            if not self._address[0].encode("idna"):
                raise ValueError("it names no host")
        except ValueError as error:
            raise InputError(
                f"{device} is no address ({error}): write teraflash://HOST, or with :PORT."
            ) from error
        if self._reference:
            load_reference(self._reference)
        self._socket: socket.socket | None = None
        self._decoder, self._last_frame = FrameDecoder(), b""
        self._outage: Fault | None = None
        self._frame_fault_latch = Latch()
        self._received_at_s = self._retry_at_s = time.monotonic()
        self._shot_count = self._reject_count = 0

    def read(self) -> list[Item]:
        try:
            data = self._receive_bytes()
        except OSError as error:
            cause = error.strerror or error
            return self._drop_connection("unplugged", f"{self._device} cannot be reached ({cause})")
        if frames := self._decoder.feed(data):
            self._received_at_s = time.monotonic()
            return self._end_outage() + [
                item for frame in frames for item in self._parse_frame(frame)
            ]
        if self._socket and time.monotonic() - self._received_at_s > STALL_TIMEOUT_S:
            return self._drop_connection(
                "stalled", f"{self._device} has sent no trace for {STALL_TIMEOUT_S:g} s"
            )
        return []

    def close(self) -> list[Item]:
        if self._socket:
            self._socket.close()
        return self._end_outage()

    def get_health(self) -> SourceHealth:
        state = "running" if self._shot_count else "listening"
        if outage := self._outage:
            state = outage.what
        rejects = self._reject_count + self._decoder.rejects
        return SourceHealth(self._device, state, "teraflash", None, None, self._shot_count, rejects)

    def _receive_bytes(self) -> bytes:
        if self._socket is None:
            if time.monotonic() < self._retry_at_s:
                time.sleep(_READ_TIMEOUT_S / 2)
            else:
                self._socket = socket.create_connection(self._address, _READ_TIMEOUT_S)
                self._received_at_s = time.monotonic()
                log.debug("Connected to %s on port %d.", *self._address)
            return b""
        try:
            data = self._socket.recv(1 << 18)
        except TimeoutError:
            return b""
        if not data:
            raise ConnectionError("it closed the connection")
        return data

    def _parse_frame(self, frame: bytes) -> list[Item]:
        if frame == self._last_frame:  # port 6006 repeats a trace until there is a new one
            return []
        self._last_frame = frame
        try:
            shot = parse_text_shots(frame.decode("latin-1"), self._device)[0]
            chunk = attach_reference(shot, self._reference, self._device).to_chunk(time.time())
        except InputError as error:
            self._reject_count += 1
            log.debug("Rejected a frame of %d bytes: %s", len(frame), error)
            is_new = self._frame_fault_latch.activate()
            return [Fault(time.time(), "frame", str(error))] if is_new else []
        self._shot_count += 1
        self._frame_fault_latch.clear()
        return [chunk]

    def _drop_connection(self, what: str, cause: str) -> list[Item]:
        if self._socket:
            self._socket.close()
        self._reject_count += self._decoder.rejects
        self._socket, self._decoder = None, FrameDecoder()
        self._retry_at_s = time.monotonic() + RETRY_INTERVAL_S
        if self._outage:
            return []
        self._outage = Fault(
            time.time(), what, f"{cause}: check the host software and the network."
        )
        return [self._outage]

    def _end_outage(self) -> list[Item]:
        outage, self._outage = self._outage, None
        return [Gap(outage.time_s, time.time(), outage.what)] if outage else []


DRIVER = SourceDriver(TeraFlashSource)
