import numpy as np
import pytest

from vedette_edge import kernels
from vedette_edge.kernels import bandpass, crossings, features, smoothing, stalta

X = np.random.default_rng(0).integers(-99, 99, 300).astype(float)
CALLS = [
    (lambda x: kernels.savgol(x, np.int32(7), 2), smoothing._smooth_rows),
    (lambda x: kernels.zero_crossing_rate(x, np.uint8(20), 10), crossings._compute_rates),
    (lambda x: kernels.BandPass(1, np.float32(5), 100).push(x), bandpass._filter_blocks),
    (lambda x: kernels.StaLta(np.int16(5), 50).push(x), stalta._compute_ratios),
    (lambda x: kernels.infrasound_features(x, 100), features._compute_time_features),
]
parametrize_calls = pytest.mark.parametrize("call", [call for call, _ in CALLS])


@pytest.mark.compiled
@pytest.mark.parametrize(("call", "compiled"), CALLS)
def test_every_input_type_uses_one_compiled_signature(call, compiled):
    before = X.copy()
    for form in (
        X.tolist(),
        *(X.astype(dtype) for dtype in (np.int16, np.float32, ">f8")),
        np.repeat(X, 2)[::2],
        np.frombuffer(X.tobytes()),  # read-only
        np.frombuffer(bytearray(b"." + X.tobytes()), offset=1),  # unaligned
    ):
        np.testing.assert_array_equal(call(form), call(X))
    assert len(compiled.signatures) == 1
    assert compiled.targetoptions["nogil"]
    np.testing.assert_array_equal(X, before)


@parametrize_calls
def test_masked_samples_count_as_nan(call):
    masked = np.ma.masked_array(X, np.arange(300) == 150)
    np.testing.assert_array_equal(call(masked), call(masked.filled(np.nan)))


@parametrize_calls
@pytest.mark.parametrize("x", [3.0, None, ["1"] * 99, X * 1j])
def test_rejects_input_that_is_not_a_real_array(call, x):
    with pytest.raises(ValueError, match="x must"):
        call(x)
