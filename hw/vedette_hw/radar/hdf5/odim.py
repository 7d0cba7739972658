"""ODIM_H5 polar volumes and scans."""

import re
from functools import partial

import numpy as np

from vedette_hw.files.hdf5 import Node
from vedette_hw.radar.hdf5.layout import (
    Field,
    Layout,
    LayoutError,
    LayoutReaders,
    check_shape,
    compute_centres_deg,
    list_numbered_members,
    parse_utc_time_s,
    read_attribute,
)
from vedette_hw.signal import Floats

UNFILTERED_NAMES = ("TH", "TV")
FILTERED_NAMES = ("DBZH", "DBZV", "DBZ")
_POLAR_OBJECTS = ("PVOL", "SCAN", "AZIM")


def is_supported(file: Node) -> bool:
    return "what" in file and "dataset1" in file


def list_layouts(file: Node) -> LayoutReaders:
    if (kind := read_attribute("object", file["what"])) not in _POLAR_OBJECTS:
        raise LayoutError(f"it is an ODIM {kind}, not polar sweeps")
    return [
        partial(_read_layout, file, dataset) for dataset in list_numbered_members(file, "dataset")
    ]


def _read_layout(file: Node, dataset: Node) -> Layout:
    what, where = dataset.get("what"), dataset.get("where")
    hows = dataset.get("how"), file.get("how")
    moments = {
        read_attribute("quantity", moment.get("what"), what): moment
        for moment in list_numbered_members(dataset, "data")
    }
    unfiltered, filtered = (
        next((_read_field(name, moments[name], what) for name in names if name in moments), None)
        for names in (UNFILTERED_NAMES, FILTERED_NAMES)
    )
    field = unfiltered or filtered
    rays, gates = (
        field.shape if field else (int(read_attribute(n, where)) for n in ("nrays", "nbins"))
    )
    check_shape((rays, gates))
    # Version 2.4 changed the unit of rstart from kilometres to metres.
    is_metres = read_attribute("Conventions", file, default="") >= "ODIM_H5/V2_4"
    is_faulty = str(read_attribute("malfunc", *hows, default="")).lower() in ("true", "1")
    date = read_attribute("startdate", what, default="") or read_attribute("date", file["what"])
    time = read_attribute("starttime", what, default="") or read_attribute("time", file["what"])
    return Layout(
        azimuths_deg=_read_azimuths_deg(rays, where, hows),
        gate_count=gates,
        gate_m=float(read_attribute("rscale", where)),
        start_m=float(read_attribute("rstart", where, default=0)) * (1 if is_metres else 1000),
        elevation_deg=float(read_attribute("elangle", where)),
        time_s=parse_utc_time_s(f"{date}T{time:0>6}"),
        radar=_parse_radar_name(str(read_attribute("source", file["what"], default=""))),
        unfiltered=unfiltered,
        filtered=filtered,
        skip_reason="The radar reports a malfunction in this sweep." if is_faulty else None,
    )


def _read_field(name: str, moment: Node, outer_what: Node) -> Field:
    data, whats = moment["data"], (moment.get("what"), outer_what)
    gain = read_attribute("gain", *whats, default=1)
    offset = read_attribute("offset", *whats, default=0)
    declared_codes = [read_attribute(key, *whats, default=None) for key in ("nodata", "undetect")]
    codes = [float(code) for code in declared_codes if code is not None]
    return Field(name, data, data.shape, float(gain), float(offset), codes)


def _read_azimuths_deg(rays: int, where: Node, hows: tuple[Node, Node]) -> Floats:
    """Row 0 is the first ray from north. `a1gate` only identifies the ray measured first."""
    starts, stops = (read_attribute(key, hows[0], default=()) for key in ("startazA", "stopazA"))
    if np.shape(starts) == (rays,) and np.ptp(starts) > 0:
        has_stops = np.shape(stops) == (rays,) and np.ptp(stops) > 0
        return compute_centres_deg(starts, stops if has_stops else starts + 360 / rays)
    first, last = (float(read_attribute(key, where, default=0)) for key in ("startaz", "stopaz"))
    span_deg = (last - first) % 360
    if span_deg < 2:  # some writers store the start and stop angles of a full rotation
        first, span_deg = float(read_attribute("astart", *hows, default=0)), 360
    elif span_deg > 358:
        first, span_deg = 0, 360
    return first + (np.arange(rays) + 0.5) * span_deg / rays


def _parse_radar_name(source: str) -> str | None:
    names = dict(re.findall(r"(\w+):([^,;]+)", source))
    return next((names[key] for key in ("NOD", "PLC", "RAD", "WMO") if key in names), None)
