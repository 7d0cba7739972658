"""The model's inputs, and when the built-in model predicts `unknown`."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infrasound_dataset import simulate_scene
from vedette_converters.infrasound.examples import find_arrivals
from vedette_edge.apps.infrasound.classifier import Classifier
from vedette_edge.apps.infrasound.model_inputs import INPUT_FUNCTIONS, INPUT_LIMIT
from vedette_edge.bundle import load_bundle
from vedette_hw.sim import infrasound_sources as sources


@pytest.fixture(scope="module")
def classify():
    bundle = load_bundle("infrasound")
    return Classifier(bundle.manifest, bundle.create_models()["classifier"])


def simulate_arrivals(source, count=1):
    rng = np.random.default_rng(0)
    return [arrival for _ in range(count) for arrival in find_arrivals(simulate_scene(rng, source))]


@pytest.fixture(scope="module")
def blast():
    return simulate_arrivals(sources.simulate_near_blast)[0]


@given(st.integers(0, 1500), st.integers(1, 40_000), st.sampled_from([0, 1e-9, 1e9]))
def test_inputs_are_bounded_and_invariant_to_gain(blast, lead, length, gain):
    wave = np.random.default_rng(length).normal(size=lead + length)
    for compute_inputs in INPUT_FUNCTIONS.values():
        inputs = compute_inputs(replace(blast, wave=gain * wave, lead_samples=lead))
        assert inputs.shape == compute_inputs(blast).shape
        assert np.abs(inputs).max() <= INPUT_LIMIT
        if gain:
            expected = compute_inputs(replace(blast, wave=wave, lead_samples=lead))
            np.testing.assert_allclose(inputs, expected, atol=1e-4)


@pytest.mark.parametrize(("open_s", "label"), [(2, "unknown"), (6, "explosion")])
def test_open_arrival_is_classified_after_minimum_duration(classify, blast, open_s, label):
    wave = blast.wave[: blast.lead_samples + 100 * open_s]
    assert classify(replace(blast, wave=wave, is_complete=False))[0] == label


def test_label_must_match_coherent_band(classify, blast):
    gust = next(
        arrival
        for arrival in simulate_arrivals(sources.simulate_gust, 5)
        if classify(arrival)[0] == "noise"
    )
    assert classify(replace(gust, coherent_hz=(1, 5)))[0] == "unknown"
    assert classify(replace(blast, coherent_hz=(1, 5)))[0] == "explosion"
    assert classify(replace(blast, coherent_hz=(0.1, 0.4)))[0] == "unknown"


@pytest.mark.parametrize(
    "source",
    [
        sources.simulate_gust,
        sources.simulate_offset_step,
        sources.simulate_earthquake,
        sources.simulate_glitch,
    ],
)
def test_non_acoustic_sources_are_rarely_classified_as_explosion(classify, source):
    labels = Counter(classify(arrival)[0] for arrival in simulate_arrivals(source, 100))
    assert labels.total() >= 80
    assert labels["explosion"] <= 1


@pytest.mark.parametrize(
    ("source", "label", "min_count"),
    [
        (sources.simulate_near_blast, "explosion", 45),
        (sources.simulate_far_blast, "explosion", 20),
        (sources.simulate_thunder, "lightning", 30),
    ],
)
def test_simulated_sources_reach_minimum_recall(classify, source, label, min_count):
    assert (
        Counter(classify(arrival)[0] for arrival in simulate_arrivals(source, 50))[label]
        >= min_count
    )
