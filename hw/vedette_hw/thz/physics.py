"""Transmission models for water vapour and for a plane-parallel slab."""

import numpy as np
from numpy.typing import NDArray

from vedette_hw.signal import Floats

Complexes = NDArray[np.complex128]

LIGHT_MM_PER_PS = 0.299792458
# Water vapour lines in THz, with approximate strengths relative to the strongest below 2 THz.
WATER_THZ, WATER_STRENGTHS = np.array(
    [
        *[(0.557, 0.11), (0.752, 0.07), (0.988, 0.05), (1.097, 0.35), (1.113, 0.11)],
        *[(1.153, 0.05), (1.163, 0.38), (1.208, 0.12), (1.229, 0.10), (1.411, 0.30)],
        *[(1.602, 0.15), (1.661, 0.30), (1.670, 1.00), (1.717, 0.90), (1.762, 0.04)],
        *[(1.797, 0.25), (1.868, 0.40), (1.919, 0.15), (2.040, 0.15), (2.074, 0.06)],
        *[(2.164, 0.70), (2.196, 1.00), (2.222, 0.40), (2.264, 1.00), (2.344, 0.25)],
        *[(2.366, 0.50), (2.392, 0.80), (2.463, 0.60), (2.640, 1.50), (2.774, 1.50)],
    ]
).T


def compute_lorentz_lines(
    frequency_thz: Floats, centres_thz: Floats, heights: Floats, widths_thz: Floats
) -> Complexes:
    """Sum Lorentz oscillators with FWHM `widths_thz`. The real part is the absorbance."""
    f = frequency_thz[:, np.newaxis]
    damping = 1j * f * widths_thz
    lines = heights * damping / (centres_thz**2 - f**2 + damping)
    return np.asarray(lines.sum(axis=1), np.complex128)


def compute_slab_log_transmission(
    frequency_thz: Floats, index: float, delay_ps: float, absorbance: Floats
) -> Complexes:
    """Return the log of the field transmission due to Fresnel loss and Fabry-Perot echoes."""
    reflectance = ((index - 1) / (index + 1)) ** 2
    round_trip_ps = 2 * delay_ps * index / (index - 1)
    echo = reflectance * np.exp(-absorbance - 2j * np.pi * frequency_thz * round_trip_ps)
    log_transmission: Complexes = np.log((1 - reflectance) / (1 - echo))
    return log_transmission
