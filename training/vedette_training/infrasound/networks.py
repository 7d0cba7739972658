"""The neural classifiers. Importing this imports TensorFlow."""

from typing import Any

import numpy as np
from keras import layers

from vedette_training.fitting import fit_classifier, set_keras_seed
from vedette_training.infrasound.training_set import TrainingSet

EPOCHS = 20
INPUT_NOISE = 0.2  # well above an int8 step, so that decision boundaries survive quantization
HIDDEN_UNITS = 128
FILTERS = (8, 16, 32)


def fit_dense(training_set: TrainingSet, seed: int, epochs: int | None) -> Any:
    """Input dropout spreads the decision over many features, for robustness to domain shift."""
    set_keras_seed(seed)
    hidden = [
        layers.GaussianNoise(INPUT_NOISE),
        layers.Dropout(0.1),
        layers.Dense(HIDDEN_UNITS),
        layers.ReLU(6.0),
        layers.Dropout(0.2),
        layers.Dense(HIDDEN_UNITS // 2),
        layers.ReLU(6.0),
    ]
    batches = int(np.clip(len(training_set.inputs) // 32, 25, 400))
    return _fit_network(hidden, training_set, seed, epochs, (batches, 128))


def fit_cnn(training_set: TrainingSet, seed: int, epochs: int | None) -> Any:
    """Three pairs of convolution and pooling, and one dense layer."""
    set_keras_seed(seed)
    hidden = [layers.GaussianNoise(INPUT_NOISE)]
    for count in FILTERS:
        hidden += [layers.Conv2D(count, 3, padding="same", activation="relu"), layers.MaxPool2D()]
    hidden += [layers.Flatten(), layers.Dropout(0.3)]
    batches = int(np.clip(len(training_set.inputs) // 16, 10, 200))
    return _fit_network(hidden, training_set, seed, epochs, (batches, 32))


def _fit_network(
    hidden: list[Any],
    training_set: TrainingSet,
    seed: int,
    epochs: int | None,
    shape: tuple[int, int],
) -> Any:
    # Square-root sampling: rare classes are oversampled, but not fully balanced.
    class_weights = np.sqrt(training_set.clip_counts)
    inputs, classes, epochs = training_set.inputs, training_set.classes, epochs or EPOCHS
    return fit_classifier(
        hidden, inputs, classes, seed, epochs, epoch_shape=shape, class_weights=class_weights
    )
