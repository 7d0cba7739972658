"""Observe `SENSOR_RULE` for an analyser that does not."""

import math

import numpy as np
from numpy.typing import NDArray

from vedette_edge.rules import SENSOR_RULE, Observation, RuleState
from vedette_hw.signal import Chunk, Floats

# Both limits of a pair must be reached, so that they suit any sample rate.
MISSING_S, MISSING_ROWS = 1.0, 3
CONSTANT_S, CONSTANT_ROWS = 5.0, 30

_REASONS = (
    None,
    "Every channel is constant: check the sensor and its wiring.",
    "No channel has a value: check the sensor and its wiring.",
)


class InputCheck:
    """Finds the stretches in which all channels are NaN or, if `rejects_constant`, constant."""

    def __init__(self, rate_hz: float, *, rejects_constant: bool) -> None:
        self._missing_rows = max(MISSING_ROWS, math.ceil(MISSING_S * rate_hz))
        self._constant_rows = max(CONSTANT_ROWS, math.ceil(CONSTANT_S * rate_hz))
        self._rejects_constant = rejects_constant
        self._last_row: Floats | None = None
        self._missing_count = self._constant_count = 0  # lengths of the runs at the last row
        self._condition: int | None = None  # an index of `_REASONS`

    def finish(self) -> None:
        """Repeat the observation at the next sample. A gap does not make a dead sensor valid."""
        self._condition = None

    def push(self, chunk: Chunk) -> list[Observation]:
        samples = chunk.samples
        if chunk.records or chunk.spec.independent_rows:
            conditions = np.zeros(1, np.int8)
        elif self._is_clearly_valid(samples):
            self._missing_count = self._constant_count = 0
            conditions = np.zeros(1, np.int8)
        else:
            conditions = self._classify_rows(samples)
        self._last_row = samples[-1].copy()
        rows = (np.flatnonzero(conditions[1:] != conditions[:-1]) + 1).tolist()
        if conditions[0] != self._condition:
            rows.insert(0, 0)
        self._condition = int(conditions[-1])
        return [
            Observation(
                SENSOR_RULE,
                float(chunk.times_s[row]),
                RuleState.NO_DATA if conditions[row] else RuleState.OK,
                _REASONS[conditions[row]],
            )
            for row in rows
        ]

    def _is_clearly_valid(self, samples: Floats) -> bool:
        """Test a few rows of the first channel, which is enough for a healthy signal."""
        if self._missing_count or self._constant_count or len(samples) < 2:
            return False
        values = samples[:: max(self._missing_rows // 2, 1), 0]
        return bool(abs(samples[-1, 0] - samples[-2, 0]) > 0 and (abs(np.diff(values)) > 0).all())

    def _classify_rows(self, samples: Floats) -> NDArray[np.int8]:
        missing_counts = _count_run_lengths(np.isnan(samples).all(axis=1), self._missing_count)
        self._missing_count = int(missing_counts[-1])
        conditions = np.zeros(len(samples), np.int8)
        if self._rejects_constant:
            first_row = samples[0] if self._last_row is None else self._last_row
            steps = np.diff(samples, axis=0, prepend=first_row[np.newaxis])
            counts = _count_run_lengths(~(np.abs(steps) > 0).any(axis=1), self._constant_count)
            self._constant_count = int(counts[-1])
            conditions[counts >= self._constant_rows] = 1
        conditions[missing_counts >= self._missing_rows] = 2
        return conditions


def _count_run_lengths(flags: NDArray[np.bool_], initial_count: int) -> NDArray[np.int64]:
    """Return the number of consecutive true flags that end at each index."""
    indices = np.arange(len(flags))
    counts: NDArray[np.int64] = indices - np.maximum.accumulate(
        np.where(flags, -1 - initial_count, indices)
    )
    return counts
