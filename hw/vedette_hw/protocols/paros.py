"""A Paroscientific Digiquartz barometer in continuous pressure mode."""

import math
import re
from datetime import datetime, timedelta
from itertools import groupby
from typing import override

import numpy as np

from vedette_hw.protocols.framing import SampleLineDecoder
from vedette_hw.protocols.wire import Block, WireProtocol, get_first_channel_pa
from vedette_hw.signal import Chunk

_SAMPLE = re.compile(
    rb"^\*00\d\d(?:[A-Z],(\d\d/\d\d/\d\d) (\d\d):(\d\d):(\d\d(?:\.\d{1,9})?), *)?(\d{1,6}\.\d+)$",
    re.MULTILINE,
)
# Lines have no unit. The range of air pressure distinguishes hPa, Pa, kPa, bar and psi.
_PASCALS_PER_UNIT = (100.0, 1.0, 1e3, 1e5, 6894.757_293_168)
_AIR_RANGE_PA = (45_000, 115_000)
_SEA_LEVEL_PA = 101_325.0
_EPOCH = datetime(2000, 1, 1)


class ParosDecoder(SampleLineDecoder):
    def __init__(self) -> None:
        super().__init__()
        self._units: tuple[float, ...] = _PASCALS_PER_UNIT
        self._day = (b"", math.nan)

    @override
    def _decode(self, text: bytes) -> list[Block]:
        rows = [row for fields in _SAMPLE.findall(text) if (row := self._parse_row(*fields))]
        self._reject_all_but(len(rows), text)
        return [
            Block(np.array(list(group)), ("time_s", "pressure")[-width:])
            for width, group in groupby(rows, len)
        ]

    def _parse_row(
        self, date: bytes, hour: bytes, minute: bytes, second: bytes, pressure: bytes
    ) -> tuple[float, ...] | None:
        for unit in self._units:
            if _AIR_RANGE_PA[0] < (pascals := float(pressure) * unit) < _AIR_RANGE_PA[1]:
                self._units = (unit,)  # a line that lost a digit must not pass as another unit
                if not date:
                    return (pascals,)
                time_s = 3600 * int(hour) + 60 * int(minute) + float(second)
                return self._parse_date_s(date) + time_s, pascals
        return None

    def _parse_date_s(self, date: bytes) -> float:
        if date != self._day[0]:
            month, day, year = map(int, date.split(b"/"))
            try:
                offset = _EPOCH.replace(2000 + year, month, day) - _EPOCH
            except ValueError:
                return math.nan
            self._day = (date, offset.total_seconds())
        return self._day[1]

    @override
    def resync(self, reopened: bool) -> None:
        super().resync(reopened)
        self._units = _PASCALS_PER_UNIT


def _encode_chunk(chunk: Chunk) -> bytes:
    pascals = get_first_channel_pa(chunk)
    pascals = chunk.samples[:, 0] / 1000 if pascals is None else pascals
    hectopascals = np.where(pascals > _AIR_RANGE_PA[0], pascals, pascals + _SEA_LEVEL_PA) / 100
    lines = []
    for time_s, pressure in zip(chunk.times_s.tolist(), hectopascals.tolist(), strict=True):
        if not math.isnan(pressure):
            timestamp = f"{_EPOCH + timedelta(seconds=round(time_s, 3)):%m/%d/%y %H:%M:%S.%f}"
            lines.append(f"*0001V,{timestamp[:-3]},{pressure:.8f}\r\n")
    return "".join(lines).encode()


PROTOCOL = WireProtocol(
    name="paros",
    bauds=(115_200, 9600),
    decoder=ParosDecoder,
    greeting=lambda _spec: b"\r\n",
    encode=_encode_chunk,
    identifies=lambda _values: True,  # the prefix *00nn is specific to this sensor
    prompt=2 * b"*0100P4\r\n",  # the first command may be missed
    unit="Pa",
    application="infrasound",
)
