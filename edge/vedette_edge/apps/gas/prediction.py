"""Run the model, and decode its outputs into concentrations and classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vedette_edge.application import Predict
from vedette_edge.apps.gas.alarms.reporter import Values
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer, Flags, NoveltyResult
from vedette_edge.apps.gas.settings import Calibration, GasSettings
from vedette_edge.classes import UNKNOWN, select_labels
from vedette_edge.manifest import Manifest
from vedette_hw.signal import Floats, normalize_channel_name

LOGIT_SCALE = 12.0  # logits share the output's int8 range with concentrations of 0 to 1
MIN_CONFIDENCE = 0.4
MIN_CONFIDENCE_OVER_CHANCE = 1.25  # a factor on 1 / classes, which applies to two or three classes
MAX_NETWORK_LOG_ODDS = 3.0  # limits the network's weight against a calibration's discriminant
# Full scale is a target's maximum in training. The network's output saturates just above it.
MAX_FULL_SCALE_FRACTION = 1.15
CLEAN_AIR_FRACTION = 0.02  # of full scale
SIGNIFICANT_DIGITS = 4  # of full scale
CLEAN_CLASSES = ("air", "clean", "clean air", "clean_air", "clean-air", "background", "baseline")


def is_off_scale(outputs: Floats, target_count: int, class_count: int) -> Flags:
    """Flag windows with a concentration that is above the trusted range, or clipped by int8."""
    copies = outputs.reshape(len(outputs), target_count + class_count, -1)[:, :target_count]
    first, last = copies[:, :, 0], copies[:, :, -1]  # dithered, so they are equal only if clipped
    is_clipped = (first == last) & (first > 1)
    return np.asarray(((first > MAX_FULL_SCALE_FRACTION) | is_clipped).any(axis=1))


@dataclass(frozen=True, eq=False)
class DecodedOutputs:
    concentrations: Floats  # (windows, targets)
    logits: Floats  # (windows, classes)

    @classmethod
    def from_outputs(
        cls, outputs: Floats, output_scale: Sequence[float], class_count: int
    ) -> DecodedOutputs:
        """Average the dithered copies of each output, which resolves less than one int8 step."""
        target_count = len(output_scale)
        copies = outputs.reshape(len(outputs), target_count + class_count, -1)
        means = copies.sum(axis=2) / copies.shape[2]
        concentrations = np.maximum(means[:, :target_count] * output_scale, 0.0)
        return cls(concentrations, means[:, target_count:] * LOGIT_SCALE)

    def apply_calibration(
        self, calibration: Calibration, discriminant: Floats, levels: Floats
    ) -> DecodedOutputs:
        """`discriminant` is that of `calibration` as an array; `levels` is (windows, sensors)."""
        values = np.maximum(self.concentrations * calibration.gain + calibration.offset, 0.0)
        if not discriminant.size:
            return DecodedOutputs(values, self.logits)
        log_odds = self.logits - self.logits.max(axis=1, keepdims=True)
        scores = levels @ discriminant[:-1] + discriminant[-1]
        return DecodedOutputs(values, scores + log_odds.clip(min=-MAX_NETWORK_LOG_ODDS))

    @property
    def probabilities(self) -> Floats:
        odds = np.exp(self.logits - self.logits.max(axis=1, keepdims=True, initial=-np.inf))
        probabilities: Floats = odds / odds.sum(axis=1, keepdims=True)
        return probabilities

    def select_labels(self, labels: Sequence[str]) -> list[tuple[str, float]]:
        """Return each window's class or `unknown`, and the probability of its top class."""
        threshold = max(MIN_CONFIDENCE, MIN_CONFIDENCE_OVER_CHANCE / len(labels))
        return select_labels(self.probabilities, labels, dict.fromkeys(labels, threshold))


@dataclass(slots=True)
class Prediction:
    values: Values
    label: str | None
    extra_fields: dict[str, Any]  # of the `reading` event
    is_clean_air: bool = False
    is_off_scale: bool = False
    distrust_reason: str | None = None  # why the reading cannot show that the air is clean

    def mark_distrusted(self, reason: str) -> None:
        """Withhold the class. The concentrations remain, so that they can still raise an alarm."""
        self.distrust_reason = reason
        if "confidence" in self.extra_fields:
            self.label, self.extra_fields["confidence"] = UNKNOWN, None


class GasPredictor:
    def __init__(
        self,
        manifest: Manifest,
        settings: GasSettings,
        predict: Predict,
        calibration: Calibration | None,
    ) -> None:
        self._targets, self._labels = tuple(manifest.targets), manifest.labels
        self._settings, self._predict, self._calibration = settings, predict, calibration
        self._discriminant = np.array((calibration and calibration.discriminant) or ())
        self._normalizer = ChannelNormalizer(settings.scaling) if settings.scaling else None
        self._full_scale = np.array(settings.output_scale)
        magnitudes = [math.floor(math.log10(scale)) for scale in settings.output_scale]
        self._rounding_factors = np.array(
            [10.0 ** max(0, SIGNIFICANT_DIGITS - magnitude) for magnitude in magnitudes]
        )

    def create_unknown(self) -> Prediction:
        extra_fields = {"confidence": None} if self._labels else {}
        return Prediction(dict.fromkeys(self._targets), UNKNOWN, extra_fields)

    def __call__(self, inputs: Floats, novelty: NoveltyResult) -> list[Prediction]:
        """Return a prediction for every window. `inputs` has rows for the known windows only."""
        predictions = iter(self._predict_known(inputs, novelty) if len(inputs) else ())
        return [
            next(predictions) if is_known else self.create_unknown()
            for is_known in novelty.is_known.tolist()
        ]

    def _run_network(self, inputs: Floats, novelty: NoveltyResult) -> Floats:
        """Take the outputs that the calibration leaves out from a run without its shift."""
        outputs, calibration = self._predict(inputs), self._calibration
        if not (calibration and calibration.uncalibrated_outputs and self._normalizer):
            return outputs
        levels = novelty.levels[novelty.is_known] + calibration.shift
        unshifted = self._predict(self._normalizer.to_network_input(levels))
        shape = (len(outputs), len(self._targets) + len(self._labels), -1)
        merged, indices = outputs.reshape(shape).copy(), list(calibration.uncalibrated_outputs)
        merged[:, indices] = unshifted.reshape(shape)[:, indices]
        return merged.reshape(outputs.shape)

    def _predict_known(self, inputs: Floats, novelty: NoveltyResult) -> list[Prediction]:
        outputs, class_count = self._run_network(inputs, novelty), len(self._labels)
        decoded = DecodedOutputs.from_outputs(outputs, self._settings.output_scale, class_count)
        if self._calibration:
            levels = novelty.levels[novelty.is_known, -1]
            decoded = decoded.apply_calibration(self._calibration, self._discriminant, levels)
        rounded = np.rint(decoded.concentrations * self._rounding_factors) / self._rounding_factors
        fractions = (decoded.concentrations / self._full_scale).max(axis=1, initial=0.0)
        off_scale = [False] * len(inputs)
        if self._settings.scaling:  # an imported model has no known full scale
            off_scale = is_off_scale(outputs, len(self._targets), class_count).tolist()
        rows = zip(
            rounded.tolist(), (fractions <= CLEAN_AIR_FRACTION).tolist(), off_scale, strict=True
        )
        predictions = [
            Prediction(dict(zip(self._targets, values, strict=True)), None, {}, is_clean, is_off)
            for values, is_clean, is_off in rows
        ]
        if self._labels:
            labels = decoded.select_labels(self._labels)
            for prediction, (label, confidence) in zip(predictions, labels, strict=True):
                prediction.label, prediction.extra_fields["confidence"] = label, confidence
                prediction.is_clean_air &= normalize_channel_name(label) in CLEAN_CLASSES
                if label == UNKNOWN:
                    prediction.values = dict.fromkeys(self._targets)
        return predictions
