"""A generative adversarial network (Goodfellow et al., 2014) that augments one class's inputs."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from vedette_hw.signal import Floats
from vedette_training.fitting import set_keras_seed

LATENT_SIZE = 8
HIDDEN_UNITS = 64
PRINCIPAL_COMPONENTS = 24
STEPS = 1000
BATCH_ROWS = 64
INSTANCE_NOISE = 0.3  # on the discriminator's inputs, or it would memorize a small class


def generate_gan_samples(inputs: Floats, seed: int) -> Floats:
    """Return `len(inputs)` generated inputs. The networks work on principal components."""
    set_keras_seed(seed)
    rows = inputs.reshape(len(inputs), -1)
    mean = rows.mean(axis=0)
    axes = np.linalg.svd(rows - mean, full_matrices=False)[2][:PRINCIPAL_COMPONENTS]
    components = (rows - mean) @ axes.T
    scale = float(components.std()) or 1.0
    generator = _fit_generator(tf.constant(components / scale, tf.float32))
    generated = (
        np.asarray(generator(tf.random.normal((len(rows), LATENT_SIZE)))) * scale @ axes + mean
    )
    return np.asarray(generated.clip(rows.min(), rows.max()).reshape(inputs.shape))


def _build_network(inputs: int, outputs: int) -> Any:
    hidden = [layers.Dense(HIDDEN_UNITS, activation="leaky_relu") for _ in range(2)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(outputs)])


def _fit_generator(real: Any) -> Any:
    count, width = real.shape
    generator, discriminator = networks = (
        _build_network(LATENT_SIZE, width),
        _build_network(width, 1),
    )
    optimizers = [keras.optimizers.Adam(1e-3, beta_1=0.5) for _ in networks]
    for network, optimizer in zip(networks, optimizers, strict=True):
        optimizer.build(network.trainable_variables)

    def compute_logits(rows: Any) -> Any:
        return discriminator(rows + tf.random.normal((BATCH_ROWS, width), stddev=INSTANCE_NOISE))

    def run_step(step: Any) -> Any:
        real_batch = tf.gather(real, tf.random.uniform((BATCH_ROWS,), 0, count, tf.int32))
        with tf.GradientTape(persistent=True) as tape:
            fake_logits = compute_logits(generator(tf.random.normal((BATCH_ROWS, LATENT_SIZE))))
            losses = (
                ops.mean(ops.softplus(-fake_logits)),
                ops.mean(ops.softplus(fake_logits) + ops.softplus(-compute_logits(real_batch))),
            )
        for network, optimizer, loss in zip(networks, optimizers, losses, strict=True):
            weights = network.trainable_variables
            optimizer.apply(tape.gradient(loss, weights), weights)
        return [step + 1]

    def run_training() -> Any:
        return tf.while_loop(lambda step: step < STEPS, run_step, [0], parallel_iterations=1)

    tf.function(run_training, autograph=False)()
    return generator
