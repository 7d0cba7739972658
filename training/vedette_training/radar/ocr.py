"""Train the network that reads the numbers printed on a radar picture."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from vedette_converters.quantization.classification import create_classification_dataset
from vedette_converters.quantization.convert import QuantizedModel
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_edge.apps.radar.ocr.glyphs import CLASSES, SIDE_PX, Ink
from vedette_training.fitting import convert_network, fit_with_progress, set_keras_seed
from vedette_training.radar.ocr_dataset import (
    TRAINING_FONTS,
    VALIDATION_FONTS,
    Examples,
    augment_images,
    load_font,
    read_mnist,
    render_examples,
)

CREDIT = "MNIST (LeCun, Cortes and Burges); DejaVu, STIX and Computer Modern fonts"
EPOCHS = 45
_BATCH_SIZE = 64
_RENDERED_COUNT = 12_000
_RENDERED_PER_EPOCH = 2_000
_VALIDATION_COUNT = 1_000
_PEAK_LEARNING_RATE = 4e-3


def train_digits(mnist_table: Path, seed: int = 0, epochs: int = EPOCHS) -> QuantizedModel:
    """Quantization is validated on held-out fonts. The MNIST test set is not used."""
    rng = np.random.default_rng(seed)
    handwritten = read_mnist(mnist_table)
    printed = render_examples(TRAINING_FONTS, _RENDERED_COUNT, rng)
    steps = (len(handwritten[0]) + _RENDERED_PER_EPOCH) // _BATCH_SIZE
    set_keras_seed(seed)
    network = _build_network(steps * epochs)
    batches = _generate_batches(handwritten, printed, steps, epochs, rng)
    fit_with_progress(network, batches, epochs=epochs, steps_per_epoch=steps, shuffle=False)
    calibration = np.concatenate([handwritten[0][::10], printed[0][:500]])
    dataset = create_classification_dataset(
        calibration, *render_examples(VALIDATION_FONTS, _VALIDATION_COUNT, rng), "character"
    )
    return convert_network(network, dataset, QuantizationTolerance())


def render_sample_text() -> NDArray[np.uint8]:
    """Render a line of text for the bundle's known answers."""
    canvas = Image.new("L", (130, 24))
    ImageDraw.Draw(canvas).text((3, 2), "Elev: 0.57deg", 255, load_font("DejaVuSans", 16))
    return np.asarray(canvas)


def _build_network(steps: int) -> Any:
    layers = keras.layers

    def build_block(filters: int, size: int, stride: int = 1, padding: str = "valid") -> list[Any]:
        return [
            layers.Conv2D(filters, size, stride, padding, use_bias=False),
            layers.BatchNormalization(momentum=0.95),  # conversion folds it into the weights
            layers.ReLU(),
        ]

    network = keras.Sequential(
        [
            keras.Input((SIDE_PX, SIDE_PX, 1)),
            *build_block(24, 5, stride=2),
            *build_block(40, 3),
            layers.MaxPooling2D(),
            *build_block(64, 3, padding="same"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(128, use_bias=False),
            layers.BatchNormalization(momentum=0.95),
            layers.ReLU(),
            layers.Dropout(0.15),
            layers.Dense(len(CLASSES), activation="softmax"),
        ]
    )
    warmup_steps = steps // 15
    learning_rate = keras.optimizers.schedules.CosineDecay(
        _PEAK_LEARNING_RATE / 20,
        steps - warmup_steps,
        warmup_target=_PEAK_LEARNING_RATE,
        warmup_steps=warmup_steps,
    )
    network.compile(
        keras.optimizers.AdamW(learning_rate, weight_decay=0.05),
        keras.losses.CategoricalCrossentropy(label_smoothing=0.02),
    )
    return network


def _generate_batches(
    handwritten: Examples, printed: Examples, steps: int, epochs: int, rng: np.random.Generator
) -> Iterator[tuple[Ink, Ink]]:
    for epoch in range(epochs + 1):  # Keras prefetches beyond the last epoch
        strength = 1.0 if epoch < 0.85 * epochs else 0.6  # less augmentation at the end
        indices = rng.choice(len(printed[0]), _RENDERED_PER_EPOCH, replace=False)
        images = np.concatenate(
            [
                augment_images(handwritten[0], strength, rng),
                augment_images(printed[0][indices], 0.4, rng),
            ]
        )
        labels = np.concatenate([handwritten[1], printed[1][indices]])
        targets = np.eye(len(CLASSES), dtype=np.float32)[labels]
        for batch in rng.permutation(len(images))[: steps * _BATCH_SIZE].reshape(
            steps, _BATCH_SIZE
        ):
            yield images[batch], targets[batch]
