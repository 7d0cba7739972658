"""The manifest, quantization data and known-answer signal of an infrasound bundle."""

from collections.abc import Sequence

import msgspec
import numpy as np

from vedette_converters.infrasound.augmentation import augment_examples
from vedette_converters.infrasound.examples import STAGES, Example, stacked
from vedette_converters.infrasound.split import Split
from vedette_converters.quantization.classification import (
    create_classification_dataset,
    require_softmax,
)
from vedette_converters.quantization.convert import QuantizationDataset
from vedette_edge.apps.infrasound.settings import EXPECTED_INPUT, InputKind, Settings
from vedette_edge.classes import compute_training_range
from vedette_edge.manifest import Manifest
from vedette_hw.signal import Chunk, Floats, SignalSpec, counted_chunk
from vedette_hw.sim import infrasound_sources as sources

MIN_CONFIDENCE = 0.6
RANGE_MARGIN = 1.0  # added to both ends of a normalized feature's training range
MIN_TEST_EXAMPLES = 400  # with fewer, one near tie that int8 flips would exceed the tolerance
KNOWN_ANSWER_RATE_HZ = 20.0


def build_manifest(
    training: Sequence[Example],
    labels: tuple[str, ...],
    kind: InputKind,
    trained_on: tuple[str, ...],
) -> Manifest:
    minimum, maximum = compute_training_range(stacked(training, labels)[0], RANGE_MARGIN)
    settings = Settings(stages=STAGES, inputs=kind, min_inputs=minimum, max_inputs=maximum)
    return Manifest(
        application="infrasound",
        input=EXPECTED_INPUT,
        settings=msgspec.to_builtins(settings),
        labels=labels,
        thresholds=dict.fromkeys(labels, MIN_CONFIDENCE),
        trained_on=trained_on,
    )


def build_quantization_dataset(
    calibration: Floats, split: Split, labels: tuple[str, ...], kind: InputKind
) -> QuantizationDataset:
    """Test int8 on the validation examples, augmented if they are few."""
    examples = list(split.validation)
    if len(examples) < MIN_TEST_EXAMPLES:
        augmented = augment_examples(examples, MIN_TEST_EXAMPLES // len(labels), seed=0)
        examples += [variant for variants in augmented.values() for variant in variants]
    inputs, y_true = stacked(examples, labels, kind)
    return require_softmax(create_classification_dataset(calibration, inputs, y_true, "best-score"))


def create_known_answer_signal() -> Chunk:
    """Return a blast and thunder in integer counts, which compress well."""
    rng = np.random.default_rng(0)
    waves = [
        source(rng, KNOWN_ANSWER_RATE_HZ)
        for source in (sources.simulate_near_blast, sources.simulate_thunder)
    ]
    pressure = np.concatenate([np.zeros(round(30 * KNOWN_ANSWER_RATE_HZ)), *waves])
    counts = np.rint(1000 * pressure + rng.normal(0, 5, len(pressure)))
    spec = SignalSpec(("pressure",), KNOWN_ANSWER_RATE_HZ, "counts")
    return counted_chunk(spec, counts[:, np.newaxis])
