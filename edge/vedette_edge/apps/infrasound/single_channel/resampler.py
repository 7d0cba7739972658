"""Streaming sample-rate conversion by any ratio."""

import math

import numpy as np

from vedette_edge.kernels.jit import summing_kernel
from vedette_hw.signal import Floats
from vedette_hw.timing.resample import design_sinc_taps

PHASES = 256  # per period of the lower rate
KAISER_BETA = 6.0  # the known answers of released bundles depend on this value


class Resampler:
    """A polyphase filter. Output `n` is at input position `n * step`; zeros precede the input."""

    def __init__(self, from_hz: float, to_hz: float) -> None:
        self.step = from_hz / to_hz
        decimation = max(self.step, 1.0)
        self._taps = design_sinc_taps(decimation, math.ceil(PHASES / decimation), KAISER_BETA)
        self._half_width = self._taps.shape[1] // 2
        self._tail = np.zeros(self._half_width - 1)
        self._dropped_count = 0
        self._output_count = 0

    def push(self, x: Floats) -> Floats:
        x = np.concatenate([self._tail, x])
        if self.step == 1:
            out = x[self._half_width - 1 : -self._half_width]
            count = len(out)
        else:
            out = np.empty(int(len(x) / self.step) + 1)
            count = _apply_taps(
                x, self._taps, self.step, self._output_count, self._dropped_count, out
            )
        self._output_count += count
        consumed = min(int(self._output_count * self.step) - self._dropped_count, len(x))
        self._tail = x[consumed:].copy()
        self._dropped_count += consumed
        return out[:count]

    def finish(self) -> Floats:
        """Flush the remaining outputs by repeating the last input sample."""
        return self.push(np.full(self._half_width, self._tail[-1]))


@summing_kernel
def _apply_taps(
    x: Floats, taps: Floats, step: float, output_count: int, dropped_count: int, out: Floats
) -> int:
    """Fill `out` until `x` runs out, and return the number of outputs written."""
    width = taps.shape[1]
    for count in range(len(out)):
        position = (output_count + count) * step
        index = int(position)
        start = index - dropped_count
        if start + width > len(x):
            return count
        weights = taps[int((position - index) * (len(taps) - 1) + 0.5)]
        window = x[start : start + width]
        total = 0.0
        for tap in range(width):
            total += window[tap] * weights[tap]
        out[count] = total
    return len(out)
