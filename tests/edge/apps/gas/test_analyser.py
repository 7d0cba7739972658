"""The gas analyser with the built-in model, on simulated data that it was not trained on."""

from itertools import islice, pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette_edge.apps.gas.preprocessing.windows import Windower
from vedette_edge.apps.gas.settings import Windowing
from vedette_edge.bundle import load_bundle, open_bundle, pack_bundle
from vedette_edge.bundle.contents import Bundle
from vedette_edge.manifest import BundleError
from vedette_edge.pipeline import Pipeline
from vedette_hw.signal import join_chunks
from vedette_hw.sim.gas import SPEC, TARGET, generate_labelled_chunks

LABELLED_SAMPLES = join_chunks(islice(generate_labelled_chunks(77), 40)).samples
SAMPLES, Y_TRUE = LABELLED_SAMPLES[:, :-1], LABELLED_SAMPLES[:, -1]


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("gas")


def compute_readings(bundle, *chunks):
    pipeline = Pipeline(bundle, SPEC)
    events = [event for chunk in chunks for event in pipeline.push(chunk)] + pipeline.finish()
    events = [event for event in events if event["kind"] == "reading"]
    return [(event["offset_s"], event["values"][TARGET], event["label"]) for event in events]


def compute_relative_error(readings):
    """Return the mean absolute error, relative to that of predicting the mean."""
    errors = [abs(value - Y_TRUE[int(offset_s)]) for offset_s, value, _ in readings]
    return np.mean(errors) / np.abs(Y_TRUE - Y_TRUE.mean()).mean()


def test_builtin_model_is_full_int8(bundle):
    assert [model.list_float_tensors() for model in bundle.create_models().values()] == [[]]


def test_readings_are_once_per_second_and_accurate(bundle):
    readings = compute_readings(bundle, SAMPLES)
    assert [offset_s for offset_s, _, _ in readings] == list(range(6, len(SAMPLES)))
    assert {label for _, _, label in readings} == {None}
    assert min(value for _, value, _ in readings) == 0
    assert compute_relative_error(readings) < 0.15


def test_accuracy_under_gain_drift(bundle):
    gains = np.exp(np.random.default_rng(0).normal(0, 0.05, 10))
    assert compute_relative_error(compute_readings(bundle, SAMPLES * gains)) < 0.25


@pytest.mark.parametrize("dead_value", [np.nan, 0, -5, 4294967295])
@pytest.mark.parametrize("channel", [1, 7])
def test_dead_channel_is_imputed(bundle, channel, dead_value):
    samples = SAMPLES.copy()
    samples[:, channel] = dead_value
    assert compute_relative_error(compute_readings(bundle, samples)) < 0.2


def test_scattered_missing_values_are_filled(bundle):
    is_missing = np.random.default_rng(0).random(SAMPLES.shape) < 0.1
    is_missing[50::20] = True
    assert (
        compute_relative_error(compute_readings(bundle, np.where(is_missing, np.nan, SAMPLES)))
        < 0.2
    )


@pytest.mark.parametrize("gain", [np.nan, 0, -1, 0.1, 10, 1e300, [1, 2.5] * 5])
def test_out_of_distribution_input_is_unknown_immediately(bundle, gain):
    readings = compute_readings(bundle, SAMPLES[:100], SAMPLES[100:200] * gain, SAMPLES[200:300])
    first_s = 103 if gain is np.nan else 100  # a few missing samples are filled
    assert {item[1:] for item in readings if first_s <= item[0] < 200} == {(None, "unknown")}
    assert compute_relative_error([item for item in readings if item[0] >= 250]) < 0.2


def test_no_window_spans_a_gap(bundle):
    pipeline = Pipeline(bundle, SPEC)
    pipeline.push(SAMPLES[:100])
    pipeline.finish()
    after = [
        event["values"][TARGET] for event in pipeline.push(SAMPLES[500:600]) if "values" in event
    ]
    assert after == [value for _, value, _ in compute_readings(bundle, SAMPLES[500:600])]


@given(
    cuts=st.lists(st.integers(0, 150), max_size=12),
    corruptions=st.lists(
        st.tuples(st.integers(0, 149), st.integers(0, 9), st.sampled_from([np.nan, 0, -1, 1e9]))
    ),
)
def test_readings_are_chunking_invariant(bundle, cuts, corruptions):
    samples = SAMPLES[:150].copy()
    for row, channel, value in corruptions:
        samples[row : row + 5, channel] = value
    assert compute_readings(bundle, *np.split(samples, sorted(cuts))) == compute_readings(
        bundle, samples
    )


@given(
    frame_rows=st.lists(st.integers(1, 9), min_size=1, max_size=5),
    hop_rows=st.integers(1, 30),
    cuts=st.lists(st.integers(0, 100), max_size=6),
)
def test_frames_equal_reference_means(frame_rows, hop_rows, cuts):
    samples, edges = SAMPLES[:100, :2], np.cumsum([0, *frame_rows])
    windowing = Windowing(
        frame_rows=tuple(frame_rows),
        hop_rows=hop_rows,
        first_rows=sum(frame_rows),
        min_values=(0, 0),
        max_values=(99, 99),
    )
    windower = Windower(windowing, 2)
    chunks = np.split(samples, sorted(cuts))
    readings = [item.frames for chunk in chunks for item in windower.push(chunk)]
    expected = [
        [samples[start + a : start + b].mean(axis=0) for a, b in pairwise(edges)]
        for start in range(0, 101 - edges[-1], hop_rows)
    ]
    np.testing.assert_allclose(np.concatenate(readings), expected)


@pytest.mark.parametrize(
    "change",
    [{"lowest": [0.0]}, {"hop_rows": 0}, {"frame_rows": [99_999] * 6}, {"frame_rows": [1, 1]}],
)
def test_invalid_windowing_is_rejected(bundle, change):
    settings = bundle.manifest.settings
    settings = {**settings, "windowing": {**settings["windowing"], **change}}
    manifest = msgspec.structs.replace(bundle.manifest, settings=settings)
    with pytest.raises(BundleError):
        open_bundle(
            pack_bundle(Bundle(manifest, bundle.flatbuffers, bundle.known_answers)), "changed"
        )
