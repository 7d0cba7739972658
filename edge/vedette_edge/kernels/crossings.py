"""Framed zero-crossing rate."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vedette_edge.kernels.arguments import Floats, to_float_array, validate_integer
from vedette_edge.kernels.jit import kernel
from vedette_edge.kernels.simd import LANES, count_bits, get_negative_mask, load, sum_lanes

type Words = NDArray[np.int64]
WORD_BITS = 64


def zero_crossing_rate(x: ArrayLike, frame: int, hop: int) -> Floats:
    """Return the number of sign changes divided by `frame`, per complete frame of the last axis.

    Zero counts as positive. A frame that contains a NaN gives NaN.
    """
    signal = to_float_array(x)
    frame, hop = validate_integer("frame", frame, 1), validate_integer("hop", hop, 1)
    length = signal.shape[-1]
    rates = np.empty((*signal.shape[:-1], max(0, (length - frame) // hop + 1)))
    if rates.size:
        _compute_rates(signal.ravel(), length, frame, hop, rates.ravel())
    return rates


@kernel
def _compute_rates(x: Floats, length: int, frame: int, hop: int, out: Floats) -> None:
    """Use one bit per sample and a prefix sum per word, so that any frame costs two look-ups."""
    changes = np.empty(len(x) // WORD_BITS + 1, np.int64)
    prefix_counts = np.empty(len(changes), np.int64)
    may_hold_nan = _mark_changes(x, changes, prefix_counts)
    rate_table = np.empty(frame if hop == 1 else 0)
    for crossings in range(len(rate_table)):
        rate_table[crossings] = crossings / frame
    rows = len(x) // length
    frames = len(out) // rows
    for row in range(rows):
        signal, rates = x[row * length : (row + 1) * length], out[row * frames : (row + 1) * frames]
        if hop == 1:
            _slide_frame(changes, prefix_counts, row * length, rate_table, rates)
        else:
            for index in range(frames):
                first = row * length + index * hop
                rates[index] = _count_crossings(changes, prefix_counts, first, first + frame - 1)
            for index in range(frames):  # on its own, the division vectorises
                rates[index] /= frame
        if may_hold_nan:
            _mask_nan_frames(signal, frame, hop, rates)


@kernel
def _count_crossings(changes: Words, prefix_counts: Words, first: int, last: int) -> int:
    # Unsigned indices skip numba's wraparound check.
    first_word, last_word = np.uint64(first >> 6), np.uint64(last >> 6)
    up_to_first = prefix_counts[first_word] + count_bits(changes[first_word] << 63 - (first & 63))
    up_to_last = prefix_counts[last_word] + count_bits(changes[last_word] << 63 - (last & 63))
    return int(up_to_last - up_to_first)


@kernel
def _slide_frame(
    changes: Words, prefix_counts: Words, first: int, rate_table: Floats, rates: Floats
) -> None:
    """Update the count by one bit in and one bit out. `rate_table` maps a count to its rate."""
    frame = len(rate_table)
    crossings = _count_crossings(changes, prefix_counts, first, first + frame - 1)
    for start in range(0, len(rates), WORD_BITS):
        leaving = _get_bits_after(changes, first + start)
        entering = _get_bits_after(changes, first + start + frame - 1)
        part = rates[start : start + WORD_BITS]
        for bit in range(len(part)):
            part[bit] = rate_table[np.uint64(crossings)]
            crossings += (entering & 1) - (leaving & 1)
            entering >>= 1
            leaving >>= 1


@kernel
def _get_bits_after(changes: Words, sample: int) -> int:
    word, bit = sample >> 6, sample & 63
    rest = np.int64(np.uint64(changes[word]) >> np.uint64(bit) >> np.uint64(1))
    return int(rest | changes[min(word + 1, len(changes) - 1)] << (63 - bit))


@kernel
def _mark_changes(x: Floats, changes: Words, prefix_counts: Words) -> bool:
    """Set a bit for every sign change. Return whether `x` may contain a NaN."""
    carry, count, sample_sum = 0, 0, 0.0
    for word in range(len(changes)):
        negative, start = 0, word * WORD_BITS
        if start + WORD_BITS <= len(x):
            sums = load(x, start)
            for bit in range(0, WORD_BITS, LANES):
                values = load(x, start + bit)
                negative |= get_negative_mask(values) << bit
                sums = sums + values
            sample_sum += sum_lanes(sums)
        else:
            for bit in range(len(x) - start):
                negative |= (x[start + bit] < 0) << bit
                sample_sum += x[start + bit]
        changes[word] = negative ^ (negative << 1 | carry)
        carry = negative >> 63 & 1
        prefix_counts[word] = count
        count += count_bits(changes[word])
    return math.isnan(sample_sum)


@kernel
def _mask_nan_frames(x: Floats, frame: int, hop: int, rates: Floats) -> None:
    next_nan = 0
    for index in range(len(rates)):
        next_nan = max(next_nan, index * hop)
        while next_nan < len(x) and not math.isnan(x[next_nan]):
            next_nan += 1
        if next_nan < index * hop + frame:
            rates[index] = math.nan
