"""CfRadial in NetCDF-4: version 1 has all rays in one array, version 2 one group per sweep."""

from functools import partial

import numpy as np

from vedette_hw.files.hdf5 import Node
from vedette_hw.radar.hdf5.layout import (
    MAX_SWEEPS,
    Field,
    Layout,
    LayoutError,
    LayoutReaders,
    list_member_names,
    list_numbered_members,
    parse_utc_time_s,
    read_attribute,
    read_metadata_array,
)

# Lower case, in order of preference.
UNFILTERED_NAMES = (
    *("th", "dbth", "dbt", "total_power", "dbz_tot", "uh", "uz", "reflectivity_hh_clut"),
    *("unfiltered_reflectivity", "uncorrected_reflectivity_h", "uncorrected_reflectivity"),
)
FILTERED_NAMES = (
    *("dbzh", "dbz", "reflectivity", "reflectivity_horizontal", "zh", "ref", "dz", "dbzhc"),
    *("corrected_reflectivity", "corrected_reflectivity_horizontal"),
)
_STANDARD_NAMES = ("equivalent_reflectivity_factor", "radar_equivalent_reflectivity_factor_h")
_RHI_MODES = ("rhi", "manual_rhi", "elevation_surveillance")
_SECONDS_PER_UNIT = {
    "seconds": 1.0,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
}


def is_supported(file: Node) -> bool:
    return "sweep_start_ray_index" in file or "sweep_group_name" in file


def list_layouts(file: Node) -> LayoutReaders:
    if "sweep_group_name" in file:
        sweeps = [(group, 0) for group in list_numbered_members(file, "sweep_")]
    else:
        count = min(file["sweep_start_ray_index"].size, MAX_SWEEPS + 1)
        sweeps = [(file, index) for index in range(count)]
    if sweeps and all(_is_rhi(*sweep) for sweep in sweeps):
        raise LayoutError("it holds only RHI scans, which cut upwards at one azimuth")
    return [partial(_read_layout, file, *sweep) for sweep in sweeps]


def _is_rhi(group: Node, index: int) -> bool:
    if "sweep_mode" not in group:
        return False
    modes = read_metadata_array(group["sweep_mode"])
    is_char_array = modes.dtype == "S1"
    mode = b"".join(np.atleast_2d(modes)[index]) if is_char_array else bytes(modes[index])
    return mode.decode(errors="replace").strip().lower() in _RHI_MODES


def _read_layout(file: Node, group: Node, index: int) -> Layout:
    azimuths_deg, ranges_m = (
        read_metadata_array(group[name]).astype(float) for name in ("azimuth", "range")
    )
    first_ray, stop_ray = 0, len(azimuths_deg)
    if "sweep_start_ray_index" in group:
        first_ray = int(read_metadata_array(group["sweep_start_ray_index"])[index])
        stop_ray = min(stop_ray, int(read_metadata_array(group["sweep_end_ray_index"])[index]) + 1)
    rows, shape = slice(first_ray, stop_ray), (stop_ray - first_ray, len(ranges_m))
    if "ray_n_gates" in group:  # ragged storage: rays are concatenated in one dimension
        lengths = read_metadata_array(group["ray_n_gates"])[rows]
        offset = int(read_metadata_array(group["ray_start_index"])[first_ray])
        if np.ptp(lengths):
            raise LayoutError("its rays differ in length")
        rows = slice(offset, offset + int(lengths.sum()))
        shape = (stop_ray - first_ray, int(lengths[0]))
    gate_m = (ranges_m[-1] - ranges_m[0]) / max(1, len(ranges_m) - 1)
    if not np.allclose(np.diff(ranges_m), gate_m, rtol=0.05):
        raise LayoutError("its gates differ in length")
    angles = read_metadata_array(
        group["fixed_angle" if "fixed_angle" in group else "sweep_fixed_angle"]
    )
    unfiltered = _find_by_name(group, UNFILTERED_NAMES)
    filtered = _find_by_name(group, FILTERED_NAMES) or _find_by_standard_name(group)
    return Layout(
        azimuths_deg=azimuths_deg[first_ray:stop_ray],
        gate_count=shape[1],
        gate_m=float(gate_m),
        start_m=float(ranges_m[0] - gate_m / 2),
        elevation_deg=float(angles[index]),
        time_s=_read_start_time_s(group["time"], slice(first_ray, stop_ray)),
        radar=str(read_attribute("instrument_name", file, default="")).strip() or None,
        unfiltered=_read_field(unfiltered, group, rows, shape) if unfiltered else None,
        filtered=_read_field(filtered, group, rows, shape) if filtered else None,
        skip_reason="This is an RHI scan." if _is_rhi(group, index) else None,
    )


def _find_by_name(group: Node, candidates: tuple[str, ...]) -> str | None:
    names = {name.lower(): name for name in list_member_names(group)}
    return next((names[name] for name in candidates if name in names), None)


def _find_by_standard_name(group: Node) -> str | None:
    others = (name for name in list_member_names(group) if name.lower() not in UNFILTERED_NAMES)
    kinds = ((name, read_attribute("standard_name", group[name], default="")) for name in others)
    return next((name for name, kind in kinds if kind in _STANDARD_NAMES), None)


def _read_field(name: str, group: Node, rows: slice, shape: tuple[int, int]) -> Field:
    data = group[name]
    if data.shape[1:] != (() if "ray_n_gates" in group else shape[1:]):
        raise LayoutError(f"{name} is not of time by range")
    gain = float(read_attribute("scale_factor", data, default=1))
    offset = float(read_attribute("add_offset", data, default=0))
    keys = ("_FillValue", "missing_value", "_Undetect")
    declared_codes = [read_attribute(key, data) for key in keys if key in data.attrs]
    missing_codes = declared_codes or [data.fillvalue or np.nan]
    return Field(name, data, shape, gain, offset, missing_codes, rows)


def _read_start_time_s(times: Node, rays: slice) -> float:
    unit, _, origin = read_attribute("units", times).partition(" since ")
    offset = float(np.nanmin(read_metadata_array(times)[rays]))
    return parse_utc_time_s(origin) + offset * _SECONDS_PER_UNIT[unit]
