"""GAMIC HDF5, the format of the Enigma signal processors."""

from functools import partial

import numpy as np

from vedette_hw.files.hdf5 import Node
from vedette_hw.radar.hdf5.layout import (
    Field,
    Layout,
    LayoutError,
    LayoutReaders,
    compute_centres_deg,
    list_numbered_members,
    parse_utc_time_s,
    read_attribute,
    read_metadata_array,
)

UNFILTERED_NAMES = ("UH", "UZH", "UZ")
FILTERED_NAMES = ("ZH", "Z")


def is_supported(file: Node) -> bool:
    return "scan0/ray_header" in file


def list_layouts(file: Node) -> LayoutReaders:
    scans = list_numbered_members(file, "scan")
    if all(read_attribute("scan_type", scan.get("what"), default="") == "RHI" for scan in scans):
        raise LayoutError("it holds only RHI scans, which cut upwards at one azimuth")
    return [partial(_read_layout, file, scan) for scan in scans]


def _read_layout(file: Node, scan: Node) -> Layout:
    how, rays = scan["how"], read_metadata_array(scan["ray_header"])
    moments = {
        read_attribute("moment", moment).upper(): moment
        for moment in list_numbered_members(scan, "moment_")
    }
    unfiltered, filtered = (
        next((_read_field(name, moments[name]) for name in names if name in moments), None)
        for names in (UNFILTERED_NAMES, FILTERED_NAMES)
    )
    return Layout(
        azimuths_deg=compute_centres_deg(rays["azimuth_start"], rays["azimuth_stop"]),
        gate_count=int(read_attribute("bin_count", how)),
        gate_m=float(read_attribute("range_step", how) * read_attribute("range_samples", how)),
        start_m=float(read_attribute("range_start", how, default=0)),
        elevation_deg=float(read_attribute("elevation", how)),
        time_s=parse_utc_time_s(read_attribute("timestamp", how)),
        radar=str(read_attribute("site_name", file.get("how"), default="")) or None,
        unfiltered=unfiltered,
        filtered=filtered,
    )


def _read_field(name: str, moment: Node) -> Field:
    if moment.dtype.kind == "f":
        return Field(name, moment, moment.shape, 1.0, 0.0, [np.nan])
    low, high = (float(read_attribute(f"dyn_range_{end}", moment)) for end in ("min", "max"))
    gain = (high - low) / (np.iinfo(moment.dtype).max - 1)
    return Field(name, moment, moment.shape, gain, low - gain, [0])
