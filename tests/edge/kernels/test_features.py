import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vedette_edge.kernels import FEATURE_NAMES, infrasound_features

NOISE = np.random.default_rng(0).normal(size=1000)


def compute_reference_features(x, rate_hz, onset_s=5, band_hz=5):
    n = len(x)
    onset, width = round(min(onset_s * rate_hz, n // 2)), n // 20
    fraction = np.minimum((np.minimum(np.arange(n), np.arange(n)[::-1]) + 0.5) / (width or 0.5), 1)
    size = max(16, 2 ** int(np.ceil(np.log2(n))))
    amplitude = np.abs(np.fft.rfft((x - x.mean()) * fraction**2 * (3 - 2 * fraction), size))
    hz = np.arange(len(amplitude)) * rate_hz / size
    band = (hz > 0) & (hz <= band_hz)
    return [
        np.abs(x).max(),
        x.mean(),
        x.var(),
        np.sqrt(np.mean(x**2)),
        stats.skew(x),
        np.diff(x >= 0).mean() * rate_hz,
        np.sum(x[onset:] ** 2) / np.sum(x[:onset] ** 2),
        np.cbrt(np.average(hz[band] ** 3, weights=amplitude[band])) if band.any() else 0,
    ]


def compute_named_features(x, rate_hz=100):
    return dict(zip(FEATURE_NAMES, infrasound_features(x, rate_hz), strict=True))


@pytest.mark.parametrize("power", range(1, 16))
@pytest.mark.parametrize("rate_hz", [2, 20, 51.4287, 100])
@pytest.mark.compiled
def test_matches_reference_at_every_fft_size(power, rate_hz):
    rng = np.random.default_rng(power)
    for length in (2**power, 2**power + 1, 3 * 2**power // 2):
        batch = rng.normal(size=(2, length)).cumsum(axis=1)
        expected = [compute_reference_features(x, rate_hz) for x in batch]
        np.testing.assert_allclose(infrasound_features(batch, rate_hz), expected, 1e-9, 1e-9)


@given(st.integers(50, 1000), st.floats(0.1, 20), st.floats(0.1, 40), st.sampled_from([0, 1e5]))
def test_matches_reference_for_any_onset_band_and_offset(length, onset_s, band_hz, offset):
    x = NOISE[:length] + offset
    features = infrasound_features(x, 50, onset_s=onset_s, band_hz=band_hz)
    np.testing.assert_allclose(
        features, compute_reference_features(x, 50, onset_s, band_hz), 2e-5, 1e-8
    )


@pytest.mark.parametrize("rate_hz", [20, 51.4287, 100])
def test_tone_features_are_invariant_to_sample_rate(rate_hz):
    features = compute_named_features(
        3 * np.sin(2 * np.pi * 1.3 * np.arange(0, 60, 1 / rate_hz) + 1), rate_hz
    )
    expected = [3, 0, 4.5, 4.5**0.5, 0, 2.6, 11, 1.3]
    assert list(features.values()) == pytest.approx(expected, rel=0.02, abs=0.01)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_shape_features_ignore_the_scale(scale):
    scaled, unscaled = infrasound_features([NOISE * scale, NOISE], 100)
    np.testing.assert_allclose(scaled[4:], unscaled[4:], rtol=1e-6)


@pytest.mark.parametrize("level", [0, 0.1, -101_325.3])
@pytest.mark.parametrize("length", [1, 2, 777])
def test_constant_segment_has_zero_shape_features(level, length):
    features = compute_named_features(np.full(length, level))
    assert features["mean"] == level
    assert features["variance"] == features["skewness"] == features["third_moment_hz"] == 0
    assert np.isfinite(list(features.values())).all()


def test_a_silent_onset_gives_a_finite_complexity():
    assert compute_named_features(np.r_[np.zeros(500), NOISE])["complexity"] == 1e12


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", [0, 500, -1])
def test_non_finite_sample_affects_only_its_segment(value, index):
    batch = np.stack([NOISE, NOISE])
    batch[0, index] = value
    affected, clean = infrasound_features(batch, 100)
    assert np.isnan(affected).all()
    np.testing.assert_array_equal(clean, infrasound_features(NOISE, 100))


def test_empty_input():
    np.testing.assert_array_equal(infrasound_features([], 100), np.full(8, np.nan), strict=True)
    assert infrasound_features(np.empty((0, 50)), 100).shape == (0, 8)


@pytest.mark.parametrize("name", ["rate_hz", "onset_s", "band_hz"])
@pytest.mark.parametrize("value", [0, np.nan, np.inf, None])
def test_rejects_invalid_arguments(name, value):
    with pytest.raises(ValueError, match=name):
        infrasound_features(NOISE, **{"rate_hz": 100, name: value})
