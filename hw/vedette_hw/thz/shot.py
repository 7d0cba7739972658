"""The shot: a time trace with its reference, or an absorption spectrum."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Floats, Record, create_record_chunk, create_record_spec

SPEC = create_record_spec("thz", "peak")
MAX_POINTS = 1_000_000
_CURVE_NAMES = ("sample", "reference", "baseline", "absorption")


class Curve(NamedTuple):
    x: Floats  # ascending: picoseconds for a trace, terahertz for a spectrum
    y: Floats


@dataclass(frozen=True, eq=False)
class Shot:
    sample: Curve | None = None
    reference: Curve | None = None
    baseline: Curve | None = None  # the empty beam, where the reference is a blank pellet
    absorption: Curve | None = None  # in any unit
    # Any of: name, measured, thickness_mm, reference_thickness_mm, may_run_backwards,
    # shots_averaged, shots_dropped.
    facts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_record(cls, record: Record) -> Shot:
        arrays = record.arrays
        curves = {
            name: Curve(arrays[f"{name}_x"], arrays[f"{name}_y"])
            for name in _CURVE_NAMES
            if f"{name}_x" in arrays
        }
        return cls(**curves, facts=record.facts)

    def to_chunk(self, time_s: float = 0.0, path: str | None = None) -> Chunk:
        arrays = {}
        for name in _CURVE_NAMES:
            if curve := getattr(self, name):
                arrays[f"{name}_x"], arrays[f"{name}_y"] = curve
        main = self.sample or self.absorption
        peak = float(np.abs(main.y).max()) if main else 0.0
        return create_record_chunk(SPEC, peak, time_s, Record(arrays, self.facts, path))


def create_curve(x: Any, y: Any, source_name: object) -> Curve:
    """Sort the points by `x`, dropping those that are not finite or that repeat a position."""
    x, y = np.asarray(x, np.float64).ravel(), np.asarray(y, np.float64).ravel()
    if len(x) != len(y):
        raise InputError(
            f"{source_name} has {len(x)} positions for {len(y)} values: save it again."
        )
    is_finite = np.isfinite(x) & np.isfinite(y)
    if not is_finite.all():
        x, y = x[is_finite], y[is_finite]
    if not (x[1:] > x[:-1]).all():
        x, first_indices = np.unique(x, return_index=True)
        if len(x) < 0.6 * len(y):
            raise InputError(f"{source_name} repeats its positions: give one scan in each file.")
        y = y[first_indices]
    if len(x) < 2:
        raise InputError(
            f"{source_name} holds fewer than two points: give a whole trace or spectrum."
        )
    return Curve(x, y)
