"""The UDP datacast of a Raspberry Shake or Boom: {'HDF', time of the first sample, counts...}."""

import re
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from vedette_hw.signal import Floats
from vedette_hw.timing.rate_rounding import round_rate

_DATAGRAM = re.compile(rb"\s*\{'(\w{3})', ?(\d{1,10}(?:\.\d+)?),(.*)\}\s*", re.DOTALL)
type _Count = Annotated[int, msgspec.Meta(gt=-(10**10), lt=10**10)]
_COUNTS = msgspec.json.Decoder(Annotated[list[_Count], msgspec.Meta(min_length=1)])
_MIN_DATAGRAMS_FOR_RATE = 4
_REORDER_DEPTH = 3  # a datagram is considered lost once more than this many have overtaken it
_RATE_RANGE_HZ = (1, 10_000)


class Datagram(NamedTuple):
    channel: str
    start_s: float
    counts: Floats


def parse_datagram(data: bytes) -> Datagram | None:
    if not (match := _DATAGRAM.fullmatch(data)):
        return None
    try:
        counts = _COUNTS.decode(b"[%b]" % match[3])
    except msgspec.DecodeError:
        return None
    return Datagram(match[1].decode(), float(match[2]), np.fromiter(counts, float, len(counts)))


class Sequencer:
    """A reorder buffer for one channel. With `rate_hz` None, it estimates the sample rate."""

    def __init__(self, rate_hz: float | None) -> None:
        self.rate_hz = rate_hz or 0.0
        self._buffered: dict[float, Datagram] = {}
        self._next_s = 0.0

    def add(self, datagram: Datagram) -> list[Datagram]:
        self._buffered[datagram.start_s] = datagram
        if not self.rate_hz and len(self._buffered) >= _MIN_DATAGRAMS_FOR_RATE:
            self._estimate_rate()
        return self.release_datagrams(_REORDER_DEPTH)

    def release_datagrams(self, max_buffered: int = 0) -> list[Datagram]:
        """Return datagrams in order. Up to `max_buffered` stay buffered behind a missing one."""
        released = []
        for start_s in sorted(self._buffered) if self.rate_hz else ():
            if start_s > self._next_s + 1 / self.rate_hz and len(self._buffered) <= max_buffered:
                break
            released.append(self._buffered.pop(start_s))
            self._next_s = start_s + len(released[-1].counts) / self.rate_hz
        return released

    def _estimate_rate(self) -> None:
        """Use the maximum, since a lost datagram can only lower the apparent rate."""
        starts_s = sorted(self._buffered)
        sizes = [len(self._buffered[start_s].counts) for start_s in starts_s[:-1]]
        rate_hz = float(np.max(sizes / np.diff(starts_s)))
        if _RATE_RANGE_HZ[0] <= rate_hz <= _RATE_RANGE_HZ[1]:
            self.rate_hz = round_rate(rate_hz, 0.02)
        else:
            self._buffered.clear()
