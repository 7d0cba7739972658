"""SAC binary time series, in either byte order."""

import calendar
import io
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.streams import open_bytes
from vedette_hw.files.waveform.assembly import WaveformFormat
from vedette_hw.files.waveform.segments import (
    Channel,
    LazyFileReader,
    Segment,
    split_into_segments,
    to_finite_floats,
)
from vedette_hw.inventory.elements import (
    Element,
    is_non_pressure_channel,
    is_valid_sensitivity,
    normalize_sensitivity,
)
from vedette_hw.signal import Floats
from vedette_hw.source import SourceOptions
from vedette_hw.timing.rate_rounding import round_rate

_PREVIEW_BYTES = 4096
_HEADER_BYTES = 632
_UNSET = -12345
_DELTA, _SCALE, _BEGIN, _LATITUDE, _LONGITUDE = 0, 3, 5, 31, 32  # among the 70 floats
_VERSION, _COUNT, _FILE_TYPE, _EVEN = 6, 9, 15, 35  # among the 40 integers
_TIME_SERIES = 1
_CODE_OFFSETS = (608, 440, 464, 600)  # network, station, location, channel
_USER_TEXT_OFFSETS = (576, 584, 592)  # KUSER0-2: SAC has no unit code for pressure


def _detect_byte_order(head: bytes) -> str | None:
    if len(head) >= 280 + 4 * (_VERSION + 1):
        for order in "<>":
            if struct.unpack_from(f"{order}i", head, 280 + 4 * _VERSION)[0] in (6, 7):
                return order
    return None


def _is_sac(head: bytes) -> bool:
    order = _detect_byte_order(head)
    if order is None or head.startswith(b"RIFF"):
        return False
    # The version field alone could be a sample value of another format.
    year, day = struct.unpack_from(f"{order}2i", head, 280)
    delta_s = struct.unpack_from(f"{order}f", head)[0]
    return bool(abs(delta_s) < 1e6 and (year == _UNSET or (0 <= year < 3000 and 0 <= day <= 366)))


def _list_segments(path: Path, options: SourceOptions) -> list[Segment]:
    with open_bytes(path) as stream:
        head = stream.read(_HEADER_BYTES)
        if len(head) < _HEADER_BYTES:
            raise InputError(f"{path} is cut off inside its SAC header: copy it again.")
        preview = stream.read(_PREVIEW_BYTES)
        stored_count = (stream.seek(0, io.SEEK_END) - _HEADER_BYTES) // 4
    order = _detect_byte_order(head)
    floats = struct.unpack_from(f"{order}70f", head)
    integers = struct.unpack_from(f"{order}40i", head, 280)
    if integers[_FILE_TYPE] not in (_TIME_SERIES, _UNSET) or not integers[_EVEN]:
        raise InputError(f"{path} is not an evenly sampled SAC time series: give one that is.")
    if stored_count < (declared_count := integers[_COUNT]):
        raise InputError(
            f"{path} is cut off after {stored_count} of its {declared_count} samples: "
            "copy it again."
        )
    first_samples = to_finite_floats(np.frombuffer(preview, f"{order}f4", len(preview) // 4))
    channel = _parse_channel(path, head, floats, first_samples[:declared_count], options)
    file = LazyFileReader(path)

    def load(first: int, count: int) -> NDArray[Any]:
        return np.frombuffer(file.read(_HEADER_BYTES + 4 * first, 4 * count), f"{order}f4")

    return split_into_segments(
        channel, _parse_start_s(path, integers, floats[_BEGIN]), declared_count, load
    )


def _parse_channel(
    path: Path, head: bytes, floats: tuple[float, ...], preview: Floats, options: SourceOptions
) -> Channel:
    # Some writers truncate the period to float32 instead of rounding it: allow one ULP.
    rate_hz = round_rate(1 / floats[_DELTA], 2**-23) if floats[_DELTA] > 0 else options.rate_hz
    if rate_hz is None:
        raise InputError(f"{path} states no sample rate: give it with --rate.")
    code = ".".join(_parse_text_field(head, offset) for offset in _CODE_OFFSETS)
    user_texts = {_parse_text_field(head, offset).casefold() for offset in _USER_TEXT_OFFSETS}
    unit = "Pa" if user_texts & {"pa", "pascal", "pascals"} else None
    lat, lon, scale = floats[_LATITUDE], floats[_LONGITUDE], floats[_SCALE]
    # SCALE stays in the header after conversion to pascals, so it is applied only to integers.
    is_counts = not unit and preview.any() and np.array_equal(preview, np.rint(preview))
    has_scale = scale > 0 and scale != 1 and is_valid_sensitivity(scale)
    is_scale_used = is_counts and has_scale and not is_non_pressure_channel(code)
    element = Element(
        lat_lon=(lat, lon) if abs(lat) <= 90 and abs(lon) <= 360 and (lat or lon) else None,
        counts_per_pa=normalize_sensitivity(scale) if is_scale_used else None,
    )
    return Channel(code if code.strip(".") else "ch1", rate_hz, unit, element)


def _parse_text_field(head: bytes, offset: int) -> str:
    text = head[offset : offset + 8].split(b"\0")[0].decode("ascii", "replace").strip()
    return "" if text == str(_UNSET) else text


def _parse_start_s(path: Path, integers: tuple[int, ...], begin_s: float) -> float:
    if not math.isfinite(begin_s):
        raise InputError(f"{path} has a damaged start time in its SAC header: export it again.")
    begin_s = 0.0 if begin_s == _UNSET else begin_s
    year, day, hour, minute, second, millisecond = integers[:6]
    if _UNSET in integers[:6]:
        return begin_s
    year += 1900 if year < 100 else 0
    return calendar.timegm((year, 1, day, hour, minute, second)) + millisecond / 1e3 + begin_s


FORMAT = WaveformFormat(_is_sac, _list_segments)
READER = FORMAT.create_reader()
