"""Detect a stream's protocol and baud rate without writing to the port."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from vedette_hw.protocols.wire import Block, Decoder, WireProtocol, load_wire_protocol
from vedette_hw.source import SourceOptions
from vedette_hw.timing.clock import ClockReading
from vedette_hw.util.plugins import list_plugins

_NOISE_TIMEOUT_S = 1.5  # longer than the noise that a board emits while it boots
_SILENCE_TIMEOUT_S = 150.0
_RECENT_BYTES = 48
_MAX_LINE_BYTES = 2048
_TEXT_BYTES = bytes(range(32, 127)) + b"\t\r\n"
_MAX_BLOCKS = 1000
_MIN_ROW_FRACTION = 0.7  # of the best candidate's row count
_MAX_BINARY_FRACTION = 0.15  # of the bytes of a line that still counts as text


@dataclass
class Candidate:
    protocol: WireProtocol
    decoder: Decoder
    blocks: deque[tuple[Block, ClockReading]] = field(
        default_factory=lambda: deque(maxlen=_MAX_BLOCKS)
    )

    def count_rows(self) -> int:
        return sum(len(block.values) for block, _ in self.blocks)

    def is_identified(self) -> bool:
        if not self.protocol.identifies:
            return True
        return self.protocol.identifies(np.concatenate([block.values for block, _ in self.blocks]))


class ProtocolDetector:
    """Feeds every protocol's decoder in parallel, so that the selected one has missed no row."""

    def __init__(self, options: SourceOptions) -> None:
        names = [options.protocol] if options.protocol else list_plugins("protocol")
        protocols = [load_wire_protocol(name) for name in names]
        if not options.protocol:
            protocols = [protocol for protocol in protocols if not protocol.must_be_named]
        self.prompt = protocols[0].prompt if options.protocol else b""
        protocols.sort(key=lambda protocol: protocol.identifies is None)  # generic formats last
        self._candidates = [Candidate(protocol, protocol.decoder()) for protocol in protocols]
        default_bauds = dict.fromkeys(
            baud for protocol in protocols[::-1] for baud in protocol.bauds
        )
        self._bauds = deque([options.baud] if options.baud else default_bauds)
        self._first_baud = self.baud
        self._recent = b""
        self._noisy_since_s: float | None = None
        self._received_at_s = 0.0
        self.resync(reopened=True)

    @property
    def baud(self) -> int:
        """The baud rate to which the caller must set the port."""
        return self._bauds[0]

    @property
    def rejects(self) -> int:
        return self._candidates[-1].decoder.rejects

    def resync(self, reopened: bool) -> None:
        for candidate in self._candidates:
            candidate.decoder.resync(reopened)

    def feed_bytes(self, data: bytes, arrival: ClockReading) -> Candidate | None:
        """Return the detected protocol with all rows decoded so far, or None if undecided."""
        if data:
            for candidate in self._candidates:
                candidate.blocks.extend((block, arrival) for block in candidate.decoder.feed(data))
            if selected := self._select_candidate():
                return selected
        if len(self._bauds) > 1 and self._is_wrong_baud(data, arrival.monotonic_s):
            self.try_next_baud(arrival.monotonic_s)
        return None

    def try_next_baud(self, now_s: float) -> None:
        self._bauds.rotate(-1)
        self._recent, self._noisy_since_s, self._received_at_s = b"", None, now_s
        self.resync(reopened=True)

    def _select_candidate(self) -> Candidate | None:
        min_rows = _MIN_ROW_FRACTION * max(map(Candidate.count_rows, self._candidates))
        is_named = len(self._candidates) == 1
        for candidate in self._candidates:
            if candidate.count_rows() > min_rows and (is_named or candidate.is_identified()):
                return candidate
        return None

    def _is_wrong_baud(self, data: bytes, now_s: float) -> bool:
        """Only sustained noise rules out a baud rate: a silent board may be slow or booting."""
        if not data:
            is_silent = now_s - self._received_at_s > _SILENCE_TIMEOUT_S
            return is_silent and self.baud != self._first_baud
        self._received_at_s = now_s
        self._recent = (self._recent + data)[-_MAX_LINE_BYTES:]
        last_line = self._recent.rstrip(b"\r\n").rpartition(b"\n")[2][-_RECENT_BYTES:]
        is_overlong = len(self._recent) == _MAX_LINE_BYTES and b"\n" not in self._recent
        binary_count = len(last_line.translate(None, _TEXT_BYTES))
        if not is_overlong and binary_count <= _MAX_BINARY_FRACTION * len(last_line):
            if b"\n" in data and len(last_line) > 2:
                self._noisy_since_s = None
            return False
        if not data.translate(None, _TEXT_BYTES) and not is_overlong:
            return False  # text that follows noise
        if self._noisy_since_s is None:
            self._noisy_since_s = now_s
        return now_s - self._noisy_since_s > _NOISE_TIMEOUT_S
