"""Savitzky-Golay smoothing (Savitzky and Golay, 1964, Analytical Chemistry 36, 1627-1639)."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from vedette_edge.kernels.arguments import Floats, to_float_array, validate_integer
from vedette_edge.kernels.jit import lean_kernel, summing_kernel
from vedette_edge.kernels.simd import LANES, load, store_value

BLOCK = 4 * LANES  # four independent accumulators hide the latency of the multiply-add


def savgol(x: ArrayLike, window: int, order: int) -> Floats:
    """Smooth along the last axis with polynomials of `order` fitted to `window` samples.

    Equals `scipy.signal.savgol_filter` in its default mode, edges included.
    """
    signal = to_float_array(x)
    shape: tuple[int, ...] = signal.shape
    window, order = validate_integer("window", window, 1), validate_integer("order", order, 0)
    if window > shape[-1]:
        if signal.size:
            raise ValueError(f"window must be at most the {shape[-1]} samples of x, not {window}")
        return np.empty(shape)
    smoothed = np.empty(shape)
    _smooth_rows(signal.ravel(), shape[-1], _design_filter(window, order), smoothed.ravel())
    return smoothed


@lru_cache(maxsize=32)
def _design_filter(window: int, order: int) -> Floats:
    """Return an orthonormal polynomial basis on the window, with the filter taps as the last row.

    Arnoldi iteration stays accurate at sizes where the Vandermonde matrix is ill-conditioned.
    """
    validate_integer("order", order, 0, window - 1)
    # The appended centre is evaluated but not fitted, because an even window has no sample there.
    positions = np.append(np.linspace(-1, 1, window), 0.0)
    basis = np.full((order + 1, window + 1), window**-0.5)
    for degree in range(1, order + 1):
        lower, polynomial = basis[:degree], positions * basis[degree - 1]
        for _ in range(2):  # reorthogonalize, to remove the rounding error of the first pass
            polynomial -= (lower[:, :-1] @ polynomial[:-1]) @ lower
        basis[degree] = polynomial / np.linalg.norm(polynomial[:-1])
    return np.vstack([basis[:, :-1], basis[:, -1] @ basis[:, :-1]])


@lean_kernel
def _smooth_rows(x: Floats, length: int, design: Floats, out: Floats) -> None:
    basis, taps = design[:-1], design[-1]
    window = len(taps)
    edge = window // 2
    for start in range(0, len(x), length):
        end = start + length
        first = start + edge - (window - 1) // 2
        _correlate_taps(x[first:end], taps, out[start + edge : end - edge])
        _fit_edge(x[start : start + window], basis, 0, out[start : start + edge])
        _fit_edge(x[end - window : end], basis, window - edge, out[end - edge : end])


@summing_kernel
def _correlate_taps(x: Floats, taps: Floats, out: Floats) -> None:
    if len(out) < BLOCK:
        for index in range(len(out)):
            out[index] = _compute_dot_product(x[index:], taps)
        return
    for block in range(0, len(out), BLOCK):
        start = min(block, len(out) - BLOCK)  # the last block overlaps the one before
        a, b = load(x, start) * taps[0], load(x, start + LANES) * taps[0]
        c, d = load(x, start + 2 * LANES) * taps[0], load(x, start + 3 * LANES) * taps[0]
        # Taps that are LANES apart share their samples, which saves loads in a long window.
        paired = 1 + (len(taps) - 1) // (2 * LANES) * (2 * LANES)
        for group in range(1, paired, 2 * LANES):
            for lag in range(group, group + LANES):
                tap, later_tap = taps[np.uint64(lag)], taps[np.uint64(lag + LANES)]
                a = a + load(x, start + lag) * tap
                shared = load(x, start + lag + LANES)
                a, b = a + shared * later_tap, b + shared * tap
                shared = load(x, start + lag + 2 * LANES)
                b, c = b + shared * later_tap, c + shared * tap
                shared = load(x, start + lag + 3 * LANES)
                c, d = c + shared * later_tap, d + shared * tap
                d = d + load(x, start + lag + 4 * LANES) * later_tap
        for lag in range(paired, len(taps)):
            tap = taps[np.uint64(lag)]
            a = a + load(x, start + lag) * tap
            b = b + load(x, start + lag + LANES) * tap
            c = c + load(x, start + lag + 2 * LANES) * tap
            d = d + load(x, start + lag + 3 * LANES) * tap
        store_value(out, start, a)
        store_value(out, start + LANES, b)
        store_value(out, start + 2 * LANES, c)
        store_value(out, start + 3 * LANES, d)


@summing_kernel
def _fit_edge(x: Floats, basis: Floats, first: int, out: Floats) -> None:
    """Evaluate the polynomial fitted to the window `x`, starting at position `first`."""
    out[:] = 0.0
    for degree in range(len(basis)):
        weight, polynomial = _compute_dot_product(x, basis[degree]), basis[degree][first:]
        for index in range(len(out)):
            out[index] += weight * polynomial[index]


@summing_kernel
def _compute_dot_product(x: Floats, weights: Floats) -> float:
    result = 0.0
    for index in range(len(weights)):
        result += x[index] * weights[index]
    return result
