"""The location, geometry and encoding of a sweep in an HDF5 file, common to all formats."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dateutil import parser, tz
from numpy.typing import ArrayLike, NDArray

from vedette_hw.files.hdf5 import Node, list_link_names
from vedette_hw.radar.sweep import Dbz
from vedette_hw.signal import Floats

MAX_SWEEPS = 500
MAX_RAYS = 7200
MAX_GATES = 20_000
MAX_SWEEP_GATES = 16_000_000
MAX_METADATA_BYTES = 32 * 10**6  # in an array of times, angles or ranges
MAX_CHUNK_BYTES = 256 << 20  # HDF5 decompresses a whole chunk to read any part of it


class LayoutError(Exception):
    """An invalid file structure. The message is a clause, for use inside a sentence."""


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    dataset: Node
    shape: tuple[int, int]
    gain: float
    offset: float
    missing_codes: Sequence[float]  # raw values for no echo; a cleaned copy uses the first
    rows: slice | tuple[()] = ()  # of the dataset, if it holds several sweeps

    def read_raw(self) -> NDArray[Any]:
        check_shape(self.shape)
        check_storage(self.dataset)
        values: NDArray[Any] = self.dataset[self.rows].reshape(self.shape)
        return values

    def read_dbz(self) -> Dbz:
        raw = self.read_raw()
        with np.errstate(over="ignore", invalid="ignore"):
            dbz: Dbz = raw.astype(np.float32) * np.float32(self.gain) + np.float32(self.offset)
            is_missing = ~(np.abs(dbz) < 200)  # a fill value that the file does not declare
            for value in self.missing_codes:
                is_missing |= raw == value
        dbz[is_missing] = np.nan
        return dbz


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    azimuths_deg: Floats  # centres, in the file's order
    gate_count: int
    gate_m: float
    start_m: float
    elevation_deg: float
    time_s: float
    radar: str | None
    unfiltered: Field | None
    filtered: Field | None
    skip_reason: str | None = None

    def __post_init__(self) -> None:
        shape = (len(self.azimuths_deg), self.gate_count)
        check_shape(shape)
        if any(field and field.shape != shape for field in (self.unfiltered, self.filtered)):
            raise LayoutError(f"its reflectivity is not of {shape[0]} rays by {shape[1]} gates")
        if not (0 < self.gate_m < 1e5 and abs(self.start_m) < 1e7):
            raise LayoutError(f"gates of {self.gate_m:g} m from {self.start_m:g} m are impossible")
        if not (np.isfinite(self.azimuths_deg).all() and math.isfinite(self.elevation_deg)):
            raise LayoutError("an angle is missing")

    def sort_rays(self) -> tuple[NDArray[np.intp], Floats]:
        """Return the ray indices that sort the file's rays by azimuth, and the sorted azimuths."""
        # Without rounding, a ray centred on north could be 359.99999 and sort last.
        azimuths_deg = np.round(self.azimuths_deg % 360, 4) % 360
        order = np.argsort(azimuths_deg, kind="stable")
        return order, azimuths_deg[order]


# One function per sweep, so that a corrupt sweep does not affect the others.
type LayoutReaders = list[Callable[[], Layout]]


def check_shape(shape: Sequence[int]) -> None:
    rays, gates = shape
    if not (0 < rays <= MAX_RAYS and 0 < gates <= MAX_GATES and rays * gates <= MAX_SWEEP_GATES):
        raise LayoutError(
            f"it has {rays:,} rays of {gates:,} gates, where 1 to {MAX_RAYS:,} rays, "
            f"1 to {MAX_GATES:,} gates and {MAX_SWEEP_GATES:,} in all are read"
        )


def check_storage(dataset: Node) -> None:
    if dataset.dtype.kind not in "iuf":
        raise LayoutError(f"{dataset.name} does not hold numbers")
    if math.prod(dataset.chunks or ()) * dataset.dtype.itemsize > MAX_CHUNK_BYTES:
        raise LayoutError(f"{dataset.name} is stored in chunks of over {MAX_CHUNK_BYTES >> 20} MB")


def read_metadata_array(dataset: Node) -> NDArray[Any]:
    value_count = max(dataset.size, math.prod(dataset.chunks or ()))
    if value_count * dataset.dtype.itemsize > MAX_METADATA_BYTES:
        raise LayoutError(f"{dataset.name} is larger than {MAX_METADATA_BYTES // 10**6} MB")
    return np.array(dataset[()], ndmin=1)


def read_attribute(name: str, *nodes: Node, default: Any = ...) -> Any:
    """Read `name` from the first node that has it. Text is decoded, and a single value unboxed."""
    for node in nodes:
        if node is not None and name in node.attrs:
            value = np.asarray(node.attrs[name])
            scalar = value.item() if value.size == 1 else value
            return scalar.decode(errors="replace") if isinstance(scalar, bytes) else scalar
    if default is ...:
        raise LayoutError(f"the attribute {name} is missing")
    return default


def list_member_names(group: Node) -> list[str]:
    return [name.decode(errors="replace") for name in list_link_names(group)]


def list_numbered_members(group: Node, prefix: str) -> list[Node]:
    """Return members such as dataset1, dataset2 and dataset10, in numerical order."""
    names = [
        n for n in list_member_names(group) if n.startswith(prefix) and n[len(prefix) :].isdecimal()
    ]
    return [group[name] for name in sorted(names, key=lambda name: int(name[len(prefix) :]))]


def compute_centres_deg(starts_deg: ArrayLike, stops_deg: ArrayLike) -> Floats:
    """Return the midpoint of each ray's shorter arc, for either direction of rotation."""
    starts, stops = np.asarray(starts_deg, np.float64), np.asarray(stops_deg, np.float64)
    return starts + ((stops - starts + 180) % 360 - 180) / 2


def parse_utc_time_s(text: str) -> float:
    timestamp = parser.parse(text)
    return timestamp.replace(tzinfo=timestamp.tzinfo or tz.UTC).timestamp()
