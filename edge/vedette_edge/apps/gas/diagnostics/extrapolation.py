"""Detect a concentration above the training range when the network's output saturates."""

from collections.abc import Sequence

import numpy as np

from vedette_edge.apps.gas.calibration.calibrator import build_response_terms
from vedette_edge.apps.gas.prediction import Prediction
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer, Flags
from vedette_edge.apps.gas.settings import LinearResponse, Scaling
from vedette_hw.signal import Floats

GAIN_TOLERANCE = 0.1  # regularizes the covariance of the residuals
# Pairs of (network output, array response), as fractions of full scale: a reading that reaches
# both values of a pair is off scale. Twice the concentration gives 1.3 to 1.6 times the response.
THRESHOLDS = ((0.6, 1.2), (1.12, 1.0))


class ResponseExtrapolator:
    """Compares the array's response with that at each target's maximum in training.

    A network that was trained on few concentrations returns about the highest of them for any
    excess. The linear response in the bundle extrapolates.
    """

    def __init__(
        self,
        response: LinearResponse,
        scaling: Scaling,
        full_scale: Sequence[float],
        labels: Sequence[str],
    ) -> None:
        self._labels, self._normalizer = labels, ChannelNormalizer(scaling)
        self._full_scale = np.array(full_scale)
        self._weights = np.array(response.weights)
        self._covariance = np.array(response.covariance) + np.diag(
            (GAIN_TOLERANCE / self._normalizer.spread) ** 2
        )
        self._clean_air = scaling.clean_air
        self._projections: dict[tuple[int, str | None], Floats] = {}

    def detect_excess(self, levels: Floats, predictions: Sequence[Prediction]) -> Flags:
        """Flag the off-scale windows. `levels` is (windows, sensors), of the newest frame."""
        concentrations = np.array([list(item.values.values()) for item in predictions], float)
        fractions = concentrations / self._full_scale
        is_excess = np.zeros(len(predictions), bool)
        is_candidate = fractions >= THRESHOLDS[0][0]
        if not np.count_nonzero(is_candidate):
            return is_excess
        windows, targets = np.nonzero(is_candidate)
        labels = [predictions[window].label for window in windows.tolist()]
        at_full_scale = np.nan_to_num(fractions[windows]).clip(0.0, 1.0)
        at_full_scale[range(len(windows)), targets] = 1.0
        excess = self._normalizer.to_values(levels[windows]) - self._predict_values(
            at_full_scale, labels
        )
        projections = list(map(self._get_projection, targets.tolist(), labels, strict=True))
        responses = 1 + (excess * projections).sum(axis=1)
        for min_fraction, min_response in THRESHOLDS:
            is_over = (fractions[windows, targets] >= min_fraction) & (responses >= min_response)
            is_excess[windows[is_over]] = True
        return is_excess

    def _predict_values(self, fractions: Floats, labels: Sequence[str | None]) -> Floats:
        one_hot = np.array([[label == name for name in self._labels] for label in labels], float)
        terms = build_response_terms(np.hstack([fractions, one_hot]), [1.0] * fractions.shape[1])
        return self._normalizer.to_values(terms @ self._weights)

    def _get_projection(self, target: int, label: str | None) -> Floats:
        """Return the generalized least-squares weights from sensor values to a response."""
        if (target, label) not in self._projections:
            fractions = np.zeros((2, len(self._full_scale)))
            fractions[1, target] = 1.0
            zero, full = self._predict_values(fractions, [label, label])
            if self._labels and self._clean_air:  # the class's term holds part of the response
                zero = self._normalizer.to_values(np.array(self._clean_air))
            step = 0.01
            slopes = (
                self._normalizer.to_values(self._normalizer.to_levels(full) + step) - full
            ) / step
            weights = np.linalg.solve(self._covariance * np.outer(slopes, slopes), full - zero)
            self._projections[target, label] = weights / (weights @ (full - zero) or np.inf)
        return self._projections[target, label]
