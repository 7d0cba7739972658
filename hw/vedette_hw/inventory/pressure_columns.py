"""Infer from channel names which columns measure the sound pressure, and in which unit."""

import re
from enum import IntEnum, auto

from vedette_hw.signal import SignalSpec

# Case-insensitive. The prefixes m and M are told apart in `parse_pressure_unit`.
_PASCALS_PER_UNIT = {
    **dict.fromkeys(("pa", "pascal", "pascals"), 1.0),
    **dict.fromkeys(("upa", "μpa", "micropascal", "micropascals"), 1e-6),
    **dict.fromkeys(("millipascal", "millipascals"), 1e-3),
    **dict.fromkeys(("ubar", "μbar", "microbar", "microbars"), 0.1),
    **dict.fromkeys(("hpa", "hectopascal", "hectopascals"), 100.0),
    **dict.fromkeys(("mb", "mbar", "millibar", "millibars"), 100.0),
    **dict.fromkeys(("kpa", "kilopascal", "kilopascals"), 1e3),
    **dict.fromkeys(("psi", "psia", "psig", "psid"), 6894.757_293_168),
    **dict.fromkeys(("mmhg", "torr"), 133.322),
    "inhg": 3386.389,
    "bar": 1e5,
    "atm": 101_325.0,
}
_MIN_BAROMETER_UNIT_PA = 100.0
_WORD = re.compile(r"[^\W\d_]+")
# Splits pressurePa and TempC, but not hPa or mmHg.
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{3})(?<![hkmu])(?=[A-Z])")
_SEED_CODE = re.compile(r"\w*\.\w*\.[\w-]*\.[A-Z0-9]{3}")
# A rate, a density or a sensitivity: Pa/s, Pa^2, counts/Pa.
_DERIVED_UNIT = re.compile(r"(pa|bar)[ _]*(/|\^|²|per\b|per_)|(counts?|\bm?v)[ _]*(/|per)", re.I)
# These are never the sound pressure, even in a unit of pressure. CH4 and O3 may be elements.
_OTHER_QUANTITY = re.compile(
    r"\b(gas|[pe]?co2|po2|o2(?= )|no2|nox|so2|h2s|h2o|nh3|hcho|[bt]?voc|pp[mb]|ohms?|mq|tgs"
    r"|vapou?r|vpd|partial|db[acl]?|spl|mem|memory|heap|ram|disk)\d*\b"
)
_HOUSEKEEPING = re.compile(
    r"\b(\w*temp|temper\w*|temp[cfk]|tmp|deg[cf]?|celsius|fahrenheit|kelvin|dew\w*"
    r"|hum|humid\w*|rh|v?batt?|batt\w*|vcc|vdd|vin|vbus|vsys|supply|solar|current|soc|percent|pct"
    r"|time\w*|uptime|date|epoch|millis|micros|clock|ticks?|pps|seq|sequence|counter|index|idx"
    r"|lat|latitude|lon|lng|longitude|alt|altitude|elevation|gps|sats?|satellites|hdop"
    r"|rssi|snr|status|flags?|crc|checksum|wind\w*|rain\w*|lux"
    r"|acc[xyz]?|accel\w*|gyro\w*|geophone|seismic|ppv)\d*\b|°|%|^(t|t [cfk]|id)$"
)
_SECONDARY = re.compile(r"\b(baro\w*|ambient|atmos\w*|static|qnh|volts?|voltage)\d*\b|\bm?v\b")
_MICROPHONE = re.compile(r"\b(infra\w*|mic|microphone|microbarom\w*|acoustic|airblast|ch)\d*\b")
_PRESSURE = re.compile(r"\b(\w*pressure|press?|p)\d*\b")


class _Rank(IntEnum):
    """The evidence that a column is the sound pressure, strongest first."""

    HAS_UNIT = auto()
    UNKNOWN = auto()
    SECONDARY = auto()  # a barometer or a voltage, which is the signal if nothing else is
    AUXILIARY = auto()


def parse_pressure_unit(unit: str) -> float | None:
    """Return the pascals per `unit`, or None. MPA is None: it could be milli or mega."""
    if unit.casefold() == "mpa":
        return None if unit.isupper() else 1e-3 if unit[0] == "m" else 1e6
    return _PASCALS_PER_UNIT.get(unit.casefold())


def find_pascals_per_unit(name: str) -> float | None:
    """Return the pascals per unit that a column's name states, as in `p_hPa` or `P (mbar)`."""
    if _SEED_CODE.fullmatch(name) or _DERIVED_UNIT.search(name):
        return None
    words = _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", name))
    if len(words) == 1 and words[0].casefold() in ("bar", "atm", "mb", "psi"):
        return None  # alone, these are as likely a name: MB1 is a microbarometer
    # As the first word, these abbreviate barometer, atmosphere and microbarometer.
    words = words[1:] if words and words[0].casefold() in ("bar", "atm", "mb") else words
    return next(filter(None, map(parse_pressure_unit, reversed(words))), None)


def remove_pressure_unit(name: str) -> str:
    """Return `name` without a trailing unit: `north` for `north (hPa)` or `north_pa`."""
    match = re.fullmatch(r"(.+?)[ _/(\[]+([^\W\d_]+)[)\]]?", name.strip())
    return match[1] if match and parse_pressure_unit(match[2]) else name


def is_auxiliary_column(name: str) -> bool:
    """Return True for a temperature, a battery, a counter, a gas and the like."""
    return _rank_column(name) == _Rank.AUXILIARY


def is_gas_column(name: str) -> bool:
    return bool(_OTHER_QUANTITY.search(_normalize_name(name)))


def select_pressure_columns(spec: SignalSpec) -> list[int]:
    """Return the columns that are elements. One with a position always is."""
    ranks = list(map(_rank_column, spec.channels))
    names = list(map(_normalize_name, spec.channels))
    unknown = [name for name, rank in zip(names, ranks, strict=True) if rank == _Rank.UNKNOWN]
    if any(map(_MICROPHONE.search, unknown)):
        # Beside a microphone in counts, a column in hPa is a weather sensor.
        for column, name in enumerate(spec.channels):
            if (find_pascals_per_unit(name) or 0) >= _MIN_BAROMETER_UNIT_PA:
                ranks[column] = max(ranks[column], _Rank.SECONDARY)
    if _has_lettered_names(spec):
        ranks = [max(rank, _Rank.UNKNOWN) for rank in ranks]
    positioned = [column for column, position in enumerate(spec.positions_m or ()) if position]
    best_rank = min(ranks[column] for column in positioned or range(len(ranks)))
    return [
        column
        for column, rank in enumerate(ranks)
        if column in positioned or rank == best_rank != _Rank.AUXILIARY
    ]


def find_pressure_scales(spec: SignalSpec) -> list[float] | None:
    """Return each channel's pascals per unit, if `spec` has no unit and every name states one."""
    scales = list(filter(None, map(find_pascals_per_unit, spec.channels)))
    return scales if spec.unit is None and len(scales) == len(spec.channels) else None


def _has_lettered_names(spec: SignalSpec) -> bool:
    """Return True if PA is the first of the elements PA, PB, ..., and so not a unit."""
    return spec.column("pa") is not None and spec.column("pb") is not None


def _normalize_name(name: str) -> str:
    return re.sub(r"[^\w°%]+|_", " ", _CAMEL_CASE_BOUNDARY.sub(" ", name)).strip().casefold()


def _rank_column(name: str) -> _Rank:
    if _SEED_CODE.fullmatch(name):
        return _Rank.UNKNOWN  # a station's code may be any word
    text, has_unit = _normalize_name(name), find_pascals_per_unit(name) is not None
    if _OTHER_QUANTITY.search(text) or (not has_unit and _HOUSEKEEPING.search(text)):
        return _Rank.AUXILIARY
    is_signal = _MICROPHONE.search(text) or (not has_unit and _PRESSURE.search(text))
    if _SECONDARY.search(text) and not is_signal:
        return _Rank.SECONDARY
    return _Rank.HAS_UNIT if has_unit else _Rank.UNKNOWN
