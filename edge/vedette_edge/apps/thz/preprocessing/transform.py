"""Compute a shot's transfer function against its reference, and find the usable band."""

import math

import numpy as np

from vedette_edge.apps.thz.preprocessing.absorption_spectrum import resample_absorption_spectrum
from vedette_edge.apps.thz.preprocessing.pulse import (
    FieldSpectrum,
    Pulse,
    find_pulse,
    transform_pulse,
)
from vedette_edge.apps.thz.spectrum import (
    FIRST_BIN,
    GRID_THZ,
    STEP_THZ,
    Spectrum,
    UnusableShotError,
)
from vedette_edge.kernels.jit import kernel
from vedette_hw.signal import Floats
from vedette_hw.thz.physics import Complexes
from vedette_hw.thz.shot import Curve, Shot

# The window is symmetric, so that the delay stage may run in either direction. It resolves about
# 25 GHz, and excludes the echoes of samples thicker than 3 mm.
MAX_HALF_WINDOW_PS = 30
MIN_HALF_WINDOW_PS = 1.0
MIN_WINDOW_PS = 8.0
MIN_SNR_DB = 25.0
MIN_AMPLITUDE_RATIO = 5.0  # to the noise floor, for a frequency to be usable
MAX_GAP_BINS = 24  # a shorter gap is a saturated peak or a water line, not the end of the band
MIN_RELATIVE_AMPLITUDE = 1e-4  # of the reference's peak; below it, jitter and stray light dominate
_BIN_COUNT = len(GRID_THZ)

type _CachedReference = tuple[Curve, Pulse, dict[tuple[int, int], FieldSpectrum]]


class ShotTransformer:
    """Caches the transform of the last reference, since many shots share one."""

    def __init__(self) -> None:
        self._cached_reference: _CachedReference | None = None

    def compute_spectrum(self, shot: Shot) -> Spectrum:
        if shot.absorption:
            return resample_absorption_spectrum(shot.absorption)
        if not shot.sample or not shot.reference:
            raise UnusableShotError("The shot has no sample trace with a reference.")
        cached = self._cached_reference
        if not cached or cached[0].y is not shot.reference.y or cached[0].x is not shot.reference.x:
            cached = (shot.reference, find_pulse(shot.reference, "reference"), {})
            self._cached_reference = cached
        _, reference, fields = cached
        sample = find_pulse(shot.sample, "sample")
        before_ps = min(MAX_HALF_WINDOW_PS, sample.before_ps, reference.before_ps)
        after_ps = min(MAX_HALF_WINDOW_PS, sample.after_ps, reference.after_ps)
        if min(before_ps, after_ps) < MIN_HALF_WINDOW_PS or before_ps + after_ps < MIN_WINDOW_PS:
            raise UnusableShotError(
                "The pulse is cut off by an end of the trace, or there is none."
            )
        if (before_ps, after_ps) not in fields:
            fields[before_ps, after_ps] = transform_pulse(reference, before_ps, after_ps)
        delay_ps = sample.time_ps - reference.time_ps
        spectrum = _compute_absorbance(
            transform_pulse(sample, before_ps, after_ps), fields[before_ps, after_ps], delay_ps
        )
        if shot.facts.get("may_run_backwards") and spectrum.lag_rad is not None:
            spectrum.lag_rad[:] *= math.copysign(1, spectrum.lag_rad.sum())
        return spectrum


def _compute_absorbance(
    sample: FieldSpectrum, reference: FieldSpectrum, delay_ps: float
) -> Spectrum:
    absorbance, lag_rad, noise = np.empty(_BIN_COUNT), np.empty(_BIN_COUNT), np.empty(_BIN_COUNT)
    first_bin, end_bin, sample_db, reference_db = _compute_transfer_function(
        *sample, *reference, delay_ps, absorbance, lag_rad, noise
    )
    for role, snr_db in (("reference", reference_db), ("sample", sample_db)):
        if not snr_db >= MIN_SNR_DB:
            raise UnusableShotError(
                f"Too little signal: the {role} is {snr_db:.0f} dB above its noise, "
                f"and {MIN_SNR_DB:.0f} dB are needed.",
                snr_db,
            )
    return Spectrum(
        first_bin,
        absorbance[first_bin:end_bin],
        sample_db,
        lag_rad[first_bin:end_bin],
        noise[first_bin:end_bin],
    )


@kernel
def _compute_transfer_function(
    sample: Complexes,
    sample_noise: float,
    reference: Complexes,
    reference_noise: float,
    delay_ps: float,
    absorbance: Floats,
    lag_rad: Floats,
    noise: Floats,
) -> tuple[int, int, float, float]:
    """Fill `absorbance`, `lag_rad` and `noise`. Return the band and both peak SNRs in dB."""
    sample_peak = reference_peak = 1e-300
    for index in range(FIRST_BIN, len(sample)):
        sample_peak = max(sample_peak, sample[index].real ** 2 + sample[index].imag ** 2)
        reference_peak = max(
            reference_peak, reference[index].real ** 2 + reference[index].imag ** 2
        )
    stray_power = reference_peak * MIN_RELATIVE_AMPLITUDE**2
    reference_floor = max(reference_noise**2, stray_power)
    sample_floor = max(sample_noise**2, reference_floor)  # the dynamic range is the reference's
    first_bin = end_bin = FIRST_BIN
    phase, has_begun = 0.0, False
    for index in range(FIRST_BIN, len(sample)):
        sample_power = sample[index].real ** 2 + sample[index].imag ** 2
        reference_power = reference[index].real ** 2 + reference[index].imag ** 2
        has_reference = reference_power > MIN_AMPLITUDE_RATIO**2 * reference_floor
        has_signal = has_reference and sample_power > MIN_AMPLITUDE_RATIO**2 * sample_floor
        if has_signal:
            ratio = reference[index] * sample[index].conjugate()
            phase_step = math.atan2(ratio.imag, ratio.real) - phase
            phase += phase_step - 2 * math.pi * math.floor(phase_step / (2 * math.pi) + 0.5)
            # Noise exceeds the threshold in single bins, but not in a run of them.
            if not has_begun or index == end_bin or _is_sustained(sample, index, sample_floor):
                first_bin, end_bin, has_begun = first_bin if has_begun else index, index + 1, True
        elif has_begun and index - end_bin >= MAX_GAP_BINS:
            break
        # Where the sample is opaque, report the largest measurable absorbance.
        sample_power = max(sample_power, sample_floor)
        absorbance[index] = (
            math.log(reference_power / sample_power) if has_reference else absorbance[index - 1]
        )
        noise[index] = 2 * math.sqrt(
            sample_floor / sample_power + reference_floor / max(reference_power, stray_power)
        )
        lag_rad[index] = phase + 2 * math.pi * index * STEP_THZ * delay_ps
    sample_db = 10 * math.log10(sample_peak / max(sample_noise**2, sample_peak * 1e-16))
    return first_bin, end_bin, sample_db, 10 * math.log10(reference_peak / reference_floor)


@kernel
def _is_sustained(field: Complexes, index: int, floor: float) -> bool:
    for later in range(index, min(index + 8, len(field))):
        if field[later].real ** 2 + field[later].imag ** 2 <= MIN_AMPLITUDE_RATIO**2 * floor:
            return False
    return True
