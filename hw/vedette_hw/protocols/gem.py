"""The Gem logger's serial output: one count per line, after a sample counter in mode 3."""

import re
from typing import override

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.protocols.framing import SampleLineDecoder
from vedette_hw.protocols.wire import Block, WireProtocol, get_first_channel_pa
from vedette_hw.signal import Chunk

PA_PER_COUNT = 0.0035012  # from serial number 47 on, at adc_range 0
RATE_HZ = 100.0
_WRAP = 1 << 16
_MAX_FILLED_ROWS = 2  # up to this many lost rows become NaN instead of a gap
_MAX_LOST_ROWS = _WRAP // 2  # a larger step means that the counter went back
_MAX_COUNT = 9_999_999
_SAMPLE = re.compile(rb"^(?:(\d{1,5}), ?)?(-?\d{1,7})$", re.MULTILINE)
_NAMES = ("pressure",)


class GemDecoder(SampleLineDecoder):
    """A jump of the counter is accepted only if the next line continues from it."""

    def __init__(self) -> None:
        super().__init__()
        self._counter: int | None = None
        self._unconfirmed: tuple[int, float] | None = None

    @override
    def _decode(self, text: bytes) -> list[Block]:
        samples = _SAMPLE.findall(text)
        self._reject_all_but(len(samples), text)
        runs: list[tuple[int, list[float]]] = [(0, [])]
        for digits, count in samples:
            if digits:
                self._add_counted_sample(int(digits), float(count), runs)
            elif self._counter is None:
                runs[-1][1].append(float(count))
            else:
                self.rejects += 1
        return [
            Block(np.array(run)[:, None], _NAMES, lost_rows=lost_rows)
            for lost_rows, run in runs
            if run
        ]

    def _add_counted_sample(
        self, counter: int, count: float, runs: list[tuple[int, list[float]]]
    ) -> None:
        unconfirmed, self._unconfirmed = self._unconfirmed, None
        if unconfirmed and (counter - unconfirmed[0]) % _WRAP == 1:
            lost_rows = 0 if self._counter is None else (unconfirmed[0] - self._counter - 1) % _WRAP
            if lost_rows > _MAX_FILLED_ROWS:
                runs.append((lost_rows if lost_rows < _MAX_LOST_ROWS else 1, []))
            else:
                runs[-1][1].extend([np.nan] * lost_rows)
            runs[-1][1].append(unconfirmed[1])
        else:
            self.rejects += bool(unconfirmed)
            if self._counter is None or (counter - self._counter) % _WRAP != 1:
                self._unconfirmed = (counter, count)
                return
        runs[-1][1].append(count)
        self._counter = counter

    @override
    def resync(self, reopened: bool) -> None:
        super().resync(reopened)
        self._counter = self._unconfirmed = None


def _encode_chunk(chunk: Chunk) -> bytes:
    pascals = get_first_channel_pa(chunk)
    counts = np.rint(chunk.samples[:, 0] if pascals is None else pascals / PA_PER_COUNT)
    if len(excessive := counts[np.abs(counts) > _MAX_COUNT]):
        raise InputError(
            f"A sample of {excessive[0]:.0f} counts does not fit gem's seven digits: "
            "use --protocol lines."
        )
    rows = np.column_stack([np.rint(chunk.times_s * chunk.spec.rate_hz) % _WRAP, counts])
    rows = rows[~np.isnan(counts)]
    return b"%d,%d\r\n" * len(rows) % tuple(rows.ravel().tolist())


PROTOCOL = WireProtocol(
    name="gem",
    bauds=(57_600,),
    decoder=GemDecoder,
    greeting=lambda _spec: b"\r\n",
    encode=_encode_chunk,
    must_be_named=True,
    nominal_rate_hz=RATE_HZ,
    unit="counts",
    application="infrasound",
)
