import numpy as np
import pytest
from scipy.signal import savgol_filter

from vedette_edge.apps.gas.preprocessing.conditioning import (
    Conditioner,
    compute_resistance_ohms,
    to_absolute_humidity,
)
from vedette_edge.apps.gas.preprocessing.validation import SampleValidator
from vedette_edge.apps.gas.settings import Circuit, GasSettings
from vedette_edge.bundle import load_bundle

CIRCUIT = Circuit(adc_bits=10, vref_v=5, supply_v=5, divider=1, load_ohms={"A": 10_000})


def test_adc_counts_convert_to_resistance():
    assert compute_resistance_ohms(205, CIRCUIT, 10_000) == pytest.approx(39_900, abs=5)
    divided = Circuit(adc_bits=12, vref_v=3.3, supply_v=5, divider=1.5, load_ohms=1000)
    assert compute_resistance_ohms(2048, divided, 1000) == pytest.approx(1019.7, abs=0.1)


def test_conditioner_maps_rails_to_zero_and_infinite_conductance():
    values = Conditioner(("a", "b"), CIRCUIT, None)(np.array([[0.0, 7], [1023, 7], [205, 7]]))
    np.testing.assert_allclose(values, [[0, 7], [np.inf, 7], [25.06, 7]], rtol=1e-3)


def test_absolute_humidity():
    climate = to_absolute_humidity(np.array([[25.0, 50], [20, 250]]))
    np.testing.assert_allclose(climate, [[25, 11.48], [np.nan, np.nan]], rtol=1e-3)


def test_smoothing_is_savitzky_golay_at_newest_sample():
    samples = np.random.default_rng(0).uniform(1, 1.5, (40, 10))
    windowing = load_bundle("gas").manifest.settings_as(GasSettings).windowing
    smoothed, _ = SampleValidator(windowing, 10).push(samples)
    expected = [savgol_filter(samples[:end], 5, 2, axis=0)[-1] for end in range(5, 41)]
    np.testing.assert_allclose(smoothed[4:], expected)
