"""The sweep: one rotation of the antenna, as every radar source returns it."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vedette_hw.signal import Chunk, Floats, Record, create_record_chunk, create_record_spec

SPEC = create_record_spec("radar", "peak_dbz")
PICTURE = "picture"  # the quantity of a sweep that was read from pixels
MASK_ARRAY = "clutter"  # the record array that holds the mask; empty until the sweep is analysed

Dbz = NDArray[np.float32]
Mask = NDArray[np.bool_]

# An azimuth step that exceeds both limits is a gap in the scan.
_MAX_STEP_RAYS = 2.5
_MAX_STEP_DEG = 3.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweep:
    """The field names are stored in clips and known answers."""

    dbz: Dbz  # (rays, gates). NaN where there is no echo.
    azimuths_deg: Floats  # each ray's centre, clockwise from north, rising in [0, 360)
    gate_m: float
    start_m: float = 0.0  # the range at which the first gate begins
    time_s: float
    elevation_deg: float | None  # None where the source does not give it as a number
    # The part of a picture in which the elevation is printed: (height, width, 3) or grey.
    elevation_text: NDArray[np.uint8] | None = None
    range_text: NDArray[np.uint8] | None = None  # until this is read, gate_m is a placeholder
    quantity: str | None  # the source's name for `dbz`, such as "TH", or PICTURE
    is_filtered: bool | None = None  # by the operator's clutter filter; None if unknown
    radar: str | None = None
    number: int = 1  # position in the file, from 1
    count: int = 1  # of the sweeps in the file
    unusable: str | None = None  # why it cannot be analysed, as a sentence
    path: str | None = None

    @cached_property
    def ray_deg(self) -> float:
        """The median azimuth step."""
        steps = np.diff(self.azimuths_deg)
        return float(np.median(steps[steps > 0])) if steps.any() else 1.0

    @cached_property
    def steps_deg(self) -> Floats:
        """The step from each ray to the next, wrapping from the last to the first."""
        return np.diff(self.azimuths_deg, append=self.azimuths_deg[0] + 360)

    @cached_property
    def joins_next(self) -> Mask:
        """For each ray, True unless a gap in the scan follows it."""
        return self.steps_deg <= max(_MAX_STEP_DEG, _MAX_STEP_RAYS * self.ray_deg)

    @cached_property
    def edges_deg(self) -> tuple[Floats, Floats]:
        """The start and end of each ray: halfway to its neighbours, except at a gap."""
        half_steps_deg = np.where(self.joins_next, self.steps_deg, self.ray_deg) / 2
        return self.azimuths_deg - np.roll(half_steps_deg, 1), self.azimuths_deg + half_steps_deg

    @cached_property
    def ranges_m(self) -> Floats:
        """Each gate's centre, along the beam."""
        return self.start_m + (np.arange(self.dbz.shape[1]) + 0.5) * self.gate_m

    def to_chunk(self) -> Chunk:
        attributes = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "path"}
        arrays = {
            name: value for name, value in attributes.items() if isinstance(value, np.ndarray)
        }
        facts = {
            name: value for name, value in attributes.items() if name not in [*arrays, "time_s"]
        }
        arrays[MASK_ARRAY] = np.zeros(0, bool)
        peak_dbz = float(np.fmax.reduce(self.dbz, axis=None, initial=np.nan))
        return create_record_chunk(SPEC, peak_dbz, self.time_s, Record(arrays, facts, self.path))

    @classmethod
    def from_chunk(cls, chunk: Chunk, row: int = -1) -> Sweep:
        record, time_s = chunk.records[row], float(chunk.times_s[row])
        attributes = {**record.arrays, **record.facts}
        del attributes[MASK_ARRAY]
        return cls(**attributes, time_s=time_s, path=record.path)


def get_mask(record: Record) -> Mask | None:
    """Return the clutter mask that the pipeline attached, or None if there is none."""
    mask = record.arrays[MASK_ARRAY]
    return mask if mask.size else None
