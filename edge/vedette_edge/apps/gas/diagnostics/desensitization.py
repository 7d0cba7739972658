"""Detect sensors that respond weakly or not at all, although their clean-air value is normal."""

from dataclasses import dataclass

import numpy as np

from vedette_edge.apps.gas.diagnostics.active_faults import ActiveFaults
from vedette_edge.apps.gas.diagnostics.attribution import (
    UNVERIFIED_TOLERANCES,
    VERIFIED_TOLERANCES,
    Attribution,
    Attributor,
)
from vedette_edge.apps.gas.diagnostics.channel_faults import INCONSISTENT
from vedette_edge.apps.gas.diagnostics.debouncer import Debouncer
from vedette_edge.apps.gas.diagnostics.drift import DRIFT
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer, Flags
from vedette_edge.apps.gas.settings import ResponseRange, Scaling
from vedette_edge.events import Finding
from vedette_hw.signal import Fault, Floats, Recovery

DESENSITIZED = "desensitized"
# Posterior probabilities.
IDENTIFIED_PROBABILITY = 0.9
AMBIGUOUS_PROBABILITY = 0.7
EXCLUSION_PROBABILITY = 0.3
AMBIGUOUS_EXCLUSION_PROBABILITY = 0.15  # while the array has a fault
# Readings that activate and that clear a fault. Sensors differ in their time constants, so a
# transient can resemble a weak response for some 20 readings.
SENSOR_READINGS = (30, 60)
ARRAY_READINGS = (60, 300)
MIN_TEST_RESPONSE = 0.3  # of a sensor's range in training; less gas cannot show that it recovered
RECOVERED_RESPONSE_FRACTION = 0.92  # of the predicted response
VERIFIED_BLOCKS = 60  # the time for which a measurement of clean air remains valid
AMBIGUOUS_REASON = (
    "Some sensors respond less than the others predict, and cannot be identified: "
    "test the array with a known gas."
)


@dataclass(frozen=True, eq=False)
class Screening:
    """The evidence of a batch of readings."""

    attribution: Attribution
    is_excluded: Flags  # (readings, sensors): to be imputed
    is_tested: Flags  # (readings, sensors): the other sensors predict a strong response
    is_responsive: Flags  # (readings, sensors): the response is as predicted


class DesensitizationDetector:
    """A sensor remains desensitized until it responds to gas: clean air is no evidence."""

    def __init__(
        self,
        scaling: Scaling,
        response_range: ResponseRange,
        sensors: tuple[str, ...],
        faults: ActiveFaults,
    ) -> None:
        self._normalizer = normalizer = ChannelNormalizer(scaling)
        self._sensors, self._faults = sensors, faults
        weakest, strongest = normalizer.to_levels(
            np.array([response_range.weakest, response_range.strongest])
        )
        self._directions = np.where(strongest >= weakest, 1.0, -1.0)
        self._min_test_response = MIN_TEST_RESPONSE * np.abs(strongest - weakest)
        self._clean_air = np.array(scaling.clean_air)
        covariance = np.array(scaling.covariance) * np.outer(self._directions, self._directions)
        self._unverified_attributor, self._verified_attributor = (
            Attributor(covariance, normalizer.spread, self._clean_air * self._directions, priors)
            for priors in (UNVERIFIED_TOLERANCES, VERIFIED_TOLERANCES)
        )
        self._offsets, self._verified_blocks = np.zeros(len(sensors)), 0
        self._debouncers = [
            Debouncer(*SENSOR_READINGS, is_active=(DESENSITIZED, name) in faults)
            for name in sensors
        ]
        self._array_debouncer = Debouncer(*ARRAY_READINGS, is_active=(INCONSISTENT, None) in faults)
        self._update_status()
        self.start_block()

    def start_block(self, clean_air_offsets: Floats | None = None) -> None:
        """Update what `screen` depends on, which must not change within a batch.

        `clean_air_offsets` is the last block's mean deviation in levels, if its air was clean.
        """
        self._is_latched = np.array([debouncer.is_active for debouncer in self._debouncers])
        self._was_ambiguous = self._array_debouncer.is_active
        self._verified_blocks = max(0, self._verified_blocks - 1)
        if clean_air_offsets is not None:
            self._offsets, self._verified_blocks = clean_air_offsets, VERIFIED_BLOCKS

    def screen(self, measured: Floats) -> Screening:
        """`measured` is the levels of each window's last frame, with NaN for a lost sensor."""
        levels = measured - self._offsets
        attributor = (
            self._verified_attributor if self._verified_blocks else self._unverified_attributor
        )
        attribution = attributor.attribute(levels * self._directions)
        has_latched_sensor = np.count_nonzero(self._is_latched)
        if self._was_ambiguous:
            is_excluded = attribution.desensitized > AMBIGUOUS_EXCLUSION_PROBABILITY
        elif has_latched_sensor:  # they explain the pattern, so another needs stronger evidence
            is_excluded = attribution.desensitized > AMBIGUOUS_PROBABILITY
        else:
            is_excluded = attribution.desensitized > EXCLUSION_PROBABILITY
            is_excluded &= attribution.any_desensitized[:, np.newaxis] > IDENTIFIED_PROBABILITY
        is_excluded |= self._is_latched
        is_tested = is_responsive = np.zeros(levels.shape, bool)
        if has_latched_sensor:
            is_lost = np.isnan(levels)
            imputed = self._normalizer.impute_channels(levels[:, np.newaxis], is_excluded | is_lost)
            predicted = (imputed[:, 0] - self._clean_air) * self._directions
            responses = (levels - self._clean_air) * self._directions
            is_tested = self._is_latched & ~is_lost & (predicted > self._min_test_response)
            is_responsive = responses >= RECOVERED_RESPONSE_FRACTION * predicted
        return Screening(attribution, is_excluded, is_tested, is_responsive)

    def update(self, time_s: float, screening: Screening, index: int) -> list[Finding]:
        """Process the reading at `index` of a batch."""
        probability = float(screening.attribution.any_desensitized[index])
        if self.is_idle and probability <= AMBIGUOUS_PROBABILITY:
            return []
        findings, is_drifted = [], (DRIFT, None) in self._faults
        # Without a measurement of clean air, a drifted gain looks like a weak response.
        can_identify = bool(self._verified_blocks) or not is_drifted
        probabilities = screening.attribution.desensitized[index].tolist()
        for sensor, debouncer in enumerate(self._debouncers):
            is_faulty = probabilities[sensor] > AMBIGUOUS_PROBABILITY
            if debouncer.is_active:
                if not (is_faulty or screening.is_tested[index, sensor]):
                    continue
                is_faulty = is_faulty or not screening.is_responsive[index, sensor]
            elif is_faulty and not (
                can_identify and probabilities[sensor] > IDENTIFIED_PROBABILITY
            ):
                continue  # inconclusive, so the count neither advances nor restarts
            if debouncer.update(is_faulty):
                findings.append(self._report_sensor(time_s, self._sensors[sensor], is_faulty))
        is_explained = is_drifted or any(debouncer.is_active for debouncer in self._debouncers)
        is_ambiguous = probability > AMBIGUOUS_PROBABILITY and not is_explained
        if self._array_debouncer.update(is_ambiguous):
            findings.append(self._report_array(time_s, is_ambiguous))
        self._update_status()
        return findings

    def _update_status(self) -> None:
        debouncers = [*self._debouncers, self._array_debouncer]
        self.is_idle = all(debouncer.is_idle for debouncer in debouncers)
        pairs = zip(self._sensors, self._debouncers, strict=True)
        self.distrust_reason = AMBIGUOUS_REASON if self._array_debouncer.is_active else None
        if names := ", ".join(name for name, debouncer in pairs if debouncer.is_active):
            self.distrust_reason = f"The array has lost sensitivity in {names}."

    def _report_sensor(self, time_s: float, name: str, is_faulty: bool) -> Finding:
        if not is_faulty:
            reason = f"{name} responds to gas again."
            return self._faults.clear(Recovery(time_s, DESENSITIZED, reason, name))
        reason = (
            f"{name} responds less than the other sensors predict, and is left out: "
            "replace it, then expose the array to gas or run `edge-ctl calibrate`."
        )
        return self._faults.activate(Fault(time_s, DESENSITIZED, reason, name))

    def _report_array(self, time_s: float, is_faulty: bool) -> Finding:
        if is_faulty:
            return self._faults.activate(Fault(time_s, INCONSISTENT, AMBIGUOUS_REASON))
        reason = f"No unidentified sensor has responded weakly for {ARRAY_READINGS[1]} readings."
        return self._faults.clear(Recovery(time_s, INCONSISTENT, reason))
