"""Augment spectra with sample and instrument variation, and simulate unknown substances."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vedette_converters.thz.examples import pad_absorbance
from vedette_edge.apps.thz.features import preprocess_spectrum
from vedette_edge.apps.thz.library import find_peaks_thz
from vedette_edge.apps.thz.optics import MIN_DELAY_PS, Slab, fit_slab, remove_phase_offset
from vedette_edge.apps.thz.preprocessing.cleaning import compute_water_lines
from vedette_edge.apps.thz.settings import Stages
from vedette_edge.apps.thz.spectrum import GRID_THZ, STEP_THZ, Spectrum
from vedette_edge.kernels import savgol
from vedette_hw.signal import Floats
from vedette_hw.thz.physics import (
    WATER_STRENGTHS,
    Complexes,
    compute_lorentz_lines,
    compute_slab_log_transmission,
)

_NOISE_BANK_SIZE = 512
_MIN_BAND_BINS = 104


class SpectrumAugmenter:
    def __init__(self, stages: Stages, rng: np.random.Generator) -> None:
        self._stages, self._rng = stages, rng
        self._plain_stages = Stages(first_bin=stages.first_bin, end_bin=stages.end_bin)
        white = rng.normal(size=(5, _NOISE_BANK_SIZE, len(GRID_THZ)))
        noise = np.concatenate(
            [savgol(savgol(w, n, 0), n, 0) for w, n in zip(white, (1, 3, 5, 9, 15), strict=True)]
        )
        self._noise = noise / noise.std(axis=1, keepdims=True)
        self._water = [
            compute_water_lines(
                rng.uniform(0.01, 0.05),
                WATER_STRENGTHS ** rng.uniform(0.4, 1)
                * rng.lognormal(0, 0.35, len(WATER_STRENGTHS)),
            )
            for _ in range(_NOISE_BANK_SIZE // 4)
        ]
        self._slabs: dict[Spectrum, Slab] = {}

    def _sample_log_uniform(self, low: float, high: float) -> float:
        return low * math.exp(self._rng.random() * math.log(high / low))

    def _sample_bernoulli(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _choose_spectrum(self, spectra: Sequence[Spectrum]) -> Spectrum:
        return spectra[int(self._rng.integers(len(spectra)))].crop_band(0, self._stages.end_bin)

    def augment_spectra(
        self, shots: Sequence[Spectrum], patterns: Sequence[Spectrum], has_peaks: bool, count: int
    ) -> list[Spectrum]:
        shots = [spectrum.crop_band(0, self._stages.end_bin) for spectrum in shots]
        if self._stages.optics:
            indices = self._rng.integers(len(shots), size=count)
            return [self._augment_slab(shots[index], has_peaks) for index in indices]
        end_bin = self._stages.end_bin
        mean = np.mean([pad_absorbance(spectrum, end_bin) for spectrum in patterns], axis=0)
        typical = preprocess_spectrum(Spectrum(0, mean, 45.0), self._plain_stages)
        peaks = find_peaks_thz(typical) if has_peaks else []
        # Keep at least the first peak in the band, or the label would be wrong.
        min_end_bin = round((peaks[0] + 0.3) / STEP_THZ) if peaks else round(0.85 * end_bin)
        detail = np.pad(
            typical.detail / typical.absorbance.std(), (typical.spectrum.first_bin, 0), "edge"
        )
        return [
            self._augment_shape(shots, patterns, detail, has_peaks, min_end_bin)
            for _ in range(count)
        ]

    def _augment_shape(
        self,
        shots: Sequence[Spectrum],
        patterns: Sequence[Spectrum],
        detail: Floats,
        has_peaks: bool,
        min_end_bin: int,
    ) -> Spectrum:
        rng, is_clean = self._rng, self._sample_bernoulli(0.35)
        base = self._choose_spectrum(patterns if is_clean else shots)
        if self._sample_bernoulli(0.1):
            return base
        f, values = base.frequency_thz, base.absorbance
        absorbance_std = float(values.std())
        if self._sample_bernoulli(0.5):
            other = pad_absorbance(
                self._choose_spectrum(patterns if is_clean else shots), base.end_bin
            )[base.first_bin :]
            values = values + rng.uniform(0, 0.6) * (other * absorbance_std / other.std() - values)
        values = np.interp(f * rng.normal(1, 0.004), f, values)
        if has_peaks and self._sample_bernoulli(0.6):
            # Concentration, grain size and resolution change the peaks against the baseline.
            window = int(rng.choice((9, 15, 41)))
            values = values + rng.uniform(-0.3, 1.5 if is_clean else 0.4) * (
                values - savgol(values, window, 0)
            )
        amplitude = float(detail.std()) * absorbance_std
        values = (
            values + rng.uniform(-0.2, 0.8) * absorbance_std * detail[base.first_bin : base.end_bin]
        )
        baseline_amplitude = self._sample_log_uniform(0.3, 14 if has_peaks else 6) * amplitude
        values = values + baseline_amplitude * (
            rng.normal(0, 0.3) * f + rng.normal(0.2, 0.4) * (f / 1.5) ** rng.uniform(1.5, 3.5)
        )
        if not is_clean:  # variation between pellets and between scans
            ripple = self._noise[
                rng.integers(2 * _NOISE_BANK_SIZE, len(self._noise)), base.first_bin : base.end_bin
            ]
            values = values + self._sample_log_uniform(0.02, 0.2) * absorbance_std * ripple * (
                0.25 + (f / f[-1]) ** 3
            )
        if self._sample_bernoulli(0.5):  # an echo inside the window rings more at low SNR
            cycles = f * self._sample_log_uniform(5, 12) + rng.random() + rng.normal(0, 0.3) * f**2
            growth = 0.08 + (f / f[-1]) ** rng.uniform(2, 6)
            values = values + self._sample_log_uniform(
                0.08, 0.9
            ) * absorbance_std * growth * np.cos(2 * np.pi * cycles)
        if base.lag_rad is not None:
            thickness_factor = self._sample_log_uniform(0.4, 2.5)
            values, amplitude = values * thickness_factor, amplitude * thickness_factor
        return self._add_instrument_effects(
            replace(base, absorbance=values), amplitude, min_end_bin
        )

    def _add_instrument_effects(
        self, spectrum: Spectrum, amplitude: float, min_end_bin: int = 0
    ) -> Spectrum:
        """Add noise, fringes and water lines of about `amplitude`, and narrow the band."""
        rng, f = self._rng, spectrum.frequency_thz
        band = slice(spectrum.first_bin, spectrum.end_bin)
        noise = self._noise[rng.integers(len(self._noise)), band]
        growth = 1 + self._sample_log_uniform(0.1, 6) * (f / f[-1]) ** 8
        values = (
            spectrum.absorbance + self._sample_log_uniform(0.02, 0.5) * amplitude * growth * noise
        )
        if self._sample_bernoulli(0.4):
            wave = np.cos(2 * np.pi * f * self._sample_log_uniform(4, 30) + rng.uniform(0, 7))
            values += (
                self._sample_log_uniform(0.1, 0.9)
                * amplitude
                * wave
                * (f / 1.2) ** rng.uniform(-0.5, 1)
            )
        if self._sample_bernoulli(0.3):
            water = self._water[rng.integers(len(self._water))][band]
            values += rng.choice((-1, 1, 1)) * self._sample_log_uniform(0.3, 8) * amplitude * water
        first_bin = spectrum.first_bin + (
            int(self._sample_log_uniform(1, 50)) if self._sample_bernoulli(0.2) else 0
        )
        min_end_bin = min(max(min_end_bin, first_bin + _MIN_BAND_BINS), spectrum.end_bin)
        end_bin = spectrum.end_bin
        if self._sample_bernoulli(0.4):
            end_bin = round(rng.triangular(min_end_bin - 1, end_bin, end_bin))
        return replace(spectrum, absorbance=values).crop_band(
            min(first_bin, end_bin - _MIN_BAND_BINS), end_bin
        )

    def _augment_slab(self, spectrum: Spectrum, has_peaks: bool) -> Spectrum:
        """Simulate the same material at another thickness, with instrument drift."""
        if spectrum not in self._slabs:
            self._slabs[spectrum] = fit_slab(spectrum)
        rng, f, slab = self._rng, spectrum.frequency_thz, self._slabs[spectrum]
        thickness_factor = (
            self._sample_log_uniform(0.65, 1.5) if self._sample_bernoulli(0.7) else 1.0
        )
        loss_factor = thickness_factor * (
            self._sample_log_uniform(0.3, 3) if has_peaks else rng.lognormal(0, 0.1)
        )
        index = 1 + (slab.refractive_index - 1) * rng.lognormal(0, 0.15 if has_peaks else 0.015)
        delay_ps, loss = max(slab.delay_ps, MIN_DELAY_PS), slab.compute_absorbance(f)
        bulk = -spectrum.absorbance / 2 - 1j * (
            remove_phase_offset(spectrum) - 2 * np.pi * f * delay_ps
        )
        bulk -= compute_slab_log_transmission(f, slab.refractive_index, delay_ps, loss)
        bulk = bulk * loss_factor + compute_slab_log_transmission(
            f, index, delay_ps * thickness_factor, loss * loss_factor
        )
        return self._build_slab_spectrum(spectrum, bulk, delay_ps * thickness_factor)

    def _build_slab_spectrum(
        self, template: Spectrum, log_transmission: Complexes, delay_ps: float
    ) -> Spectrum:
        f, drift = template.frequency_thz, self._rng.normal(0, (0.012, 0.02, 0.012))
        absorbance = -2 * log_transmission.real + drift[0] + drift[1] * f
        lag_rad = 2 * np.pi * f * (delay_ps + drift[2]) - log_transmission.imag
        return self._add_instrument_effects(
            replace(template, absorbance=absorbance, lag_rad=lag_rad), 0.015
        )

    def generate_ood_sample(self, templates: Sequence[Spectrum]) -> Spectrum:
        """Simulate an out-of-distribution spectrum. `templates` are spectra that have peaks."""
        rng, first_bin, end_bin = self._rng, self._stages.first_bin, self._stages.end_bin
        f = GRID_THZ[first_bin:end_bin]
        if templates and not self._stages.optics and self._sample_bernoulli(0.25):
            # Stretching keeps the instrument's noise and the peak shapes, at other frequencies.
            base = self._choose_spectrum(templates)
            f = base.frequency_thz
            stretch = self._sample_log_uniform(1.07, 1.4) ** rng.choice((-1, 1))
            stretched = Spectrum(base.first_bin, np.interp(f * stretch, f, base.absorbance))
            stretched = stretched.crop_band(
                0, max(round(base.end_bin / stretch), base.first_bin + _MIN_BAND_BINS)
            )
            return self._add_instrument_effects(stretched, 0.15 * float(stretched.absorbance.std()))
        values = self._generate_featureless_loss(f)
        amplitude = self._sample_log_uniform(0.01, 0.4) * float(values.std())
        if self._sample_bernoulli(0.5):
            count, width_thz = rng.integers(1, 7), self._sample_log_uniform(0.025, 0.25)
            centres = rng.triangular(0.25, f[-1], f[-1] + 0.3, count)
            widths = width_thz * rng.lognormal(0, 0.3, count)
            peaks = compute_lorentz_lines(
                f, centres, rng.lognormal(0, 0.7, count) * centres, widths
            ).real
            values = values + peaks * self._sample_log_uniform(0.1, 3) * values.std() / peaks.std()
            amplitude = 0.15 * float(values.std())
        if self._stages.optics:
            return self._generate_ood_slab(f, values)
        if self._sample_bernoulli(0.3):  # Fresnel loss and echoes, from a film to a thick plate
            values = values * self._sample_log_uniform(0.02, 5) / values.max()
            index = 1 + self._sample_log_uniform(0.3, 2.5)
            delay_ps = self._sample_log_uniform(0.05, 8)
            values = (
                values - 2 * compute_slab_log_transmission(f, index, delay_ps, np.abs(values)).real
            )
            amplitude = self._sample_log_uniform(0.02, 0.3) * float(values.std())
        elif self._sample_bernoulli(0.15):  # noise and water vapour alone
            amplitude *= self._sample_log_uniform(3, 300)
        # Beyond the dynamic range, the measured absorbance saturates and then falls.
        if self._sample_bernoulli(0.2):
            knee = int(rng.integers(len(f) // 2, len(f)))
            fall = np.arange(len(f) - knee) / len(f) * rng.uniform(0, 6)
            noise = self._noise[rng.integers(len(self._noise)), knee : len(f)]
            values[knee:] = values[knee] + values.std() * (
                self._sample_log_uniform(0.02, 0.4) * noise - fall
            )
        return self._add_instrument_effects(Spectrum(first_bin, values), amplitude)

    def _generate_featureless_loss(self, f: Floats) -> Floats:
        """Simulate the rising loss of a glass or plastic, with up to two broad bands."""
        rng = self._rng
        values: Floats = (f / f[-1]) ** self._sample_log_uniform(0.6, 3.5)
        for _ in range(rng.integers(3)):
            distance = (f - rng.uniform(0.6, 3.2)) / self._sample_log_uniform(0.15, 0.8)
            band = (
                np.exp(-(distance**2) / 2)
                if self._sample_bernoulli(0.5)
                else f / 2 / (1 + distance**2)
            )
            values = values + self._sample_log_uniform(0.05, 1.5) * band
        return values

    def _generate_ood_slab(self, f: Floats, shape: Floats) -> Spectrum:
        index, delay_ps = 1 + self._sample_log_uniform(0.1, 2.6), self._sample_log_uniform(0.05, 15)
        loss = shape / shape.mean() * min(self._sample_log_uniform(0.003, 10) * delay_ps, 5)
        template = Spectrum(self._stages.first_bin, loss, 60.0, f, np.zeros(len(f)))
        return self._build_slab_spectrum(
            template, compute_slab_log_transmission(f, index, delay_ps, loss) - loss / 2, delay_ps
        )
