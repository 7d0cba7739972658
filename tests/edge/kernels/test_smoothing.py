from fractions import Fraction
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter

from vedette_edge.kernels import savgol


@given(st.integers(1, 70), st.integers(0, 4), st.integers(0, 120), st.integers(1, 3))
def test_equals_scipy_for_odd_and_even_windows(window, order, extra, rows):
    order = min(order, window - 1)
    x = np.random.default_rng(extra).normal(size=(rows, 2, window + extra))
    np.testing.assert_allclose(savgol(x, window, order), savgol_filter(x, window, order), atol=1e-7)


@pytest.mark.parametrize(("window", "order"), [(2001, 10), (301, 40), (61, 60)])
def test_preserves_polynomial_at_ill_conditioned_sizes(window, order):
    x = np.polynomial.Chebyshev.basis(order)(np.linspace(-1, 1, window + 100))
    np.testing.assert_allclose(savgol(x, window, order), x, atol=1e-11)


def test_the_highest_useful_order_matches_exact_arithmetic():
    # The residual of a fit of order window - 2 is proportional to the alternating binomial pattern.
    window = 81
    x = np.random.default_rng(0).integers(-99, 99, window)
    pattern = [(-1) ** k * comb(window - 1, k) for k in range(window)]
    weight = Fraction(
        sum(map(int.__mul__, pattern, x.tolist(), strict=True)), sum(p * p for p in pattern)
    )
    exact = x - np.array([float(weight * p) for p in pattern])
    np.testing.assert_allclose(savgol(x, window, window - 2), exact, atol=1e-10)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(("index", "affected"), [(100, range(90, 111)), (15, range(26))])
def test_non_finite_sample_affects_only_its_windows(value, index, affected):
    x = np.ones((2, 200))
    x[1, index] = value
    smooth = savgol(x, 21, 2)
    assert np.isfinite(smooth[0]).all()
    assert np.flatnonzero(~np.isfinite(smooth[1])).tolist() == list(affected)


def test_empty_input_gives_empty_output():
    assert savgol([], 5, 2).shape == (0,)
    assert savgol(np.empty((0, 9)), 5, 2).shape == (0, 9)


@pytest.mark.parametrize(
    ("window", "order", "cause"),
    [
        (0, 0, "window"),
        (11, 2, "10 samples"),
        (5, 5, "order"),
        (5, -1, "order"),
        (5.5, 2, "window"),
    ],
)
def test_rejects_invalid_arguments(window, order, cause):
    with pytest.raises(ValueError, match=cause):
        savgol(np.ones(10), window, order)
