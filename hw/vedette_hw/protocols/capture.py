"""Decode a file of raw bytes that were captured from a serial port."""

import logging
from collections.abc import Iterator
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.protocols.timeline import Timeline
from vedette_hw.protocols.wire import Block, Decoder, load_wire_protocol
from vedette_hw.signal import Item
from vedette_hw.source import SourceOptions
from vedette_hw.timing.clock import ClockReading

log = logging.getLogger(__name__)

_READ_BYTES = 1 << 18
_UNDATED = ClockReading(0.0, 0.0)


def decode_capture(path: Path | str, options: SourceOptions) -> Iterator[Item]:
    protocol = load_wire_protocol(options.protocol or "lines")
    decoder, timeline = protocol.decoder(), Timeline(protocol, options, live=False)
    row_count = 0
    for block in _read_blocks(Path(path), decoder):
        row_count += len(block.values)
        yield from timeline.add(block, _UNDATED)
    if not row_count:
        raise InputError(f"{path} holds no {protocol.name} samples: check --protocol.")
    yield from timeline.close(_UNDATED)
    if decoder.rejects:
        log.warning("%s: unreadable lines or values: %d.", path, decoder.rejects)


def _read_blocks(path: Path, decoder: Decoder) -> Iterator[Block]:
    try:
        with path.open("rb") as file:
            while data := file.read(_READ_BYTES):
                yield from decoder.feed(data)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): check the path.") from error
    yield from decoder.finish()
