"""Decide whether a subset of the sensors can still measure every target."""

import numpy as np

from vedette_edge.apps.gas.preprocessing.features import IMPUTATION_GAIN_TOLERANCE, Flags
from vedette_edge.apps.gas.settings import LinearResponse
from vedette_hw.signal import Floats

# A target's standard error may reach the larger of these.
MAX_ERROR_FRACTION = 0.1  # of full scale
MAX_ERROR_RATIO = 2.0  # to the error with all sensors
OPERATING_POINT = 0.5  # of full scale


class RedundancyModel:
    """Generalized least squares on the bundle's `concentration_response`, linearized."""

    def __init__(self, response: LinearResponse, target_count: int, spread: Floats) -> None:
        # The rows of `weights` are those of `build_response_terms`.
        weights, root = np.array(response.weights), OPERATING_POINT**0.5
        first, second = np.triu_indices(target_count)
        products = weights[1 + target_count :][: len(first)]
        slopes = weights[1 : 1 + target_count].copy()
        for targets in (first, second):
            np.add.at(slopes, targets, root * products)
        self._slopes = slopes / (2 * root)
        gain_variance = (IMPUTATION_GAIN_TOLERANCE / spread) ** 2
        self._covariance = np.array(response.covariance) + np.diag(gain_variance)
        all_sensors = np.ones(len(spread), bool)
        self._max_errors = np.maximum(
            MAX_ERROR_FRACTION, MAX_ERROR_RATIO * self.compute_errors(all_sensors)
        )

    def compute_errors(self, is_valid: Flags) -> Floats:
        """Return each target's standard error, as a fraction of its full scale."""
        slopes = self._slopes[:, is_valid]
        covariance = self._covariance[np.ix_(is_valid, is_valid)]
        information = slopes @ np.linalg.solve(covariance, slopes.T)
        # The unit prior keeps the matrix invertible for a target that no sensor responds to.
        return np.sqrt(np.linalg.inv(information + np.eye(len(slopes))).diagonal())

    def is_sufficient(self, is_valid: Flags) -> bool:
        return bool((self.compute_errors(is_valid) <= self._max_errors).all())
