"""Fit the channel normalization and the novelty thresholds."""

import msgspec
import numpy as np

from vedette_converters.gas.dataset import Task
from vedette_converters.gas.manifest import TAIL_FRACTION
from vedette_converters.gas.response_range import is_clean_air, is_rising_with_gas
from vedette_edge.apps.gas.calibration.calibrator import to_matrix
from vedette_edge.apps.gas.diagnostics.drift import BLOCK_READINGS
from vedette_edge.apps.gas.examples import Examples
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer
from vedette_edge.apps.gas.settings import Scaling, Vector
from vedette_hw.signal import Floats

KNEE_FRACTION = 0.1  # of a channel's upper quantile
FEATURE_KNEE_FRACTION = 0.01  # a feature was averaged from many samples, and has little noise
CHANGE_GAIN = 2.0
MAX_BOX_COX_LAMBDA = 0.5
MAX_TRANSFORMED_LEVEL = 3.2  # leaves headroom in `FEATURE_RANGE` for higher concentrations
CLEAN_AIR_QUANTILE = 0.2
# Lower bounds of the thresholds, and their margin over the training data's own values.
MIN_DISTANCE_THRESHOLD = 1.7
MIN_RESIDUAL_THRESHOLD = 4.0
MIN_DRIFT_THRESHOLD = 1.5
THRESHOLD_MARGIN = 1.3


def fit_scaling(examples: Examples, task: Task, independent_rows: bool) -> Scaling:
    values = examples.frames[:, -1]
    low, high = np.quantile(values, [TAIL_FRACTION, 1 - TAIL_FRACTION], axis=0)
    # A logarithm amplifies noise near zero, so a channel that reaches zero stays nearly linear.
    knee = np.where(low > 0, np.minimum(KNEE_FRACTION * high, 5 * low), high - low)
    if independent_rows:
        knee = FEATURE_KNEE_FRACTION * np.maximum(np.abs(low), np.abs(high))
    knee[knee == 0] = 1.0
    transformed = np.arcsinh(values / knee)
    centre = transformed.mean(axis=0)
    # Rare exposures in a recording of mostly clean air must not be clipped.
    max_deviation = np.abs(np.arcsinh(np.array([low, high]) / knee) - centre).max(axis=0)
    spread = np.maximum(np.maximum(transformed.std(axis=0), max_deviation / 3), 1e-6)
    levels = (transformed - centre) / spread
    is_clean = is_clean_air(examples, task)
    directions = np.where(is_rising_with_gas(levels, examples, task), 1.0, -1.0)
    uses_box_cox = task.targets and not independent_rows
    scaling = Scaling(
        knee=tuple(knee.tolist()),
        centre=tuple(centre.tolist()),
        spread=tuple(spread.tolist()),
        covariance=to_matrix(np.atleast_2d(np.cov(levels.T)).round(7)),
        box_cox_lambda=_fit_box_cox_lambda(levels, directions, spread) if uses_box_cox else None,
        change_gain=CHANGE_GAIN,
        clean_air=None if independent_rows else _estimate_clean_air(levels[is_clean], directions),
        max_distance=MIN_DISTANCE_THRESHOLD,
    )
    normalizer = ChannelNormalizer(scaling)
    blocks = np.array_split(levels, max(1, len(levels) // BLOCK_READINGS))
    distances = normalizer.compute_mahalanobis_distance(levels)
    residuals = normalizer.compute_channel_residuals(levels).max(axis=1)
    drifts = np.array([normalizer.compute_drift(block) for block in blocks])
    return msgspec.structs.replace(
        scaling,
        max_distance=_fit_threshold(distances, MIN_DISTANCE_THRESHOLD),
        max_residual=None
        if independent_rows
        else _fit_threshold(residuals, MIN_RESIDUAL_THRESHOLD),
        max_drift=_fit_threshold(drifts, MIN_DRIFT_THRESHOLD),
    )


def _fit_threshold(training_values: Floats, min_threshold: float) -> float:
    return max(
        min_threshold, THRESHOLD_MARGIN * float(np.quantile(training_values, 1 - TAIL_FRACTION))
    )


def _fit_box_cox_lambda(levels: Floats, directions: Floats, spread: Floats) -> Vector:
    """Undo as much of the logarithm as `MAX_TRANSFORMED_LEVEL` allows.

    Conductance is nearly additive over gases, so a network extrapolates it better.
    """
    max_levels = np.quantile(levels * directions, 1 - TAIL_FRACTION, axis=0)
    candidates = np.linspace(0.01, 1, 100)[:, np.newaxis] * np.minimum(spread, MAX_BOX_COX_LAMBDA)
    is_within_range = np.expm1(candidates * max_levels) / candidates <= MAX_TRANSFORMED_LEVEL
    return tuple(
        (directions * np.where(is_within_range, candidates, candidates[0]).max(axis=0)).tolist()
    )


def _estimate_clean_air(levels: Floats, directions: Floats) -> Vector | None:
    """Average the weakest responses: other windows hold interferents or are still recovering."""
    if not len(levels):
        return None
    response = levels @ directions
    return tuple(
        levels[response <= np.quantile(response, CLEAN_AIR_QUANTILE)].mean(axis=0).tolist()
    )
