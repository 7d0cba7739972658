"""The running background of one band: its spectrum, and the beam level in every bearing sector."""

import math
from typing import Any

import numpy as np

from vedette_edge.apps.infrasound.array import planewave
from vedette_edge.apps.infrasound.array.bands import SECTOR_DEG, Band
from vedette_edge.apps.infrasound.array.geometry import Indices
from vedette_hw.signal import Floats

SECTOR_COUNT = 360 // SECTOR_DEG
TIME_CONSTANT_S = 600.0
MIN_WINDOWS = 2  # the novelty is 0 until this many windows have been seen
MAX_UPDATE_RATIO = 4.0  # limits a window's level, so that a blast barely raises the background
POWER_OVERRIDE_RATIO = 30.0  # F saturates for an imperfect fit; this much power overrides it


def get_sectors_near(bearing_deg: float, tolerance_deg: float) -> Indices:
    first, last = (int((bearing_deg + sign * tolerance_deg) // SECTOR_DEG) for sign in (-1, 1))
    return np.arange(first, last + 1) % SECTOR_COUNT


class BackgroundModel:
    def __init__(self, band: Band, memory: dict[str, Any]) -> None:
        self._memory = memory
        self._name = f"{band.low_hz:g} Hz, {len(band.hz)} bins, {len(band.elements)} elements"
        self._max_windows = round(2 * TIME_CONSTANT_S / band.window_s)
        saved = memory.get(self._name, {})
        self._log_spectrum = np.array(saved.get("log_spectrum", np.zeros(len(band.hz))), float)
        # Per sector: the background of F - 1, and of the beam power relative to the spectrum.
        self._sector_levels = np.array(saved.get("usual", np.zeros((2, SECTOR_COUNT))), float)
        # The saved state may be days old, so it gets a low weight.
        self._window_count = min(saved.get("windows", 0), self._max_windows // 4)

    @property
    def is_ready(self) -> bool:
        return self._window_count >= MIN_WINDOWS

    def save_state(self) -> None:
        self._memory[self._name] = {
            "windows": self._window_count,
            "log_spectrum": self._log_spectrum.round(2).tolist(),
            "usual": self._sector_levels.round(5).tolist(),
        }

    def whiten_spectra(
        self, spectra: planewave.Spectra, powers: Floats, update_background: bool
    ) -> tuple[float, float]:
        if not self._window_count:
            planewave.whiten_spectra(spectra.copy(), self._log_spectrum, 1.0, powers)
        weight = update_background * self._get_update_weight()
        power, power_ratio, spectrum_gain = planewave.whiten_spectra(
            spectra, self._log_spectrum, weight, powers
        )
        self._sector_levels[1] /= spectrum_gain  # it is relative to the spectrum
        return power, power_ratio / spectrum_gain

    def compute_novelty(
        self, bearing_deg: float, energy: float, scales: tuple[float, float]
    ) -> float:
        """Return the smaller of the F ratio and the power ratio to the sector's background.

        F alone rises when the wind drops, and power alone when the gain changes.
        """
        if not self.is_ready:
            return 0.0
        sector = int(bearing_deg // SECTOR_DEG) % SECTOR_COUNT
        background_f, background_power = self._sector_levels[:, sector].tolist()
        f_ratio = energy * scales[0] / max(background_f, planewave.TINY)
        power_ratio = energy * scales[1] / max(background_power, planewave.TINY)
        uncertainty = 1 + 1 / math.sqrt(self._window_count)
        return float(
            max(min(f_ratio, power_ratio), power_ratio / POWER_OVERRIDE_RATIO) / uncertainty
        )

    def update_sectors(
        self, sector_energies: Floats, scales: tuple[float, float], is_masked: bool
    ) -> None:
        """With `is_masked`, a transient hides the steady sources, so no level is lowered."""
        levels = np.multiply.outer(scales, sector_energies)
        if is_masked:
            levels = np.maximum(levels, self._sector_levels)
        if self.is_ready:
            levels = np.minimum(levels, MAX_UPDATE_RATIO * self._sector_levels + 1e-3)
        self._sector_levels += self._get_update_weight() * (levels - self._sector_levels)
        self._window_count = min(self._window_count + 1, self._max_windows)

    def _get_update_weight(self) -> float:
        return 1 / (self._window_count + 1)
