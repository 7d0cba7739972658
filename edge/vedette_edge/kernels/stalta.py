"""Streaming recursive STA/LTA (Withers et al., 1998, BSSA 88, 95-106).

The recursion is unrolled by `LAG` samples: a sum depends on the sum `LAG` samples earlier and on
the powers since. `LAG` consecutive sums are then independent, and are computed as one vector.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vedette_edge.kernels.arguments import Floats, to_float_array, validate_integer
from vedette_edge.kernels.jit import kernel, lean_kernel
from vedette_edge.kernels.simd import load_four, multiply_add, store_value

POWER_FLOOR = 1e-290  # added to every power, because denormal numbers are slow
FLOOR_ROUNDING = 1e-250  # adding and subtracting this rounds POWER_FLOOR to zero
MAX_AMPLITUDE = 1e140  # keeps the sums of squares from overflowing
LAG = 4
BLOCK = 64 * LAG


class StaLta:
    """The ratio of short-term to long-term mean power, bit-identical for any chunking.

    It is 0 for the first `long_samples` samples and for silence. A non-finite sample gives NaN
    and does not change the state.
    """

    def __init__(self, short_samples: int, long_samples: int) -> None:
        self._short = validate_integer("short_samples", short_samples, 1)
        self._long = validate_integer("long_samples", long_samples, self._short + 1)
        self.reset()

    def reset(self) -> None:
        """Clear the averages and restart the warm-up."""
        self._sample_count = 0
        # Powers, short sums and long sums: the last LAG of each, then room for a block.
        self._buffers = np.zeros((3, LAG + BLOCK))

    def get_long_mean(self) -> float:
        """Return the long-term mean power at the last sample."""
        return float(self._buffers[2, LAG - 1]) / self._long

    def push(self, x: ArrayLike) -> Floats:
        """Return the ratio at every sample of `x`."""
        signal = to_float_array(x, max_axes=1)
        ratios = np.empty(len(signal) + LAG)  # the last vector store may pass the end
        processed = _compute_ratios(
            signal, self._short, self._long, self._sample_count, self._buffers, ratios
        )
        self._sample_count += processed
        if processed < len(signal):
            usable = processed + np.flatnonzero(abs(signal[processed:]) < MAX_AMPLITUDE)
            ratios[processed:] = np.nan
            ratios[usable] = self.push(signal[usable])
        return ratios[:-LAG]


@lean_kernel
def _compute_ratios(
    x: Floats, short: int, long: int, sample_count: int, buffers: Floats, out: Floats
) -> int:
    """Stop before a block with an invalid sample, and return the number of samples processed."""
    power, sta, lta = buffers[0], buffers[1], buffers[2]
    start = 0
    while start < len(x):
        warm_up_left = long + LAG - sample_count - start
        size = min(BLOCK, len(x) - start, warm_up_left if warm_up_left > 0 else BLOCK)
        block, invalid_count = x[start:], 0
        for index in range(size):
            power[LAG + index] = multiply_add(block[index], block[index], POWER_FLOOR)
            invalid_count += not abs(block[index]) < MAX_AMPLITUDE
        if invalid_count:
            break
        if warm_up_left > 0:
            _warm_up(power, sta, lta, short, long, sample_count + start, out[start : start + size])
        else:
            _update_averages(power, sta, lta, short, long, size, out[start:])
        for buffer in buffers:
            store_value(buffer, 0, load_four(buffer, size))
        start += size
    return start


@kernel
def _warm_up(
    power: Floats, sta: Floats, lta: Floats, short: int, long: int, sample_count: int, out: Floats
) -> None:
    """Use cumulative means, because averages that start at zero inflate the early ratios."""
    for index in range(len(out)):
        offset, number = LAG + index, sample_count + index + 1
        short_weight, long_weight = 1 / min(number, short), 1 / min(number, long)
        sta[offset] = multiply_add(
            1 - short_weight, sta[offset - 1], short * short_weight * power[offset]
        )
        lta[offset] = multiply_add(
            1 - long_weight, lta[offset - 1], long * long_weight * power[offset]
        )
        out[index] = (
            (sta[offset] + FLOOR_ROUNDING - FLOOR_ROUNDING)
            / lta[offset]
            * (long / short)
            * (number > long)
        )


@kernel
def _update_averages(
    power: Floats, sta: Floats, lta: Floats, short: int, long: int, size: int, out: Floats
) -> None:
    short_sums, long_sums = short_before, long_before = load_four(sta, 0), load_four(lta, 0)
    offset = 0
    for offset in range(0, size, LAG):
        short_before, long_before = short_sums, long_sums
        short_sums = _advance_sums(short_sums, power, offset, 1 - 1 / short)
        long_sums = _advance_sums(long_sums, power, offset, 1 - 1 / long)
        ratios = (short_sums + FLOOR_ROUNDING - FLOOR_ROUNDING) / long_sums * (long / short)
        store_value(out, offset, ratios)
    store_value(sta, offset, short_before)
    store_value(lta, offset, long_before)
    store_value(sta, offset + LAG, short_sums)
    store_value(lta, offset + LAG, long_sums)


@kernel
def _advance_sums(sums: Any, power: Floats, offset: int, decay: float) -> Any:
    """Return the sums `LAG` samples later."""
    early = load_four(power, offset + 1) * decay + load_four(power, offset + 2)
    late = load_four(power, offset + 3) * decay + load_four(power, offset + 4)
    return sums * decay**4 + (early * decay**2 + late)
