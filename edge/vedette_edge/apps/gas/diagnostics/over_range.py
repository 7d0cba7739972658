"""Detect a concentration above the training range."""

import math

import numpy as np

from vedette_edge.apps.gas.preprocessing.features import Flags
from vedette_edge.apps.gas.settings import ResponseRange
from vedette_hw.signal import Floats

# A response is normalized to 0 at a sensor's weakest value in training and 1 at its strongest.
OVER_RANGE_RESPONSE = 1.1
MAX_VALID_RESPONSE = 100.0  # a larger value is an error code
MAX_DROP_FRACTION = 0.1  # between readings; a floating input jumps, and a gas response does not
MIN_DISTINCT_VALUES = 4  # a broken wire goes straight to a rail, and stays or flickers there
MIN_SENSORS = 2
OVER_RANGE_READINGS = 5
RECOVERY_READINGS = 60  # sensors recover at different rates, and look faulty until they have


class OverRangeDetector:
    """Distinguishes an array in excess gas from a broken or unplugged one."""

    def __init__(self, response_range: ResponseRange) -> None:
        self._weakest, self._strongest = np.array(
            [response_range.weakest, response_range.strongest]
        )
        self._span = self._strongest - self._weakest
        # A resistance falls in gas, but never to zero.
        is_falling = (self._span < 0) & (self._strongest > 0)
        max_falling_response = (self._strongest / MAX_VALID_RESPONSE - self._weakest) / self._span
        self._max_valid = np.where(is_falling, max_falling_response, MAX_VALID_RESPONSE).tolist()
        self._thresholds = np.where(
            is_falling,
            np.minimum(OVER_RANGE_RESPONSE, (1 + max_falling_response) / 2),
            OVER_RANGE_RESPONSE,
        )
        self.reset()

    def reset(self) -> None:
        # By sensor above its threshold: its last response, and its first few distinct responses.
        self._tracks: dict[int, tuple[float, set[float]]] = {}
        self._streak = self._recovery_countdown = 0

    def update(self, values: Floats, is_known: Flags, is_off_scale: Flags) -> tuple[Flags, Flags]:
        """Return for each reading whether it is over range, and whether it is or recently was.

        `values` is the last sample of each window; `is_off_scale` comes from the model's output.
        """
        responses = (values - self._weakest) / self._span
        exceeds_range = responses > self._thresholds
        is_over_range, was_over_range = np.zeros((2, len(values)), bool)
        if not (
            self._recovery_countdown
            or np.count_nonzero(exceeds_range)
            or np.count_nonzero(is_off_scale)
        ):
            self.reset()
            return is_over_range, was_over_range
        for index, row in enumerate(responses.tolist()):
            sensors = np.flatnonzero(exceeds_range[index]).tolist()
            self._tracks = {sensor: self._track_sensor(sensor, row[sensor]) for sensor in sensors}
            responsive_count = sum(
                len(distinct_values) >= MIN_DISTINCT_VALUES
                for _, distinct_values in self._tracks.values()
            )
            is_excess_gas = not is_known[index] and responsive_count >= min(MIN_SENSORS, len(row))
            self._streak = self._streak + 1 if is_excess_gas or is_off_scale[index] else 0
            is_over_range[index] = is_over = self._streak >= OVER_RANGE_READINGS
            self._recovery_countdown = (
                RECOVERY_READINGS if is_over else max(0, self._recovery_countdown - 1)
            )
            was_over_range[index] = self._recovery_countdown
        return is_over_range, was_over_range

    def _track_sensor(self, sensor: int, response: float) -> tuple[float, set[float]]:
        previous, distinct_values = self._tracks.get(sensor, (response, set()))
        if response < (1 - MAX_DROP_FRACTION) * previous < math.inf:
            distinct_values.clear()
        if response < self._max_valid[sensor] and len(distinct_values) < MIN_DISTINCT_VALUES:
            distinct_values.add(response)
        return response, distinct_values
