"""The gate network: three dense layers over each gate's features."""

from typing import Any

import keras
import numpy as np

from vedette_edge.apps.radar.gates import BLOCK_GATES, FEATURE_COUNT
from vedette_edge.apps.radar.texture import Bytes
from vedette_hw.radar.sweep import Mask
from vedette_training.fitting import fit_with_progress, set_keras_seed

WIDTHS = (64, 32)
BATCH_GATES = 1024
INPUT_SCALE = 1 / 48


def fit_gate_network(features: Bytes, is_clutter: Mask, epochs: int, seed: int) -> Any:
    """Return a network from (BLOCK_GATES, FEATURE_COUNT) to each gate's clutter probability."""
    set_keras_seed(seed)
    network = keras.Sequential(
        [
            keras.Input((FEATURE_COUNT,), dtype="int8"),
            keras.layers.Rescaling(INPUT_SCALE),
            *_build_layers(None),
        ]
    )
    steps = epochs * -(-len(features) // BATCH_GATES)
    learning_rate = keras.optimizers.schedules.CosineDecay(1e-2, steps)
    network.compile(
        keras.optimizers.AdamW(learning_rate, weight_decay=0.1),
        keras.losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.01),
        steps_per_execution=32,
    )
    y_true = is_clutter[:, np.newaxis].astype(np.float32)
    fit_with_progress(network, features, y_true, epochs=epochs, batch_size=BATCH_GATES)

    first, *others = network.get_weights()
    block_network = keras.Sequential(
        [keras.Input((BLOCK_GATES, FEATURE_COUNT)), *_build_layers("sigmoid")]
    )
    block_network.set_weights([first * INPUT_SCALE, *others])
    return block_network


def _build_layers(last_activation: str | None) -> list[Any]:
    hidden = [keras.layers.Dense(width, "relu") for width in WIDTHS]
    return [*hidden, keras.layers.Dense(1, last_activation)]
