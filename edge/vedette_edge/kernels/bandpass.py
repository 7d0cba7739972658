"""A streaming Butterworth filter."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vedette_edge.kernels import butterworth
from vedette_edge.kernels.arguments import (
    Floats,
    to_float_array,
    validate_integer,
    validate_positive,
)
from vedette_edge.kernels.jit import kernel, lean_kernel
from vedette_edge.kernels.simd import load_four, load_like, load_two, store_value
from vedette_edge.kernels.simd import multiply_add as fma

MAX_ORDER = 24
BIAS = 1e-230  # keeps a decaying output from becoming denormal, which is slow
BIAS_ROUNDING = 1e-170  # adding and subtracting this rounds BIAS to zero
PASS_THROUGH = (1.0, 0.0, 0.0, 0.0, 0.0)
SECTION_SIZE = len(PASS_THROUGH)
STATE_SIZE = 4  # per section: the last input, its difference, and the last two outputs


class BandPass:
    """A band-pass filter; a low-pass if `low_hz` is None; a high-pass if `high_hz` is None.

    It starts in the steady state of the first sample, and its output is bit-identical for any
    chunking of the input. A non-finite sample gives NaN and does not change the state.
    """

    def __init__(
        self, low_hz: float | None, high_hz: float | None, rate_hz: float, order: int = 2
    ) -> None:
        rate_hz = validate_positive("rate_hz", rate_hz)
        low, high = (
            _normalize_corner("low_hz", low_hz, rate_hz),
            _normalize_corner("high_hz", high_hz, rate_hz),
        )
        if low is None and high is None:
            raise ValueError("give low_hz, high_hz or both")
        if low is not None and high is not None and low >= high:
            raise ValueError(f"low_hz must be below high_hz, but they are {low_hz} and {high_hz}")
        sections = butterworth.design_sections(
            low, high, validate_integer("order", order, 1, MAX_ORDER)
        )
        self._pairs = np.array(sections + [PASS_THROUGH] * (len(sections) % 2)).reshape(-1, 10)
        self._state: Floats | None = None

    def reset(self) -> None:
        """Clear the filter state and the channel count."""
        self._state = None

    def push(self, x: ArrayLike) -> Floats:
        """Filter the next samples, of shape (rows,) or (rows, channels)."""
        signal = to_float_array(x, max_axes=2)
        filtered = np.empty(signal.shape)
        if signal.size:
            channels = signal.size // len(signal)
            if self._state is None:
                # Interleaved like the samples. The second copy is a checkpoint.
                self._state = np.full((2, 2 * len(self._pairs) * STATE_SIZE, channels), np.nan)
            elif channels != (previous := self._state.shape[-1]):
                raise ValueError(f"x has {channels} channels after {previous}: call reset() first")
            _filter_blocks(
                signal.ravel(), channels, self._pairs, self._state.ravel(), filtered.ravel()
            )
        return filtered


def _normalize_corner(name: str, hz: float | None, rate_hz: float) -> float | None:
    if hz is None:
        return None
    if validate_positive(name, hz) >= rate_hz / 2:
        raise ValueError(f"{name} must be below half the rate, {rate_hz / 2:g} Hz, not {hz}")
    return float(hz) / rate_hz


@lean_kernel
def _filter_blocks(x: Floats, channels: int, pairs: Floats, states: Floats, out: Floats) -> None:
    block = 512 * channels  # stays in the CPU cache between passes
    state, checkpoint = states[: len(states) // 2], states[len(states) // 2 :]
    for start in range(0, len(x), block):
        _copy_strided(state, 1, checkpoint)
        for channel in range(channels):
            source, target = x[start + channel : start + block], out[start + channel :]
            channel_state = state[channel:]
            if channel == channels // 2 * 2:
                _apply_cascade(0.0, source, channels, pairs, channel_state, target)
            elif channel % 4 == 0 and channel + 4 <= channels:
                _apply_cascade(
                    load_four(channel_state, 0), source, channels, pairs, channel_state, target
                )
            elif channel % 4 == 0:
                _apply_cascade(
                    load_two(channel_state, 0), source, channels, pairs, channel_state, target
                )
            if not _is_state_finite(channel_state, channels, pairs):
                _copy_strided(checkpoint[channel:], channels, channel_state)
                _filter_samplewise(source, channels, pairs, channel_state, target)


@kernel
def _filter_samplewise(x: Floats, step: int, pairs: Floats, state: Floats, out: Floats) -> None:
    """Filter a block that contains the first sample, a non-finite sample or an overflow."""
    for index in range(0, len(x), step):
        if not math.isfinite(x[index]):
            out[index] = math.nan
            continue
        _apply_cascade(0.0, x[index : index + 1], step, pairs, state, out[index:])
        if not _is_state_finite(state, step, pairs):
            level = x[index]
            state[::step] = 0.0
            for section in range(2 * len(pairs)):
                state[section * STATE_SIZE * step] = level
                level *= pairs[section // 2, section % 2 * SECTION_SIZE]
            out[index] = level


@kernel
def _is_state_finite(state: Floats, step: int, pairs: Floats) -> bool:
    """Check the last section's output only: any non-finite value propagates to it."""
    return math.isfinite(state[(2 * len(pairs) * STATE_SIZE - 2) * step])


@kernel
def _apply_cascade(
    like: Any, x: Floats, step: int, pairs: Floats, state: Floats, out: Floats
) -> None:
    """Filter one channel if `like` is a float, or one adjacent channel per lane of a vector."""
    for pair in range(len(pairs)):
        source = out[: len(x)] if pair else x
        _apply_section_pair(
            like, source, step, pairs[pair], state[2 * STATE_SIZE * pair * step :], out
        )


@kernel
def _apply_section_pair(
    like: Any, x: Floats, step: int, pair: Floats, state: Floats, out: Floats
) -> None:
    """Run two sections in one loop, to hide the latency of their recursions."""
    gain, e0, e1, a1, a2 = pair[0], pair[1], pair[2], pair[3], pair[4]
    next_gain, f0, f1, c1, c2 = pair[5], pair[6], pair[7], pair[8], pair[9]
    x1, dx1, v1, v2 = _load_section_state(like, state, 0, step)
    y1, dy1, w1, w2 = _load_section_state(like, state, STATE_SIZE * step, step)
    for index in range(0, len(x), step):
        x0 = load_like(like, x, index)
        dx = x0 - x1
        v0 = fma(-a1, v1, fma(e0, dx, fma(-a2, v2, fma(e1, dx1, BIAS))))
        y0 = fma(gain, x0, v0)
        dy = y0 - y1
        w0 = fma(-c1, w1, fma(f0, dy, fma(-c2, w2, fma(f1, dy1, BIAS))))
        x1, dx1, v1, v2 = x0, dx, v0, v1
        y1, dy1, w1, w2 = y0, dy, w0, w1
        store_value(out, index, fma(next_gain, y0, w0) + BIAS_ROUNDING - BIAS_ROUNDING)
    for index, value in enumerate((x1, dx1, v1, v2, y1, dy1, w1, w2)):
        store_value(state, index * step, value)


@kernel
def _load_section_state(
    like: Any, state: Floats, offset: int, step: int
) -> tuple[Any, Any, Any, Any]:
    x1, dx1 = load_like(like, state, offset), load_like(like, state, offset + step)
    return (
        x1,
        dx1,
        load_like(like, state, offset + 2 * step),
        load_like(like, state, offset + 3 * step),
    )


@kernel
def _copy_strided(source: Floats, step: int, target: Floats) -> None:
    for index in range(0, len(source), step):
        target[index] = source[index]
