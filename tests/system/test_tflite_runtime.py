"""The built-in models stay usable in tflite-runtime 2.14, the last release under that name."""

import subprocess

import numpy as np
import pytest

from support import build_command, find_program, run_program, skip_or_fail
from vedette_edge.bundle import load_bundle
from vedette_edge.bundle.contents import MAX_TOLERANCE_STEPS, MEAN_TOLERANCE_STEPS
from vedette_edge.bundle.interpreter import Model
from vedette_hw.util.plugins import list_plugins

PREDICT_SCRIPT = """
import numpy as np
from tflite_runtime.interpreter import Interpreter

interpreter = Interpreter("model.tflite")
interpreter.allocate_tensors()
(source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
(step, zero), limits = source["quantization"], np.iinfo(source["dtype"])
outputs = []
for example in np.clip(np.rint(np.load("inputs.npy") / step) + zero, limits.min, limits.max):
    interpreter.set_tensor(source["index"], example[np.newaxis].astype(source["dtype"]))
    interpreter.invoke()
    outputs.append(interpreter.get_tensor(result["index"])[0].astype(float))
step, zero = result["quantization"]
np.save("scores.npy", (np.array(outputs) - zero) * step)
"""


class InputRecorder(Model):
    def __init__(self, flatbuffer):
        super().__init__(flatbuffer)
        self.batches = []

    def __call__(self, batch):
        self.batches.append(batch.astype(float))
        return super().__call__(batch)


@pytest.fixture(scope="module")
def runtime_python(tmp_path_factory):
    python, venv = find_program("python3.11"), tmp_path_factory.mktemp("tflite-runtime")
    if subprocess.run([python, "-c", ""], capture_output=True).returncode:
        skip_or_fail("needs a working python3.11 on PATH")
    run_program(*build_command("uv", "venv", "--no-project", "--python", python, venv))
    packages = ("tflite-runtime==2.14.0", "numpy<2")
    run_program(*build_command("uv", "pip", "install", "--python", venv, *packages))
    return venv / "bin/python"


@pytest.mark.parametrize("application", list_plugins("application"))
def test_builtin_models_give_their_known_answers(runtime_python, application, tmp_path):
    bundle = load_bundle(application)
    models = {name: InputRecorder(flatbuffer) for name, flatbuffer in bundle.flatbuffers.items()}
    assert models
    for known in bundle.known_answers:
        bundle.compute_known_answer(known.to_chunk(), models)
    for name, model in models.items():
        (tmp_path / "model.tflite").write_bytes(bundle.flatbuffers[name])
        np.save(tmp_path / "inputs.npy", np.concatenate(model.batches))
        run_program(runtime_python, "-c", PREDICT_SCRIPT, cwd=tmp_path)
        expected = np.concatenate([known.scores[name] for known in bundle.known_answers])
        error_steps = np.abs(np.load(tmp_path / "scores.npy") - expected) / model.output_step
        assert error_steps.mean() <= MEAN_TOLERANCE_STEPS, name
        assert error_steps.max() <= MAX_TOLERANCE_STEPS, name
