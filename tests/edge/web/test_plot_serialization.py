import base64
import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vedette_edge.plots import HeatMap, Lines
from vedette_edge.web import plot_serialization


def serialize_plot(plot):
    return json.loads(plot_serialization.encode_plots([plot], 100))[0]


@given(st.integers(1, 20_000), st.integers(0, 2**32))
def test_downsampling_preserves_extrema_and_order(row_count, seed):
    x = 1.8e9 + np.arange(row_count) / 50
    curves = np.random.default_rng(seed).standard_cauchy((2, row_count))
    downsampled_x, downsampled = plot_serialization.downsample_min_max(x, curves, 100)
    assert len(downsampled_x) <= 2 * 101
    assert (np.diff(downsampled_x) >= 0).all()
    assert (downsampled.max(axis=1) == curves.max(axis=1)).all()
    assert (downsampled.min(axis=1) == curves.min(axis=1)).all()


@given(st.integers(3, 5000))
def test_downsampling_inserts_nan_at_gap(row_count):
    x = np.concatenate([np.arange(row_count), 2 * row_count + np.arange(row_count)]) / 10
    downsampled_x, (downsampled,) = plot_serialization.downsample_min_max(
        x, np.ones((1, 2 * row_count)), 100
    )
    (blank,) = downsampled_x[np.isnan(downsampled)]
    assert x[row_count - 1] < blank < x[row_count]


def test_samples_before_backward_clock_step_are_omitted():
    plot = serialize_plot(Lines("t", np.array([50.0, 51, 1, 2]), {"a": np.arange(4.0)}))
    assert (plot["x"], plot["series"]) == ([1, 2], [["a", [2, 3]]])


def test_rounding_preserves_small_signal_on_large_offset():
    pressure = 101_325 + np.array([0.001, 0.002, 0.003])
    ((_, values),) = serialize_plot(Lines("t", np.arange(3.0), {"p": pressure}))["series"]
    np.testing.assert_allclose(values, pressure, rtol=0, atol=1e-6)


def test_heat_map_clips_to_colour_range_and_blanks_nan():
    plot = serialize_plot(HeatMap("t", np.array([[-9, 0.5], [9, np.nan]]), (0, 1), (0, 1), (0, 1)))
    assert list(base64.b64decode(plot["values"])) == [0, 127, 254, 255]
