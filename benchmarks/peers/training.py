"""Train and quantize a model with plain Keras and TFLiteConverter.

Usage: training.py gas FILE.csv EPOCHS, training.py infrasound DIRECTORY EPOCHS, or
training.py make|convert FILE.csv MODEL.keras. It prints the validation score.
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

VALIDATION_FRACTION = 0.2


def predict_int8(network, calibration, inputs):
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    subset = calibration[:: max(1, len(calibration) // 1000)]
    converter.representative_dataset = lambda: ([x[None]] for x in subset)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(converter.convert())
        run = tf.lite.Interpreter(file.name).get_signature_runner()
    (name,) = run.get_input_details()
    return np.concatenate([next(iter(run(**{name: x[None]}).values())) for x in inputs])


def load_windows(path, rows):
    table = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)
    inputs = np.lib.stride_tricks.sliding_window_view(table[:, 1:-1], rows, 0).swapaxes(1, 2)
    cut = [round(len(inputs) * (1 - VALIDATION_FRACTION))]
    return np.split(inputs, cut), np.split(table[rows - 1 :, -1], cut)


def create_model(path, model):
    """Save a model for `convert_model`."""
    (x_train, x_validation), (y_train, y_true) = load_windows(path, 8)
    scale = layers.Normalization(mean=x_train.mean((0, 1)), variance=x_train.var((0, 1)))
    body = [scale, layers.Conv1D(16, 3, activation="relu"), layers.Flatten(), layers.Dense(1)]
    network = keras.Sequential([keras.Input(x_train.shape[1:]), *body])
    fit(network, "mae", x_train, y_train, 3, 100)
    network.save(model)
    return np.abs(network(x_validation)[:, 0] - y_true).mean()


def convert_model(path, model):
    network = keras.saving.load_model(model)
    (x_train, x_validation), (_, y_true) = load_windows(path, network.input_shape[1])
    return np.abs(predict_int8(network, x_train, x_validation)[:, 0] - y_true).mean()


def train_gas(path, epochs):
    """Uses the same number of steps, width and depth as `edge-train gas`."""
    inputs, (y_train, y_true) = load_windows(path, 31)
    x_train, x_validation = (np.log(x[:, [0, 10, 20, 25, 28, 29, 30]]) for x in inputs)
    x_train, x_validation = (
        (x - x_train.mean((0, 1))) / x_train.std((0, 1)) for x in (x_train, x_validation)
    )
    convolutions = [layers.Conv1D(32, 3, padding="same", activation="relu") for _ in range(4)]
    body = [layers.Dense(32, "relu"), *convolutions, layers.Flatten(), layers.Dense(1)]
    network = keras.Sequential([keras.Input(x_train.shape[1:]), *body])
    fit(network, "mae", x_train, y_train, int(epochs), 100)
    return np.abs(predict_int8(network, x_train, x_validation)[:, 0] - y_true).mean()


def train_infrasound(directory, epochs):
    from scipy import signal
    from scipy.io import wavfile

    def compute_features(path):
        rate_hz, wave = wavfile.read(path)
        hz, _, power = signal.spectrogram(wave, rate_hz, nperseg=2 * rate_hz)
        levels = np.log(power[(hz > 0) & (hz <= 9)])
        return (np.percentile(levels, [90, 100], axis=1) - np.median(levels, axis=1)).ravel()

    paths = np.random.default_rng(0).permutation(sorted(Path(directory).glob("*/*.wav")))
    names, classes = np.unique([path.parent.name for path in paths], return_inverse=True)
    inputs, cut = (
        np.float32([*map(compute_features, paths)]) / 5,
        round(len(paths) * (1 - VALIDATION_FRACTION)),
    )
    body = [
        layers.Dense(128, "relu"),
        layers.Dense(64, "relu"),
        layers.Dense(len(names), "softmax"),
    ]
    network = keras.Sequential([keras.Input(inputs.shape[1:]), *body])
    fit(network, "sparse_categorical_crossentropy", inputs[:cut], classes[:cut], int(epochs), 25)
    return 100 * np.mean(
        predict_int8(network, inputs[:cut], inputs[cut:]).argmax(1) == classes[cut:]
    )


def fit(network, loss, inputs, y_true, epochs, batches):
    network.compile(keras.optimizers.AdamW(0.003), loss, steps_per_execution=batches)
    data = tf.data.Dataset.from_tensor_slices((inputs, y_true)).shuffle(len(inputs)).repeat()
    network.fit(data.batch(128), epochs=epochs, steps_per_epoch=batches, verbose=0)


JOBS = {
    "make": create_model,
    "convert": convert_model,
    "gas": train_gas,
    "infrasound": train_infrasound,
}
keras.utils.set_random_seed(0)
print(JOBS[sys.argv[1]](*sys.argv[2:]))
