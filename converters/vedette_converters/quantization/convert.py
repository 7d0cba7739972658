"""Quantize a float model to full-int8 TFLite, and compare the two on validation data."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_converters.quantization.tolerance import (
    Metrics,
    MetricsFunction,
    QuantizationTolerance,
)
from vedette_converters.quantization.worker import Inputs, Shape, quantize_model_file
from vedette_edge.bundle.interpreter import Model
from vedette_hw.errors import InputError

__all__ = [
    "QuantizationDataset",
    "QuantizedModel",
    "Shape",
    "convert_model_file",
    "convert_with_quantizer",
]

MAX_CALIBRATION_EXAMPLES = 1000

log = logging.getLogger(__name__)

# (calibration inputs, validation inputs) -> (int8 flatbuffer, float outputs on the latter)
type Quantizer = Callable[[Inputs, Inputs], tuple[bytes, NDArray[Any]]]


@dataclass(frozen=True, eq=False)
class QuantizationDataset:
    """Model inputs, computed by the box's own stages.

    Attributes:
        calibration_inputs: Determine the int8 ranges.
        validation_inputs: Are run through both the float and the int8 model.
        compute_metrics: Scores a model's outputs on `validation_inputs`.
        is_training_data: The model was trained on `validation_inputs`. The metrics are then
            checked against the tolerance, but not logged.
    """

    calibration_inputs: NDArray[Any]
    validation_inputs: NDArray[Any]
    compute_metrics: MetricsFunction
    is_training_data: bool = False


@dataclass(frozen=True)
class QuantizedModel:
    flatbuffer: bytes
    float_metrics: Metrics
    int8_metrics: Metrics

    def to_scores(self) -> dict[str, Any]:
        """Return the metrics in the layout of `Manifest.scores`."""
        return {"float": asdict(self.float_metrics), "int8": asdict(self.int8_metrics)}


def convert_model_file(
    path: Path, dataset: QuantizationDataset, tolerance: QuantizationTolerance
) -> QuantizedModel:
    """Convert a Keras, SavedModel or .tflite file in a child process."""
    return convert_with_quantizer(partial(quantize_model_file, path), dataset, tolerance)


def convert_with_quantizer(
    quantize: Quantizer, dataset: QuantizationDataset, tolerance: QuantizationTolerance
) -> QuantizedModel:
    """Run `quantize`. Raises `VedetteError` if the metrics degrade by more than `tolerance`."""
    if not len(dataset.calibration_inputs) or not len(dataset.validation_inputs):
        raise InputError("The recordings are too short to set and test int8 ranges: give more.")
    log.info("Converting to int8.")
    count = min(len(dataset.calibration_inputs), MAX_CALIBRATION_EXAMPLES)
    indices = np.linspace(0, len(dataset.calibration_inputs) - 1, count).astype(int)
    flatbuffer, float_outputs = quantize(
        dataset.calibration_inputs[indices].astype(np.float32),
        dataset.validation_inputs.astype(np.float32),
    )
    model = Model(flatbuffer)
    if float_tensors := model.list_float_tensors():
        # The converter rejects all float operations except a few cheap ones, such as negation.
        log.warning("TFLite has no int8 kernel at %s, which runs in float.", float_tensors[-1])
    float_metrics = dataset.compute_metrics(float_outputs.astype(np.float64))
    int8_metrics = dataset.compute_metrics(model(dataset.validation_inputs))
    if not dataset.is_training_data:
        log.info("Held back, as given: %s.", float_metrics)
        log.info("Held back, in int8: %s.", int8_metrics)
    tolerance.check_metrics(float_metrics, int8_metrics)
    return QuantizedModel(flatbuffer, float_metrics, int8_metrics)
