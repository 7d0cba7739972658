"""A made-up accelerometer: its frames on the wire, and a motor for it to feel."""

import struct
from binascii import crc_hqx
from collections.abc import Iterator
from itertools import count, cycle

import numpy as np

from vedette_hw.protocols.frames import FrameDecoder
from vedette_hw.protocols.wire import WireProtocol
from vedette_hw.signal import Chunk, SignalSpec, counted_chunk
from vedette_hw.source import Simulator

SPEC = SignalSpec(("acceleration",), 400.0, "g")
START = b"\xa5V"  # then thousandths of a g, and a CRC, each in two bytes
# How strongly each condition shakes, in g, at multiples of the shaft's rate.
CONDITIONS = {"healthy": {1: 0.1}, "unbalanced": {1: 0.8}, "misaligned": {1: 0.2, 2: 0.5, 3: 0.2}}


def _frame(milli_g: int) -> bytes:
    body = START + struct.pack(">h", milli_g)
    return body + struct.pack(">H", crc_hqx(body, 0))


def _parse(frame: bytes) -> list[float] | None:
    (milli_g,) = struct.unpack_from(">h", frame, len(START))
    return [milli_g / 1000] if frame == _frame(milli_g) else None


def _encode(chunk: Chunk) -> bytes:
    milli_g = np.rint(1000 * chunk.samples[:, 0]).clip(-32768, 32767)
    return b"".join(_frame(int(value)) for value in milli_g if not np.isnan(value))


def motor(shakes: dict[int, float], seed: int, start_s: float = 0.0) -> Chunk:
    """Give ten seconds of a motor that turns about 25 times a second."""
    random, rows = np.random.default_rng(seed), round(10 * SPEC.rate_hz)
    angles = 2 * np.pi * np.cumsum(np.full(rows, random.uniform(24, 26))) / SPEC.rate_hz
    waves = [g * random.uniform(0.8, 1.2) * np.sin(order * angles) for order, g in shakes.items()]
    return counted_chunk(SPEC, sum(waves, random.normal(0, 0.03, rows))[:, np.newaxis], start_s)


def _chunks(seed: int) -> Iterator[Chunk]:
    for number, shakes in zip(count(), cycle(CONDITIONS.values())):
        yield motor(shakes, seed + number, start_s=10.0 * number)


PROTOCOL = WireProtocol(
    name="accel",
    bauds=(115_200,),
    decoder=lambda: FrameDecoder(START[0], len(_frame(0)), SPEC.channels, _parse),
    encode=_encode,
    identifies=lambda values: len(values) > 3,  # noise does not pass so many CRCs
    nominal_rate_hz=SPEC.rate_hz,
    unit=SPEC.unit,
    application="vibration",
)
SIMULATOR = Simulator("accel", _chunks, backlog_s=1.0)
