"""Quantization data sets for classifiers."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vedette_converters.quantization.convert import QuantizationDataset
from vedette_converters.quantization.tolerance import Metrics
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats


def create_classification_dataset(
    calibration_inputs: NDArray[Any],
    validation_inputs: NDArray[Any],
    classes: ArrayLike,
    name: str = "label",
) -> QuantizationDataset:
    """The metric is the top-1 accuracy. `classes` has the class index of each validation input."""

    def compute_accuracy(scores: Floats) -> Metrics:
        return Metrics({name: 100 * float(np.mean(scores.argmax(axis=1) == classes))})

    return QuantizationDataset(calibration_inputs, validation_inputs, compute_accuracy)


def require_softmax(dataset: QuantizationDataset) -> QuantizationDataset:
    """Reject a model that outputs logits, since the box treats scores as probabilities."""

    def compute_metrics(scores: Floats) -> Metrics:
        if scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1, atol=0.1):
            raise InputError("The model's outputs are not probabilities: end it with a softmax.")
        return dataset.compute_metrics(scores)

    return replace(dataset, compute_metrics=compute_metrics)
