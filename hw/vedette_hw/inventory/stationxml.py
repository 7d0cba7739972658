"""Read each channel's position and overall sensitivity from FDSN StationXML."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

from vedette_hw.errors import InputError
from vedette_hw.inventory.elements import Element, is_valid_sensitivity
from vedette_hw.inventory.pressure_columns import parse_pressure_unit

_DESCRIBED_SENSITIVITY = re.compile(
    r"(\d*\.?\d+(?:e[-+]?\d+)?) *(pa/count|counts?/pa)\b", re.IGNORECASE
)
# A description may give the nominal sensitivity, and the response a calibrated one.
_MAX_SENSITIVITY_RATIO = 1.3


@dataclass(frozen=True)
class InventoryEntry:
    """One row of a geometry file, or one epoch of a channel."""

    code: str
    element: Element
    start_s: float = -math.inf
    end_s: float = math.inf
    is_response: bool = False  # the sensitivity applies only if the samples are raw counts
    rejection_reason: str | None = None  # why its sensitivity is not used


class _NoDoctype(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str | None, system: str | None) -> None:
        raise ValueError("it has a DOCTYPE")  # entity expansion could exhaust memory


def read_stationxml(path: Path, data: bytes) -> list[InventoryEntry]:
    entries = []
    try:
        root = ElementTree.fromstring(data.lstrip(), ElementTree.XMLParser(target=_NoDoctype()))
        for network in root.iterfind("{*}Network"):
            for station in network.iterfind("{*}Station"):
                code = f"{network.get('code', '')}.{station.get('code', '')}"
                channels = station.findall("{*}Channel")
                entries += [
                    _parse_entry(
                        f"{code}.{channel.get('locationCode', '')}.{channel.get('code', '')}",
                        channel,
                    )
                    for channel in channels
                ] or [_parse_entry(code, station)]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid StationXML ({error}): export it again.") from error
    return entries


def _parse_entry(code: str, node: ElementTree.Element) -> InventoryEntry:
    lat, lon = (float(node.findtext(f"{{*}}{name}", "nan")) for name in ("Latitude", "Longitude"))
    counts_per_pa, rejection_reason = _parse_sensitivity(node)
    return InventoryEntry(
        code,
        Element(None, (lat, lon) if abs(lat) <= 90 and abs(lon) <= 360 else None, counts_per_pa),
        _parse_time_s(node.get("startDate"), -math.inf),
        _parse_time_s(node.get("endDate"), math.inf),
        is_response=True,
        rejection_reason=rejection_reason,
    )


def _parse_time_s(text: str | None, default_s: float) -> float:
    if not text:
        return default_s
    return datetime.fromisoformat(text[:19]).replace(tzinfo=UTC).timestamp()


def _parse_sensitivity(channel: ElementTree.Element) -> tuple[float | None, str | None]:
    """Return counts per pascal, or None and the reason why the response is unusable."""
    overall = channel.find("{*}Response/{*}InstrumentSensitivity")
    if overall is None:
        return None, None
    value = float(overall.findtext("{*}Value") or "nan")
    input_unit, output_unit = (
        overall.findtext(f"{{*}}{side}Units/{{*}}Name", "").strip() for side in ("Input", "Output")
    )
    pascals_per_unit, output_unit = parse_pressure_unit(input_unit), output_unit.casefold()
    if pascals_per_unit is None or "count" not in output_unit or not is_valid_sensitivity(value):
        return (
            None,
            f"its response is {value:g} {output_unit} per {input_unit}, not counts per pascal",
        )
    counts_per_pa = value / pascals_per_unit
    for description in channel.iterfind("*/{*}Description"):
        match = _DESCRIBED_SENSITIVITY.search((description.text or "")[:500])
        if match and is_valid_sensitivity(float(match[1])):
            described = float(match[1]) ** (-1 if match[2].casefold() == "pa/count" else 1)
            ratio = described / abs(counts_per_pa)
            if not 1 / _MAX_SENSITIVITY_RATIO < ratio < _MAX_SENSITIVITY_RATIO:
                return None, (
                    f"its response says {1 / counts_per_pa:.5g} Pa/count "
                    f"but its description says {match[0]}"
                )
    return counts_per_pa, None
