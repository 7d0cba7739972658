"""Select a label or `unknown` from a classifier's scores."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_edge.application import Predict
from vedette_edge.manifest import BundleError, Manifest
from vedette_hw.signal import Floats

UNKNOWN = "unknown"
MODEL_NAME = "classifier"
RANGE_MARGIN_DEVIATIONS = 3.0  # beyond a class's training range, in its standard deviations
MIN_RANGE_MARGIN = 0.1  # in standard deviations over all classes

Vector = tuple[float, ...]


def select_labels(
    scores: Floats, labels: Sequence[str], thresholds: Mapping[str, float]
) -> list[tuple[str, float]]:
    """Return the top label and its rounded score for each row of `scores`.

    The label is `unknown` if the score is below that label's threshold.
    """
    top_scores = zip(scores.argmax(axis=1).tolist(), scores.max(axis=1).tolist(), strict=True)
    return [
        (labels[index] if score >= thresholds[labels[index]] else UNKNOWN, round(score, 3))
        for index, score in top_scores
    ]


def select_label(scores: Floats, manifest: Manifest) -> tuple[str, float]:
    """Apply `select_labels` to one vector, with the labels and thresholds of `manifest`."""
    if scores.shape != (len(manifest.labels),):
        raise BundleError(f"it has {len(manifest.labels)} labels for {scores.size} outputs")
    return select_labels(scores[np.newaxis], manifest.labels, manifest.thresholds)[0]


def compute_training_range(features: NDArray[Any], margin: float | Floats) -> list[Vector]:
    """Return the minimum and maximum of each column of `features`, widened by `margin`."""
    bounds = np.array([features.min(axis=0) - margin, features.max(axis=0) + margin])
    return list(map(tuple, bounds.round(2).tolist()))


def is_within_training_range(
    features: Floats, minimum: Sequence[float], maximum: Sequence[float]
) -> bool:
    """Return True if every feature is in [`minimum`, `maximum`]. NaN gives False."""
    return bool(np.all((features >= minimum) & (features <= maximum)))


class FeatureScaler(msgspec.Struct, frozen=True):
    """The settings of a `FeatureClassifier`: statistics of the training features."""

    mean: Vector
    deviation: Vector
    ranges: tuple[list[Vector], ...]  # per class: the minimum and maximum standardized features

    @classmethod
    def fit(cls, features: Floats, classes: NDArray[np.int64]) -> Self:
        mean, deviation = features.mean(axis=0), features.std(axis=0)
        deviation[deviation == 0] = 1.0
        ranges = tuple(
            compute_training_range(
                inputs, RANGE_MARGIN_DEVIATIONS * inputs.std(axis=0) + MIN_RANGE_MARGIN
            )
            for class_index in range(classes.max() + 1)
            for inputs in [(features[classes == class_index] - mean) / deviation]
        )
        return cls(tuple(mean.tolist()), tuple(deviation.tolist()), ranges)

    def transform(self, features: Floats) -> Floats:
        """Standardize the features, since they share one int8 scale."""
        return np.asarray((features - self.mean) / self.deviation)


class FeatureClassifier:
    """Runs a bundle from `vedette_training.classes.class_trainer` on one feature vector."""

    def __init__(self, manifest: Manifest, models: Mapping[str, Predict]) -> None:
        self._manifest, self._model = manifest, models[MODEL_NAME]
        self._scaler = manifest.settings_as(FeatureScaler)

    def __call__(self, features: Floats) -> tuple[str, float | None]:
        """Return the label and its score.

        The label is `unknown` if the score is below its threshold. The result is
        (`unknown`, None) if a feature is NaN or outside the top class's training range.
        """
        inputs = self._scaler.transform(features)
        scores = self._model(np.nan_to_num(inputs, posinf=0, neginf=0)[np.newaxis])[0]
        prediction = select_label(scores, self._manifest)
        minimum, maximum = self._scaler.ranges[scores.argmax()]
        return prediction if is_within_training_range(inputs, minimum, maximum) else (UNKNOWN, None)
