import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from obspy.signal.trigger import recursive_sta_lta

from vedette_edge.kernels import StaLta

NOISE = np.random.default_rng(0).normal(size=3000)


def test_matches_obspy_after_initial_transient():
    actual, expected = StaLta(10, 100).push(NOISE), recursive_sta_lta(NOISE, 10, 100)
    np.testing.assert_allclose(actual[2500:], expected[2500:], rtol=1e-9)


@given(st.integers(1, 30), st.integers(1, 200))
def test_matches_reference_recursion(short, extra):
    long, sta, lta, expected = short + extra, 0, 0, []
    for count, value in enumerate(NOISE[:500], 1):
        sta += (value**2 - sta) / min(count, short)
        lta += (value**2 - lta) / min(count, long)
        expected.append(sta / lta if count > long else 0)
    np.testing.assert_allclose(StaLta(short, long).push(NOISE[:500]), expected, atol=1e-12)


def test_steady_power_gives_one_straight_after_warm_up():
    assert StaLta(10, 100).push(np.full(200, 3)) == pytest.approx([0] * 100 + [1] * 100)


@pytest.mark.parametrize("scale", [1e-100, 1e-9, 1e100])
def test_ratio_is_invariant_to_scale(scale):
    np.testing.assert_allclose(StaLta(5, 50).push(NOISE * scale), StaLta(5, 50).push(NOISE))


def test_silence_gives_zero():
    trigger = StaLta(5, 50)
    assert not trigger.push(np.zeros(500)).any()
    assert trigger.push(NOISE).max() == pytest.approx(10)
    fading = trigger.push(np.zeros(100_000))
    assert np.isfinite(fading).all()
    assert not fading[5000:].any()


@given(st.lists(st.integers(0, 3000)), st.sampled_from([np.nan, np.inf, -1e200]))
def test_output_is_bit_identical_with_any_chunking_and_invalid_samples(boundaries, value):
    x = NOISE.copy()
    x[[0, 20, 900, 901]] = value
    is_valid = abs(x) < 1e9
    trigger = StaLta(10, 100)
    ratios = np.concatenate([trigger.push(piece) for piece in np.split(x, sorted(boundaries))])
    trigger.reset()
    assert np.isnan(ratios[~is_valid]).all()
    assert ratios[is_valid].tobytes() == trigger.push(x[is_valid]).tobytes()


def test_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="short_samples"):
        StaLta(0, 10)
    with pytest.raises(ValueError, match="long_samples"):
        StaLta(10, 10)
    with pytest.raises(ValueError, match="shape"):
        StaLta(1, 10).push(np.ones((5, 2)))
