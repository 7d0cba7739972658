"""Extract the features of each gate with echo, and classify the gates.

The features are reflectivity differences. With absolute values, the network would confuse heavy
rain with clutter.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vedette_edge.application import Predict
from vedette_edge.apps.radar.texture import (
    CELL_FEATURE_COUNT,
    CELL_SIDE,
    MARGIN,
    MAX_LEVEL,
    MEAN_LEVEL_COUNT,
    Bytes,
    Levels,
    compute_cell_features,
    compute_curvature,
)
from vedette_edge.kernels.jit import kernel
from vedette_hw.radar.sweep import Dbz, Mask, Sweep

MODEL_NAME = "gates"
BLOCK_GATES = 256  # gates per network input
_BATCH_GATES = 32 * BLOCK_GATES  # small enough for the features to stay in the CPU cache
_SCREENING_FRACTION = 0.2  # of the threshold
# Some radars and pictures omit the echo below a cut-off. Training covers cut-offs up to 12 dBZ.
_CUTOFF_RANGE_DBZ = (12.0, 30.0)
# The minimum reflectivity is a cut-off if this many gates lie within this many dB of it.
_CUTOFF_EDGE_GATES, _CUTOFF_EDGE_DB = 100, 2.5
_TARGET_CUTOFF_DBZ = 6.0  # gives the open radars about the same false positives as with no cut-off

# Offsets as (rays, gates).
_NEIGHBOURS = np.array(
    [(ray, gate) for ray in range(-2, 3) for gate in range(-3, 4) if 0 < abs(ray) + abs(gate) < 4]
    + [(-3, 0), (3, 0), (-4, 0), (4, 0), (0, -4), (0, 4), (0, -6), (0, 6)]
)
_NEIGHBOUR_COUNT = len(_NEIGHBOURS)
_LOCAL_FEATURE_COUNT = 9
FEATURE_COUNT = _LOCAL_FEATURE_COUNT + _NEIGHBOUR_COUNT + CELL_FEATURE_COUNT
# Logarithmic companding, since small differences matter most. Indexed by difference + 256.
_STEPS = np.arange(-256, 256)
_COMPANDED = np.rint(np.sign(_STEPS) * 44 * np.log1p(np.abs(_STEPS) / 6)).clip(-127, 127)
_COMPANDED = _COMPANDED.astype(np.int8)

GateIndices = NDArray[np.intp]  # into the flattened sweep


def compute_clutter_mask(sweep: Sweep, predict: Predict, threshold: float, min_dbz: float) -> Mask:
    """Classify the gates of at least `min_dbz`, in a two-stage cascade.

    The sharpest peak of each cell is classified first. If its score is far below `threshold`,
    the rest of the cell is skipped.
    """
    indices = np.flatnonzero(sweep.dbz >= min_dbz)
    mask = np.zeros(sweep.dbz.size, bool)
    if len(indices):
        features = FeatureExtractor(_normalize_cutoff(sweep), indices)
        peaks, peak_numbers = features.find_cell_peaks(indices)
        is_candidate = _classify_gates(_SCREENING_FRACTION * threshold, features, peaks, predict)
        indices = indices[is_candidate[peak_numbers]]
        mask[indices] = _classify_gates(threshold, features, indices, predict)
    return mask.reshape(sweep.dbz.shape)


def _normalize_cutoff(sweep: Sweep) -> Sweep:
    """Shift a high cut-off down: no echo counts as 0 dBZ, so rain would get clutter's edges."""
    cutoff_dbz = float(np.fmin.reduce(sweep.dbz, axis=None))
    if not _CUTOFF_RANGE_DBZ[0] < cutoff_dbz <= _CUTOFF_RANGE_DBZ[1]:
        return sweep
    if np.count_nonzero(sweep.dbz < cutoff_dbz + _CUTOFF_EDGE_DB) < _CUTOFF_EDGE_GATES:
        return sweep
    return replace(sweep, dbz=sweep.dbz - (cutoff_dbz - _TARGET_CUTOFF_DBZ))


def _classify_gates(
    threshold: float, features: FeatureExtractor, indices: GateIndices, predict: Predict
) -> Mask:
    is_positive = np.empty(len(indices), bool)
    for start in range(0, len(indices), _BATCH_GATES):
        batch = slice(start, start + _BATCH_GATES)
        rows = features.extract_features(indices[batch])
        is_positive[batch] = predict(pack_blocks(rows)).ravel()[: len(rows)] >= threshold
    return is_positive


def pack_blocks(features: Bytes) -> Bytes:
    if padding := -len(features) % BLOCK_GATES:
        features = np.concatenate([features, np.zeros((padding, FEATURE_COUNT), np.int8)])
    return features.reshape(-1, BLOCK_GATES, FEATURE_COUNT)


class FeatureExtractor:
    """Precomputes the texture around `indices`, then returns the features of any of them."""

    def __init__(self, sweep: Sweep, indices: GateIndices) -> None:
        rays, gates = sweep.dbz.shape
        wraps = bool(sweep.joins_next.all())
        # A sector may span north, so start after its gap.
        self._first_ray = 0 if wraps else int(np.argmax(sweep.steps_deg) + 1) % rays
        rows = np.pad(
            np.roll(np.arange(rays), -self._first_ray), MARGIN, "wrap" if wraps else "reflect"
        )
        self._levels = _quantize_levels(np.ascontiguousarray(sweep.dbz, np.float32), rows)
        self._curvature = compute_curvature(self._levels)
        needed_cells = _mark_cells(indices, rays, gates, self._first_ray)
        self._cells = compute_cell_features(self._levels, self._curvature, needed_cells, wraps)
        self._ranges = _encode_log_ratio(np.maximum(sweep.ranges_m, 1) / 30_000, 24)
        self._gate_length = int(_encode_log_ratio(np.array(sweep.gate_m / 400), 24))

    def extract_features(self, indices: GateIndices) -> Bytes:
        """Return one row of `FEATURE_COUNT` values per gate."""
        return _collect_features(
            self._levels,
            self._curvature,
            self._cells,
            self._ranges,
            self._gate_length,
            indices,
            self._first_ray,
        )

    def find_cell_peaks(self, indices: GateIndices) -> tuple[GateIndices, NDArray[np.int32]]:
        """Return the sharpest peak of each cell, and each gate's index into those peaks."""
        return _find_cell_peaks(self._levels, self._curvature, indices, self._first_ray)


def _encode_log_ratio(ratios: NDArray[np.float64], per_octave: int) -> Bytes:
    steps: Bytes = np.clip(np.rint(per_octave * np.log2(ratios)), -96, 48).astype(np.int8)
    return steps


@kernel
def _quantize_levels(dbz: Dbz, rows: NDArray[np.intp]) -> Levels:
    """No echo becomes level 0. Each ray is mirror-padded by `MARGIN`."""
    gates = dbz.shape[1]
    levels = np.empty((len(rows), gates + 2 * MARGIN), np.uint8)
    for y, row in enumerate(rows):
        source, ray = dbz[row], levels[y, MARGIN:]
        for x in range(gates):
            value = source[x] if source[x] > 0 else np.float32(0)
            ray[x] = np.int32(min(np.float32(2) * value + np.float32(0.5), np.float32(MAX_LEVEL)))
        for x in range(MARGIN):
            levels[y, MARGIN - 1 - x] = ray[min(x + 1, gates - 1)]
            ray[gates + x] = ray[max(gates - 2 - x, 0)]
    return levels


@kernel
def _mark_cells(indices: GateIndices, rays: int, gates: int, first_ray: int) -> Mask:
    cells = np.zeros((-(-rays // CELL_SIDE), -(-gates // CELL_SIDE)), np.bool_)
    ray, ray_start = 0, -gates
    for gate_index in indices:
        if not ray_start <= gate_index < ray_start + gates:
            ray, ray_start = _locate_ray(gate_index, rays, gates, first_ray)
        cells[ray // CELL_SIDE, (gate_index - ray_start) // CELL_SIDE] = True
    return cells


@kernel
def _find_cell_peaks(
    levels: Levels, curvature: Levels, indices: GateIndices, first_ray: int
) -> tuple[GateIndices, NDArray[np.int32]]:
    rays, gates = len(levels) - 2 * MARGIN, levels.shape[1] - 2 * MARGIN
    numbers = np.full((-(-rays // CELL_SIDE), -(-gates // CELL_SIDE)), -1, np.int32)
    peaks, heights = np.zeros(numbers.size, np.intp), np.full(numbers.size, -1)
    peak_numbers = np.empty(len(indices), np.int32)
    ray, ray_start, count = 0, -gates, 0
    for index, gate_index in enumerate(indices):
        if not ray_start <= gate_index < ray_start + gates:
            ray, ray_start = _locate_ray(gate_index, rays, gates, first_ray)
        cell = ray // CELL_SIDE, (gate_index - ray_start) // CELL_SIDE
        if numbers[cell] < 0:
            numbers[cell], count = count, count + 1
        peak_number = peak_numbers[index] = numbers[cell]
        y, x = ray + MARGIN, gate_index - ray_start + MARGIN
        height = 3 * np.int64(levels[y, x]) + curvature[0, y, x] + curvature[1, y, x]
        if height > heights[peak_number]:
            peaks[peak_number], heights[peak_number] = gate_index, height
    return peaks[:count], peak_numbers


@kernel
def _locate_ray(gate_index: int, rays: int, gates: int, first_ray: int) -> tuple[int, int]:
    """Return the ray number from `first_ray`, and its flat start. Too slow to call per gate."""
    ray = gate_index // gates
    return (ray - first_ray) % rays, ray * gates


@kernel
def _collect_features(
    levels: Levels,
    curvature: Levels,
    cells: Bytes,
    ranges: Bytes,
    gate_length: int,
    batch: GateIndices,
    first_ray: int,
) -> Bytes:
    width = levels.shape[1]
    rays, gates = len(levels) - 2 * MARGIN, width - 2 * MARGIN
    flat, along, across = levels.reshape(-1), curvature[0].reshape(-1), curvature[1].reshape(-1)
    offsets = _NEIGHBOURS[:, 0] * width + _NEIGHBOURS[:, 1]
    out = np.empty((len(batch), FEATURE_COUNT), np.int8)
    ray, ray_start = 0, -gates
    for row, gate_index in enumerate(batch):
        if not ray_start <= gate_index < ray_start + gates:
            ray, ray_start = _locate_ray(gate_index, rays, gates, first_ray)
        gate = gate_index - ray_start
        centre = (ray + MARGIN) * width + gate + MARGIN
        level = np.int64(flat[np.uint64(centre)])
        low = high = level
        total = curvature_along = curvature_across = np.int64(0)
        for down in range(-1, 2):
            for right in range(-1, 2):
                # An unsigned index makes numba omit its check for negative values.
                neighbour = np.uint64(centre + down * width + right)
                value = np.int64(flat[neighbour])
                low, high, total = min(low, value), max(high, value), total + value
                curvature_along += np.int64(along[neighbour])
                curvature_across += np.int64(across[neighbour])
        out[row, 0] = ranges[gate]
        out[row, 1] = gate_length
        out[row, 2] = _COMPANDED[np.uint64(256 + level - low)] - 64
        out[row, 3] = _COMPANDED[np.uint64(256 + high - level)] - 64
        out[row, 4] = _COMPANDED[np.uint64(256 + level - total // 9)]
        out[row, 5] = _COMPANDED[np.uint64(256 + curvature_along // 4)] - 64
        out[row, 6] = _COMPANDED[np.uint64(256 + curvature_across // 4)] - 64
        out[row, 7] = _COMPANDED[np.uint64(256 + np.int64(along[np.uint64(centre)]))] - 64
        out[row, 8] = _COMPANDED[np.uint64(256 + np.int64(across[np.uint64(centre)]))] - 64
        for k in range(_NEIGHBOUR_COUNT):
            step = np.int64(flat[np.uint64(centre + offsets[k])]) - level
            out[row, _LOCAL_FEATURE_COUNT + k] = _COMPANDED[np.uint64(256 + step)]
        cell_row, cell_column = np.uint64(ray // CELL_SIDE), np.uint64(gate // CELL_SIDE)
        first_column = _LOCAL_FEATURE_COUNT + _NEIGHBOUR_COUNT
        for k in range(CELL_FEATURE_COUNT):
            out[row, first_column + k] = cells[cell_row, cell_column, k]
        for k in range(MEAN_LEVEL_COUNT):
            step = np.int64(cells[cell_row, cell_column, k]) + 64 - level
            out[row, first_column + k] = _COMPANDED[np.uint64(256 + step)]
    return out
