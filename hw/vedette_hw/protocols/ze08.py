"""Winsen ZE08-CH2O and Dart WZ-S formaldehyde modules: nine-byte frames with a checksum."""

import logging
import struct

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.protocols.frames import FrameDecoder
from vedette_hw.protocols.wire import WireProtocol
from vedette_hw.signal import Chunk

log = logging.getLogger(__name__)

CHANNEL = "formaldehyde_ppb"
_START = 0xFF
_FRAME_BYTES = 9
_FORMALDEHYDE, _REPLY, _PPB = 0x17, 0x86, 0x04
_FULL_SCALE_PPB = 5000
_BODY = struct.Struct(">BBBHH")  # gas, unit, decimals, value, full scale
_OTHER_GAS_WARNING_FRAMES = 3  # noise occasionally passes the checksum


class Ze08Decoder(FrameDecoder):
    def __init__(self) -> None:
        super().__init__(_START, _FRAME_BYTES, (CHANNEL,), self._parse_frame)
        self._other_gas, self._other_gas_frame_count = 0, 0

    def _parse_frame(self, frame: bytes) -> list[float] | None:
        ppb = None if sum(frame[1:]) % 256 else self._parse_ppb(frame)
        return None if ppb is None else [ppb]

    def _parse_ppb(self, frame: bytes) -> float | None:
        gas, unit, decimals, value, last_word = _BODY.unpack_from(frame, 1)
        # A frame that lost a byte can pass the 8-bit checksum, so the full scale is checked too.
        if (gas, unit) == (_FORMALDEHYDE, _PPB):
            return float(value / 10**decimals) if decimals < 4 and not last_word % 100 else None
        # A query reply has no gas code, so the ratio of ug/m3 to ppb identifies formaldehyde.
        ug_per_m3 = unit << 8 | decimals
        if gas == _REPLY and not value and abs(ug_per_m3 - 1.28 * last_word) <= 1 + last_word / 12:
            return float(last_word)
        self._record_other_gas(gas)
        return None

    def _record_other_gas(self, gas: int) -> None:
        self._other_gas_frame_count = 1 + self._other_gas_frame_count * (gas == self._other_gas)
        self._other_gas = gas
        if self._other_gas_frame_count == _OTHER_GAS_WARNING_FRAMES:
            log.warning(
                "Winsen frames of type 0x%02X are refused, as they are not formaldehyde in ppb "
                "and have another scale: connect a ZE08-CH2O or a WZ-S.",
                gas,
            )


def _encode_chunk(chunk: Chunk) -> bytes:
    names = chunk.spec.channels
    column = 0 if len(names) == 1 else chunk.spec.column(CHANNEL)
    if column is None:
        raise InputError(
            f"ze08 carries one channel, not {len(names)}: name one {CHANNEL}, "
            "or use --protocol lines."
        )
    values = chunk.samples[:, column]
    ppb = np.rint(values[~np.isnan(values)]).clip(0, _FULL_SCALE_PPB).astype(int).tolist()
    bodies = (_BODY.pack(_FORMALDEHYDE, _PPB, 0, value, _FULL_SCALE_PPB) for value in ppb)
    return b"".join(bytes([_START, *body, -sum(body) % 256]) for body in bodies)


PROTOCOL = WireProtocol(
    name="ze08",
    bauds=(9600,),
    decoder=Ze08Decoder,
    encode=_encode_chunk,
    identifies=lambda _values: True,  # a frame's fixed bytes and checksum are sufficient
    nominal_rate_hz=1.0,
    unit="ppb",
    application="gas",
)
