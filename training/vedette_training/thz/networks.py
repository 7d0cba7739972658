"""The networks. Each ends in a softmax, and uses only layers that have int8 kernels."""

from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from vedette_training.fitting import fit_with_progress

NEIGHBOURS_PER_CLASS = 200
_MIN_SIMILARITY = 0.7


def build_peaks_network(shape: tuple[int, ...], class_count: int) -> Any:
    return keras.Sequential(
        [
            layers.Input(shape),
            layers.Dense(128, activation="relu"),
            layers.Dense(64, activation="relu"),
            layers.Dense(class_count, activation="softmax"),
        ]
    )


def build_lstm(shape: tuple[int, ...], class_count: int) -> Any:
    """A time step is 16 bins: one step per bin would unroll to thousands of operations."""
    return keras.Sequential(
        [
            layers.Input(shape),
            layers.LSTM(64, unroll=True),
            layers.Dense(class_count, activation="softmax"),
        ]
    )


def build_cnn(shape: tuple[int, ...], class_count: int) -> Any:
    stack = [layers.Input(shape)]
    for filters, size, stride in ((8, 5, 2), (16, 3, 1), (32, 3, 1)):
        stack += [
            layers.Conv2D(filters, size, stride, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.MaxPooling2D(),
        ]
    stack += [layers.Flatten(), layers.Dropout(0.3), layers.Dense(64, activation="relu")]
    return keras.Sequential([*stack, layers.Dense(class_count, activation="softmax")])


BUILDERS = {"peaks": build_peaks_network, "lstm": build_lstm, "cnn": build_cnn}


def build_knn(inputs: NDArray[Any], targets: NDArray[Any], class_count: int) -> Any:
    """Build a 1-nearest-neighbour classifier by correlation, with the spectra as dense weights."""
    neighbours = [
        class_inputs[np.linspace(0, len(class_inputs) - 1, NEIGHBOURS_PER_CLASS).astype(int)]
        for class_inputs in (inputs[targets == target] for target in range(class_count))
    ]
    stored = np.stack(neighbours, axis=1).reshape(-1, inputs.shape[1])
    stored /= np.linalg.norm(stored, axis=1, keepdims=True)
    # Clipping similarities below _MIN_SIMILARITY keeps the int8 resolution for close matches.
    similarity = layers.Dense(len(stored), activation="relu")
    network = keras.Sequential(
        [
            layers.Input(inputs.shape[1:]),
            layers.UnitNormalization(),
            similarity,
            layers.Reshape((NEIGHBOURS_PER_CLASS, class_count)),
            layers.GlobalMaxPooling1D(),
            layers.Rescaling(1500.0),
            layers.Softmax(),
        ]
    )
    similarity.set_weights([stored.T, np.full(len(stored), -_MIN_SIMILARITY)])
    return network


def scale_last_odds(network: Any, factor: float) -> None:
    """Multiply the odds of the last class by `factor`, through its output bias."""
    weights, bias = network.layers[-1].get_weights()
    bias[-1] += np.log(factor)
    network.layers[-1].set_weights([weights, bias])


def fit_network(
    network: Any, inputs: NDArray[Any], targets: NDArray[Any], epochs: int, batch_size: int
) -> None:
    steps = epochs * -(-len(inputs) // batch_size)
    learning_rate = keras.optimizers.schedules.CosineDecay(2e-3, steps, 0.01)
    optimizer = keras.optimizers.AdamW(learning_rate, weight_decay=0.05)
    network.compile(optimizer, "sparse_categorical_crossentropy", steps_per_execution=16)
    fit_with_progress(network, inputs, targets, epochs=epochs, batch_size=batch_size)
