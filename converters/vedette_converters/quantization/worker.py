"""Load and quantize a user's model file in a child process, since the converter can crash."""

import textwrap
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vedette_edge.bundle.interpreter import Model
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.util.subprocess_worker import SubprocessWorker, WorkerCrashError

if TYPE_CHECKING:  # it imports TensorFlow, which only the child process loads
    from vedette_converters.quantization.float_models import FloatModel

MAX_CAUSE_CHARACTERS = 300

type Shape = tuple[int, ...]
type Inputs = NDArray[np.float32]

# Reused between calls, because importing TensorFlow takes most of a conversion's time.
_worker = SubprocessWorker(environment={"KERAS_BACKEND": "tensorflow"})


def require_tensorflow() -> None:
    if find_spec("tensorflow") is None:
        raise InputError(
            "This command needs TensorFlow: on a desktop, run pip install '.[train]' "
            "in Vedette's directory."
        )


def read_model_shapes(path: Path) -> tuple[Shape, Shape]:
    """Return a model's input and output shape, without the batch dimension."""
    return _call_worker(_read_shapes, path)


def quantize_model_file(
    path: Path, calibration_inputs: Inputs, validation_inputs: Inputs
) -> tuple[bytes, NDArray[Any]]:
    """Return the int8 flatbuffer, and the float model's outputs for `validation_inputs`."""
    return _call_worker(_quantize_file, path, calibration_inputs, validation_inputs)


def _call_worker[*Args, T](function: Callable[[Path, *Args], T], path: Path, *args: *Args) -> T:
    require_tensorflow()
    if not path.exists():
        raise InputError(f"There is no model at {path}: give a .keras, .h5, .tflite or SavedModel.")
    try:
        return _worker.call_function(function, path, *args)
    except WorkerCrashError as error:
        cause = error.signal_name or f"exit status {error.return_code}"
        raise VedetteError(
            f"TensorFlow's converter crashed on {path.name} ({cause}); "
            "a rolled LSTM or GRU is the usual cause, so build it with unroll=True."
        ) from error


def _read_shapes(path: Path) -> tuple[Shape, Shape]:
    model = _load_model(path)
    return model.input_shape, model.output_shape


def _quantize_file(
    path: Path, calibration_inputs: Inputs, validation_inputs: Inputs
) -> tuple[bytes, NDArray[Any]]:
    from vedette_converters.quantization.float_models import quantize_model

    model = _load_model(path)
    try:
        flatbuffer, float_outputs = quantize_model(model, calibration_inputs, validation_inputs)
        Model(flatbuffer)(calibration_inputs[:1])  # a converted model can crash the interpreter
    except Exception as error:
        raise VedetteError(
            f"Cannot convert {path.name} to int8 ({_describe_error(error)}): use layers that have "
            "int8 kernels, and build an LSTM or GRU with unroll=True."
        ) from error
    return flatbuffer, float_outputs


def _load_model(path: Path) -> FloatModel:
    try:
        from vedette_converters.quantization.float_models import load_model

        return load_model(path.resolve())
    except Exception as error:
        raise InputError(f"Cannot load the model {path}: {_describe_error(error)}.") from error


def _describe_error(error: Exception) -> str:
    return textwrap.shorten(str(error) or repr(error), MAX_CAUSE_CHARACTERS).rstrip(".")
