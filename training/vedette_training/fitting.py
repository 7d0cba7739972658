"""Fit a Keras network reproducibly, and quantize it. Importing this module imports TensorFlow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress, TextColumn

from vedette_converters.quantization.convert import (
    QuantizationDataset,
    QuantizedModel,
    convert_with_quantizer,
)
from vedette_converters.quantization.float_models import GraphModel, quantize_model
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_hw.signal import Floats

PLAIN_PROGRESS_LINES = 10


def set_keras_seed(seed: int) -> None:
    """Make training deterministic. Call it before building a network."""
    keras.utils.set_random_seed(seed)
    tf.config.experimental.enable_op_determinism()


def fit_with_progress(network: Any, *data: Any, epochs: int, **options: Any) -> None:
    """Run `network.fit` with a progress bar, or with a few lines if stderr is not a terminal."""
    # If the first step created the optimizer's variables, TensorFlow would trace it twice.
    network.optimizer.build(network.trainable_variables)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[loss]}"))
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("Training", total=epochs, loss="")

        def show_progress(epoch: int, logs: dict[str, float]) -> None:
            loss = f"loss {logs['loss']:.4f}"
            progress.update(task, completed=epoch + 1, loss=loss)
            if progress.disable and (epoch + 1) % max(1, epochs // PLAIN_PROGRESS_LINES) == 0:
                console.print(f"Training: epoch {epoch + 1}/{epochs}, {loss}")

        callback = keras.callbacks.LambdaCallback(on_epoch_end=show_progress)
        network.fit(*data, epochs=epochs, verbose=0, callbacks=[callback], **options)


def fit_classifier(
    hidden: Sequence[Any],
    inputs: Floats,
    classes: NDArray[np.int64],
    seed: int,
    epochs: int,
    *,
    epoch_shape: tuple[int, int] = (25, 128),
    class_weights: Floats | None = None,
) -> Any:
    """Append a softmax layer to `hidden`, and return the fitted Keras network.

    Args:
        hidden: Keras layers.
        inputs: One example per row.
        classes: The class index of each example.
        seed: Seeds the sampling of batches.
        epochs: The number of epochs.
        epoch_shape: The number of batches per epoch, and of examples per batch.
        class_weights: The relative sampling frequency of each class; equal by default.
    """
    counts, (batch_count, batch_rows) = np.bincount(classes), epoch_shape
    head = keras.layers.Dense(len(counts), activation="softmax")
    network = keras.Sequential([keras.Input(inputs.shape[1:]), *hidden, head])
    network.compile(
        keras.optimizers.AdamW(
            keras.optimizers.schedules.CosineDecay(0.005, epochs * batch_count), weight_decay=0.05
        ),
        # Label smoothing keeps the logits small, and therefore their int8 steps.
        keras.losses.CategoricalCrossentropy(label_smoothing=0.01),
        steps_per_execution=batch_count,
        jit_compile=False,
    )
    class_weights = np.ones(len(counts)) if class_weights is None else class_weights
    probabilities = (class_weights / class_weights.sum() / counts)[classes]
    rng = np.random.default_rng(seed)
    examples, targets = tf.constant(inputs, tf.float32), tf.one_hot(classes, len(counts))
    rows = rng.choice(len(inputs), (epochs * batch_count, batch_rows), p=probabilities)
    dataset = tf.data.Dataset.from_tensor_slices(rows).map(
        lambda batch: (tf.gather(examples, batch), tf.gather(targets, batch))
    )
    fit_with_progress(network, dataset, epochs=epochs, steps_per_epoch=batch_count, shuffle=False)
    return network


def convert_network(
    network: Any, dataset: QuantizationDataset, tolerance: QuantizationTolerance
) -> QuantizedModel:
    """Quantize `network`. Raises `VedetteError` if the metrics degrade by more than `tolerance`.

    The converter runs in this process, and crashes on an LSTM or GRU without `unroll=True`.
    """
    return convert_with_quantizer(partial(quantize_model, GraphModel(network)), dataset, tolerance)
