"""Grey-level co-occurrence matrix (GLCM) features of the window around every pixel.

Haralick, Shanmugam and Dinstein (1973), Textural features for image classification.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vedette_edge.kernels.arguments import Floats, validate_integer
from vedette_edge.kernels.jit import kernel

type Integers = NDArray[np.int64]
type Pixels = NDArray[np.uint8]
MAX_WINDOW = 1001  # keeps every running sum within 64 bits
ENTROPY_SCALE = 2.0**36  # entropy is summed in fixed point, so that removal cancels exactly


def glcm_map(image: ArrayLike, levels: int, window: int) -> Floats:
    """Return contrast, correlation, energy (ASM) and entropy, with shape (height, width, 4).

    The matrices are symmetric, at distance 1, and each feature is the mean over 0, 45, 90 and 135
    degrees. At a border the window is cropped to the image.
    """
    levels = validate_integer("levels", levels, 1, 256)
    window = validate_integer("window", window, 3, MAX_WINDOW)
    if window % 2 == 0:
        raise ValueError(f"window must be odd, so that it has a centre, not {window}")
    pixels = _validate_image(image, levels)
    texture = np.zeros((*pixels.shape, 4))
    if texture.size:
        height, width = pixels.shape
        increments = _build_increment_table(min(window, height) * min(window, width))
        for first, second in (
            (pixels[:, :-1], pixels[:, 1:]),
            (pixels[:-1], pixels[1:]),
            (pixels[:-1, :-1], pixels[1:, 1:]),
            (pixels[:-1, 1:], pixels[1:, :-1]),
        ):
            low, high = np.minimum(first, second), np.maximum(first, second)
            _add_direction(low, high, levels, window // 2, increments, texture)
    return texture


def _validate_image(image: ArrayLike, levels: int) -> Pixels:
    array = np.asarray(image)
    if array.ndim != 2:
        raise ValueError(f"image must have two axes, but its shape is {array.shape}")
    if np.ma.is_masked(image):
        raise ValueError("image has masked pixels: fill them with a level first")
    kind = array.dtype.kind
    is_integer = kind in "iub" or (kind == "f" and np.array_equal(array, np.floor(array)))
    if not is_integer or (array.size and not 0 <= array.min() <= array.max() < levels):
        raise ValueError(f"image must hold integers from 0 to {levels - 1}: quantise it first")
    return np.ascontiguousarray(array, np.uint8)


def _build_increment_table(max_pairs: int) -> Integers:
    """Return what one more pair adds to the sums of n^2 and n ln n, indexed by cell state.

    The state is twice the pairs in the cell, plus 1 on the diagonal. There a pair adds 2 to one
    entry of the symmetric matrix; elsewhere it adds 1 to two entries.
    """
    entries = np.arange(max_pairs + 2)[:, None] * np.array([1, 2])
    logs = np.rint(ENTROPY_SCALE * entries * np.log(np.maximum(entries, 1))).astype(np.int64)
    sums: Integers = np.stack([entries**2, logs], axis=-1) * np.array([[2], [1]])
    return np.diff(sums, axis=0).reshape(-1, 2)


@kernel
def _add_direction(
    low: Pixels, high: Pixels, levels: int, radius: int, increments: Integers, out: Floats
) -> None:
    """Add a quarter of each feature for one direction, given each pair's two levels."""
    height = len(out)
    rows, columns = low.shape
    cells = np.empty((columns, rows), np.uint16)
    for row in range(rows):
        for column in range(columns):
            cells[column, row] = np.int64(low[row, column]) * levels + high[row, column]
    states = np.zeros(levels * levels, np.uint32)
    states[:: levels + 1] = 1
    moments = np.zeros((3, columns), np.int64)
    top = bottom = 0
    for y in range(height):
        while bottom < min(y + radius + 1 - (height - rows), rows):
            _add_moments(low[bottom], high[bottom], 1, moments)
            bottom += 1
        while top < y - radius:
            _add_moments(low[top], high[top], -1, moments)
            top += 1
        _slide_window(cells, top, bottom, radius, moments, states, increments, out[y])


@kernel
def _add_moments(low: Pixels, high: Pixels, sign: int, moments: Integers) -> None:
    for column in range(len(low)):
        a, b = np.int64(low[column]), np.int64(high[column])
        moments[0, column] += sign * (a + b)
        moments[1, column] += sign * (a * a + b * b)
        moments[2, column] += sign * (a - b) * (a - b)


@kernel
def _slide_window(
    cells: NDArray[np.uint16],
    top: int,
    bottom: int,
    radius: int,
    moments: Integers,
    states: NDArray[np.uint32],
    increments: Integers,
    out: Floats,
) -> None:
    """Slide the window along one row, a column at a time. `states` is empty before and after."""
    width, columns = len(out), len(cells)
    level_sum = square_sum = difference_sum = energy = logs = pairs = 0
    cached_pairs, weight, log_entries = 0, 0.0, 0.0
    for x in range(-radius, width + radius + 1):
        leaving, entering = x - radius - 1, x + radius - (width - columns)
        if 0 <= leaving < columns:
            for row in range(top, bottom):
                cell = cells[leaving, np.uint64(row)]  # unsigned: no wraparound check
                state = np.uint32(states[cell] - 2)
                states[cell] = state
                energy -= increments[state, 0]
                logs -= increments[state, 1]
            level_sum -= moments[0, leaving]
            square_sum -= moments[1, leaving]
            difference_sum -= moments[2, leaving]
            pairs -= bottom - top
        if 0 <= entering < columns:
            for row in range(top, bottom):
                cell = cells[entering, np.uint64(row)]
                state = states[cell]
                states[cell] = state + 2
                energy += increments[state, 0]
                logs += increments[state, 1]
            level_sum += moments[0, entering]
            square_sum += moments[1, entering]
            difference_sum += moments[2, entering]
            pairs += bottom - top
        if 0 <= x < width:
            if pairs != cached_pairs:
                cached_pairs, weight, log_entries = pairs, 0.5 / pairs, math.log(2 * pairs)
            spread = 2 * pairs * square_sum - level_sum * level_sum
            out[x, 0] += 0.5 * difference_sum * weight
            out[x, 1] += 0.25 - (0.5 * pairs * difference_sum / spread if spread else 0.0)
            out[x, 2] += 0.25 * energy * weight * weight
            out[x, 3] += 0.25 * (log_entries - logs * weight / ENTROPY_SCALE) if spread else 0.0
