"""A serial sensor as a live source: it recovers from stalls, noise and unplugging."""

import logging
import time
from pathlib import Path
from typing import NamedTuple

from vedette_hw.errors import InputError
from vedette_hw.protocols.timeline import Timeline
from vedette_hw.protocols.wire import Block, Decoder
from vedette_hw.signal import Fault, Item
from vedette_hw.source import SourceHealth, SourceOptions
from vedette_hw.sources.serial.identity import create_device_finder
from vedette_hw.sources.serial.port import PORT_ERRORS, SerialPort
from vedette_hw.sources.serial.protocol_detector import ProtocolDetector
from vedette_hw.sources.throughput import ThroughputMonitor
from vedette_hw.timing.clock import ClockReading
from vedette_hw.timing.resample import MIN_WAVEFORM_RATE_HZ
from vedette_hw.util.latch import Latch

log = logging.getLogger(__name__)

READ_INTERVAL_S = 0.2
TIMING_INTERVAL_S = 0.01  # while arrival times are used to measure the rate
# A wake-up costs more CPU than its samples do, so waveforms are returned in batches.
BATCH_S = 0.85  # about a second, with the wait for the next read
BATCH_INTERVAL_S = 0.45
BATCH_BYTES = 1 << 15
STALL_S = 5.0
STALL_PERIODS = 5
UNKNOWN_RATE_STALL_S = 150.0
FIRST_SAMPLE_TIMEOUT_S = 10.0
SLOW_BOARD_TIMEOUT_S = 60.0
BOOT_S = 2.0  # opening a port resets many boards
REOPEN_STALLED_S = 60.0
PROMPT_S = 1.0
_MAX_STRAY_BYTES = 32  # more bytes than this without a sample are "undecodable", not "stalled"


class _Stream(NamedTuple):
    decoder: Decoder
    timeline: Timeline


class SerialSource:
    can_wait = False

    def __init__(self, device: str, options: SourceOptions, interval_s: float) -> None:
        self._device, self._options, self._default_interval_s = device, options, interval_s
        self._detector = ProtocolDetector(options)
        self._baud = self._detector.baud
        self._port: SerialPort | None = SerialPort(device, self._baud, options.dtr, options.rts)
        self._find_device = create_device_finder(device)
        self._stream: _Stream | None = None  # set once the protocol is detected
        self._protocol = options.protocol
        self._state = "listening"
        self._reported_outage: str | None = None  # `what` of the last fault of this outage
        self._opened_at_s = self._sample_at_s = time.monotonic()
        self._undecoded_bytes = 0
        self._throughput = ThroughputMonitor(device, options)
        self._open_errors = Latch()
        self._next_prompt_s = 0.0
        self._batch, self._batch_arrival = b"", ClockReading.now()

    def read(self) -> list[Item]:
        if self._port is None:
            self._reopen_port()
            return []
        try:
            data = self._port.read(self._select_interval_s(), self._is_batched())
            now = ClockReading.now()
            if data or not self._batch:
                self._batch, self._batch_arrival = self._batch + data, now
            if self._should_extend_batch(now):
                return []
            items = self._decode_batch(self._port)
            self._send_prompt(self._port, now.monotonic_s)
        except PORT_ERRORS:
            return self._flush_batch() + self._handle_disconnect()
        return items + self._check_stall(now)

    def close(self) -> list[Item]:
        items = self._flush_batch()
        self._close_port()
        return items + (self._stream.timeline.close(ClockReading.now()) if self._stream else [])

    def get_health(self) -> SourceHealth:
        stream = self._stream
        return SourceHealth(
            self._device,
            self._state,
            self._protocol,
            self._baud,
            self._throughput.measured_hz,
            self._throughput.sample_count,
            stream.decoder.rejects if stream else self._detector.rejects,
        )

    def _select_interval_s(self) -> float:
        if self._stream and not self._stream.timeline.rate_hz:
            return TIMING_INTERVAL_S
        if self._is_batched():
            return BATCH_INTERVAL_S
        is_starting = (
            self._state != "running"
            and time.monotonic() - self._opened_at_s < FIRST_SAMPLE_TIMEOUT_S
        )
        return TIMING_INTERVAL_S if is_starting else self._default_interval_s

    def _is_batched(self) -> bool:
        """The ports of a multiport source are never batched: their arrivals measure the skew."""
        return (
            self._default_interval_s >= READ_INTERVAL_S
            and self._state == "running"
            and (self._throughput.measured_hz or 0) >= MIN_WAVEFORM_RATE_HZ
        )

    def _should_extend_batch(self, now: ClockReading) -> bool:
        is_recent = now.monotonic_s - self._sample_at_s < BATCH_S
        return is_recent and len(self._batch) < BATCH_BYTES and self._is_batched()

    def _flush_batch(self) -> list[Item]:
        return self._decode_batch(self._port) if self._port and self._batch else []

    def _decode_batch(self, port: SerialPort) -> list[Item]:
        data, arrival, self._batch = self._batch, self._batch_arrival, b""
        self._undecoded_bytes += len(data)
        blocks: list[tuple[Block, ClockReading]] = []
        if self._stream:
            blocks = [(block, arrival) for block in self._stream.decoder.feed(data)] if data else []
        elif detected := self._detector.feed_bytes(data, arrival):
            self._protocol, blocks = detected.protocol.name, list(detected.blocks)
            self._stream = _Stream(detected.decoder, Timeline(detected.protocol, self._options))
            log.debug("Detected the protocol %s at %d baud.", self._protocol, self._baud)
        elif self._detector.baud != self._baud:
            self._apply_detector_baud(port)
        if not (blocks and self._stream):
            return []
        self._state, self._reported_outage = "running", None
        self._sample_at_s, self._undecoded_bytes = arrival.monotonic_s, 0
        decoder, timeline = self._stream
        row_count = sum(len(block.values) for block, _ in blocks)
        self._throughput.add(row_count, decoder.rejects, timeline.rate_hz, arrival.monotonic_s)
        return [item for block, arrival in blocks for item in timeline.add(block, arrival)]

    def _apply_detector_baud(self, port: SerialPort) -> None:
        self._baud = self._detector.baud
        log.debug("No sample decoded yet; trying %d baud.", self._baud)
        port.set_baud(self._baud)

    def _send_prompt(self, port: SerialPort, now_s: float) -> None:
        """Send the start command only to a silent sensor, since it would stop a running one."""
        if not self._detector.prompt or self._state == "running":
            return
        if now_s < max(self._next_prompt_s, self._opened_at_s + PROMPT_S):
            return
        if self._next_prompt_s and not self._stream:
            self._detector.try_next_baud(now_s)
            self._apply_detector_baud(port)
        port.write(self._detector.prompt)
        idle_s = now_s - self._sample_at_s  # a slow sensor needs time to answer
        self._next_prompt_s = now_s + min(max(PROMPT_S, idle_s / 2), REOPEN_STALLED_S)

    def _check_stall(self, now: ClockReading) -> list[Item]:
        timeout_s = FIRST_SAMPLE_TIMEOUT_S
        if self._stream:
            interval_s = self._stream.timeline.get_expected_interval_s()
            timeout_s = (
                max(STALL_S, STALL_PERIODS * interval_s) if interval_s else UNKNOWN_RATE_STALL_S
            )
        elif 0 < self._undecoded_bytes < 1024 and self._detector.rejects <= 2:
            timeout_s = SLOW_BOARD_TIMEOUT_S  # the decoder needs more rows to confirm their layout
        idle_s = now.monotonic_s - max(self._sample_at_s, self._opened_at_s)
        if idle_s < timeout_s:
            return []
        what = "undecodable" if self._undecoded_bytes > _MAX_STRAY_BYTES else "stalled"
        items: list[Item] = []
        if self._reported_outage not in (what, "undecodable"):
            items = self._report_outage(what, self._describe_stall(what, idle_s), now)
        if self._stream:
            self._state = "stalled"
            if self._find_device and idle_s > max(REOPEN_STALLED_S, 2 * timeout_s):
                self._close_port()  # reopening often recovers a hung board or adapter
        return items

    def _describe_stall(self, what: str, idle_s: float) -> str:
        if what == "stalled":
            return (
                f"{self._device} has sent no sample for {idle_s:.0f} s: "
                "check the sensor's power and wiring."
            )
        return (
            f"{self._device} sends bytes, but no {self._protocol or 'known'} sample for "
            f"{idle_s:.0f} s: check what the board prints, and --baud and --protocol."
        )

    def _handle_disconnect(self) -> list[Item]:
        self._close_port()  # an open descriptor would give the replugged device another path
        self._state = "unplugged"
        if self._reported_outage == "unplugged":
            return []
        remedy = (
            "it will be reopened when it is back"
            if self._find_device
            else "a pseudo-terminal can be found again only through a link, so start again with one"
        )
        reason = f"{self._device} was unplugged: {remedy}."
        return self._report_outage("unplugged", reason, ClockReading.now())

    def _report_outage(self, what: str, reason: str, now: ClockReading) -> list[Item]:
        self._reported_outage = what
        self._throughput.reset_window()
        items: list[Item] = []
        if self._stream:
            self._stream.decoder.resync(reopened=False)
            items = self._stream.timeline.begin_outage(what)
        return [*items, Fault(now.wall_s, what, reason)]

    def _close_port(self) -> None:
        if self._port:
            self._port.close()
        self._port = None

    def _reopen_port(self) -> None:
        time.sleep(READ_INTERVAL_S)
        if time.monotonic() - self._opened_at_s < BOOT_S or not self._find_device:
            return
        path = self._find_device()
        if not path or not ("://" in path or Path(path).exists()):
            return
        self._opened_at_s = time.monotonic()
        try:
            self._port = SerialPort(path, self._baud, self._options.dtr, self._options.rts)
        except InputError as error:
            if self._open_errors.activate(str(error)):
                log.warning("%s", error)
            return
        log.debug("Reopened the port at %d baud.", self._baud)
        self._open_errors.reset()
        self._undecoded_bytes = 0
        if self._state == "unplugged":
            self._state = "listening"
        (self._stream.decoder if self._stream else self._detector).resync(reopened=True)
