"""The position and sensitivity of an array element, and the matching of codes to channels."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vedette_hw.inventory.pressure_columns import remove_pressure_unit

Pair = tuple[float, float]

# The `SignalSpec.application` implied by a waveform format or by element positions.
PRESSURE_APPLICATION = "infrasound"
MAX_COORDINATE_M = 1e8  # exceeds the coordinates of any map projection

_EQUATOR_RADIUS_M = 6_378_137.0  # WGS 84
_ECCENTRICITY_SQUARED = 6.694_379_990e-3


@dataclass(frozen=True)
class Element:
    position_m: Pair | None = None  # east, north
    lat_lon: Pair | None = None
    counts_per_pa: float | None = None


def compute_positions_m(elements: Sequence[Element]) -> tuple[Pair | None, ...] | None:
    """Return the positions in metres if any is given, or else offsets from the first `lat_lon`."""
    if any(element.position_m for element in elements):
        return tuple(element.position_m for element in elements)
    origin = next((element.lat_lon for element in elements if element.lat_lon), None)
    if origin is None:
        return None
    return tuple(
        element.lat_lon and compute_offset_m(origin, element.lat_lon) for element in elements
    )


def compute_offset_m(origin: Pair, lat_lon: Pair) -> Pair:
    """Return (east, north) from the WGS 84 radii of curvature at the mean latitude."""
    latitude = math.radians((origin[0] + lat_lon[0]) / 2)
    curvature_term = 1 - _ECCENTRICITY_SQUARED * math.sin(latitude) ** 2
    east = math.radians((lat_lon[1] - origin[1] + 180) % 360 - 180) * math.cos(latitude)
    north = math.radians(lat_lon[0] - origin[0]) * (1 - _ECCENTRICITY_SQUARED) / curvature_term
    radius_m = _EQUATOR_RADIUS_M / math.sqrt(curvature_term)
    return east * radius_m, north * radius_m


def is_valid_sensitivity(value: float) -> bool:
    """Return True if neither `value` nor its inverse would overflow the scaled samples."""
    return 1e-15 < abs(value) < 1e15


def normalize_sensitivity(sensitivity: float) -> float:
    """Return counts per pascal, given that or its inverse. One count is at most 1 Pa."""
    return sensitivity if abs(sensitivity) >= 1 else 1 / sensitivity


def is_non_pressure_channel(channel: str) -> bool:
    """Return True if the name ends in a SEED channel code whose instrument code is not D."""
    return bool(re.search(r"\.[A-Z][A-CE-Z][A-Z0-9]$", channel))


def match_codes(channel: str, codes: Iterable[str]) -> list[str]:
    """Return the longest `codes` whose dot-separated parts are a subsequence of the channel's.

    A code may omit the unit of pressure that ends the channel's name.
    """
    codes = list(codes)
    return _match_parts(channel, codes) or _match_parts(remove_pressure_unit(channel), codes)


def _match_parts(channel: str, codes: list[str]) -> list[str]:
    channel_parts = _split_code(channel)
    matches = {
        code: parts
        for code in codes
        if (parts := _split_code(code)) and _is_subsequence(parts, channel_parts)
    }
    max_part_count = max(map(len, matches.values()), default=0)
    return [code for code, parts in matches.items() if len(parts) == max_part_count]


def _split_code(code: str) -> list[str]:
    """Leading zeros are dropped, since a spreadsheet saves the location 01 as 1."""
    parts = (part.strip().casefold() for part in code.split("."))
    return [
        part.lstrip("0") or "0" if part.isdigit() else part for part in parts if part.strip("-")
    ]


def _is_subsequence(parts: list[str], sequence: list[str]) -> bool:
    remaining = iter(sequence)
    return all(part in remaining for part in parts)
