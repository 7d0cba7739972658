"""Tracks which elements of an array are usable, and reports the faults of the others."""

import math

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.infrasound.array.geometry import Indices
from vedette_edge.apps.infrasound.faults import FaultKey
from vedette_edge.apps.infrasound.single_channel.flatline import FLAT_S, POWER_ON_S
from vedette_edge.kernels.jit import kernel
from vedette_hw.signal import Floats

FAULT_REASONS = {
    "flat": ("dead", "repeats one value: check its power and cable"),
    "deaf": ("dead", "does not hear what the others hear: check its inlet and cable"),
    "quiet": ("dead", "is far quieter than the others: check its power and cable"),
    "noisy": ("noisy", "is far louder than the others: check its cable, gain and wind screen"),
    "missing": ("late", "sends its samples late or not at all: check its link"),
    "shifted": ("late", "is out of step with the others: check its clock and its position"),
    "clipped": ("clipped", "is driven past its range: lower its gain"),
    "reversed": ("reversed", "has reversed polarity: swap its signal wires"),
}
MIN_VOTES = 2  # consecutive windows that set or clear a diagnosis
SUSPENSION_S = 30.0  # how long one strong vote excludes an element
NOISY_POWER_RATIO, QUIET_POWER_RATIO = 1e3, 1e-3  # to the median element
LEVEL_HYSTERESIS = 4.0  # the factor by which a power ratio must return inside its limit
LEVEL_HOLD_S = 60.0  # of consecutive windows that set or clear "noisy" or "quiet"
MAX_MISSING_FRACTION = 0.25  # of a block
MAX_CLIPPING_P_VALUE = 2e-6  # four samples at a rail, in a finely quantized signal
MIN_QUANTIZATION_LEVELS = 40  # in a coarser signal, the extreme value repeats by chance
LAST, OFFSET, CONSTANT_ROWS, QUANTUM = range(4)  # the columns of the kernel's state
VALID, CONSTANT, INTERMITTENT, CLIPPED = range(4)  # an element's status in one block


class ElementMonitor:
    def __init__(self, names: tuple[str, ...], rate_hz: float) -> None:
        self._names, self._rate_hz = names, rate_hz
        self.diagnoses: dict[int, str] = {}  # from `record_vote`; they persist across a gap
        self._votes: dict[int, tuple[str | None, int]] = {}
        self._suspensions: dict[int, tuple[str, float]] = {}
        self._outages: dict[int, str] = {}  # "flat" or "missing"
        self._absent_rows: dict[int, int] = {}  # consecutive, also across gaps
        self._clipped: list[int] = []  # in the last block
        self._level_faults: dict[int, str] = {}  # "noisy" or "quiet"
        self._level_changes_s = np.zeros(len(names))  # how long the level has contradicted those
        self.reset()

    def reset(self) -> None:
        self._rows = 0
        self._state = np.tile([math.nan, 0, 0, math.inf], (len(self._names), 1))
        # Per element, the row after its last bad block.
        self.absent_until = np.zeros(len(self._names), int)
        self.clipped_until = np.zeros(len(self._names), int)

    @property
    def is_powering_on(self) -> bool:
        """True while a flat element may be a sensor that is still starting."""
        return self._rows <= POWER_ON_S * self._rate_hz and not self._outages

    def validate_block(self, samples: Floats) -> Floats:
        """Return `samples` with NaN filled and offset steps removed."""
        filled, statuses = np.array(samples, order="C"), np.empty(len(self._names), np.int64)
        self._rows += len(samples)
        if not _validate_block(filled, self._state, FLAT_S * self._rate_hz, statuses):
            self._outages, self._absent_rows, self._clipped = {}, {}, []
            return filled
        is_absent = (statuses != VALID) & (statuses != CLIPPED)
        self._clipped = np.flatnonzero(statuses == CLIPPED).tolist()
        self.clipped_until[self._clipped] = self.absent_until[is_absent] = self._rows
        self._absent_rows = {
            element: self._absent_rows.get(element, 0) + len(samples)
            for element in np.flatnonzero(is_absent).tolist()
        }
        power_on_rows = POWER_ON_S * self._rate_hz
        self._outages = {
            element: self._outages.get(element)
            or ("flat" if np.isfinite(samples[:, element]).all() else "missing")
            for element, rows in self._absent_rows.items()
            if element in self._outages
            or rows > power_on_rows
            or (self._rows > power_on_rows and statuses[element] != INTERMITTENT)
        }
        return filled

    def get_fault_reasons(self) -> dict[FaultKey, str]:
        """Return the fault conditions that hold after the last block."""
        reasons: dict[FaultKey, str] = {}
        clipped = dict.fromkeys(self._clipped, "clipped")
        for kinds in (self._outages, clipped, self.diagnoses, self._level_faults):
            for element, kind in kinds.items():
                (what, reason), name = FAULT_REASONS[kind], self._names[element]
                reasons.setdefault((what, name), f"Element {name} {reason}.")
        return reasons

    def get_unusable_elements(self) -> set[int]:
        """Return the elements that did not measure the pressure in the last block."""
        deaf = (element for element, diagnosis in self.diagnoses.items() if diagnosis == "deaf")
        return {*self._absent_rows, *self._level_faults, *deaf}

    def get_diagnoses(self) -> dict[int, str]:
        return self.diagnoses | self._level_faults

    def record_powers(self, elements: Indices, powers: Floats, duration_s: float) -> None:
        """Compare the `powers` of `elements` in one window, which adds `duration_s` of signal."""
        values = powers.tolist()
        if not self._level_faults and max(values) < NOISY_POWER_RATIO * min(values):
            self._level_changes_s.fill(0)
            return
        median = sorted(values)[len(values) // 2]
        for element, power in zip(elements.tolist(), values, strict=True):
            margin = LEVEL_HYSTERESIS if element in self._level_faults else 1.0
            is_noisy = power * margin > NOISY_POWER_RATIO * median
            is_quiet = power / margin < QUIET_POWER_RATIO * median
            kind = "noisy" if is_noisy else "quiet" if is_quiet else None
            if kind == self._level_faults.get(element):
                self._level_changes_s[element] = 0
                continue
            self._level_changes_s[element] += duration_s
            if self._level_changes_s[element] >= LEVEL_HOLD_S:
                self._level_changes_s[element] = 0
                if kind:
                    self._level_faults[element] = kind
                    continue
                was_quiet = self._level_faults.pop(element) == "quiet"
                if was_quiet and self.diagnoses.get(element) == "deaf":
                    del self.diagnoses[element]  # the next wave may be days away

    def get_suspects(self, time_s: float) -> dict[int, str]:
        suspended = {
            element: diagnosis
            for element, (diagnosis, since_s) in self._suspensions.items()
            if time_s - since_s < SUSPENSION_S
        }
        return suspended | self.get_diagnoses()

    def record_vote(
        self, element: int, diagnosis: str | None, is_strong: bool, time_s: float
    ) -> None:
        """Count one window's `diagnosis`: a key of `FAULT_REASONS`, or None for healthy."""
        if diagnosis is None:
            self._suspensions.pop(element, None)
        elif is_strong:
            self._suspensions[element] = diagnosis, time_s
        previous, count = self._votes.get(element, (None, 0))
        count = count + 1 if previous == diagnosis else 1
        self._votes[element] = diagnosis, count
        if count < MIN_VOTES:
            return
        if diagnosis is None:
            self.diagnoses.pop(element, None)
        else:
            self.diagnoses[element] = diagnosis


@kernel
def _validate_block(
    x: Floats, states: Floats, flat_rows: float, statuses: NDArray[np.int64]
) -> bool:
    for element in range(len(states)):
        column, state = x[:, element], states[element]
        last, offset = state[LAST], state[OFFSET]
        constant_rows = state[CONSTANT_ROWS]
        has_clipping, missing = is_clipped(column, state[QUANTUM]), 0
        for row in range(len(column)):
            value = column[row]
            if not math.isfinite(value):
                missing += 1
                constant_rows += 1
            elif value == last:
                constant_rows += 1
            else:
                if math.isnan(last):
                    offset, constant_rows = value, constant_rows + 1  # no change is seen yet
                else:
                    state[QUANTUM] = min(state[QUANTUM], abs(value - last))
                    offset += value - last if constant_rows >= flat_rows else 0.0
                    constant_rows = 0
                last = value
            column[row] = 0.0 if math.isnan(last) else last - offset
        state[LAST], state[OFFSET] = last, offset
        state[CONSTANT_ROWS] = constant_rows
        if constant_rows >= flat_rows:
            statuses[element] = CONSTANT
        elif missing > MAX_MISSING_FRACTION * len(column) or constant_rows >= len(column):
            statuses[element] = INTERMITTENT
        else:
            statuses[element] = CLIPPED if has_clipping else VALID
    return bool(statuses.any())


@kernel
def is_clipped(x: Floats, quantum: float) -> bool:
    """Return True if far more samples are at an extreme value than just inside it."""
    low, high = math.inf, -math.inf
    for value in x:
        if math.isfinite(value):
            low, high = min(low, value), max(high, value)
    span = high - low
    if not span > MIN_QUANTIZATION_LEVELS * quantum:
        return False
    for rail in (low, high):
        at_rail = near_rail = 0
        for value in x:
            at_rail += abs(value - rail) <= 0.001 * span
            near_rail += 0.001 * span < abs(value - rail) <= 0.1 * span
        # A sensor that fails or recovers holds its value up to an end of the block.
        is_stuck = x[0] == rail or x[-1] == rail
        # With fewer quantization levels near the rail, noise repeats one of them more often.
        p_value = (10 * max(quantum / span, 0.001)) ** (at_rail - 1)
        if at_rail >= 2 * near_rail and p_value < MAX_CLIPPING_P_VALUE and not is_stuck:
            return True
    return False
