"""The model formats that can be quantized. Importing this module imports TensorFlow."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from vedette_edge.bundle.interpreter import Model, suppress_stderr

type RepresentativeDataset = Callable[[], Iterator[list[NDArray[np.float32]]]]

BATCH_ROWS = 256


class GraphModel:
    """A Keras model or a loaded SavedModel."""

    def __init__(self, model: Any) -> None:
        self._model = model  # a signature does not keep its weights alive
        if not isinstance(model, keras.Model):
            signature = model.signatures["serving_default"]
            inputs, outputs = signature.structured_input_signature[1], signature.structured_outputs
            self._call = lambda x: next(iter(signature(**dict.fromkeys(inputs, x)).values()))
            endpoints = list(inputs.values()), list(outputs.values())
        else:
            self._call = lambda x: tf.nest.flatten(model(x, training=False))[0]
            endpoints = model.inputs, model.outputs
        input_count, output_count = map(len, endpoints)
        if (input_count, output_count) != (1, 1):
            raise ValueError(
                f"it needs one input and one output, and has {input_count} and {output_count}"
            )
        self.input_shape, self.output_shape = (tuple(tensors[0].shape[1:]) for tensors in endpoints)
        if None in self.input_shape:
            raise ValueError(f"its input shape {self.input_shape} must be fixed")
        self._batch_rows = endpoints[0][0].shape[0] or BATCH_ROWS

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[Any]:
        starts = range(0, len(inputs), self._batch_rows)
        call = tf.function(self._call)
        return np.concatenate([call(inputs[start : start + self._batch_rows]) for start in starts])

    def to_int8(self, dataset: RepresentativeDataset) -> bytes:
        input_spec = tf.TensorSpec((1, *self.input_shape), tf.float32)
        function = tf.function(self._call).get_concrete_function(input_spec)
        # With no trackable object the converter freezes the weights into constants.
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = dataset
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        return bytes(converter.convert())


class _TFLiteModel(Model):
    """A .tflite model, in float or already in int8."""

    def __init__(self, path: Path) -> None:
        self._content = path.read_bytes()
        super().__init__(self._content)

    def to_int8(self, dataset: RepresentativeDataset) -> bytes:
        if self.output_step:
            return self._content
        # TensorFlow has no public API that quantizes a flatbuffer. Importing the private one here
        # keeps a change to it from breaking training and the other formats.
        from tensorflow.lite.python.optimize.calibrator import Calibrator

        calibrator = Calibrator(self._content)
        return bytes(calibrator.calibrate_and_quantize(dataset, tf.int8, tf.int8, False))


type FloatModel = GraphModel | _TFLiteModel


def load_model(path: Path) -> FloatModel:
    keras.backend.clear_session()  # otherwise tensor names depend on the models loaded before
    if path.suffix.lower() == ".tflite":
        return _TFLiteModel(path)
    if path.is_dir():
        return GraphModel(tf.saved_model.load(str(path)))
    return GraphModel(keras.saving.load_model(path, compile=False))


def quantize_model(
    model: FloatModel,
    calibration_inputs: NDArray[np.float32],
    validation_inputs: NDArray[np.float32],
) -> tuple[bytes, NDArray[Any]]:
    """Return the int8 flatbuffer, and the float model's outputs for `validation_inputs`."""
    with suppress_stderr(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        float_outputs = model(validation_inputs)
        flatbuffer = model.to_int8(
            lambda: ([example[np.newaxis]] for example in calibration_inputs)
        )
    return flatbuffer, float_outputs
