"""Run a TFLite model. No other module imports the interpreter."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_edge.manifest import BundleError
from vedette_hw.signal import Floats

_STDERR = 2


class Model:
    """A network with one input and one output, called with batches of real numbers."""

    def __init__(self, flatbuffer: bytes) -> None:
        from ai_edge_litert.interpreter import Interpreter  # deferred: edge-ctl rarely needs it

        try:
            with _suppress_banner():
                self._interpreter = Interpreter(model_content=flatbuffer, num_threads=1)
                self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise BundleError(f"the interpreter cannot load its model ({cause})") from error
        inputs = self._interpreter.get_input_details()
        outputs = self._interpreter.get_output_details()
        if len(inputs) != 1 or len(outputs) != 1:
            raise BundleError(
                f"a model needs one input and one output, not {len(inputs)} and {len(outputs)}"
            )
        self._input, self._output = inputs[0], outputs[0]
        self.input_shape = tuple(int(size) for size in self._input["shape"][1:])
        self.output_shape = tuple(int(size) for size in self._output["shape"][1:])
        self.output_step: float = self._output["quantization"][0]

    def list_float_tensors(self) -> list[str]:
        """Return the names of the tensors that are not quantized."""
        tensors = self._interpreter.get_tensor_details()
        return [tensor["name"] for tensor in tensors if np.dtype(tensor["dtype"]).kind == "f"]

    def __call__(self, batch: NDArray[Any]) -> Floats:
        if batch.shape[1:] != self.input_shape:
            raise BundleError(
                f"its model takes inputs of shape {self.input_shape}, "
                f"but its stages give {batch.shape[1:]}"
            )
        interpreter, outputs = self._interpreter, np.empty((len(batch), *self.output_shape))
        input_index, output_index = self._input["index"], self._output["index"]
        for row, example in enumerate(self._quantize_input(batch)[:, np.newaxis]):
            interpreter.set_tensor(input_index, example)
            interpreter.invoke()
            outputs[row] = interpreter.get_tensor(output_index)[0]
        scale, zero_point = self._output["quantization"]
        return (outputs - zero_point) * scale if scale else outputs

    def _quantize_input(self, batch: NDArray[Any]) -> NDArray[Any]:
        dtype, (scale, zero_point) = self._input["dtype"], self._input["quantization"]
        is_quantized = batch.dtype == dtype and (scale, zero_point) == (1, 0)
        if scale and not is_quantized:
            limits = np.iinfo(dtype)
            batch = np.clip(np.rint(batch / scale) + zero_point, limits.min, limits.max)
        return np.ascontiguousarray(batch, dtype)


_is_banner_suppressed = False


def _suppress_banner() -> AbstractContextManager[None]:
    """Hide the line that the first interpreter of a process writes to stderr."""
    global _is_banner_suppressed
    if _is_banner_suppressed:
        return nullcontext()
    _is_banner_suppressed = True
    return suppress_stderr()


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Redirect the file descriptor, since native code bypasses `sys.stderr` and logging."""
    saved = os.dup(_STDERR)
    with open(os.devnull, "wb") as null_file:  # noqa: PTH123
        os.dup2(null_file.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
