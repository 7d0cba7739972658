import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from vedette_edge.kernels import BandPass

NOISE = np.random.default_rng(0).normal(size=(3000, 5))
BANDS = [(0.5, 5), (0.02, 45), (9.9, 10.1), (None, 5), (0.1, None)]


@pytest.mark.parametrize("order", [1, 2, 3, 4, 7, 12])
@pytest.mark.parametrize(("low", "high"), BANDS)
def test_equals_scipy_started_in_steady_state(low, high, order):
    kind = "bandpass" if low and high else "highpass" if low else "lowpass"
    corners = (low, high) if low and high else low or high
    sections = signal.butter(order, corners, kind, fs=100, output="sos")
    steady = np.multiply.outer(signal.sosfilt_zi(sections), NOISE[0])
    expected, _ = signal.sosfilt(sections, NOISE, axis=0, zi=steady)
    np.testing.assert_allclose(BandPass(low, high, 100, order).push(NOISE), expected, atol=1e-7)


@pytest.mark.parametrize(("low", "high"), BANDS)
def test_an_offset_does_not_ring(low, high):
    filtered = BandPass(low, high, 100, 5).push(np.full(500, 101_325.1))
    assert set(filtered) == {0 if low else 101_325.1}


@given(
    st.lists(st.integers(0, 3000)), st.sampled_from(BANDS), st.integers(1, 5), st.integers(2, 11)
)
@pytest.mark.compiled
def test_output_is_bit_identical_for_any_chunking_and_channel_count(
    boundaries, band, order, channels
):
    x = NOISE.copy()
    x[:3, 0] = x[700:720, 1] = np.nan
    x[10:, 2] = 0
    x = x.take(range(channels), 1, mode="wrap")
    stream = BandPass(*band, 100, order)
    pieces = np.concatenate([stream.push(piece) for piece in np.split(x, sorted(boundaries))])
    for channel in range(channels):
        stream.reset()
        assert stream.push(x[:, channel]).tobytes() == pieces[:, channel].tobytes()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_sample_gives_nan_and_is_skipped(value):
    x = NOISE[:, 0] + 1e5
    x[[0, 50, 51]] = value
    is_valid = np.isfinite(x)
    filtered = BandPass(0.5, 5, 100, 4).push(x)
    assert np.isnan(filtered[~is_valid]).all()
    np.testing.assert_array_equal(filtered[is_valid], BandPass(0.5, 5, 100, 4).push(x[is_valid]))


@pytest.mark.parametrize("band", [(5, 20), (None, 20), (5, None)])
@pytest.mark.parametrize("index", [0, 50])
@pytest.mark.parametrize("outliers", [[1e30], [1.7e308, -1.7e308] * 3])
def test_recovers_from_outliers(band, index, outliers):
    x = np.tile(NOISE[:, 0], 3)
    expected = BandPass(*band, 100).push(x)
    x[index : index + len(outliers)] = outliers
    np.testing.assert_allclose(BandPass(*band, 100).push(x)[-100:], expected[-100:], atol=1e-9)


@pytest.mark.parametrize("band", [(0.5, 5), (None, 5), (1, None)])
@pytest.mark.compiled
def test_silence_ends_in_zero_without_denormals(band):
    filtered = BandPass(*band, 100, 4).push(np.r_[0, 1, np.zeros(200_000)])
    assert not filtered[-1000:].any()
    assert np.abs(filtered[filtered != 0]).min() > np.finfo(float).tiny


def test_empty_input_does_not_set_channel_count():
    stream = BandPass(1, 5, 100)
    assert stream.push([]).shape == (0,)
    assert stream.push(NOISE[:1]).shape == (1, 5)
    with pytest.raises(ValueError, match="2 channels after 5"):
        stream.push(NOISE[:, :2])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None, None, 100), "low_hz, high_hz or both"),
        ((5, 5, 100), "below high_hz"),
        ((1, 50, 100), "half the rate"),
        ((0, 5, 100), "low_hz"),
        ((1, 5, np.nan), "rate_hz"),
        ((1, 5, 100, 0), "order"),
    ],
)
def test_rejects_invalid_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        BandPass(*arguments)
