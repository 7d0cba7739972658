"""Texture features around each cell of 4 rays by 4 gates that has echo."""

import math

import numpy as np
from numpy.typing import NDArray

from vedette_edge.kernels.jit import kernel
from vedette_hw.radar.sweep import Mask

Levels = NDArray[np.uint8]  # reflectivity in steps of 0.5 dB from 0 dBZ, padded by MARGIN
Bytes = NDArray[np.int8]

CELL_SIDE = 4
MARGIN = 8
MAX_LEVEL = 159
ECHO_LEVEL = 8
FLIP_LEVELS = 6  # a local extremum at least this far from both neighbours is a flip
MAX_CURVATURE = 60
SMOOTH_CURVATURE = 10  # a gate with at most this curvature is smooth, as most rain is
GREY_LEVEL_COUNT = 40  # of the co-occurrence matrix, 2 dB each
GLCM_WINDOW = 7
RADII = (0, 1, 3)  # in cells: windows of 4, 12 and 28 gates a side
GLCM_SCRATCH_SIZE = GREY_LEVEL_COUNT**2 + GLCM_WINDOW**2  # the matrix, then each pair's index
_SUM_COUNT = 8
MEAN_LEVEL_COUNT = 2 * len(RADII)
CELL_FEATURE_COUNT = len(RADII) * (_SUM_COUNT - 1) + 4

_LOGS = np.log(np.maximum(np.arange(2 * GLCM_WINDOW * GLCM_WINDOW), 1))


@kernel
def compute_curvature(levels: Levels) -> Levels:
    """Return the absolute second difference along the ray, and across rays."""
    height, width = levels.shape
    out = np.zeros((2, height, width), np.uint8)
    for y in range(1, height - 1):
        for axis, before, after in (
            (0, levels[y, :-2], levels[y, 2:]),
            (1, levels[y - 1, 1:-1], levels[y + 1, 1:-1]),
        ):
            centre, row = levels[y, 1:-1], out[axis, y, 1:-1]
            for x in range(width - 2):
                difference = np.int16(before[x]) + np.int16(after[x]) - 2 * np.int16(centre[x])
                row[x] = np.minimum(abs(difference), MAX_CURVATURE)
    return out


@kernel
def compute_cell_features(
    levels: Levels, curvature: Levels, needed_cells: Mask, wraps: bool
) -> Bytes:
    """Return (cell rows, cell columns, `CELL_FEATURE_COUNT`), zero outside `needed_cells`.

    The first `MEAN_LEVEL_COUNT` are the mean levels of all echo and of smooth echo at each
    radius, minus 64.
    """
    rows, columns = needed_cells.shape
    max_radius = RADII[-1]
    table = _build_summed_area_table(
        _sum_cells(levels, curvature, rows, columns), max_radius, wraps
    )
    out = np.zeros((rows, columns, CELL_FEATURE_COUNT), np.int8)
    counts, glcm, sums = np.zeros(GLCM_SCRATCH_SIZE, np.uint16), np.zeros(4), np.zeros(_SUM_COUNT)
    for row in range(rows):
        for column in range(columns):
            if not needed_cells[row, column]:
                continue
            cell = out[row, column]
            compute_glcm_features(
                levels, MARGIN + CELL_SIDE * row + 2, MARGIN + CELL_SIDE * column + 2, counts, glcm
            )
            cell[-4] = min(127.0, 32 * math.sqrt(glcm[0]) - 64)
            cell[-3] = 100 * glcm[1]
            cell[-2] = 190 * math.sqrt(glcm[2]) - 64
            cell[-1] = 48 * glcm[3] - 128
            for scale, radius in enumerate(RADII):
                top, bottom = max_radius + row - radius, max_radius + row + radius + 1
                left, right = max(0, column - radius), min(columns, column + radius + 1)
                for k in range(_SUM_COUNT):
                    upper = table[top, right, k] - table[top, left, k]
                    sums[k] = table[bottom, right, k] - table[bottom, left, k] - upper
                offset, inverse_count = (
                    MEAN_LEVEL_COUNT + scale * (_SUM_COUNT - 3),
                    1 / max(1.0, sums[1]),
                )
                mean = sums[2] * inverse_count
                cell[2 * scale] = mean - 64
                cell[2 * scale + 1] = (sums[7] + mean) / (sums[6] + 1) - 64
                cell[offset] = 128 * sums[1] / max(1.0, sums[0]) - 64
                cell[offset + 1] = 28 * math.sqrt(sums[3] * inverse_count) - 96
                cell[offset + 2] = 28 * math.sqrt(sums[4] * inverse_count) - 96
                cell[offset + 3] = 190 * math.sqrt(sums[5] * inverse_count) - 64
                cell[offset + 4] = 190 * math.sqrt(sums[6] * inverse_count) - 64
    return out


@kernel
def _sum_cells(levels: Levels, curvature: Levels, rows: int, columns: int) -> NDArray[np.int32]:
    """Sum per cell: gates; echo count, level, two curvatures and flips; smooth count and level."""
    sums = np.zeros((rows, columns, _SUM_COUNT), np.int32)
    sums[:, :, 0] = CELL_SIDE * CELL_SIDE
    for y in range(MARGIN, MARGIN + CELL_SIDE * rows):
        ray, along, across = levels[y], curvature[0, y], curvature[1, y]
        for column in range(columns):
            echoes = total = curvature_along = curvature_across = flips = smooth_count = (
                smooth_total
            ) = 0
            for step in range(CELL_SIDE):
                x = np.uint64(MARGIN + CELL_SIDE * column + step)
                level = int(np.int64(ray[x]))
                if level >= ECHO_LEVEL:
                    rise = level - int(ray[x - np.uint64(1)])
                    fall = level - int(ray[x + np.uint64(1)])
                    echoes += 1
                    total += level
                    curvature_along += int(np.int64(along[x]))
                    curvature_across += int(np.int64(across[x]))
                    flips += (rise * fall > 0) & (min(abs(rise), abs(fall)) >= FLIP_LEVELS)
                    adjacent = max(along[x - np.uint64(1)], along[x + np.uint64(1)])
                    is_smooth = max(along[x], across[x], adjacent) <= SMOOTH_CURVATURE
                    smooth_count += is_smooth
                    smooth_total += is_smooth * level
            if echoes:
                cell = sums[(y - MARGIN) // CELL_SIDE, column]
                cell_sums = (
                    echoes,
                    total,
                    curvature_along,
                    curvature_across,
                    flips,
                    smooth_count,
                    smooth_total,
                )
                for k, value in enumerate(cell_sums):
                    cell[k + 1] += value
    return sums


@kernel
def _build_summed_area_table(
    sums: NDArray[np.int32], max_radius: int, wraps: bool
) -> NDArray[np.int64]:
    """Return the summed-area table of `sums`, padded by `max_radius` rows at each end."""
    rows, columns, _ = sums.shape
    table = np.zeros((rows + 2 * max_radius + 1, columns + 1, _SUM_COUNT), np.int64)
    running = np.zeros(_SUM_COUNT, np.int64)
    for y in range(rows + 2 * max_radius):
        row, is_included = (
            sums[(y - max_radius) % rows],
            wraps or max_radius <= y < max_radius + rows,
        )
        running[:] = 0
        for x in range(columns):
            for k in range(_SUM_COUNT):
                running[k] += is_included * row[x, k]
                table[y + 1, x + 1, k] = table[y, x + 1, k] + running[k]
    return table


@kernel
def compute_glcm_features(
    levels: Levels, y: int, x: int, counts: NDArray[np.uint16], out: NDArray[np.float64]
) -> None:
    """Compute `glcm_map` of `levels // 4` at (y, x). The matrix in `counts` is zero on return."""
    out[:] = 0
    flat, width, radius = levels.reshape(-1), levels.shape[1], GLCM_WINDOW // 2
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        row_count, column_count = GLCM_WINDOW - down, GLCM_WINDOW - abs(right)
        corner = (y - radius) * width + x - radius + (right < 0)
        step = np.uint64(down * width + right)
        total = squares = contrast = energy = pairs = 0
        for i in range(row_count):
            for j in range(column_count):
                pixel = np.uint64(corner + i * width + j)
                a, b = int(np.int64(flat[pixel])) >> 2, int(np.int64(flat[pixel + step])) >> 2
                cell = np.uint64(min(a, b) * GREY_LEVEL_COUNT + max(a, b))
                counts[cell] += 1 + (a == b)
                counts[np.uint64(GREY_LEVEL_COUNT**2 + pairs)] = cell
                total += a + b
                squares += a * a + b * b
                contrast += (a - b) * (a - b)
                pairs += 1
        logs = 0.0
        for pair in range(pairs):
            count = int(np.int64(counts[counts[np.uint64(GREY_LEVEL_COUNT**2 + pair)]]))
            energy += count
            logs += _LOGS[count]
        for pair in range(pairs):
            counts[counts[np.uint64(GREY_LEVEL_COUNT**2 + pair)]] = 0
        scaled_variance = 2 * pairs * squares - total * total
        out[0] += 0.25 * contrast / pairs
        out[1] += 0.25 - (0.5 * pairs * contrast / scaled_variance if scaled_variance else 0.0)
        out[2] += 0.125 * energy / (pairs * pairs)
        out[3] += 0.25 * (_LOGS[2 * pairs] - logs / pairs)
