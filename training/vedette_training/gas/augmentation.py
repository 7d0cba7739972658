"""Augment windows with field conditions: drift, a lost sensor and a restart."""

from dataclasses import dataclass

import numpy as np

from vedette_edge.apps.gas.examples import Examples
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer
from vedette_edge.apps.gas.settings import GasSettings
from vedette_hw.signal import Floats
from vedette_training.gas.stages import FIRST_FRAMES

# A level is a logarithm, so a change of gain shifts it.
CHANNEL_GAIN_STD = 0.01
COMMON_GAIN_STD = 0.01
MAX_SHIFT = 0.05  # in spreads, so that drift does not mask a channel with a weak response
SENSITIVITY_STD = 0.01
OFFSET_STD = 0.01  # relative to the channel's standard deviation
DOSE_STD = 0.1  # scales all concentrations, so that the few recorded values are not favoured
RESPONSE_EXPONENT = 0.7  # typical of a MOS sensor, and accurate enough for a small dose change
DROPOUT_PROBABILITY = 0.8
UNIFORM_DROPOUT_FRACTION = 0.2  # of the dropouts select the channel uniformly
RESTART_PROBABILITY = 0.05
MIXUP_PROBABILITY = 0.25  # below 0.5, so that real labels dominate where a mix resembles real data
# Sensors lag a change of label, so the windows just after one mostly cause overfitting.
SETTLING_READINGS = 40
UNSETTLED_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class Batch:
    inputs: Floats
    labels: Floats  # concentrations as fractions of full scale, then classes; NaN if missing
    weights: Floats


class Augmenter:
    def __init__(self, examples: Examples, settings: GasSettings, seed: int) -> None:
        assert settings.scaling is not None
        self._examples, self._normalizer = examples, ChannelNormalizer(settings.scaling)
        self._rng = np.random.default_rng(seed)
        self.target_count = len(settings.output_scale)
        self.class_count = examples.labels.shape[1] - self.target_count
        self._labels = examples.labels / (*settings.output_scale, *[1.0] * self.class_count)
        is_settled = examples.ages_rows >= SETTLING_READINGS * settings.windowing.hop_rows
        weights = np.where(is_settled | settings.independent_rows, 1.0, UNSETTLED_WEIGHT)
        self._weights = weights / weights.mean()
        # A channel is dropped more often the worse the other channels predict it.
        covariance = np.array(settings.scaling.covariance)
        conditional_variance = (
            1 / np.linalg.inv(covariance + 1e-4 * np.eye(len(covariance))).diagonal()
        )
        self._dropout_weights = (
            (1 - UNIFORM_DROPOUT_FRACTION) * conditional_variance / conditional_variance.sum()
        )
        self._dropout_weights += UNIFORM_DROPOUT_FRACTION / len(covariance)
        clean_air = settings.scaling.clean_air if self.target_count else None
        self._clean_air = (
            None if clean_air is None else self._normalizer.to_values(np.array(clean_air))
        )

    def sample_batch(self, count: int) -> Batch:
        """Sample augmented windows. Mixup (Zhang et al., 2018) limits overfitting to exposures."""
        rng, all_frames = self._rng, self._examples.frames
        indices, partners = rng.integers(0, len(all_frames), (2, count))
        mixed = np.flatnonzero(rng.random(count) < MIXUP_PROBABILITY)
        mixing_weight, partners = rng.uniform(0, 0.5, (len(mixed), 1)), partners[mixed]
        frames, labels = all_frames[indices], self._labels[indices]
        frames[mixed] += mixing_weight[:, np.newaxis] * (all_frames[partners] - frames[mixed])
        labels[mixed] += mixing_weight * (self._labels[partners] - labels[mixed])
        if self._clean_air is not None:
            dose = rng.lognormal(0, DOSE_STD, (count, 1))
            labels[:, : self.target_count] *= dose
            frames += (frames - self._clean_air) * (dose[:, np.newaxis] ** RESPONSE_EXPONENT - 1)
        levels = self._drop_channels(self._simulate_restart(self._apply_drift(frames)))
        return Batch(self._normalizer.to_network_input(levels), labels, self._weights[indices])

    def _apply_drift(self, frames: Floats) -> Floats:
        rng, (count, _, channel_count) = self._rng, frames.shape
        channel_shape = (count, 1, channel_count)
        # Mostly small, so that accuracy on a new sensor suffers little.
        severity = rng.exponential(1.0, (count, 1, 1)).clip(max=3.0)
        offset = OFFSET_STD * frames[:, -1].std(axis=0) * rng.normal(size=channel_shape)
        levels = self._normalizer.to_levels(frames + severity * offset)
        gain = rng.normal(0, CHANNEL_GAIN_STD, channel_shape)
        gain += rng.normal(0, COMMON_GAIN_STD, (count, 1, 1))
        levels *= 1 + severity * rng.normal(0, SENSITIVITY_STD, channel_shape)
        gain_to_level = np.minimum(1 / self._normalizer.spread, MAX_SHIFT / CHANNEL_GAIN_STD)
        levels += severity * gain * gain_to_level
        return levels

    def _simulate_restart(self, levels: Floats) -> Floats:
        count, frame_count, _ = levels.shape
        if frame_count > FIRST_FRAMES:
            indices = np.flatnonzero(self._rng.random(count) < RESTART_PROBABILITY)
            oldest = self._rng.integers(1, frame_count - FIRST_FRAMES + 1, (len(indices), 1))
            levels[indices] = levels[indices[:, np.newaxis], np.maximum(range(frame_count), oldest)]
        return levels

    def _drop_channels(self, levels: Floats) -> Floats:
        rng, (count, _, channel_count) = self._rng, levels.shape
        is_lost = np.zeros((count, channel_count), bool)
        if self._normalizer.max_lost_channels:
            is_lost[range(count), rng.choice(channel_count, count, p=self._dropout_weights)] = (
                rng.random(count) < DROPOUT_PROBABILITY
            )
        return self._normalizer.impute_channels(levels, is_lost)
