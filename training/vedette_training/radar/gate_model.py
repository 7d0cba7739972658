"""Fit the gate network to labelled sweeps, and choose its threshold."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from vedette_converters.quantization.convert import QuantizationDataset
from vedette_converters.quantization.tolerance import Metrics, QuantizationTolerance
from vedette_converters.radar.dataset import LabelledSweep
from vedette_edge.apps.radar.gates import pack_blocks
from vedette_edge.bundle.interpreter import Model
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats
from vedette_training.radar import augmentation
from vedette_training.radar.decomposition import GROUND, split_echo
from vedette_training.radar.threshold import ValidationSet
from vedette_training.trainer import Recipe

EPOCHS = 6
SCENES_PER_EPOCH = 600  # more epochs also generate more scenes
MAX_SCENES = 12_000
VALIDATION_RATIO = 0.3  # validation scenes per training scene

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GateModel:
    flatbuffer: bytes
    threshold: float
    scores: dict[str, Any]


def train_gate_model(
    examples: Sequence[LabelledSweep],
    recipe: Recipe,
    tolerance: QuantizationTolerance,
    rain_only: Collection[LabelledSweep] = (),
) -> GateModel:
    """The clutter labels of the examples in `rain_only` are not used."""
    sources = [split_echo(example, example not in rain_only) for example in examples]
    if max(source.count_strong_gates(GROUND) for source in sources) < augmentation.MIN_GATES:
        raise InputError(
            f"No sweep to train on has {augmentation.MIN_GATES} gates that the clutter filter "
            "removed: give low sweeps, recorded with the filter on."
        )
    epochs = recipe.epochs or EPOCHS
    log.info("Mixing the clutter and the rain of %d sweeps.", len(sources))
    count = min(epochs * SCENES_PER_EPOCH, MAX_SCENES)
    validation = ValidationSet.from_sources(
        sources, round(VALIDATION_RATIO * count), recipe.seed + 1
    )
    features, is_clutter = augmentation.generate_examples(sources, count, recipe.seed)

    from vedette_training.fitting import convert_network
    from vedette_training.radar.networks import fit_gate_network

    dataset = _build_quantization_dataset(validation)
    quantized = convert_network(
        fit_gate_network(features, is_clutter, epochs, recipe.seed), dataset, tolerance
    )
    scores = Model(quantized.flatbuffer)(dataset.validation_inputs).ravel()[: len(validation.kinds)]
    threshold = validation.select_threshold(scores)
    log.info("The threshold is %g.", threshold)
    comparison = {"held_out_scenes": validation.compare_with_gabella(scores >= threshold)}
    return GateModel(quantized.flatbuffer, threshold, quantized.to_scores() | comparison)


def _build_quantization_dataset(validation: ValidationSet) -> QuantizationDataset:
    def compute_metrics(scores: Floats) -> Metrics:
        y_pred = scores.ravel()[: len(validation.kinds)] >= 0.5
        y_true = validation.kinds == augmentation.CLUTTER
        return Metrics({"gate": 100 * float((y_pred == y_true).mean())})

    blocks = pack_blocks(validation.features)
    calibration = blocks[:: len(blocks) // 64 + 1].copy()
    # The features are already int8. Calibrating on both extremes gives an input scale of 1.
    calibration[0, 0, :2] = -128, 127
    return QuantizationDataset(calibration, blocks, compute_metrics)
