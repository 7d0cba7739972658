"""One-vs-rest support-vector machines, converted to a Keras network for int8 quantization."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC

from vedette_hw.signal import Floats

PENALTIES = (1.0, 0.25, 4.0, 0.1, 16.0)  # the first wins a tie
MAX_PER_CLASS = 1000  # the cost of fitting is quadratic in this
FOLDS = 3
MAX_EXPONENT = 6.0  # beyond this exponent the Gaussian kernel is under one int8 step
MARGIN_SCALE = 2.5  # the inverse temperature of the softmax over the margins
MIN_DEVIATION = 0.1


def fit_svm(
    inputs: Floats, classes: NDArray[np.int64], seed: int, penalties: Mapping[int, float]
) -> tuple[Any, list[float]]:
    """Return the network and each class's C. A C not in `penalties` is cross-validated."""
    rng, class_indices = np.random.default_rng(seed), range(classes.max() + 1)
    rows = np.concatenate(
        [
            np.sort(rng.permutation(np.flatnonzero(classes == index))[:MAX_PER_CLASS])
            for index in class_indices
        ]
    )
    inputs, classes = inputs[rows], classes[rows]
    mean, deviation = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), MIN_DEVIATION)
    standardized = (inputs - mean) / deviation
    selected_penalties = [
        penalties.get(index) or _select_penalty(standardized, classes == index)
        for index in class_indices
    ]
    machines = [
        _create_svc(selected_penalties[index], standardized).fit(standardized, classes == index)
        for index in class_indices
    ]
    return _convert_to_network(machines, standardized, mean, deviation), selected_penalties


def _create_svc(penalty: float, standardized: Floats) -> Any:
    return SVC(C=penalty, gamma=1 / standardized.shape[1], class_weight="balanced")


def _select_penalty(standardized: Floats, is_positive: NDArray[np.bool_]) -> float:
    if min(is_positive.sum(), (~is_positive).sum()) < FOLDS:
        return PENALTIES[0]

    def score_penalty(penalty: float) -> float:
        machine, folds = _create_svc(penalty, standardized), StratifiedKFold(FOLDS)
        return float(
            cross_val_score(
                machine, standardized, is_positive, cv=folds, scoring="balanced_accuracy"
            ).mean()
        )

    return max(PENALTIES, key=score_penalty)


def _convert_to_network(
    machines: list[Any], standardized: Floats, mean: Floats, deviation: Floats
) -> Any:
    """Each hidden unit is the kernel of one support vector: its exponent is linear in x and x²."""
    support = np.unique(np.concatenate([machine.support_ for machine in machines]))
    duals = np.zeros((len(standardized), len(machines)))
    for index, machine in enumerate(machines):
        duals[machine.support_, index] = machine.dual_coef_[0]
    vectors, width = standardized[support], standardized.shape[1]

    source = keras.Input((width,))
    scale, exponent = layers.Dense(width), layers.Dense(len(support))
    margins = layers.Dense(len(machines), activation="softmax")
    # Halving gives the features and their squares similar ranges; they share one int8 scale.
    half = scale(source)
    powers = layers.Concatenate()([half, layers.Multiply()([half, half])])
    kernels = layers.Activation("exponential")(layers.ReLU(MAX_EXPONENT)(exponent(powers)))
    network = keras.Model(source, margins(kernels))
    scale.set_weights([np.diag(0.5 / deviation), -0.5 * mean / deviation])
    weights = 4 / width * np.concatenate([vectors.T, -np.ones_like(vectors.T)])
    exponent.set_weights([weights, MAX_EXPONENT - (vectors**2).mean(axis=1)])
    intercepts = np.array([machine.intercept_[0] for machine in machines])
    margins.set_weights(
        [MARGIN_SCALE * math.exp(-MAX_EXPONENT) * duals[support], MARGIN_SCALE * intercepts]
    )
    return network
