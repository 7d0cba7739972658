"""Butterworth filters as second-order sections, by the bilinear transform.

A section is its DC gain plus a recursion on the first differences of its input:

    v[n] = e0 (x[n] - x[n-1]) + e1 (x[n-1] - x[n-2]) - a1 v[n-1] - a2 v[n-2]
    y[n] = gain x[n] + v[n]

The steady state for any constant input is therefore zero, and a large offset costs no precision.
"""

import cmath
import math

type Section = tuple[float, float, float, float, float]  # gain, e0, e1, a1, a2
type Polynomial = tuple[float, ...]  # in s, highest power first


def design_sections(low: float | None, high: float | None, order: int) -> list[Section]:
    """`low` and `high` are in cycles per sample. A band-pass has `order` poles at each corner."""
    poles = [cmath.rect(1, math.pi * (order + 1 + 2 * k) / (2 * order)) for k in range(order // 2)]
    corners = [math.tan(math.pi * corner) for corner in (low, high) if corner is not None]
    if len(corners) == 2:
        return _design_band_pass(corners[0], corners[1], poles, is_odd=order % 2 == 1)
    corner = corners[0]
    numerator = (0, 0, corner**2) if low is None else (1, 0, 0)
    result = [
        _apply_bilinear_transform(numerator, (1, -2 * pole.real * corner, corner**2))
        for pole in poles
    ]
    if order % 2:
        gain, e0 = (1, -1) if low is None else (0, 1)
        result.append((gain, e0 / (1 + corner), 0, (corner - 1) / (1 + corner), 0))
    return result


def _design_band_pass(low: float, high: float, poles: list[complex], is_odd: bool) -> list[Section]:
    width, centre_squared = high - low, low * high
    result = (
        [_apply_bilinear_transform((0, width, 0), (1, width, centre_squared))] if is_odd else []
    )
    for pole in poles:
        middle = pole * width / 2
        spread = cmath.sqrt(middle**2 - centre_squared)
        upper = max(middle + spread, middle - spread, key=abs)
        # A high-pass for the lower pole and a low-pass for the upper keep each gain near 1.
        for root, numerator in ((centre_squared / upper, (1, 0, 0)), (upper, (0, 0, width**2))):
            result.append(_apply_bilinear_transform(numerator, (1, -2 * root.real, abs(root) ** 2)))
    return result


def _apply_bilinear_transform(numerator: Polynomial, denominator: Polynomial) -> Section:
    (b0, _, b2), (a0, a1, a2) = (
        (p + q + r, 2 * (r - p), p - q + r) for p, q, r in (numerator, denominator)
    )
    gain = numerator[2] / denominator[2]
    return gain, b0 / a0 - gain, (gain * a2 - b2) / a0, a1 / a0, a2 / a0
