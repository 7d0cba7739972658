"""Read an array's positions and sensitivities from a table or from StationXML."""

import csv
import math
import re
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files.csv.cells import parse_cell
from vedette_hw.files.csv.layout import has_decimal_commas
from vedette_hw.files.streams import decode_text
from vedette_hw.inventory.elements import (
    MAX_COORDINATE_M,
    Element,
    is_valid_sensitivity,
    normalize_sensitivity,
)
from vedette_hw.inventory.stationxml import InventoryEntry, read_stationxml

MAX_BYTES = 32 << 20
_MAX_TITLE_LINES = 50
_CODE_PART_NAMES = (
    ("network", "net"),
    ("station", "sta"),
    ("location", "loc"),
    ("channel", "cha", "chan"),
)
_FULL_CODE_NAMES = ("code", "id", "seedid", "element", "name", "sensor", "file")
_NUMBER_NAMES = {
    "east_m": ("eastm", "east", "easting", "eastingm", "xm", "x"),
    "north_m": ("northm", "north", "northing", "northingm", "ym", "y"),
    "lat": ("lat", "latitude", "latdeg", "latitudedeg"),
    "lon": ("lon", "long", "longitude", "londeg", "longitudedeg"),
    "pa_per_count": ("papercount", "pacount"),
    "counts_per_pa": ("countsperpa", "countspa"),
    "sensitivity": ("sensitivity",),
}


def read_geometry(path: Path) -> list[InventoryEntry]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): check --geometry.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB: keep only the array's stations.")
    text = decode_text(data)
    is_xml = text.lstrip().startswith("<")
    try:
        entries = read_stationxml(path, data) if is_xml else _read_table(path, text)
    except csv.Error as error:
        raise InputError(f"{path} is no readable table ({error}): save it as CSV.") from error
    if not entries:
        raise InputError(f"{path} lists no elements: give one for each channel.")
    return entries


def _read_table(path: Path, text: str) -> list[InventoryEntry]:
    lines = text.split("\n")
    for line_index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in ",;\t| ":
            header = [_normalize_name(cell) for cell in _split_cells(line, delimiter)]
            codes, numbers = _find_code_columns(header), _find_number_columns(header)
            if codes and numbers:
                body = enumerate(lines[line_index + 1 :], line_index + 2)
                rows = [(n, _split_cells(row, delimiter)) for n, row in body]
                return _parse_entries(path, rows, header, delimiter)
    raise InputError(
        f"{path} has no header with a code column and east_m,north_m or lat,lon: "
        "give StationXML, or such a table."
    )


def _split_cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.strip(" \n")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _normalize_name(cell: str) -> str:
    return re.sub(r"[^a-z0-9]", "", cell.casefold())


def _find_column(header: list[str], names: tuple[str, ...]) -> int | None:
    return next((header.index(name) for name in names if name in header), None)


def _find_code_columns(header: list[str]) -> list[int]:
    parts = [
        column for names in _CODE_PART_NAMES if (column := _find_column(header, names)) is not None
    ]
    full_code = _find_column(header, ("code",) if parts else _FULL_CODE_NAMES)
    return parts if full_code is None else [full_code]


def _find_number_columns(header: list[str]) -> dict[str, int]:
    candidates = {name: _find_column(header, names) for name, names in _NUMBER_NAMES.items()}
    columns = {name: column for name, column in candidates.items() if column is not None}
    has_complete_pairs = all(
        (a in columns) == (b in columns) for a, b in (("east_m", "north_m"), ("lat", "lon"))
    )
    return columns if has_complete_pairs else {}


def _parse_entries(
    path: Path, rows: list[tuple[int, list[str]]], header: list[str], delimiter: str
) -> list[InventoryEntry]:
    entries: dict[str, InventoryEntry] = {}
    codes, numbers = _find_code_columns(header), _find_number_columns(header)
    rows = [(line, cells) for line, cells in rows if not _is_skipped_row(cells, header)]
    number_cells = [
        cell for _, cells in rows for index, cell in enumerate(cells) if index in numbers.values()
    ]
    decimal_comma = has_decimal_commas(path, number_cells, delimiter)
    for line, cells in rows:
        location = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise InputError(
                f"{location} has more cells than the header: write decimals with a point."
            )
        cells += [""] * (len(header) - len(cells))
        code = ".".join(cells[column] for column in codes)
        values = {
            name: _parse_number(location, name, cells[column], decimal_comma, delimiter)
            for name, column in numbers.items()
            if cells[column]
        }
        if not values:
            continue
        if not code.strip("."):
            raise InputError(f"{location} has no code: name the channel that it is about.")
        entry = InventoryEntry(code, _build_element(location, values))
        if entries.setdefault(code.casefold(), entry).element != entry.element:
            raise InputError(f"{location} gives {code} a second time: keep one row for it.")
    return list(entries.values())


def _is_skipped_row(cells: list[str], header: list[str]) -> bool:
    return (
        not any(cells)
        or cells[0].startswith("#")
        or [_normalize_name(cell) for cell in cells] == header
    )


def _parse_number(
    location: str, name: str, cell: str, decimal_comma: bool, delimiter: str
) -> float:
    # Sensitivities reach thousands, so with semicolons 56.000 and 56,000 are both ambiguous.
    is_ambiguous = delimiter == ";" and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell)
    if is_ambiguous and name in ("counts_per_pa", "sensitivity") and ("," in cell) == decimal_comma:
        raise InputError(f"{location}: {cell} could be read in two ways; write it as plain digits.")
    value = parse_cell(cell, decimal_comma)
    if value is None or not math.isfinite(value):
        raise InputError(
            f"{location}: {name} is {cell[:30]!r}; "
            "give a plain number, and keep to one decimal mark."
        )
    return value


def _build_element(location: str, values: dict[str, float]) -> Element:
    pairs = []
    for first, second in (("east_m", "north_m"), ("lat", "lon")):
        if (first in values) != (second in values):
            raise InputError(f"{location} has only one of {first} and {second}: give both.")
        pairs.append((values[first], values[second]) if first in values else None)
    lat, lon = pairs[1] or (0, 0)
    if abs(lat) > 90 or abs(lon) > 360:
        raise InputError(
            f"{location}: lat={lat:g} must be in [-90, 90] and lon={lon:g} in [-360, 360]; "
            "check that they are not swapped."
        )
    east_m, north_m = pairs[0] or (0, 0)
    if max(abs(east_m), abs(north_m)) > MAX_COORDINATE_M:
        raise InputError(
            f"{location}: east_m={east_m:g} and north_m={north_m:g} must be within "
            f"{MAX_COORDINATE_M:g} of 0; give them in metres."
        )
    counts_per_pa = None
    for name in ("sensitivity", "counts_per_pa", "pa_per_count"):
        if (value := values.get(name)) is not None and not is_valid_sensitivity(value):
            raise InputError(
                f"{location}: {name} is {value:g}; give the true value, or leave the cell empty."
            )
        if value:
            normalized = normalize_sensitivity(value) if name == "sensitivity" else value
            counts_per_pa = 1 / value if name == "pa_per_count" else normalized
    return Element(pairs[0], pairs[1], counts_per_pa)
