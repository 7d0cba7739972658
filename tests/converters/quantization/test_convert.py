"""`edge-convert` on a user's own models, made here with Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from support import parse_events, run_cli
from vedette_converters.quantization import convert as conversion
from vedette_converters.quantization.tolerance import Metrics, QuantizationTolerance
from vedette_edge.bundle import load_bundle
from vedette_hw.errors import VedetteError

WINDOW, WEIGHTS = 4, np.array([2.0, 1.0, 0.5])


def build_linear_network(offset=0.0):
    """The weighted sum of the channels, averaged over the window."""
    network = keras.Sequential(
        [keras.Input((WINDOW, 3)), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    network.set_weights([np.tile(WEIGHTS, WINDOW)[:, None] / WINDOW, np.array([offset])])
    return network


def write_recording(path, noise):
    rng = np.random.default_rng(0)
    sensors = np.repeat(rng.uniform(1, 10, (200, 3)), 10, axis=0)
    means = np.stack([np.roll(sensors, lag, axis=0) for lag in range(WINDOW)]).mean(axis=0)
    y_true = means @ WEIGHTS + rng.normal(0, noise, len(sensors))
    table = np.column_stack([np.arange(len(sensors)), y_true, sensors])
    np.savetxt(path, table, delimiter=",", header="time_s,co_ppm,a,b,c", comments="")
    return means @ WEIGHTS


def run_convert(model, directory, status=0):
    arguments = (directory / "data.csv", "--app", "gas", "--target", "co_ppm")
    return run_cli(
        "edge-convert", model, *arguments, "--out", directory / "own.bundle", status=status
    )


def save_keras(directory):
    build_linear_network().save(directory / "own.keras")
    return directory / "own.keras"


def save_saved_model(directory):
    build_linear_network().export(directory / "saved", verbose=False)
    return directory / "saved"


def save_float_tflite(directory):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(save_saved_model(directory)))
    (directory / "own.tflite").write_bytes(converter.convert())
    return directory / "own.tflite"


def save_int8_tflite(directory):
    run_convert(save_keras(directory), directory)
    (flatbuffer,) = load_bundle(directory / "own.bundle").flatbuffers.values()
    (directory / "own.bundle").unlink()
    (directory / "own.tflite").write_bytes(flatbuffer)
    return directory / "own.tflite"


@pytest.mark.parametrize(
    "save_model", [save_keras, save_saved_model, save_float_tflite, save_int8_tflite]
)
def test_converted_bundle_is_int8_and_accurate(save_model, tmp_path):
    expected = write_recording(tmp_path / "data.csv", noise=1.0)
    run_convert(save_model(tmp_path), tmp_path)
    bundle = load_bundle(tmp_path / "own.bundle")
    assert not any(model.list_float_tensors() for model in bundle.create_models().values())
    assert bundle.manifest.scores["int8"]["error"]["co_ppm"] == pytest.approx(0.8, abs=0.15)

    result = run_cli(
        "edge-run", "--input", tmp_path / "data.csv", "--model", tmp_path / "own.bundle"
    )
    readings = parse_events(result.stdout, "reading")
    assert len(readings) > 900
    for event in readings:
        assert event["values"]["co_ppm"] == pytest.approx(expected[int(event["offset_s"])], abs=0.4)


def test_model_beyond_tolerance_is_rejected(tmp_path):
    write_recording(tmp_path / "data.csv", noise=0.001)
    assert "co_ppm error rose" in run_convert(save_keras(tmp_path), tmp_path, status=1).stderr
    assert not (tmp_path / "own.bundle").exists()


def test_rolled_lstm_is_reported_and_conversions_are_independent(tmp_path):
    layers = [keras.Input((WINDOW, 3)), keras.layers.LSTM(4), keras.layers.Dense(1)]
    keras.Sequential(layers).save(tmp_path / "rolled.keras")
    inputs, linear_path = np.random.default_rng(0).random((9, WINDOW, 3)), save_keras(tmp_path)
    dataset = conversion.QuantizationDataset(inputs, inputs, lambda _: Metrics())
    flatbuffers = {
        conversion.convert_model_file(linear_path, dataset, QuantizationTolerance()).flatbuffer
        for _ in range(2)
    }
    with pytest.raises(VedetteError, match="unroll=True"):
        conversion.convert_model_file(tmp_path / "rolled.keras", dataset, QuantizationTolerance())
    assert flatbuffers == {
        conversion.convert_model_file(linear_path, dataset, QuantizationTolerance()).flatbuffer
    }


def test_invalid_model_file_is_rejected(tmp_path):
    write_recording(tmp_path / "data.csv", noise=1.0)
    (tmp_path / "own.keras").write_text("not a model")
    assert "Cannot load the model" in run_convert(tmp_path / "own.keras", tmp_path, status=2).stderr
