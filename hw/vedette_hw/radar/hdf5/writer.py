"""Write sweeps as an ODIM_H5 polar volume."""

import io
import time
from collections.abc import Sequence

import numpy as np

from vedette_hw.files.hdf5 import Node
from vedette_hw.radar.sweep import Dbz, Sweep

_GAIN_DB, _OFFSET_DBZ = 0.5, -32.0  # the usual 8-bit encoding


def encode_volume(pairs: Sequence[tuple[Sweep, Dbz]], radar: str) -> bytes:
    """Encode each sweep's reflectivity as `TH`, and its filtered reflectivity as `DBZH`."""
    import h5py

    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        date, clock = time.strftime("%Y%m%d %H%M%S", time.gmtime(pairs[0][0].time_s)).split()
        file.attrs["Conventions"] = np.bytes_("ODIM_H5/V2_2")
        _write_attributes(file, "what", object="PVOL", source=f"PLC:{radar}", date=date, time=clock)
        _write_attributes(file, "where", lat=0.0, lon=0.0, height=0.0)
        for number, (sweep, filtered) in enumerate(pairs, 1):
            dataset = file.create_group(f"dataset{number}")
            _write_geometry(dataset, sweep)
            _write_moment(dataset.create_group("data1"), "TH", sweep.dbz)
            _write_moment(dataset.create_group("data2"), "DBZH", filtered)
    return content.getvalue()


def _write_geometry(dataset: Node, sweep: Sweep) -> None:
    ray_count, gate_count = sweep.dbz.shape
    _write_attributes(
        dataset,
        "where",
        elangle=sweep.elevation_deg or 0.0,
        rstart=sweep.start_m / 1000,
        rscale=sweep.gate_m,
        nrays=ray_count,
        nbins=gate_count,
        a1gate=0,
    )
    default_azimuths_deg = (np.arange(ray_count) + 0.5) * 360 / ray_count
    if not np.allclose(sweep.azimuths_deg, default_azimuths_deg):
        starts_deg, stops_deg = (
            (sweep.azimuths_deg + sign * sweep.ray_deg / 2) % 360 for sign in (-1, 1)
        )
        _write_attributes(dataset, "how", startazA=starts_deg, stopazA=stops_deg)


def _write_moment(moment: Node, quantity: str, dbz: Dbz) -> None:
    """Use 8 bits if that is lossless, and float32 otherwise."""
    codes = (dbz - _OFFSET_DBZ) / _GAIN_DB
    if ((codes == np.rint(codes).clip(1, 254)) | np.isnan(codes)).all():
        data = np.nan_to_num(codes).astype(np.uint8)
        encoding = {"gain": _GAIN_DB, "offset": _OFFSET_DBZ, "nodata": 255.0, "undetect": 0.0}
    else:
        data = np.nan_to_num(dbz, nan=-8888).astype(np.float32)
        encoding = {"gain": 1.0, "offset": 0.0, "nodata": -9999.0, "undetect": -8888.0}
    moment.create_dataset("data", data=data, compression="gzip")
    _write_attributes(moment, "what", quantity=quantity, **encoding)


def _write_attributes(parent: Node, name: str, **attributes: object) -> None:
    group = parent.create_group(name)
    for key, value in attributes.items():
        group.attrs[key] = np.bytes_(value.encode()) if isinstance(value, str) else value
