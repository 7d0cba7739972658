"""The Infiltec INFRA20 microbarometer: one count per line, as a sign and five digits."""

import re
from typing import override

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.protocols.framing import SampleLineDecoder
from vedette_hw.protocols.wire import Block, WireProtocol, get_first_channel_pa
from vedette_hw.signal import Chunk, Floats

COUNTS_PER_PA = 1000
MAX_COUNT = 99_999
_SAMPLE = re.compile(rb"^[-+ 0]?\d{5}$", re.MULTILINE)
_SIGNED_LINE_BYTES = 7
_SHAPES = bytes.maketrans(b"0123456789-+ ", b"0000000000---")


class Infra20Decoder(SampleLineDecoder):
    @override
    def _decode(self, text: bytes) -> list[Block]:
        text = text.lstrip(b"\n")
        if text.translate(_SHAPES) != b"-00000\n" * (len(text) // _SIGNED_LINE_BYTES):
            valid_lines = _SAMPLE.findall(text)
            self._reject_all_but(len(valid_lines), text)
            text = b"\n".join(valid_lines)
        if not text:
            return []
        counts = np.fromstring(text, dtype=np.int64, sep="\n")
        return [Block(counts[:, None] / COUNTS_PER_PA, ("pressure",))]


def _encode_chunk(chunk: Chunk) -> bytes:
    pascals = get_first_channel_pa(chunk)
    counts = np.rint(chunk.samples[:, 0] if pascals is None else pascals * COUNTS_PER_PA)
    if len(excessive := counts[~(np.abs(counts) <= MAX_COUNT)]):
        raise InputError(
            f"A sample of {excessive[0]:.0f} counts does not fit infra20's five digits: "
            "scale the recording down, or use --protocol lines."
        )
    return b"%+06d\r\n" * len(counts) % tuple(counts.astype(int).tolist())


def _is_zero_padded(values: Floats) -> bool:
    """Other boards may print five-digit numbers, but do not zero-pad small ones."""
    return len(values) >= 4 and bool(np.abs(values).min() * COUNTS_PER_PA < 10_000)


PROTOCOL = WireProtocol(
    name="infra20",
    bauds=(9600,),
    decoder=Infra20Decoder,
    greeting=lambda _spec: b"\r\n",
    encode=_encode_chunk,
    identifies=_is_zero_padded,
    nominal_rate_hz=50.0,
    unit="Pa",
    application="infrasound",
    counts_per_pa=COUNTS_PER_PA,
)
