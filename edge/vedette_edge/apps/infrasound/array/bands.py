"""The frequency bands of an array, with windows and slowness grids derived from its aperture."""

import math
from statistics import NormalDist

import numpy as np

from vedette_edge.apps.infrasound.array.geometry import (
    MIN_TRACE_VELOCITY_M_S,
    SOUND_SPEED_M_S,
    Indices,
    compute_distances_m,
    compute_width_m,
    find_largest_subarray,
)
from vedette_hw.signal import Floats

BANDS_HZ = ((0.1, 0.5), (0.5, 1.5), (1.0, 5.0), (4.0, 16.0))
SLOW_BELOW_HZ = 1.0  # a band that starts below this has windows too long to time an arrival
TICK_S = 2.5  # every window ends on a tick
USABLE_RATE_FRACTION = 0.45  # the anti-alias filter attenuates higher frequencies
MIN_TIME_BANDWIDTH = 40  # the time-bandwidth product of a window
MIN_CROSSINGS = 3.0  # the window length, in travel times across the aperture
COHERENT_WAVELENGTHS = 45.0  # the distance at which turbulence decorrelates a wave
LAGS_PER_PERIOD = 8
MAX_GRID_STEP_S_M = 5e-4
SECTOR_DEG = 10  # the bearing resolution of the background
FALSE_ALARM_PROBABILITY = 1e-5  # per window
HYSTERESIS_SIGMAS = 1.5  # continuing a track needs no grid search, so its threshold is lower


def get_tick_rows(rate_hz: float) -> int:
    """Return the 5-smooth FFT length that is nearest to `TICK_S`."""
    fast_sizes = (2**a * 3**b * 5**c for a in range(12) for b in range(4) for c in range(5))
    return int(min(fast_sizes, key=lambda rows: abs(rows - TICK_S * rate_hz)))


class Band:
    """Slowness is in s/m, east and north, and points towards the source."""

    def __init__(self, low_hz: float, high_hz: float, rate_hz: float, positions_m: Floats) -> None:
        self.low_hz, self.high_hz = low_hz, high_hz
        self.is_slow = low_hz < SLOW_BELOW_HZ
        self.elements = _select_coherent_elements(positions_m, high_hz)
        self.positions_m = positions_m[self.elements] - positions_m[self.elements].mean(axis=0)
        aperture_m = float(compute_distances_m(self.positions_m).max())
        self.crossing_s = aperture_m / SOUND_SPEED_M_S

        min_window_s = max(MIN_TIME_BANDWIDTH / (high_hz - low_hz), MIN_CROSSINGS * self.crossing_s)
        self.hop_ticks = math.ceil(min_window_s / TICK_S / 2)
        self.rows = 2 * self.hop_ticks * get_tick_rows(rate_hz)
        self.window_s = self.rows / rate_hz
        self.bins = slice(math.ceil(low_hz * self.window_s), int(high_hz * self.window_s) + 1)
        self.hz = np.arange(self.bins.start, self.bins.stop) / self.window_s
        fractions = (np.arange(self.rows) + 0.5) / self.rows
        self.taper = np.sin(2 * np.pi * np.minimum(np.minimum(fractions, 1 - fractions), 0.25)) ** 2
        # The taper correlates adjacent bins: this many make one independent estimate (a look).
        self.bins_per_look = float(np.mean(self.taper**4) / np.mean(self.taper**2) ** 2)

        self.step_s_m = min(0.5 / (high_hz * aperture_m), MAX_GRID_STEP_S_M)
        radius = math.ceil(1 / MIN_TRACE_VELOCITY_M_S / self.step_s_m)
        square = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1).T
        self.grid = np.ascontiguousarray(square[np.hypot(*square.T) <= radius] * self.step_s_m)
        bearings_deg = np.degrees(np.arctan2(*self.grid.T)) % 360
        self.sectors = (bearings_deg // SECTOR_DEG).astype(np.uint8)
        # The radius of the main lobe.
        self.lobe_s_m = 1.5 / ((low_hz + high_hz) * compute_width_m(self.positions_m))
        lag_s = min(1 / high_hz, self.crossing_s) / LAGS_PER_PERIOD
        self.leads = np.rint(self.positions_m @ self.grid.T / lag_s).astype(np.int16)
        self.max_lags = np.array(
            [np.abs(self.leads - element_leads).max(axis=1) for element_leads in self.leads]
        )
        angles = 2 * np.pi * lag_s * np.outer(np.arange(self.max_lags.max() + 1), self.hz)
        self.phasors = np.array([np.cos(angles), np.sin(angles)], np.float32)

        self.on_sigmas = -NormalDist().inv_cdf(FALSE_ALARM_PROBABILITY / len(self.grid))
        self.off_sigmas = self.on_sigmas - HYSTERESIS_SIGMAS


def create_bands(rate_hz: float, positions_m: Floats) -> list[Band]:
    """Omit a band if no three elements are within its coherence length."""
    edges_hz = [
        (low_hz, min(high_hz, USABLE_RATE_FRACTION * rate_hz)) for low_hz, high_hz in BANDS_HZ
    ]
    return [
        Band(low_hz, high_hz, rate_hz, positions_m)
        for low_hz, high_hz in edges_hz
        if len(_select_coherent_elements(positions_m, high_hz))
    ]


def _select_coherent_elements(positions_m: Floats, high_hz: float) -> Indices:
    return find_largest_subarray(positions_m, COHERENT_WAVELENGTHS * SOUND_SPEED_M_S / high_hz)
