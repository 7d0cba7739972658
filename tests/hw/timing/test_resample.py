import numpy as np
import pytest
from scipy import signal

from vedette_hw.timing.resample import design_sinc_taps, get_filter_half_width, resample_rows


@pytest.mark.parametrize("decimation", [1, 2.5, 10])
def test_taps_match_scipy_kaiser_design(decimation):
    taps = design_sinc_taps(decimation, 4, 6.0)
    # SciPy's filter is symmetric, so it has one more tap, at which the sinc is zero.
    expected = signal.firwin(taps.shape[1] + 1, 0.999999 / decimation, window=("kaiser", 6.0))
    np.testing.assert_allclose(taps[0], expected[1:], atol=2e-6)
    np.testing.assert_allclose(taps[-1], expected[:-1], atol=2e-6)


@pytest.mark.parametrize("new_rate_hz", [20, 51.43, 100, 250])
def test_resampled_tone_keeps_phase_and_amplitude(new_rate_hz):
    positions = np.arange(100.3, 900, 100 / new_rate_hz)
    tone = np.sin(2 * np.pi * 3 * np.arange(1000) / 100)[:, np.newaxis]
    resampled = resample_rows(tone, positions, get_filter_half_width(100, new_rate_hz))
    np.testing.assert_allclose(resampled[:, 0], np.sin(2 * np.pi * 3 * positions / 100), atol=2e-3)
