"""Fitting and quantization, as all trainers use them."""

import subprocess
import sys

import keras
import numpy as np

from support import run_cli
from vedette_converters.quantization.convert import QuantizationDataset, convert_model_file
from vedette_converters.quantization.tolerance import Metrics, QuantizationTolerance
from vedette_training.fitting import convert_network, fit_with_progress, set_keras_seed

INPUTS = np.random.default_rng(0).normal(size=(64, 5)).astype(np.float32)


def build_network():
    set_keras_seed(0)
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(1)]
    return keras.Sequential([keras.Input((5,)), *layers])


def test_training_step_is_traced_once():
    network, traces = build_network(), []

    def compute_loss(y_true, output):
        traces.append(y_true)
        return (y_true - output) ** 2

    network.compile("adam", compute_loss, jit_compile=False, steps_per_execution=2)
    fit_with_progress(network, INPUTS, INPUTS[:, :1], epochs=2, batch_size=16)
    assert len(traces) == 1


def test_in_process_conversion_is_silent_and_equals_file_conversion(tmp_path, capfd):
    network, dataset = build_network(), QuantizationDataset(INPUTS, INPUTS, lambda _: Metrics())
    network.save(tmp_path / "network.keras")
    expected = convert_model_file(
        tmp_path / "network.keras", dataset, QuantizationTolerance()
    ).flatbuffer
    capfd.readouterr()
    for _ in range(2):
        assert convert_network(network, dataset, QuantizationTolerance()).flatbuffer == expected
        convert_network(build_network(), dataset, QuantizationTolerance())
    assert capfd.readouterr() == ("", "")


def test_builtin_rejects_unwritable_path_before_training(tmp_path):
    result = run_cli("edge-train", "builtin", "gas", "--out", tmp_path, status=2)
    assert "cannot write a file" in result.stderr


def test_loading_trainers_imports_no_desktop_library():
    """`edge-train --help` and `edge-train evaluate` run on the base install."""
    script = (
        "import sys, vedette_training.cli\n"
        "from vedette_hw.util.plugins import load_plugin\n"
        "for name in ('gas', 'infrasound', 'radar', 'thz'): load_plugin('trainer', name)\n"
        "print(*{'keras', 'matplotlib', 'sklearn', 'tensorflow', 'scipy.signal'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
