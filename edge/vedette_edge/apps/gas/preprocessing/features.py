"""Normalize windows, impute lost channels, detect novelty, and compute the network's input."""

import math
from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.gas.settings import Scaling, Windowing
from vedette_hw.signal import Floats

# Features are rounded to fixed int8 steps, in training too, so no outlier can coarsen the scale.
FEATURE_STEP = 1 / 32
FEATURE_RANGE = (-128 * FEATURE_STEP, 127 * FEATURE_STEP)
GOLDEN_RATIO = (1 + 5**0.5) / 2
CHANNELS_PER_LOST_CHANNEL = 4  # one channel in this many may be lost
# Relative gain errors that regularize the covariance: for imputation, and for normal drift.
IMPUTATION_GAIN_TOLERANCE = 0.02
DRIFT_GAIN_TOLERANCE = 0.1
LOST_CHANNEL_PENALTY = 2.4

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class NoveltyResult:
    levels: Floats  # (windows, frames, channels), with lost channels imputed
    is_lost: Flags  # (windows, channels)
    is_known: Flags  # (windows,): within the training distribution


class ChannelNormalizer:
    """Converts between values and levels, and models the levels as a multivariate Gaussian."""

    def __init__(self, scaling: Scaling) -> None:
        self._knee, self._centre, self.spread = np.array(
            [scaling.knee, scaling.centre, scaling.spread]
        )
        self._scaling = scaling
        self._box_cox_lambda = (
            None if scaling.box_cox_lambda is None else np.array(scaling.box_cox_lambda)
        )
        self.max_lost_channels = len(self.spread) // CHANNELS_PER_LOST_CHANNEL
        covariance = np.array(scaling.covariance)
        imputation_std = np.minimum(IMPUTATION_GAIN_TOLERANCE / self.spread, 0.1)
        self._imputation_covariance = covariance + np.diag(imputation_std**2)
        self._precision = np.linalg.inv(
            covariance + np.diag((DRIFT_GAIN_TOLERANCE / self.spread) ** 2)
        )
        self._conditional_precision_root = np.sqrt(self._precision.diagonal())
        self._drift_precision = np.linalg.inv(
            covariance + np.diag((IMPUTATION_GAIN_TOLERANCE / self.spread) ** 2)
        )

    def to_levels(self, values: Floats) -> Floats:
        """`asinh` turns gain into offset like a logarithm, but is defined at zero and below."""
        levels: Floats = (np.arcsinh(values / self._knee) - self._centre) / self.spread
        return levels

    def to_values(self, levels: Floats) -> Floats:
        values: Floats = np.sinh(levels * self.spread + self._centre) * self._knee
        return values

    def shift_bounds(self, windowing: Windowing, min_shift: Floats, max_shift: Floats) -> Windowing:
        """Shift the bounds of valid values. The shifts are in levels."""
        min_values, max_values = self.to_values(
            self.to_levels(np.array([windowing.min_values, windowing.max_values]))
            + np.array([min_shift, max_shift])
        ).tolist()
        return msgspec.structs.replace(
            windowing, min_values=tuple(min_values), max_values=tuple(max_values)
        )

    def impute_channels(self, levels: Floats, is_lost: Flags) -> Floats:
        """Replace each window's lost channels with their conditional mean given the others."""
        if not np.count_nonzero(is_lost):
            return levels
        levels = levels.copy()
        windows_by_pattern: dict[bytes, list[int]] = {}
        for window in np.flatnonzero(is_lost.any(axis=1)).tolist():
            windows_by_pattern.setdefault(is_lost[window].tobytes(), []).append(window)
        for window_indices in windows_by_pattern.values():
            is_missing = is_lost[window_indices[0]]
            covariance = self._imputation_covariance[~is_missing]
            weights = np.linalg.solve(covariance[:, ~is_missing], covariance[:, is_missing])
            imputed = levels[window_indices]
            imputed[:, :, is_missing] = imputed[:, :, ~is_missing] @ weights
            levels[window_indices] = imputed
        return levels

    def compute_mahalanobis_distance(self, levels: Floats) -> Floats:
        """Return each row's distance from the training mean, divided by sqrt(channels)."""
        return _compute_distance(levels, self._precision)

    def compute_drift(self, levels: Floats) -> float:
        """Return the Mahalanobis distance of the mean row, with a smaller gain tolerance."""
        return float(self.compute_row_drifts(levels.mean(axis=0, keepdims=True))[0])

    def compute_row_drifts(self, levels: Floats) -> Floats:
        return _compute_distance(levels, self._drift_precision)

    def compute_channel_residuals(self, levels: Floats) -> Floats:
        """Return each channel's absolute z-score, conditional on the other channels."""
        residuals: Floats = np.abs(levels @ self._precision) / self._conditional_precision_root
        return residuals

    def detect_novelty(self, measured: Floats, is_excluded: Flags | None = None) -> NoveltyResult:
        """Flag out-of-distribution windows. A window's worst outlier channel counts as lost.

        `is_excluded` is (windows, channels), and marks desensitized channels. They count as lost,
        but a window with any may lose one more channel: the caller checks that the rest suffice.
        """
        is_lost = np.isnan(measured[:, -1])
        max_lost_counts = np.full(len(measured), self.max_lost_channels)
        if is_excluded is not None and np.count_nonzero(is_excluded):
            max_lost_counts += (is_excluded & ~is_lost).any(axis=1)
            is_lost |= is_excluded
        levels = self.impute_channels(measured, is_lost)
        if (limit := self._scaling.max_residual) and self.max_lost_channels:
            residuals = self.compute_channel_residuals(levels[:, -1])
            residuals[is_lost] = 0.0
            if np.count_nonzero(residuals > limit):
                outliers = np.flatnonzero(residuals.max(axis=1) > limit)
                is_lost[outliers, residuals[outliers].argmax(axis=1)] = True
                levels = self.impute_channels(measured, is_lost)
        lost_counts = is_lost.sum(axis=1)
        # Imputation lowers the distance, so each imputed channel adds a penalty.
        penalty = LOST_CHANNEL_PENALTY * np.sqrt(lost_counts / len(self.spread))
        distances = np.hypot(self.compute_mahalanobis_distance(levels[:, -1]), penalty)
        is_in_distribution = distances <= self._scaling.max_distance
        return NoveltyResult(levels, is_lost, is_in_distribution & (lost_counts <= max_lost_counts))

    def to_network_input(self, levels: Floats) -> Floats:
        """Return each frame's levels and their first difference, which is insensitive to drift."""
        if self._box_cox_lambda is not None:
            levels = np.expm1(self._box_cox_lambda * levels) / self._box_cox_lambda
        if levels.shape[1] > 1:
            changes, steps = np.zeros(levels.shape), levels[:, 1:] - levels[:, :-1]
            changes[:, 1:] = np.arcsinh(self._scaling.change_gain * steps)
            levels = np.concatenate([levels, changes], axis=2)
        rounded = np.floor(levels / FEATURE_STEP + _compute_dither(levels.shape[1])) * FEATURE_STEP
        features: Floats = np.minimum(np.maximum(rounded, FEATURE_RANGE[0]), FEATURE_RANGE[1])
        return features


@cache
def _compute_dither(frame_count: int) -> Floats:
    """Return a rounding offset per frame, so that the frames' mean resolves less than one step."""
    return (np.arange(frame_count, dtype=np.float64)[:, np.newaxis] * GOLDEN_RATIO + 0.5) % 1


def _compute_distance(rows: Floats, precision: Floats) -> Floats:
    distance: Floats = np.sqrt((rows @ precision * rows).sum(axis=1)) / math.sqrt(len(precision))
    return distance


class FeatureExtractor:
    """The last stage before the model. Without `scaling`, it passes raw values through."""

    def __init__(self, scaling: Scaling | None) -> None:
        self.normalizer = None if scaling is None else ChannelNormalizer(scaling)

    def __call__(
        self, frames: Floats, shift: Floats | float = 0.0, is_excluded: Flags | None = None
    ) -> tuple[Floats, NoveltyResult]:
        """Return inputs for the known windows only. `shift` is subtracted from the levels."""
        if self.normalizer is None:
            is_lost = np.isnan(frames[:, -1])
            is_known: Flags = is_lost.sum(axis=1) == 0
            return frames[is_known], NoveltyResult(frames, is_lost, is_known)
        novelty = self.normalizer.detect_novelty(
            self.normalizer.to_levels(frames) - shift, is_excluded
        )
        return self.normalizer.to_network_input(novelty.levels[novelty.is_known]), novelty
