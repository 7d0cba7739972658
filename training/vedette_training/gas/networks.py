"""Build and fit the gas networks. Importing this module imports TensorFlow."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from vedette_edge.apps.gas.prediction import LOGIT_SCALE
from vedette_training.fitting import fit_with_progress, set_keras_seed
from vedette_training.gas import classical
from vedette_training.gas.augmentation import Augmenter

WIDTH = 32
WIDTH_FOR_MANY_CLASSES = 64
MANY_CLASSES = 12
BLOCK_COUNT = 2
BATCH_EXAMPLES = 128
EPOCH_BATCHES = 100
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.3
ACTIVATION_LIMIT = 6.0
MAX_OUTPUT_COPIES = 16
MAX_OUTPUTS = 256
BIAS_EXAMPLES = 4096
INT8_LIMIT = 127
HUBER_DELTA = 0.01  # of full scale
LABEL_SMOOTHING = 0.02
CLASS_LOSS_WEIGHT = 0.1  # relative to errors in fractions of full scale
MISSING_LABEL = -1.0


def fit_network(
    augmenter: Augmenter, architecture: str, epochs: int, seed: int, noise: float
) -> Any:
    set_keras_seed(seed)
    sample = augmenter.sample_batch(BIAS_EXAMPLES).inputs.astype(np.float32)
    input_layer = keras.Input(sample.shape[1:])
    head = layers.Dense(augmenter.target_count + augmenter.class_count, kernel_initializer="zeros")
    if architecture in classical.ARCHITECTURES:
        features, weights = classical.ARCHITECTURES[architecture](
            input_layer, augmenter, seed, noise
        )
        network = keras.Model(input_layer, head(features))
        head.set_weights(weights)
    else:
        width = WIDTH_FOR_MANY_CLASSES if augmenter.class_count > MANY_CLASSES else WIDTH
        features = _build_backbone(input_layer, architecture, width, noise)
        network = keras.Model(input_layer, head(features))
        _optimize_weights(network, augmenter, epochs)
    _round_weights(network, head, sample)
    return _add_dithered_outputs(input_layer, features, head)


def _optimize_weights(network: Any, augmenter: Augmenter, epochs: int) -> None:
    steps = epochs * EPOCH_BATCHES
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=LEARNING_RATE, warmup_steps=steps // 20
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=WEIGHT_DECAY)
    loss = partial(_compute_loss, augmenter.target_count, augmenter.class_count)
    network.compile(optimizer, loss, jit_compile=False, steps_per_execution=EPOCH_BATCHES)
    batches = _create_batches(augmenter, network.input_shape)
    fit_with_progress(network, batches, epochs=epochs, steps_per_epoch=EPOCH_BATCHES, shuffle=False)


def _create_batches(augmenter: Augmenter, input_shape: tuple[int | None, ...]) -> Any:
    """Generate a whole epoch per call, since each call from TensorFlow into Python is slow."""

    def generate_epochs() -> Iterator[tuple[Any, ...]]:
        while True:
            batch = augmenter.sample_batch(EPOCH_BATCHES * BATCH_EXAMPLES)
            parts = batch.inputs, np.nan_to_num(batch.labels, nan=MISSING_LABEL), batch.weights
            yield tuple(part.astype(np.float32) for part in parts)

    label_shape = (None, augmenter.target_count + augmenter.class_count)
    specs = tuple(map(tf.TensorSpec, (input_shape, label_shape, (None,))))
    dataset = tf.data.Dataset.from_generator(generate_epochs, output_signature=specs)
    return dataset.rebatch(BATCH_EXAMPLES)


def _build_backbone(input_layer: Any, architecture: str, width: int, noise: float) -> Any:
    """`drsn` is a deep residual shrinkage network (Zhao et al., 2020).

    `resnet` omits its soft thresholds, and `cnn` also its shortcuts.
    """
    convolution = partial(layers.Conv1D, width, min(3, input_layer.shape[1]), padding="same")
    x = _apply_activation(layers.Dense(width)(input_layer), noise)
    for _ in range(BLOCK_COUNT):
        branch = convolution()(_apply_activation(convolution()(x), noise))
        if architecture == "drsn":
            branch = _apply_soft_threshold(branch)
        x = _apply_activation(branch if architecture == "cnn" else layers.Add()([x, branch]), noise)
    # No pooling: the head sums many int8 values exactly, so their rounding averages out.
    return layers.Flatten()(x)


def _apply_soft_threshold(x: Any) -> Any:
    """Shrink each channel towards zero by a learned fraction of its mean magnitude."""
    width = x.shape[-1]
    magnitude = ops.mean(ops.abs(x), axis=1, keepdims=True)
    gate = layers.Dense(width // 4, activation="relu")(magnitude)
    fraction = layers.Dense(width, "sigmoid", bias_initializer=keras.initializers.Constant(-1))(
        gate
    )
    if x.shape[1] == 1:  # equivalent; the converter drops the positive half of the general form
        return x * (1 - fraction)
    threshold = magnitude * fraction
    # Negation has no int8 kernel, and min(x + t, 0) is -relu(-x - t).
    return ops.relu(x - threshold) + ops.minimum(x + threshold, 0.0)


def _apply_activation(x: Any, noise: float) -> Any:
    """The noise, which is active only in training, makes the network robust to int8 rounding."""
    return layers.GaussianNoise(noise)(layers.ReLU(ACTIVATION_LIMIT)(x))


def _compute_loss(target_count: int, class_count: int, labels: Any, output: Any) -> Any:
    is_labelled = ops.cast(labels > MISSING_LABEL / 2, "float32")
    losses = []
    if target_count:
        y_true, y_pred = labels[:, :target_count], output[:, :target_count]
        # The box clips at zero, so a slightly negative prediction is correct in clean air.
        error = ops.abs(
            ops.where(y_true > 0, y_pred - y_true, y_pred - ops.clip(y_pred, -0.1, 0.0))
        )
        quadratic_part = ops.minimum(error, HUBER_DELTA)
        huber = error - quadratic_part + quadratic_part**2 / (2 * HUBER_DELTA)
        losses.append(ops.mean(huber * is_labelled[:, :target_count], axis=-1))
    if class_count:
        smoothed_labels = (
            labels[:, target_count:] * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / class_count
        )
        negative_log_likelihood = -ops.log_softmax(output[:, target_count:] * LOGIT_SCALE)
        losses.append(
            CLASS_LOSS_WEIGHT
            * ops.sum(smoothed_labels * negative_log_likelihood, axis=-1)
            * is_labelled[:, -1]
        )
    return sum(losses)


def _round_weights(network: Any, head: Any, inputs: Any) -> None:
    """Round the weights to their int8 steps, and apply bias correction to the head."""
    float_mean = np.mean(network(inputs), axis=0)
    for layer in network.layers:
        if isinstance(layer, layers.Dense | layers.Conv1D):
            weights = layer.kernel.numpy()
            max_magnitude = np.abs(weights).reshape(-1, weights.shape[-1]).max(axis=0)
            step = np.maximum(max_magnitude, 1e-12) / INT8_LIMIT
            layer.kernel.assign(np.rint(weights / step) * step)
    head.bias.assign_add(float_mean - np.mean(network(inputs), axis=0))


def _add_dithered_outputs(input_layer: Any, features: Any, head: Any) -> Any:
    """Repeat each output with small offsets, so that their mean resolves less than an int8 step."""
    weights, biases = head.get_weights()
    count = max(1, min(MAX_OUTPUT_COPIES, MAX_OUTPUTS // len(biases)))
    offsets = (np.arange(count) - (count - 1) / 2) / (64 * count)
    copies = layers.Dense(len(biases) * count)
    network = keras.Model(input_layer, copies(features))
    copies.set_weights([weights.repeat(count, 1), np.add.outer(biases, offsets).ravel()])
    return network
