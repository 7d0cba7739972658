"""The connected regions of a mask, with their azimuth, range and area."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_edge.kernels.jit import kernel
from vedette_hw.radar.sweep import Dbz, Mask, Sweep
from vedette_hw.signal import Floats

MAX_REGIONS = 50

Runs = NDArray[np.int64]  # one row per run of marked gates along a ray: ray, start, stop


@dataclass(frozen=True)
class RegionSummary:
    count: int
    area_km2: float
    largest: list[dict[str, Any]]  # at most MAX_REGIONS, as event fields


def find_regions(sweep: Sweep, mask: Mask) -> RegionSummary:
    """Label the 8-connected components of `mask`, wrapping in azimuth."""
    runs, peaks_dbz = _find_runs(
        np.ascontiguousarray(mask), np.ascontiguousarray(sweep.dbz, np.float32)
    )
    roots, region_indices = np.unique(_label_runs(runs, sweep.joins_next), return_inverse=True)
    near_km, far_km = (_to_range_km(sweep, runs[:, column]) for column in (1, 2))
    areas_km2 = _compute_areas_km2(sweep, runs[:, 0], near_km, far_km)
    totals_km2 = np.bincount(region_indices, areas_km2, len(roots))
    ranks = np.argsort(np.argsort(-totals_km2, kind="stable"))[region_indices]
    selected = np.flatnonzero(ranks < MAX_REGIONS)
    selected = selected[np.argsort(ranks[selected], kind="stable")]
    largest = _describe_regions(
        sweep, runs[selected], ranks[selected], areas_km2[selected], peaks_dbz[selected]
    )
    return RegionSummary(len(roots), round(float(totals_km2.sum()), 4), largest)


def _describe_regions(
    sweep: Sweep, runs: Runs, ranks: NDArray[np.intp], areas_km2: Floats, peaks_dbz: Dbz
) -> list[dict[str, Any]]:
    """`runs` must be sorted by the rank of their region."""
    if not len(runs):
        return []
    rays, start_indices = runs[:, 0], np.flatnonzero(np.diff(ranks, prepend=-1))
    near_km, far_km = (_to_range_km(sweep, runs[:, column]) for column in (1, 2))
    weights = areas_km2 + 1e-12
    weights /= np.add.reduceat(weights, start_indices)[ranks]
    starts_deg, ends_deg, is_ring = _compute_azimuth_spans(sweep, rays, ranks)
    offsets_deg = (sweep.azimuths_deg[rays] - starts_deg[ranks]) % 360
    centres_deg = (starts_deg + np.add.reduceat(weights * offsets_deg, start_indices)) % 360
    columns = {
        "azimuth_deg": np.where(is_ring, np.array(None), centres_deg.round(2) % 360),
        "azimuth_start_deg": (starts_deg % 360).round(2),
        "azimuth_end_deg": (ends_deg - 360 * (ends_deg > 360)).round(2),
        "range_km": np.add.reduceat(weights * (near_km + far_km) / 2, start_indices).round(3),
        "range_start_km": np.minimum.reduceat(near_km, start_indices).round(3),
        "range_end_km": np.maximum.reduceat(far_km, start_indices).round(3),
        "area_km2": np.add.reduceat(areas_km2, start_indices).round(4),
        "gates": np.add.reduceat(runs[:, 2] - runs[:, 1], start_indices),
        "peak_dbz": np.fmax.reduceat(peaks_dbz, start_indices).astype(float).round(1),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _to_range_km(sweep: Sweep, gates: NDArray[np.int64]) -> Floats:
    return np.maximum(sweep.start_m + gates * sweep.gate_m, 0) / 1000


def _compute_areas_km2(
    sweep: Sweep, rays: NDArray[np.int64], near_km: Floats, far_km: Floats
) -> Floats:
    """Return the area of each run, projected onto the ground."""
    starts_deg, ends_deg = sweep.edges_deg
    projection = math.cos(math.radians(sweep.elevation_deg or 0)) ** 2
    areas: Floats = np.radians(ends_deg - starts_deg)[rays] * (far_km**2 - near_km**2) / 2
    return areas * projection


def _compute_azimuth_spans(
    sweep: Sweep, rays: NDArray[np.int64], ranks: NDArray[np.intp]
) -> tuple[Floats, Floats, Mask]:
    """Return each region's clockwise start and end, and whether it is a full ring."""
    has_ray = np.zeros((ranks[-1] + 1, len(sweep.azimuths_deg)), bool)
    has_ray[ranks, rays] = True
    is_first = has_ray & ~np.roll(has_ray & sweep.joins_next, 1, axis=1)
    is_last = has_ray & ~(np.roll(has_ray, -1, axis=1) & sweep.joins_next)
    is_ring, (starts_deg, ends_deg) = np.logical_not(is_first.any(axis=1)), sweep.edges_deg
    firsts_deg, lasts_deg = starts_deg[is_first.argmax(axis=1)], ends_deg[is_last.argmax(axis=1)]
    return np.where(is_ring, 0, firsts_deg), np.where(is_ring, 360, lasts_deg), is_ring


@kernel
def _find_runs(mask: Mask, dbz: Dbz) -> tuple[Runs, Dbz]:
    rays, gates = mask.shape
    max_runs = np.count_nonzero(mask)
    runs, peaks, count = np.empty((max_runs, 3), np.int64), np.full(max_runs, np.nan, np.float32), 0
    for ray in range(rays):
        for gate in range(gates):
            if mask[ray, gate]:
                if gate == 0 or not mask[ray, gate - 1]:
                    runs[count, 0], runs[count, 1] = ray, gate
                    count += 1
                runs[count - 1, 2] = gate + 1
                if dbz[ray, gate] > peaks[count - 1] or np.isnan(peaks[count - 1]):
                    peaks[count - 1] = dbz[ray, gate]
    return runs[:count], peaks[:count]


@kernel
def _label_runs(runs: Runs, joins_next: Mask) -> NDArray[np.int64]:
    """Return the root of each run's region, by union-find."""
    rays, parents = len(joins_next), np.arange(len(runs))
    start_indices = np.zeros(rays + 1, np.int64)
    for run in range(len(runs)):
        start_indices[runs[run, 0] + 1] += 1
    for ray in range(rays):
        start_indices[ray + 1] += start_indices[ray]
    for ray in range(rays):
        following = (ray + 1) % rays
        run_a, run_b = start_indices[ray], start_indices[following]
        while (
            joins_next[ray]
            and run_a < start_indices[ray + 1]
            and run_b < start_indices[following + 1]
        ):
            if runs[run_a, 1] <= runs[run_b, 2] and runs[run_b, 1] <= runs[run_a, 2]:
                root_a, root_b = _find_root(parents, run_a), _find_root(parents, run_b)
                parents[max(root_a, root_b)] = min(root_a, root_b)
            if runs[run_a, 2] < runs[run_b, 2]:
                run_a += 1
            else:
                run_b += 1
    for run in range(len(runs)):
        parents[run] = _find_root(parents, run)
    return parents


@kernel
def _find_root(parents: NDArray[np.int64], run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run
