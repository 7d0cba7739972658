import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette_edge.kernels import zero_crossing_rate


def compute_reference_rates(x, frame, hop):
    frames = [x[start : start + frame] for start in range(0, len(x) - frame + 1, hop)]
    return [np.nan if np.isnan(f).any() else np.diff(f >= 0).sum() / frame for f in frames]


@pytest.mark.parametrize("nans", [0, 1, 5])
@given(st.integers(1, 150), st.just(1) | st.integers(1, 150), st.integers(0, 400))
def test_matches_reference(nans, frame, hop, extra):
    rng = np.random.default_rng(extra)
    x = rng.choice([-2, -5e-324, -0.0, 0.0, 3], size=(3, frame + extra))
    x.flat[rng.integers(x.size, size=nans)] = np.nan
    expected = [compute_reference_rates(row, frame, hop) for row in x]
    np.testing.assert_array_equal(zero_crossing_rate(x, frame, hop), expected)


@pytest.mark.parametrize("length", [63, 64, 65, 128])
def test_infinities_have_a_sign(length):
    x = np.resize([np.inf, -np.inf], length)
    assert zero_crossing_rate(x, length, 1).tolist() == [(length - 1) / length]


@pytest.mark.parametrize("x", [[], [1, -1, 1]])
def test_input_shorter_than_frame_gives_empty_output(x):
    assert zero_crossing_rate(x, 4, 2).shape == (0,)


@pytest.mark.parametrize(
    ("frame", "hop", "cause"), [(0, 1, "frame"), (4, 0, "hop"), (4, "2", "hop")]
)
def test_rejects_invalid_arguments(frame, hop, cause):
    with pytest.raises(ValueError, match=cause):
        zero_crossing_rate(np.ones(10), frame, hop)
