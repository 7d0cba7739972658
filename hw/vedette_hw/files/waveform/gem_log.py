"""Gem logger files: delta-encoded counts timed by a tick counter, and GPS fixes."""

import calendar
import logging
import re
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.streams import READ_ERRORS, open_bytes
from vedette_hw.files.waveform.assembly import WaveformFormat
from vedette_hw.files.waveform.segments import Channel, Segment
from vedette_hw.inventory.elements import Element
from vedette_hw.protocols.gem import PA_PER_COUNT, RATE_HZ
from vedette_hw.signal import Floats
from vedette_hw.source import SourceOptions

log = logging.getLogger(__name__)

_MAX_BYTES = 64 << 20  # a logger starts a new file every two hours, at about 8 MB
_TICK_MODULUS = 8192
_TICKS_PER_SAMPLE = 10
_MAX_STEP_TICKS = 17  # allows for a few ticks of jitter
_ZERO_LETTER = ord("m")
_ADC_DELAY_S = 0.00893
_MIN_SERIAL_WITH_CURRENT_GAIN = 47
_UNDATED_ERROR_S = 3600.0
_FIX_TOLERANCE_S = 0.01
_SERIAL = re.compile(rb"\nS, ?(\d{1,5})\n")
_ADC_RANGE = re.compile(rb"\nC,\d+,\d+,\d+,([01]),")
_FIX = re.compile(
    rb"\nG,(\d+\.?\d*),[^,\n]*" + 5 * rb",(\d{1,4})" + 3 * rb",(-?\d+\.?\d*)" + rb"(?=\n)"
)
_BAD_SAMPLE = re.compile(rb"\nD(?!(?:\d{1,5},)?-?\d{1,7}\n)")

type Integers = NDArray[np.int64]


@dataclass(frozen=True)
class _Samples:
    offsets: Integers  # of their lines in the text
    ticks: Integers  # unwrapped
    counts: Integers


def _is_gem_log(head: bytes) -> bool:
    return head.startswith(b"#GemCSV")


def _read_log(path: Path) -> bytes:
    try:
        with open_bytes(path) as stream:
            data = stream.read(_MAX_BYTES + 1)
    except READ_ERRORS as error:
        raise InputError(f"{path} cannot be read to its end ({error}): copy it again.") from error
    if len(data) > _MAX_BYTES:
        raise InputError(
            f"{path} is too large for a Gem log (over {_MAX_BYTES >> 20} MB): "
            "give the logger's files unjoined."
        )
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data[: data.rfind(b"\n") + 1]  # a power failure may have truncated the last line


def _parse_samples(path: Path, text: bytes) -> _Samples:
    if bad := _BAD_SAMPLE.search(text):  # a lost delta would offset every later sample
        line = text.count(b"\n", 0, bad.end()) + 1
        raise InputError(f"{path} is damaged at line {line}: copy it again, or cut it there.")
    raw = np.frombuffer(text + b"\n", np.uint8)
    ends = np.flatnonzero(raw[:-1] == ord("\n"))
    sizes = np.diff(ends, prepend=-1)
    first, last = raw[ends - sizes + 1], raw[ends - 1]
    is_decimal = first == ord("D")
    is_compact = (sizes <= 3) & (np.minimum(first, last) >= ord("a")) & (first <= ord("z"))
    steps = np.where(is_compact & (sizes == 3), first.astype(np.int64) - _ZERO_LETTER, 0)
    deltas = last.astype(np.int64) - _ZERO_LETTER
    stored_ticks = np.full(len(ends), -1)
    if is_decimal.any():
        digits = raw[:-1][np.repeat(is_decimal, sizes)]
        separators = digits[(digits == ord(",")) | (digits == ord("\n"))]
        spaced = digits.tobytes().translate(bytes.maketrans(b"D,", b"  "))
        numbers = np.fromstring(spaced, np.int64, sep=" ")
        last_fields = np.flatnonzero(separators == ord("\n"))
        deltas[is_decimal] = numbers[last_fields]
        stored_ticks[is_decimal] = np.where(
            separators[last_fields - 1] == ord(","), numbers[last_fields - 1], -1
        )
    is_sample = is_decimal | is_compact
    ticks, stored_ticks = np.cumsum(steps[is_sample] + _TICKS_PER_SAMPLE), stored_ticks[is_sample]
    stored_rows = np.flatnonzero(stored_ticks >= 0)
    corrections = np.zeros(len(ticks), np.int64)
    drift = np.diff(stored_ticks[stored_rows] - ticks[stored_rows], prepend=0)
    corrections[stored_rows] = (drift + _TICKS_PER_SAMPLE) % _TICK_MODULUS - _TICKS_PER_SAMPLE
    return _Samples(ends[is_sample], ticks + np.cumsum(corrections), np.cumsum(deltas[is_sample]))


def _parse_gps_fixes(text: bytes, samples: _Samples) -> Floats:
    """Return rows of tick, POSIX time, latitude and longitude, without outliers in time."""
    rows = []
    for match in _FIX.finditer(text):
        tick, year, month, day, hour, minute, second, lat, lon = map(float, match.groups())
        if 2010 < year < 2100 and 1 <= month <= 12 and (lat or lon) and abs(lat) <= 90:
            nearest_tick = samples.ticks[
                max(0, int(samples.offsets.searchsorted(match.start())) - 1)
            ]
            minute_s = calendar.timegm((*map(int, (year, month, day, hour, minute)), 0))
            tick = (
                nearest_tick
                + (tick - nearest_tick + _TICK_MODULUS / 2) % _TICK_MODULUS
                - _TICK_MODULUS / 2
            )
            rows.append((tick, minute_s + second, lat, lon))
    fixes: Floats = np.array(rows).reshape(-1, 4)
    spans = fixes[(len(fixes) + 1) // 2 :] - fixes[: len(fixes) // 2]
    if not len(spans := spans[spans[:, 0] > 0]):
        return fixes[:0]
    errors_s = fixes[:, 1] - np.median(spans[:, 1] / spans[:, 0]) * fixes[:, 0]
    errors_s = abs(errors_s - np.median(errors_s))
    return fixes.compress(errors_s <= max(_FIX_TOLERANCE_S, 4 * float(np.median(errors_s))), axis=0)


def _fit_line(xs: Floats, ys: Floats) -> tuple[float, float]:
    """Return the least-squares slope and intercept."""
    centered = xs - xs.mean()
    slope = float(centered @ (ys - ys.mean()) / (centered @ centered)) if np.ptp(xs) else 0.0
    return slope, float(ys.mean() - slope * xs.mean())


def _list_segments(path: Path, options: SourceOptions) -> list[Segment]:
    text = _read_log(path)
    samples = _parse_samples(path, text)
    if len(samples.ticks) < 2:
        return []
    fixes, channel = _parse_gps_fixes(text, samples), _parse_channel(text)
    tick_s, epoch_s = _fit_line(fixes[:, 0], fixes[:, 1]) if len(fixes) > 1 else (0.0, 0.0)
    if 0.9e-3 < tick_s < 1.1e-3:
        lat, lon = np.median(fixes[:, 2:], axis=0).tolist()
        channel = replace(channel, element=replace(channel.element, lat_lon=(lat, lon)))
        epoch_s += _ADC_DELAY_S
    else:
        log.warning("%s has no GPS time, so it is counted from 1970.", path)
        steps = np.diff(samples.ticks)
        tick_s = 1 / RATE_HZ / max(1.0, np.minimum(steps, _MAX_STEP_TICKS).mean())
        epoch_s = -tick_s * samples.ticks[0]
        channel = replace(channel, timing_error_s=_UNDATED_ERROR_S)
    load_counts = cache(lambda: _parse_samples(path, _read_log(path)).counts)

    def load(first: int, stop: int) -> Integers:
        return load_counts()[first:stop]

    segments = []
    gap_rows = np.flatnonzero(np.diff(samples.ticks) > _MAX_STEP_TICKS) + 1
    for first, stop in pairwise([0, *gap_rows.tolist(), len(samples.ticks)]):
        rows = np.arange(stop - first, dtype=float)
        step, tick = _fit_line(rows, samples.ticks[first:stop].astype(float))
        start_s, last_s = (epoch_s + tick_s * (tick + step * row) for row in (0, len(rows) - 1))
        segments.append(Segment(channel, start_s, last_s, len(rows), partial(load, first, stop)))
    return segments


def _parse_channel(text: bytes) -> Channel:
    serial, adc_range = _SERIAL.search(text), _ADC_RANGE.search(text)
    counts_per_pa = None
    if serial and adc_range and int(serial[1]) >= _MIN_SERIAL_WITH_CURRENT_GAIN:
        counts_per_pa = 1 / (PA_PER_COUNT * 2 ** int(adc_range[1]))
    name = f".{serial[1].decode() if serial else 'GEM'}..HDF"
    return Channel(name, RATE_HZ, "counts", Element(counts_per_pa=counts_per_pa))


FORMAT = WaveformFormat(_is_gem_log, _list_segments)
READER = FORMAT.create_reader()
