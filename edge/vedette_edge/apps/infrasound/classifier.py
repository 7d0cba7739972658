"""Classifies an arrival, with `unknown` for uncertain and out-of-distribution ones."""

import math

import numpy as np

from vedette_edge.application import Predict
from vedette_edge.apps.infrasound.model_inputs import INPUT_FUNCTIONS, normalize_features
from vedette_edge.apps.infrasound.settings import Settings, to_working_samples
from vedette_edge.apps.infrasound.single_channel.arrivals import Arrival
from vedette_edge.classes import UNKNOWN, is_within_training_range, select_label
from vedette_edge.kernels import FEATURE_NAMES
from vedette_edge.manifest import BundleError, Manifest
from vedette_hw.signal import Floats

# An open or truncated arrival needs this much signal to be classified.
MIN_SAMPLES_AFTER_ONSET = to_working_samples(5.0)
MIN_SAMPLES_AFTER_PEAK = to_working_samples(3.0)
MIN_STEADY_SAMPLES = to_working_samples(40.0)  # on one channel, anything shorter may be a gust


def is_classifiable(arrival: Arrival) -> bool:
    if arrival.is_complete:
        return True
    slopes = np.abs(np.diff(arrival.wave[arrival.lead_samples :]))
    return (
        len(slopes) >= MIN_SAMPLES_AFTER_ONSET
        and len(slopes) - int(slopes.argmax()) >= MIN_SAMPLES_AFTER_PEAK
    )


class Classifier:
    """Predicts `unknown` for a low score, or a short, weak or out-of-distribution arrival."""

    def __init__(self, manifest: Manifest, model: Predict) -> None:
        self._settings = settings = manifest.settings_as(Settings)
        ranges = settings.min_inputs, settings.max_inputs
        if any(len(limits) != len(FEATURE_NAMES) for limits in ranges):
            raise BundleError(f"it needs a range for each of {len(FEATURE_NAMES)} features")
        if missing := [label for label in manifest.labels if label not in manifest.thresholds]:
            raise BundleError(f"it has no threshold for {missing[0]}")
        self._manifest, self._model = manifest, model

    def compute_scores(self, arrival: Arrival) -> Floats:
        scores: Floats = self._model(INPUT_FUNCTIONS[self._settings.inputs](arrival)[np.newaxis])[0]
        return scores

    def __call__(self, arrival: Arrival) -> tuple[str, float]:
        """Return the label and the highest score, which is 0 if the model does not apply."""
        if not is_classifiable(arrival):
            return UNKNOWN, 0.0
        scores = self.compute_scores(arrival)
        prediction = select_label(scores, self._manifest)
        best = self._manifest.labels[scores.argmax()]
        return prediction if self._is_plausible(best, arrival) else (UNKNOWN, 0.0)

    def _is_plausible(self, label: str, arrival: Arrival) -> bool:
        settings = self._settings
        if arrival.is_spike:
            return False
        if arrival.coherent_hz and label in settings.coherent_hz:
            low_hz, high_hz = settings.coherent_hz[label]
            if not low_hz <= math.sqrt(math.prod(arrival.coherent_hz)) <= high_hz:
                return False
        if label in settings.steady_labels:
            if (
                not arrival.coherent_hz
                and len(arrival.wave) - arrival.lead_samples < MIN_STEADY_SAMPLES
            ):
                return False
        elif arrival.peak_ratio < settings.min_peak_ratio:
            return False
        return is_within_training_range(
            normalize_features(arrival), settings.min_inputs, settings.max_inputs
        )
