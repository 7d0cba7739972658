"""Checks an array's positions and clocks against the delays of strong coherent waves."""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from vedette_edge.apps.infrasound.array.bands import Band
from vedette_edge.apps.infrasound.array.coherence import MIN_SIGNIFICANT_SPEED_M_S, SpectralWindow
from vedette_edge.apps.infrasound.array.diagnostics import (
    MAX_HORIZONTAL_SLOWNESS_S_M,
    MIN_HORIZONTAL_SLOWNESS_S_M,
    POSITION_ERROR,
    find_correlation_peaks,
)
from vedette_edge.apps.infrasound.array.geometry import (
    MAX_TRACE_VELOCITY_M_S,
    compute_angle_difference_deg,
    is_planar,
    to_bearing_deg,
)
from vedette_hw.signal import Floats

MAX_CHECKED_ELEMENTS = 6  # with more, one clock has little effect, and `diagnostics` identifies it
MIN_PAIR_CORRELATION = 0.6
MIN_TRIPLET_CORRELATION = 0.8  # for an impossible speed: gusts at three elements match by chance
MAX_CLOSURE_PERIODS = 0.1  # of the band's highest frequency: the lags must be those of one wave
CYCLE_SKIP_MARGIN = 0.1  # in correlation, by which free lags must beat a plane sound wave
LOUD_POWER_RATIO = 3.0  # to the background
CHECK_INTERVAL_S = 60.0  # while nothing suggests a change
RECHECK_INTERVAL_S = 12.0  # during a loud wave that fits
SLOW_BELOW_M_S = 270.0  # sound at -40 °C against a 35 m/s wind
SEISMIC_ABOVE_M_S = 2000.0
MISFIT_FLOOR_S = 0.002  # the noise of a delay
MISFIT_FAULT_MARGIN_S = 0.01  # for the curved wavefront of a near source
SEPARATION_DEG = 30.0  # between two waves that count as different directions
MAX_IN_STEP_ERROR_S = 0.03
MAX_SURVEY_MISFIT_S = 0.015  # 5 m; a larger misfit is taken as a clock error in full
ERROR_WINDOW_S = 30.0  # the timing error is the median over this long
# Consecutive waves, one per window, that raise and clear the fault.
SLOW_FAULT_COUNT, MISFIT_FAULT_COUNT, RECOVERY_COUNT = 2, 4, 6
MAX_EVIDENCE_AGE_S = 300.0  # so that rare chance matches never add up to a fault
# Three elements with a wrong clock give a possible speed for some directions.
ONE_DIRECTION_RECOVERY_COUNT = 60
# One fast wave is a steep arrival. Wrong positions make every wave fast, by one factor.
FAST_SPEED_RATIO = 1.25
FAST_FAULT_S = 120.0
FAST_FAULT_ARRIVAL_COUNT = 3
ARRIVAL_SEPARATION_S = 30.0
MAX_FAST_WAVES = 200


class Verdict(Enum):
    SOUND = auto()
    MISFIT = auto()  # no plane sound wave has these delays
    SLOW = auto()
    FAST = auto()


@dataclass(frozen=True)
class MeasuredWave:
    verdict: Verdict
    time_s: float
    speed_m_s: float
    bearing_deg: float
    element_count: int
    misfit_s: float
    timing_error_s: float  # one standard deviation, of an element's clock

    @property
    def is_in_step(self) -> bool:
        return self.verdict is Verdict.SOUND and self.timing_error_s < MAX_IN_STEP_ERROR_S


class TimingMonitor:
    """Accumulates the verdicts on successive waves. Its state persists across a gap.

    Attributes:
        fault_reason: Why the positions or clocks must be wrong, or None.
        allows_bearings: False while that fault hides waves from the beam.
        timing_error_s: The clock error that would explain the latest waves.
    """

    def __init__(self) -> None:
        self.fault_reason: str | None = None
        self.allows_bearings = True
        self.timing_error_s = 0.0
        self._verdict: Verdict | None = None
        self._verdict_count, self._first_bearing_deg = 0, 0.0  # of consecutive equal verdicts
        self._checked_s = self._wave_s = -math.inf
        self._recent_waves: list[MeasuredWave] = []
        self._fast_waves: deque[MeasuredWave] = deque(maxlen=MAX_FAST_WAVES)

    def check_window(self, band: Band, window: SpectralWindow, time_s: float) -> Verdict | None:
        """Return the verdict on the wave in `window`; None if it has none or was skipped."""
        if not self._is_due(band, window, time_s):
            return None
        self._checked_s = time_s
        if not (wave := measure_wave(band, window, time_s)):
            return None
        self._record_wave(wave)
        return wave.verdict

    def _is_due(self, band: Band, window: SpectralWindow, time_s: float) -> bool:
        if abs(time_s - self._checked_s) >= CHECK_INTERVAL_S:
            return True
        # The grid search misses a wave whose delays are all too long, so its loudness must do.
        is_loud = window.power_ratio > LOUD_POWER_RATIO
        is_coherent = window.max_correlation > MIN_PAIR_CORRELATION
        if self._verdict is Verdict.SOUND and not self.fault_reason:
            is_recent = abs(time_s - self._wave_s) < RECHECK_INTERVAL_S
            return is_loud and is_coherent and not (is_recent and self._recent_waves[-1].is_in_step)
        return is_loud or is_coherent or abs(time_s - self._wave_s) < band.window_s

    def _record_wave(self, wave: MeasuredWave) -> None:
        is_stale = abs(wave.time_s - self._wave_s) > MAX_EVIDENCE_AGE_S and not self.fault_reason
        self._wave_s = wave.time_s
        if wave.verdict is not self._verdict or is_stale:
            self._verdict, self._verdict_count = wave.verdict, 0
            self._first_bearing_deg = wave.bearing_deg
        self._verdict_count += 1
        self._recent_waves = [
            other
            for other in (*self._recent_waves, wave)
            if abs(wave.time_s - other.time_s) < ERROR_WINDOW_S
        ]
        self.timing_error_s = statistics.median(
            other.timing_error_s for other in self._recent_waves
        )
        match wave.verdict:
            case Verdict.SOUND:
                self._fast_waves.clear()
                if self._has_recovered(wave):
                    self.fault_reason, self.allows_bearings = None, True
            case Verdict.MISFIT if self._verdict_count >= MISFIT_FAULT_COUNT:
                self.fault_reason = self.fault_reason or (
                    f"The delays between the elements miss a plane wave by {wave.misfit_s:.2g} s: "
                    "check the elements' clocks and positions."
                )
            case Verdict.SLOW if self._verdict_count >= SLOW_FAULT_COUNT:
                self._raise_speed_fault(wave)
            case Verdict.FAST:
                self._fast_waves.append(wave)
                if _is_scale_error(list(self._fast_waves)):
                    self._raise_speed_fault(wave)

    def _has_recovered(self, wave: MeasuredWave) -> bool:
        angle_deg = compute_angle_difference_deg(self._first_bearing_deg, wave.bearing_deg)
        if wave.element_count == 3 and abs(angle_deg) < SEPARATION_DEG:
            return self._verdict_count >= ONE_DIRECTION_RECOVERY_COUNT
        return self._verdict_count >= RECOVERY_COUNT and wave.is_in_step

    def _raise_speed_fault(self, wave: MeasuredWave) -> None:
        if self.allows_bearings:
            self.allows_bearings = False
            self.fault_reason = (
                f"Strong waves cross the array at {wave.speed_m_s:.0f} m/s, but sound travels at "
                "about 340 m/s: check that the geometry is in metres, and the elements' clocks."
            )


def measure_wave(band: Band, window: SpectralWindow, time_s: float) -> MeasuredWave | None:
    """Measure the delays at any lag. Return None unless they are of one non-seismic wave."""
    element_count = len(window.used)
    rows = np.arange(element_count)[:: math.ceil(element_count / MAX_CHECKED_ELEMENTS)]
    positions_m = band.positions_m[window.used[rows]]
    if len(rows) < element_count and not is_planar(positions_m):
        return None
    maxima, _, lags_s = find_correlation_peaks(band, window.spectra[rows])
    correlations = maxima[~np.eye(len(rows), dtype=bool)]
    if correlations.min() < MIN_PAIR_CORRELATION:
        return None
    leads_s = -lags_s.mean(axis=1)
    closure_s = np.abs(lags_s + leads_s[:, np.newaxis] - leads_s).max()
    if closure_s > MAX_CLOSURE_PERIODS / band.high_hz or _is_cycle_skip(
        band, window, positions_m, leads_s, float(correlations.mean())
    ):
        return None

    design = np.column_stack([positions_m, np.ones(len(rows))])
    inverse = np.linalg.pinv(design)
    fit = inverse @ leads_s
    speed_m_s, misfit_s = 1 / max(math.hypot(*fit[:2]), 1e-9), math.dist(leads_s, design @ fit)
    tolerance_s = MISFIT_FLOOR_S + POSITION_ERROR * band.crossing_s
    is_misfit = misfit_s > (tolerance_s + MISFIT_FAULT_MARGIN_S) * math.sqrt(max(len(rows) - 3, 1))
    is_subset = len(rows) < element_count
    if speed_m_s > SEISMIC_ABOVE_M_S or (is_misfit and is_subset):
        return None
    error_s = 0.0
    if not is_subset:
        survey_misfit_s = min(tolerance_s, MAX_SURVEY_MISFIT_S)
        error_s = _estimate_timing_error_s(design, inverse, leads_s, survey_misfit_s)
    is_fast = speed_m_s > MAX_TRACE_VELOCITY_M_S
    if speed_m_s < SLOW_BELOW_M_S:
        verdict = Verdict.SLOW
    elif is_misfit or (is_fast and error_s > MAX_IN_STEP_ERROR_S):
        verdict = Verdict.MISFIT
    else:
        verdict = Verdict.FAST if is_fast else Verdict.SOUND
    is_weak_triplet = len(rows) == 3 and correlations.min() < MIN_TRIPLET_CORRELATION
    if is_weak_triplet and verdict is not Verdict.SOUND:
        return None
    bearing_deg = to_bearing_deg(*fit[:2])
    return MeasuredWave(verdict, time_s, speed_m_s, bearing_deg, element_count, misfit_s, error_s)


def _is_cycle_skip(
    band: Band, window: SpectralWindow, positions_m: Floats, leads_s: Floats, correlation: float
) -> bool:
    """Return True if a plane sound wave with other delays fits as well, as for a narrow band."""
    fit, count = window.first_fit, len(window.used)
    fit_correlation = (count * fit.energy / fit.total_energy - 1) / (count - 1)
    differences_s = leads_s - positions_m @ (fit.slowness.real, fit.slowness.imag)
    return bool(
        fit_correlation > correlation - CYCLE_SKIP_MARGIN
        and np.ptp(differences_s) > 0.75 / band.high_hz
    )


def _estimate_timing_error_s(
    design: Floats, inverse: Floats, leads_s: Floats, tolerance_s: float
) -> float:
    """Return the largest offset of one clock that would explain `leads_s` as sound.

    Four elements show that a clock is wrong, but seldom which. The offset is weighted down while
    the plane wave of all elements fits within `tolerance_s` and has a usual speed.
    """
    fit = inverse @ leads_s
    residuals_s = leads_s - design @ fit
    redundancies = 1 - np.einsum("ij,ji->i", design, inverse)
    error_s = 0.0
    for row in np.flatnonzero(redundancies > 1e-3):
        offset_s = residuals_s[row] / redundancies[row]
        slowness_s_m = math.hypot(*(fit - inverse[:, row] * offset_s)[:2])
        if 1 / MAX_TRACE_VELOCITY_M_S <= slowness_s_m <= 1 / MIN_SIGNIFICANT_SPEED_M_S:
            is_speed_restored = _is_horizontal(slowness_s_m) and not _is_horizontal(
                math.hypot(*fit[:2])
            )
            explained_square = offset_s * residuals_s[row]
            weight = 1.0 if is_speed_restored else min(explained_square / tolerance_s**2, 1.0) ** 2
            error_s = max(error_s, float(weight * abs(offset_s)))
    return error_s


def _is_horizontal(slowness_s_m: float) -> bool:
    return MIN_HORIZONTAL_SLOWNESS_S_M < slowness_s_m < MAX_HORIZONTAL_SLOWNESS_S_M


def _is_scale_error(waves: list[MeasuredWave]) -> bool:
    """Return True if the last of the fast `waves` recurs more than a steep arrival would."""
    last = waves[-1]
    similar = [
        wave
        for wave in waves
        if 1 / FAST_SPEED_RATIO < wave.speed_m_s / last.speed_m_s < FAST_SPEED_RATIO
    ]
    steps_s = np.abs(np.diff([wave.time_s for wave in similar]))
    is_break = steps_s > ARRIVAL_SEPARATION_S
    angles_deg = [
        abs(compute_angle_difference_deg(wave.bearing_deg, last.bearing_deg)) for wave in similar
    ]
    other_count = sum(angle_deg > SEPARATION_DEG for angle_deg in angles_deg)
    return bool(
        min(other_count, len(similar) - other_count) >= 2
        or steps_s[~is_break].sum() >= FAST_FAULT_S
        or is_break.sum() + 1 >= FAST_FAULT_ARRIVAL_COUNT
    )
