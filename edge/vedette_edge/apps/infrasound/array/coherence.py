"""Frequency-wavenumber analysis of one band: finds up to two plane waves in every window."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vedette_edge.apps.infrasound.array import planewave
from vedette_edge.apps.infrasound.array.background import (
    SECTOR_COUNT,
    BackgroundModel,
    get_sectors_near,
)
from vedette_edge.apps.infrasound.array.bands import Band
from vedette_edge.apps.infrasound.array.estimate import PlaneWaveEstimate
from vedette_edge.apps.infrasound.array.geometry import (
    MAX_TRACE_VELOCITY_M_S,
    MIN_TRACE_VELOCITY_M_S,
    Indices,
    to_bearing_deg,
)
from vedette_edge.apps.infrasound.array.planewave import Spectra
from vedette_hw.signal import Floats

NOISE_SIGMAS = 1.5  # the floor of a sector's energy, in standard deviations of the noise
INNER_LOBE_FRACTION = 0.7  # of the main lobe's radius
MIN_SIGNIFICANT_SPEED_M_S = 280.0  # a slower wave is more likely a side lobe than sound
MAX_SIDE_LOBE_RATIO = 0.85  # above this, the bearing is ambiguous
MAX_RELATIVE_ERROR = 0.25  # of the slowness: about 15 degrees
SUPPORT_SIGMAS = 2.5  # the significance that must remain without any one element
MIN_SECOND_WAVE_FRACTION = 0.1  # of the total energy; less may be the first wave's residual
MAX_BEAM_OVERLAP = 0.5  # two waves that overlap more are one extended source
ECHO_PHASE_COHERENCE = 0.6  # of the cross-spectrum's phase slope, between a signal and its copy
ONSET_NOVELTY = 4.0  # stands in for the novelty while there is no background
MAX_LEAKAGE_RATIO = 0.01  # a band with less than this of the power above it may hold only leakage
NO_WAVE = np.empty((0, 0), np.complex128)


@dataclass(frozen=True, eq=False)
class PlaneWaveFit:
    slowness: complex
    energy: float
    total_energy: float
    curvature: tuple[float, float, float]  # of the energy's peak: east, north and mixed
    residual: float  # the unexplained energy per degree of freedom
    sigmas: float  # the z-score against noise
    side_lobe_ratio: float


@dataclass(frozen=True, eq=False)
class SpectralWindow:
    """Whitened spectra of some of a band's elements."""

    spectra: Spectra
    used: Indices  # indices into `Band.elements`
    powers: Floats  # per element, relative to the median
    power: float  # the median element's mean square
    power_ratio: float  # of the median element to the background
    first_fit: PlaneWaveFit
    sector_energies: Floats  # the highest beam energy per sector
    max_correlation: float  # the largest correlation of any pair
    raw_spectra: tuple[Spectra, Spectra]  # before whitening: in the band, and above it

    def is_leakage(self) -> bool:
        """Return True if a far louder signal above the band may account for the band's content."""
        inside, above = (np.square(np.abs(part)).sum() for part in self.raw_spectra)
        return bool(inside < MAX_LEAKAGE_RATIO * above)


class PlaneWaveEstimator:
    def __init__(self, band: Band, memory: dict[str, Any]) -> None:
        self.band, self.background = band, BackgroundModel(band, memory)
        self._to_mean_square = 2 / (band.rows * float(np.sum(band.taper**2)))

    def analyse_window(
        self, samples: Floats, used: Indices, *, update_background: bool = True
    ) -> SpectralWindow:
        """Whiten `samples`, of shape (len(`used`), rows), and fit the strongest wave."""
        full_spectra = np.fft.rfft(samples * self.band.taper)
        raw_spectra = full_spectra[:, self.band.bins], full_spectra[:, self.band.bins.stop :]
        spectra = raw_spectra[0].copy()
        powers = np.empty(len(used))
        power, power_ratio = self.background.whiten_spectra(spectra, powers, update_background)
        first, sector_energies, max_correlation = self._fit_wave(spectra, used, NO_WAVE)
        mean_square = power * self._to_mean_square
        return SpectralWindow(
            spectra,
            used,
            powers,
            mean_square,
            power_ratio,
            first,
            sector_energies,
            max_correlation,
            raw_spectra,
        )

    def estimate_waves(
        self, window: SpectralWindow, start_s: float, end_s: float, has_onset: bool = False
    ) -> list[PlaneWaveEstimate]:
        """Return the plausible waves in `window`, and update the sector backgrounds.

        With `has_onset`, the strongest wave is known to be new, and the backgrounds are kept.
        """
        fits, sector_energies = self._fit_waves(window)
        total = window.first_fit.total_energy
        residual = (fits[-1] if fits else window.first_fit).residual
        looks = len(self.band.hz) / self.band.bins_per_look
        sector_energies = np.maximum(sector_energies, NOISE_SIGMAS * residual / math.sqrt(looks))
        # The factors from an energy to F - 1, and to a power relative to the background spectrum.
        scales = 1 / residual, window.power_ratio / total
        estimates, is_masked = [], False
        for fit in fits:
            if estimate := self._create_estimate(window, fit, scales, start_s, end_s):
                estimates.append(estimate)
                sectors = get_sectors_near(estimate.bearing_deg, estimate.tolerance_deg)
                sector_energies[sectors] = np.maximum(
                    sector_energies[sectors], fit.energy - fit.residual
                )
                is_masked |= estimate.is_novel
        if has_onset:
            return [replace(estimate, novelty=ONSET_NOVELTY) for estimate in estimates[:1]]
        if fits:  # the second search cannot see inside the first wave's main lobe
            first = fits[0].slowness
            lobe_deg = min(
                math.degrees(self.band.lobe_s_m * INNER_LOBE_FRACTION / max(abs(first), 1e-9)), 180
            )
            sectors = get_sectors_near(to_bearing_deg(first.real, first.imag), lobe_deg)
            sector_energies[sectors] = np.maximum(
                sector_energies[sectors], window.sector_energies[sectors]
            )
        self.background.update_sectors(sector_energies, scales, is_masked)
        return estimates

    def compute_correlations(self, window: SpectralWindow, slowness: complex) -> Floats:
        """Return the correlation matrix of the elements, aligned for `slowness`."""
        aligned = window.spectra * self._compute_steering(window.used, slowness).conj()
        products = (aligned @ aligned.conj().T).real
        norms = np.sqrt(products.diagonal()) + planewave.TINY**0.5
        return np.asarray(products / norms / norms[:, np.newaxis])

    def compute_inversion_gain(self, window: SpectralWindow, row: int) -> float:
        """Return the factor by which the best beam's energy rises if `row` is inverted.

        It is 0 unless the result is sound. The spectral leakage of a loud tone has one phase in
        every bin, which looks like a reversed element in a wave of infinite speed.
        """
        inverted = window.spectra.copy()
        inverted[row] *= -1
        fit = self._fit_wave(inverted, window.used, NO_WAVE)[0]
        is_sound = 1 / MAX_TRACE_VELOCITY_M_S <= abs(fit.slowness) <= 1 / MIN_SIGNIFICANT_SPEED_M_S
        return is_sound * fit.energy / window.first_fit.energy

    def _compute_steering(self, used: Indices, slowness: complex) -> Spectra:
        return planewave.compute_steering_vectors(
            self.band.positions_m[used], self.band.hz, slowness
        )

    def _fit_wave(
        self, x: Spectra, used: Indices, removed: Spectra
    ) -> tuple[PlaneWaveFit, Floats, float]:
        band, sector_energies = self.band, np.zeros(SECTOR_COUNT)
        start, side_lobe_ratio, max_correlation = planewave.search_grid(
            x,
            used,
            band.phasors,
            band.max_lags,
            band.leads,
            band.grid,
            band.lobe_s_m,
            band.sectors,
            sector_energies,
        )
        return (
            self._refine_fit(x, used, removed, start, side_lobe_ratio),
            sector_energies,
            max_correlation,
        )

    def _refine_fit(
        self, x: Spectra, used: Indices, removed: Spectra, start: complex, side_lobe_ratio: float
    ) -> PlaneWaveFit:
        band = self.band
        slowness, energy, east, north, mixed = planewave.refine_slowness(
            x, band.positions_m[used], band.hz, start, band.step_s_m, removed
        )
        dof, moments = len(used) - bool(len(removed)), planewave.compute_energy_moments(x)
        residual = max(moments[0] - energy, 1e-6 * moments[0]) / (dof - 1)
        sigmas = _compute_z_score(energy, moments, dof, band.bins_per_look)
        return PlaneWaveFit(
            slowness, energy, moments[0], (east, north, mixed), residual, sigmas, side_lobe_ratio
        )

    def _fit_waves(self, window: SpectralWindow) -> tuple[list[PlaneWaveFit], Floats]:
        """Fit the first wave, subtract it, and search for a second.

        Also return the highest energy per sector, without the first wave's side lobes.
        """
        x, used, first = window.spectra, window.used, window.first_fit
        total = first.total_energy
        if first.sigmas < self.band.off_sigmas:
            return [], window.sector_energies
        if total - first.energy < MIN_SECOND_WAVE_FRACTION * total:
            return [first], np.zeros(SECTOR_COUNT)
        wave = self._compute_steering(used, first.slowness)
        residual = planewave.remove_wave(x, wave)
        second, sector_energies, _ = self._fit_wave(residual, used, wave)
        if second.sigmas < self.band.off_sigmas or second.energy < MIN_SECOND_WAVE_FRACTION * total:
            return [first], sector_energies
        other = self._compute_steering(used, second.slowness)
        overlap = planewave.compute_beam_energy(wave, other, NO_WAVE) / wave.size
        if overlap > MAX_BEAM_OVERLAP or _is_echo(x, wave, residual, other):
            return [first], sector_energies
        # Refit both waves, because one biased the fit of the other.
        first = self._refine_fit(
            planewave.remove_wave(x, other), used, other, first.slowness, first.side_lobe_ratio
        )
        wave = self._compute_steering(used, first.slowness)
        residual = planewave.remove_wave(x, wave)
        second = self._refine_fit(residual, used, wave, second.slowness, second.side_lobe_ratio)
        return [first, second], sector_energies

    def _create_estimate(
        self,
        window: SpectralWindow,
        fit: PlaneWaveFit,
        scales: tuple[float, float],
        start_s: float,
        end_s: float,
    ) -> PlaneWaveEstimate | None:
        band, slowness_s_m = self.band, abs(fit.slowness)
        east, north, mixed = fit.curvature
        determinant = east * north - mixed**2
        if not (
            1 / MAX_TRACE_VELOCITY_M_S <= slowness_s_m <= 1 / MIN_TRACE_VELOCITY_M_S
            and east > 0
            and determinant > 0
        ):
            return None
        # The log-likelihood is the energy over the noise per bin. Beam noise adds to the error.
        f_statistic = fit.energy / fit.residual
        variance = fit.residual / len(band.hz) * band.bins_per_look / determinant / slowness_s_m**4
        variance *= f_statistic / max(f_statistic - 1, 0.1)
        x, y = fit.slowness.real, fit.slowness.imag
        along = math.sqrt(variance * (north * x * x + east * y * y - 2 * mixed * x * y))
        across = math.sqrt(variance * (north * y * y + east * x * x + 2 * mixed * x * y))
        if max(along, across) > MAX_RELATIVE_ERROR:
            return None
        excess = max(fit.energy - fit.residual, planewave.TINY)
        is_significant = (
            fit.sigmas >= band.on_sigmas
            and slowness_s_m <= 1 / MIN_SIGNIFICANT_SPEED_M_S
            and fit.side_lobe_ratio < MAX_SIDE_LOBE_RATIO
            and self._has_redundant_support(window, fit)
        )
        return PlaneWaveEstimate(
            band,
            start_s,
            end_s,
            fit.slowness,
            across,
            along,
            f_statistic,
            excess / window.first_fit.total_energy * window.power,
            self.background.compute_novelty(to_bearing_deg(x, y), excess, scales),
            is_significant,
            band.elements[window.used],
        )

    def _has_redundant_support(self, window: SpectralWindow, fit: PlaneWaveFit) -> bool:
        """Require significance without the best element: gusts at two can correlate by chance."""
        pairs, count = self.compute_correlations(window, fit.slowness), len(window.used)
        row_sums = pairs.sum(axis=1) - 1
        looks = len(self.band.hz) / self.band.bins_per_look
        deviation = math.sqrt((count - 1) * (count - 2) / 4 / looks)
        return bool(row_sums.sum() / 2 - row_sums.max() >= SUPPORT_SIGMAS * deviation)


def _is_echo(x: Spectra, wave: Spectra, residual: Spectra, other: Spectra) -> bool:
    """Return True if the second wave is a delayed copy of the first, as from a position error."""
    cross = (x * wave.conj()).sum(axis=0) * (residual.conj() * other).sum(axis=0)
    steps = cross[2:] * cross[:-2].conj()  # skip a bin, since the taper correlates adjacent ones
    return bool(abs(steps.sum()) > ECHO_PHASE_COHERENCE * np.abs(steps).sum())


def _compute_z_score(
    energy: float, moments: tuple[float, float, float], dof: int, bins_per_look: float
) -> float:
    """Return the z-score of a beam's `energy`, under the null hypothesis of incoherent noise.

    Noise puts a Beta(1, `dof` - 1) fraction of every bin in the beam. The cube-root transform of
    Wilson and Hilferty (1931) removes the skew of their sum.
    """
    total, squares, cubes = moments
    deviation = math.sqrt(squares * bins_per_look * (dof - 1) / (dof + 1)) / dof
    skew = 2 * (dof - 2) / (dof + 2) * math.sqrt((dof + 1) / (dof - 1))
    skew = max(skew * math.sqrt(bins_per_look) * (cubes / squares) / math.sqrt(squares), 0.01)
    excess = max(energy - total / dof, 0) / deviation
    return float(6 / skew * ((1 + skew * excess / 2) ** (1 / 3) - 1) + skew / 6)
