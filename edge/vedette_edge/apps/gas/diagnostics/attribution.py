"""Attribute an inconsistent pattern to desensitized sensors, by Bayesian model comparison.

Each hypothesis names up to three sensors whose response lies between clean air and what the other
sensors predict. It competes with gain drift of all sensors, and with one arbitrary outlier.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np

from vedette_edge.apps.gas.preprocessing.features import Flags
from vedette_hw.signal import Floats

MAX_DESENSITIZED_SENSORS = 3
MIN_REFERENCE_SENSORS = 3
MAX_SUBSETS = 2500  # of one size; limits the size for arrays of more than 25 sensors
# Pairs of the standard deviation of the sensors' gain errors, and its prior probability. The errors
# are smaller once a recent measurement of clean air has been subtracted.
UNVERIFIED_TOLERANCES = ((0.02, 0.9), (0.06, 0.09), (0.2, 0.01))
VERIFIED_TOLERANCES = ((0.007, 0.95), (0.02, 0.05), (0.06, 0.002), (0.2, 0.001))
SUBSET_PRIORS = (0.1, 0.04, 0.03)  # by size; one poison often affects several sensors
OUTLIER_PRIOR = 0.0001  # per sensor
OUTLIER_RANGE_LEVELS = 6.0
MAX_RESPONSE_FRACTION = 0.88  # of the predicted response
BASELINE_MARGIN = 0.15  # of the predicted response; real baselines wander
MIN_DEFICIT = 0.04  # of a sensor's natural logarithm
# Chi-square per sensor: below the first, no hypothesis is evaluated; above the second, none fits.
MIN_CHI_SQUARE = 1.5
MAX_FIT_CHI_SQUARE = 3.0


@dataclass(frozen=True, eq=False)
class Attribution:
    """Posterior probabilities for each reading."""

    desensitized: Floats  # (readings, sensors)
    any_desensitized: Floats  # (readings,)


class _GaussianModel:
    """The levels of the valid sensors, at one gain tolerance."""

    def __init__(self, covariance: Floats, spread: Floats, tolerance: float, prior: float) -> None:
        count = len(spread)
        self._baseline_std, self._min_deficit = tolerance / spread, MIN_DEFICIT / spread
        self._precision = np.linalg.inv(covariance + np.diag(self._baseline_std**2))
        self._log_scale = math.log(prior) + np.linalg.slogdet(self._precision)[1] / 2
        self._subsets = []
        for size in range(1, min(MAX_DESENSITIZED_SENSORS, count - MIN_REFERENCE_SENSORS) + 1):
            if size == 1 or math.comb(count, size) <= MAX_SUBSETS:
                sensors = np.array(list(combinations(range(count), size)))
                inverses = np.linalg.inv(self._precision[sensors[:, :, None], sensors[:, None]])
                log_scales = np.linalg.slogdet(2 * np.pi * inverses)[1] / 2
                self._subsets.append((sensors, inverses, log_scales))
        # One row per hypothesis, in the order of `compute_log_posteriors`.
        self.is_desensitized = np.vstack(
            [np.zeros((1 + count, count))]
            + [np.eye(count)[sensors].sum(axis=1) for sensors, _, _ in self._subsets]
        )

    def compute_chi_square(self, levels: Floats) -> Floats:
        return np.asarray((levels @ self._precision * levels).sum(axis=1))

    def compute_log_posteriors(self, levels: Floats, responses: Floats) -> Floats:
        """Return (readings, hypotheses), unnormalized: no fault, each outlier, then each subset."""
        gradients, chi_square = levels @ self._precision, self.compute_chi_square(levels)[:, None]
        std = self._baseline_std
        total_loss_density = np.exp(-0.5 * (responses / std) ** 2) / (std * math.sqrt(2 * math.pi))
        parts = [-chi_square / 2]
        for sensors, inverses, log_scales in self._subsets:
            size = sensors.shape[1]
            gradient, response = gradients[:, sensors], responses[:, sensors]
            # Each sensor's level minus its conditional mean given the sensors outside the subset.
            residual = sum(gradient[:, :, [k]] * inverses[:, k] for k in range(size))
            remaining_chi_square = chi_square - (residual * gradient).sum(axis=2)
            log_likelihood = log_scales - remaining_chi_square / 2
            if size == 1:
                parts.append(log_likelihood + math.log(OUTLIER_PRIOR / OUTLIER_RANGE_LEVELS))
            predicted, min_deficit = response - residual, self._min_deficit[sensors]
            partial_loss_density = (response > -BASELINE_MARGIN * predicted) / np.maximum(
                predicted, min_deficit
            )
            density = (total_loss_density[:, sensors] + partial_loss_density) / 2
            density *= (-residual > min_deficit) & (response < MAX_RESPONSE_FRACTION * predicted)
            fits = remaining_chi_square < MAX_FIT_CHI_SQUARE * (levels.shape[1] - size)
            prior = SUBSET_PRIORS[size - 1] / len(sensors)
            with np.errstate(divide="ignore"):
                parts.append(log_likelihood + np.log(fits * prior * density.prod(axis=2)))
        return np.asarray(np.hstack(parts) + self._log_scale)


class Attributor:
    """All levels are oriented so that they rise with gas."""

    def __init__(
        self,
        covariance: Floats,
        spread: Floats,
        clean_air: Floats,
        tolerances: Sequence[tuple[float, float]],
    ) -> None:
        self._tolerances = tolerances
        self._covariance, self._spread, self._clean_air = covariance, spread, clean_air
        self._get_models = lru_cache(maxsize=8)(self._create_models)

    def _create_models(self, valid_mask: bytes) -> list[_GaussianModel]:
        is_valid = np.frombuffer(valid_mask, bool)
        covariance = self._covariance[np.ix_(is_valid, is_valid)]
        return [
            _GaussianModel(covariance, self._spread[is_valid], tolerance, prior)
            for tolerance, prior in self._tolerances
        ]

    def attribute(self, levels: Floats) -> Attribution:
        """`levels` is (readings, sensors), with NaN for a lost sensor."""
        result = Attribution(np.zeros(levels.shape), np.zeros(len(levels)))
        is_valid: Flags = np.isfinite(levels)
        for valid_mask in {row.tobytes() for row in is_valid}:
            sensors = np.flatnonzero(mask := np.frombuffer(valid_mask, bool))
            if len(sensors) <= MIN_REFERENCE_SENSORS:
                continue
            models = self._get_models(valid_mask)
            rows = np.flatnonzero((is_valid == mask).all(axis=1))
            valid = levels[rows][:, sensors]
            is_unusual = models[0].compute_chi_square(valid) > MIN_CHI_SQUARE * len(sensors)
            if not is_unusual.any():
                continue
            rows, valid = rows[is_unusual], valid[is_unusual]
            responses = valid - self._clean_air[sensors]
            scores = np.stack([model.compute_log_posteriors(valid, responses) for model in models])
            weights = np.exp(scores - scores.max(axis=(0, 2), keepdims=True)).sum(axis=0)
            weights /= weights.sum(axis=1, keepdims=True)
            result.desensitized[np.ix_(rows, sensors)] = weights @ models[0].is_desensitized
            result.any_desensitized[rows] = weights[:, 1 + len(sensors) :].sum(axis=1)
        return result
