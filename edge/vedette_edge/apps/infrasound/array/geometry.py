"""Array geometry: aperture, validation of positions, and bearing arithmetic."""

import math

import numpy as np
from numpy.typing import NDArray

from vedette_edge.manifest import MismatchError
from vedette_hw.signal import Floats, SignalSpec

type Indices = NDArray[np.intp]

SOUND_SPEED_M_S = 340.0
MIN_TRACE_VELOCITY_M_S = 250.0  # cold air and a head wind
MAX_TRACE_VELOCITY_M_S = 700.0  # sound from 60 degrees of elevation; seismic waves are faster
MIN_WIDTH_M = 1.0
MIN_WIDTH_RATIO = 0.04  # width to aperture; a thinner array has a mirror ambiguity
MAX_APERTURE_M = 10_000.0  # beyond this the elements are not coherent
MAX_ELEMENTS = 64
POSITION_ERROR_M = 1.0  # the assumed standard deviation of a position
MAX_TIMING_ERROR_DEG = 10.0


def compute_distances_m(positions_m: Floats) -> Floats:
    return np.asarray(np.linalg.norm(positions_m[:, np.newaxis] - positions_m, axis=2))


def compute_width_m(positions_m: Floats) -> float:
    """Return the extent along the array's minor principal axis."""
    centred = positions_m - positions_m.mean(axis=0)
    return float(np.ptp(centred @ np.linalg.eigh(centred.T @ centred)[1][:, 0]))


def is_planar(positions_m: Floats) -> bool:
    if len(positions_m) < 3:
        return False
    min_width_m = max(MIN_WIDTH_M, MIN_WIDTH_RATIO * float(compute_distances_m(positions_m).max()))
    return compute_width_m(positions_m) >= min_width_m


def compute_systematic_error_rad(width_m: float, timing_error_s: float) -> float:
    """Return the bearing error from clock and position errors, which averaging does not reduce."""
    error_m = math.hypot(timing_error_s * SOUND_SPEED_M_S, POSITION_ERROR_M)
    return error_m / width_m


def get_element_positions(spec: SignalSpec) -> tuple[list[int], Floats]:
    """Return the columns with a position, and their centred positions; none if under three."""
    positions = {
        column: position for column, position in enumerate(spec.positions_m or ()) if position
    }
    if len(positions) < 3:
        return [], np.empty((0, 2))
    positions_m = np.array(list(positions.values()), float)
    if len(positions) > MAX_ELEMENTS:
        raise MismatchError(
            f"The array has {len(positions)} elements: give {MAX_ELEMENTS} at most."
        )
    if not (aperture_m := compute_distances_m(positions_m).max()) <= MAX_APERTURE_M:
        raise MismatchError(
            f"The elements are up to {aperture_m / 1000:.4g} km apart, and must be within "
            f"{MAX_APERTURE_M / 1000:g} km of one another: "
            "correct their positions, or give one array at a time."
        )
    if not is_planar(positions_m):
        raise MismatchError(
            "The array's geometry is degenerate, with all elements at one point or on one line: "
            "correct their positions with --geometry, in metres or as latitude and longitude."
        )
    return list(positions), positions_m - positions_m.mean(axis=0)


def get_no_bearing_reason(spec: SignalSpec) -> str | None:
    """Return why `spec` allows no bearings, or None. Invalid positions raise `MismatchError`."""
    columns, positions_m = get_element_positions(spec)
    if len(spec.channels) < 3:
        return f"a bearing needs three elements, but the source has {len(spec.channels)}"
    if not columns:
        return "give the positions of three or more elements with --geometry"
    error_rad = spec.timing_error_s * SOUND_SPEED_M_S / compute_width_m(positions_m)
    if math.degrees(error_rad) > MAX_TIMING_ERROR_DEG:
        return f"the elements' clocks may be {spec.timing_error_s:.2g} s apart, so use one clock"
    return None


def find_largest_subarray(positions_m: Floats, aperture_m: float) -> Indices:
    """Return the largest planar subarray within `aperture_m`, grown greedily from any element."""
    distances_m = compute_distances_m(positions_m)
    best: list[int] = []
    for from_centre_m in distances_m:
        members: list[int] = []
        for element in from_centre_m.argsort(kind="stable"):
            if np.all(distances_m[element, members] <= aperture_m):
                members.append(element)
        if len(members) > len(best) and is_planar(positions_m[members]):
            best = members
    return np.array(sorted(best), np.intp)


def to_bearing_deg(east: float, north: float) -> float:
    return math.degrees(math.atan2(east, north)) % 360


def compute_angle_difference_deg(from_deg: float, to_deg: float) -> float:
    """Return the signed difference in [-180, 180), clockwise positive."""
    return (to_deg - from_deg + 180) % 360 - 180
