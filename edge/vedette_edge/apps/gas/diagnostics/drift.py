"""Detect that the array's mean pattern has left the training distribution."""

import logging

import numpy as np

from vedette_edge.apps.gas.diagnostics.active_faults import ActiveFaults
from vedette_edge.apps.gas.diagnostics.debouncer import Debouncer
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer, Flags
from vedette_edge.events import Finding
from vedette_hw.signal import Fault, Floats, Recovery

DRIFT = "drift"
BLOCK_READINGS = 60
# Consecutive blocks that activate and that clear the fault.
SERIES_BLOCKS = (3, 10)
INDEPENDENT_ROW_BLOCKS = (1, 3)
CALIBRATED_ROW_BLOCKS = (3, 3)
# A calibration's threshold derives from its median exposure. A table is often sorted by class, so
# a block can hold only the class that is furthest from the training data.
CALIBRATED_ROW_MARGIN = 1.5
RECOVERY_FRACTION = 0.9  # of the drift threshold
RECENT_ROWS = 10
DRIFT_REASON = (
    "The inputs have drifted from the training data, or a strange odour lingers: "
    "in the first case, mark a few exposures and run `edge-ctl calibrate`."
)

log = logging.getLogger(__name__)


class DriftDetector:
    def __init__(
        self,
        normalizer: ChannelNormalizer,
        max_drift: float,
        faults: ActiveFaults,
        *,
        has_independent_rows: bool,
        is_calibrated: bool,
    ) -> None:
        self._normalizer, self._max_drift, self._faults = normalizer, max_drift, faults
        blocks = INDEPENDENT_ROW_BLOCKS if has_independent_rows else SERIES_BLOCKS
        if has_independent_rows and is_calibrated:
            blocks, self._max_drift = CALIBRATED_ROW_BLOCKS, CALIBRATED_ROW_MARGIN * max_drift
        self._debouncer = Debouncer(*blocks, is_active=(DRIFT, None) in faults)
        self._recent_levels = np.empty((0, len(normalizer.spread)))

    @property
    def is_active(self) -> bool:
        return self._debouncer.is_active

    def exceeds_threshold(self, levels: Floats) -> Flags:
        """Flag each row of `levels` that is itself beyond the drift threshold."""
        return self._normalizer.compute_row_drifts(levels) > self._max_drift

    def flag_drifted_rows(self, levels: Floats) -> Flags:
        """Flag the rows that are beyond the threshold, both alone and averaged with recent ones.

        A table of independent rows can be shorter than the block that activates the fault.
        """
        first = len(self._recent_levels)
        rows = np.concatenate([self._recent_levels, levels])
        self._recent_levels = rows[1 - RECENT_ROWS :]
        is_drifted = self.exceeds_threshold(levels)
        for index in np.flatnonzero(is_drifted).tolist():
            end = first + index + 1
            drift = self._normalizer.compute_drift(rows[max(0, end - RECENT_ROWS) : end])
            is_drifted[index] = drift > self._max_drift
        return is_drifted

    def update(self, time_s: float, levels: Floats, is_known: Flags) -> list[Finding]:
        """Process one block. One that is mostly unknown counts as drifted."""
        known_fraction = float(is_known.mean())
        drift = self._normalizer.compute_drift(levels[is_known]) if known_fraction >= 0.5 else None
        threshold = self._max_drift * (RECOVERY_FRACTION if self.is_active else 1)
        log.debug(
            "Gas block: %.0f%% known, drift %s (limit %.3g).",
            100 * known_fraction,
            "not computed" if drift is None else f"{drift:.3g}",
            threshold,
        )
        if not self._debouncer.update(drift is None or drift > threshold):
            return []
        if self.is_active:
            return [self._faults.activate(Fault(time_s, DRIFT, DRIFT_REASON))]
        reason = "The inputs match the training data again."
        return [self._faults.clear(Recovery(time_s, DRIFT, reason))]
