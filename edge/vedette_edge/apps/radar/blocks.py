"""The `regions` method: infer the cluttered grid cells from the texture of overlapping blocks.

The sweep is resampled to a square image with north up, and a block is 2 x 2 cells. The texture
features are those of the grey-level co-occurrence matrix, or GLCM (Haralick, Shanmugam and
Dinstein, "Textural Features for Image Classification", 1973).
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_hw.radar.sweep import Mask, Sweep
from vedette_hw.signal import Floats
from vedette_hw.util.config import read_settings

FEATURES = ("contrast", "correlation", "energy", "entropy")
OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1))  # (row, column) at 0, 45, 90 and 135 degrees
SIDE_PX = 480
LEVEL_COUNT = 16  # no echo, then steps of 5 dB from 0 dBZ
STRONG_LEVEL = 5  # 20 dBZ; a pair counts if either pixel reaches it
_MIN_PAIRS = 30  # with fewer, texture is undefined
_BORDER_FRACTIONS = (1.0, 0.75, 0.5)  # widths of the border cells, relative to a regular cell

Levels = NDArray[np.uint8]


class Thresholds(msgspec.Struct):
    """A limit for each feature and angle. A block is positive if `votes` of them are exceeded."""

    limits: list[float]
    signs: list[int]  # 1 where clutter lies above the limit, -1 where below
    votes: int

    def __post_init__(self) -> None:
        if not len(self.limits) == len(self.signs) == len(FEATURES) * len(OFFSETS):
            raise ValueError("each feature needs a limit and a sign at each angle")

    def count_votes(self, features: Floats) -> NDArray[np.intp]:
        count: NDArray[np.intp] = ((features - self.limits) * self.signs > 0).sum(-1)
        return count


def compute_block_mask(sweep: Sweep, settings: Mapping[str, Any], grid: int) -> Mask:
    """Mark every gate of the cells that are inferred to hold clutter."""
    thresholds = read_settings(settings, Thresholds, "the model's blocks")
    levels = render_grey_levels(sweep)
    cell_indices = compute_cell_indices(grid)
    is_positive = (
        thresholds.count_votes(compute_block_features(compute_cell_glcms(levels, cell_indices)))
        >= thresholds.votes
    )
    cells = infer_cells(is_positive, np.ones((grid, grid), bool))
    if is_positive.all():
        # The centre or the border could explain this. Narrow the border until it tests negative.
        is_border = np.pad(np.zeros((grid - 2, grid - 2), bool), 1, constant_values=True)
        for fraction in _BORDER_FRACTIONS:
            cell_indices = compute_cell_indices(grid, fraction)
            matrices = compute_cell_glcms(levels, cell_indices)
            matrices[~is_border] = 0
            is_positive = (
                thresholds.count_votes(compute_block_features(matrices)) >= thresholds.votes
            )
            if not is_positive.any():
                break
        cells = infer_cells(is_positive, is_border) | ~is_border
    rows, columns = _compute_gate_pixels(sweep)
    return cells[cell_indices[rows], cell_indices[columns]]


def infer_cells(is_positive: Mask, allowed: Mask) -> Mask:
    """Return the cells whose blocks are all positive, except those that an inner cell explains."""
    grid = len(allowed)
    candidates = allowed & (sum_blocks(np.pad(~is_positive, 1).astype(int)) == 0)
    # The blocks of a border cell are a subset of those of its inner neighbour.
    inward = np.clip(np.arange(grid), 1, grid - 2)
    is_border = (inward != np.arange(grid))[:, np.newaxis]
    explained = (candidates[inward] & is_border) | (candidates[:, inward] & is_border.T)
    cells: Mask = candidates & ~explained
    return cells


def sum_blocks(cells: NDArray[Any]) -> NDArray[Any]:
    """Sum each 2 x 2 window of the first two axes."""
    total: NDArray[Any] = cells[:-1, :-1] + cells[:-1, 1:] + cells[1:, :-1] + cells[1:, 1:]
    return total


def compute_cell_indices(grid: int, border_fraction: float = 1.0) -> NDArray[np.intp]:
    """Return the cell index of each pixel row or column."""
    border_px = border_fraction * SIDE_PX / grid
    edges_px = np.linspace(border_px, SIDE_PX - border_px, grid - 1)
    return np.searchsorted(edges_px, np.arange(SIDE_PX) + 0.5)


def render_grey_levels(sweep: Sweep) -> Levels:
    levels = np.nan_to_num(np.clip(np.floor(sweep.dbz / 5) + 1, 0, LEVEL_COUNT - 1))
    return to_cartesian(sweep, levels.astype(np.uint8))


def to_cartesian(sweep: Sweep, values: NDArray[Any]) -> NDArray[Any]:
    """Resample the polar `values` by nearest neighbour. Pixels outside the scan are zero."""
    gates = values.shape[1]
    max_range_m = sweep.start_m + gates * sweep.gate_m
    east = ((np.arange(SIDE_PX, dtype=np.float32) + 0.5) * 2 / SIDE_PX - 1) * np.float32(
        max_range_m
    )
    north = -east[:, np.newaxis]
    gate = np.floor((np.sqrt(east**2 + north**2) - sweep.start_m) / sweep.gate_m).astype(np.intp)
    tenths = (np.degrees(np.arctan2(east, north)) * 10 + 3600).astype(np.intp) % 3600
    extended_deg = np.concatenate([sweep.azimuths_deg + turn for turn in (-360, 0, 360)])
    lookup_deg = (np.arange(3600) + 0.5) / 10
    nearest = np.searchsorted((extended_deg[:-1] + extended_deg[1:]) / 2, lookup_deg)
    is_scanned = np.abs(extended_deg[nearest] - lookup_deg) <= 1.5 * sweep.ray_deg
    is_covered = is_scanned[tenths] & (gate >= 0) & (gate < gates)
    square: NDArray[Any] = values[(nearest % len(values))[tenths], gate * is_covered] * is_covered
    return square


def compute_cell_glcms(levels: Levels, cell_indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return symmetric GLCMs, with axes (cell row, cell column, angle, level, level)."""
    grid = int(cell_indices[-1]) + 1
    padded = np.pad(levels, 1)
    counts = []
    for down, right in OFFSETS:
        neighbours = padded[1 + down : 1 + down + SIDE_PX, 1 + right : 1 + right + SIDE_PX]
        rows, columns = np.nonzero(np.maximum(levels, neighbours) >= STRONG_LEVEL)
        cell = cell_indices[rows] * grid + cell_indices[columns]
        pair = (cell * LEVEL_COUNT + levels[rows, columns]) * LEVEL_COUNT + neighbours[
            rows, columns
        ]
        counts.append(np.bincount(pair, minlength=(grid * LEVEL_COUNT) ** 2))
    matrices = np.stack(
        [count.reshape(grid, grid, LEVEL_COUNT, LEVEL_COUNT) for count in counts], axis=2
    )
    return matrices + matrices.swapaxes(-1, -2)


def compute_block_features(matrices: NDArray[np.intp]) -> Floats:
    """Return the `FEATURES` of each block at the four angles. Energy is the sum of squares."""
    counts = sum_blocks(matrices)
    pairs = counts.sum((-1, -2), keepdims=True)
    probabilities = counts / np.maximum(pairs, 1)
    level = np.arange(LEVEL_COUNT)
    contrast = (probabilities * (level[:, np.newaxis] - level) ** 2).sum((-1, -2))
    marginal = probabilities.sum(-1)
    variance = marginal @ level**2 - (marginal @ level) ** 2
    correlation = 1 - contrast / np.maximum(2 * variance, 1e-9)  # holds for a symmetric matrix
    energy = (probabilities**2).sum((-1, -2))
    entropy = -(probabilities * np.log2(np.where(probabilities > 0, probabilities, 1))).sum(
        (-1, -2)
    )
    features: Floats = np.concatenate([contrast, correlation, energy, entropy], axis=-1)
    features[pairs.min((-1, -2, -3)) < 2 * _MIN_PAIRS] = np.nan
    return features


def _compute_gate_pixels(sweep: Sweep) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    gates = sweep.dbz.shape[1]
    ranges_m = sweep.start_m + (np.arange(gates) + 0.5) * sweep.gate_m
    radii_px = ranges_m / (sweep.start_m + gates * sweep.gate_m) * SIDE_PX / 2
    angles = np.radians(sweep.azimuths_deg)
    rows, columns = (
        np.clip(SIDE_PX / 2 + np.outer(direction, radii_px), 0, SIDE_PX - 1).astype(np.intp)
        for direction in (-np.cos(angles), np.sin(angles))
    )
    return rows, columns
