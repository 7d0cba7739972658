"""Fit a calibration for one unit from a few labelled exposures, with NumPy only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette_edge.application import Predict
from vedette_edge.apps.gas.calibration.cross_validation import assign_folds, is_improvement
from vedette_edge.apps.gas.calibration.storage import compute_fingerprint
from vedette_edge.apps.gas.examples import Examples, Run, extract_examples
from vedette_edge.apps.gas.prediction import DecodedOutputs
from vedette_edge.apps.gas.preprocessing.conditioning import Conditioner
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer
from vedette_edge.apps.gas.recordings import Recording
from vedette_edge.apps.gas.settings import (
    MODEL_NAME,
    Calibration,
    Circuit,
    GasSettings,
    LinearResponse,
    Matrix,
)
from vedette_edge.manifest import Manifest
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats

MAX_GAIN_CHANGE = 5.0  # the factor by which a unit may be outside the training range
MAX_INDEPENDENT_EXPOSURES = 30  # caps the effective sample size of correlated reference rows
NOVELTY_MARGIN = 2.0
# Prior weights, in exposures: for a gain of 1, an offset of 0, and a class's common shift.
GAIN_PRIOR = 0.02
OFFSET_PRIOR = 0.2
CLASS_PRIOR = 0.3
SHIFT_COVARIANCE_WEIGHT = 0.3
DISCRIMINANT_RIDGE = 0.003
GAIN_RANGE = (0.4, 2.5)
EXPOSURE_ERROR = 0.01  # of full scale: the expected error on one exposure
MAX_REFINING_WINDOWS = 300
MAX_REFINED_DIRECTIONS = 12
GAUSS_NEWTON_ITERATIONS = 3
# The evidence needed to calibrate a target of a unit in distribution, and to leave out the classes
# of one that is not.
TARGET_STANDARD_ERRORS = 1.0
CLASS_STANDARD_ERRORS = 2.0
MAX_TRANSIENT_SHIFT = 0.04  # the RMS of the sensors' log gains
MIN_ERROR_REDUCTION = 0.05  # of full scale: how far a shift that small must lower a target's error
CLASSES = "classes"

type GroupIndices = NDArray[np.intp]  # the exposure index of each window


def build_response_terms(labels: Floats, output_scale: Sequence[float]) -> Floats:
    """Return the design matrix of `GasSettings.concentration_response`.

    Square roots model a MOS sensor's power law, and their products its saturation in mixtures.
    """
    square_roots = np.sqrt(labels[:, : len(output_scale)] / output_scale)
    first, second = np.triu_indices(len(output_scale))
    classes = labels[:, len(output_scale) :]
    return np.column_stack(
        [
            np.ones(len(labels)),
            square_roots,
            square_roots[:, first] * square_roots[:, second],
            classes,
        ]
    )


def to_matrix(array: Floats) -> Matrix:
    return tuple(map(tuple, array.tolist()))


@dataclass(frozen=True)
class CalibrationResult:
    calibration: Calibration
    exposure_count: int
    # Each target's mean absolute error, and the accuracy, with all exposures weighted equally.
    scores_before: dict[str, float]
    scores_after: dict[str, float]  # on held-out exposures, unless there is only one
    is_kept: dict[str, bool]  # by target, and `CLASSES` for the classes


class Calibrator:
    def __init__(
        self, manifest: Manifest, models: Mapping[str, Predict], circuit: Circuit | None
    ) -> None:
        self._manifest = manifest
        self.settings = manifest.settings_as(GasSettings)
        if self.settings.scaling is None or not (
            self.settings.concentration_response or self.settings.class_response
        ):
            raise InputError(f"{manifest.title} cannot be calibrated: use one from edge-train gas.")
        self._scaling, self._circuit = self.settings.scaling, circuit
        self.normalizer = ChannelNormalizer(self._scaling)
        max_shift = np.log(MAX_GAIN_CHANGE) / self.normalizer.spread
        self.windowing = self.normalizer.shift_bounds(
            self.settings.windowing, -max_shift, max_shift
        )
        self._predict = models[MODEL_NAME]

    def condition_recording(self, recording: Recording) -> list[Floats]:
        _, spec = self._manifest.select(recording.spec)
        conditioner = Conditioner(spec.channels, self._circuit, self.settings.climate)
        return [conditioner(samples) for samples in recording.get_columns(spec.channels)]

    def fit(self, recordings: Sequence[Recording]) -> CalibrationResult:
        """Fit a calibration, and keep it for the outputs that it improves in cross-validation."""
        examples, groups = self._select_settled_examples(recordings)
        fitted = self._fit_examples(examples, groups)
        identity = self._create_identity(fitted)
        before = self._compute_errors(identity, examples, groups)
        after = self._cross_validate(fitted, examples, groups)
        is_in_distribution = self._is_in_distribution(examples, groups)
        is_kept = self._select_outputs(fitted, before, after, is_in_distribution)
        # The shift of a unit outside the distribution is still needed for its diagnostics.
        is_needed = any(is_kept) or not is_in_distribution
        return CalibrationResult(
            self._restrict_calibration(fitted, is_kept) if is_needed else identity,
            len(before),
            self._summarize_errors(before),
            self._summarize_errors(np.where(is_kept, after, before)),
            dict(zip([*self._manifest.targets, CLASSES], is_kept, strict=False)),
        )

    def _select_outputs(
        self, fitted: Calibration, before: Floats, after: Floats, is_in_distribution: bool
    ) -> list[bool]:
        """Return whether to calibrate each target, and then the classes."""
        # Exposures of one session share its transient drift, so cross-validation rewards a
        # correction that is wrong an hour later.
        log_gains = np.array(fitted.shift) * self.normalizer.spread
        may_be_transient = np.sqrt(np.mean(log_gains**2)) < MAX_TRANSIENT_SHIFT
        min_reductions = (
            np.array(self.settings.output_scale) * MIN_ERROR_REDUCTION * may_be_transient
        )
        margin = TARGET_STANDARD_ERRORS if is_in_distribution else 0.0
        is_kept = [
            is_improvement(after[:, target] + min_reduction, before[:, target], margin)
            for target, min_reduction in enumerate(min_reductions)
        ]
        if self._manifest.labels:
            # A fold may hold a class's only exposure, which understates the calibrated accuracy.
            margin = 0.0 if is_in_distribution else CLASS_STANDARD_ERRORS
            is_worse = is_improvement(before[:, -1], after[:, -1], margin)
            is_kept.append(not is_worse and (fitted.discriminant is not None or any(is_kept)))
        return is_kept

    def _cross_validate(
        self, fitted: Calibration, examples: Examples, groups: GroupIndices
    ) -> Floats:
        """Return `_compute_errors` for each exposure, under a calibration fitted without it."""
        errors = self._compute_errors(fitted, examples, groups)
        folds = assign_folds(len(errors))
        for fold in range(folds.max() + 1) if len(errors) > 1 else ():
            is_held_out = folds[groups] == fold
            try:
                calibration = self._fit_examples(*_select_windows(examples, groups, ~is_held_out))
            except InputError:  # only this fold states every target
                calibration = self._create_identity(fitted)
            held_out = _select_windows(examples, groups, is_held_out)
            errors[folds == fold] = self._compute_errors(calibration, *held_out)
        return errors

    def _compute_errors(
        self, calibration: Calibration, examples: Examples, groups: GroupIndices
    ) -> Floats:
        """Return each exposure's absolute error per target, and then its misclassification rate."""
        levels = self._compute_levels(examples, np.array(calibration.shift))
        discriminant = np.array(calibration.discriminant or ())
        outputs = self._predict_outputs(levels)
        outputs = outputs.apply_calibration(calibration, discriminant, levels[:, -1])
        y_true, one_hot = np.hsplit(examples.labels, [len(self._manifest.targets)])
        errors = np.abs(outputs.concentrations - y_true)
        if self._manifest.labels:
            is_correct = one_hot[range(len(one_hot)), outputs.logits.argmax(axis=1)]
            errors = np.column_stack([errors, 1 - is_correct])
        return _average_by_group(errors, groups)

    def _summarize_errors(self, errors: Floats) -> dict[str, float]:
        scores = {f"{name} error": errors[:, i] for i, name in enumerate(self._manifest.targets)}
        if self._manifest.labels:
            scores["accuracy"] = 1 - errors[:, -1]
        return {
            name: float(np.nanmean(values)) for name, values in scores.items() if any(values >= 0)
        }

    def _compute_levels(self, examples: Examples, shift: Floats | float) -> Floats:
        measured = self.normalizer.to_levels(examples.frames)
        return self.normalizer.impute_channels(measured - shift, np.isnan(measured[:, -1]))

    def _is_in_distribution(self, examples: Examples, groups: GroupIndices) -> bool:
        """Return True if, without a calibration, most exposures are neither novel nor drifted."""
        levels = _average_by_group(self._compute_levels(examples, 0.0)[:, -1], groups)
        distance = np.median(self.normalizer.compute_mahalanobis_distance(levels))
        drift = np.median([self.normalizer.compute_drift(row[None]) for row in levels])
        max_drift = self._scaling.max_drift or np.inf
        return bool(distance <= self._scaling.max_distance and drift <= max_drift)

    def _create_identity(self, fitted: Calibration) -> Calibration:
        return Calibration(
            fingerprint=fitted.fingerprint,
            shift=(0.0,) * len(fitted.shift),
            max_distance=self._scaling.max_distance,
            max_drift=self._scaling.max_drift or fitted.max_drift,
            gain=(1.0,) * len(fitted.gain),
            offset=(0.0,) * len(fitted.offset),
            discriminant=None,
        )

    def _restrict_calibration(self, fitted: Calibration, is_kept: list[bool]) -> Calibration:
        """`is_kept` has a flag for each target, and then one for all classes."""
        keeps_target = is_kept[: len(fitted.gain)]
        keeps_output = keeps_target + is_kept[-1:] * len(self._manifest.labels)
        return msgspec.structs.replace(
            fitted,
            gain=tuple(np.where(keeps_target, fitted.gain, 1.0).tolist()),
            offset=tuple(np.where(keeps_target, fitted.offset, 0.0).tolist()),
            discriminant=fitted.discriminant if is_kept[-1] else None,
            uncalibrated_outputs=tuple(i for i, keeps in enumerate(keeps_output) if not keeps),
        )

    def _fit_examples(self, examples: Examples, groups: GroupIndices) -> Calibration:
        measured = self.normalizer.to_levels(examples.frames)
        is_lost = np.isnan(examples.frames[:, -1])
        uncalibrated = self.normalizer.impute_channels(measured, is_lost)
        # Each exposure has the same weight, whatever its duration.
        labels = examples.labels[np.unique(groups, return_index=True)[1]]
        shift, shift_covariance = self._estimate_shift(
            _average_by_group(uncalibrated[:, -1], groups), labels
        )
        if self._manifest.targets and not self.settings.independent_rows:
            shift = self._refine_shift(shift, shift_covariance, measured, examples.labels, groups)
        shift *= ~is_lost.all(axis=0)
        levels = self.normalizer.impute_channels(measured - shift, is_lost)
        exposure_levels = _average_by_group(levels[:, -1], groups)
        outputs = self._predict_outputs(levels)
        target_count = len(self._manifest.targets)
        predicted = _average_by_group(outputs.concentrations, groups)
        linear_fits = [
            _fit_gain_and_offset(predicted[:, target], labels[:, target], full_scale)
            for target, full_scale in enumerate(self.settings.output_scale)
        ]
        discriminant = _fit_discriminant(
            self.settings.class_response, exposure_levels, labels[:, target_count:]
        )
        distance = np.quantile(self.normalizer.compute_mahalanobis_distance(exposure_levels), 0.9)
        drift = np.median([self.normalizer.compute_drift(row[None]) for row in exposure_levels])
        return Calibration(
            fingerprint=compute_fingerprint(self._manifest),
            shift=tuple(shift.tolist()),
            max_distance=max(self._scaling.max_distance, NOVELTY_MARGIN * float(distance)),
            max_drift=max(self._scaling.max_drift or 0.0, NOVELTY_MARGIN * float(drift)),
            gain=tuple(gain for gain, _ in linear_fits),
            offset=tuple(offset for _, offset in linear_fits),
            discriminant=to_matrix(discriminant) if discriminant.size else None,
        )

    def _select_settled_examples(
        self, recordings: Sequence[Recording]
    ) -> tuple[Examples, GroupIndices]:
        """Return the windows in the second half of each exposure, and their exposure indices."""
        targets, classes = tuple(self._manifest.targets), self._manifest.labels
        runs = [
            Run(*pair)
            for recording in recordings
            for pair in zip(
                self.condition_recording(recording),
                recording.get_labels(targets, classes),
                strict=True,
            )
        ]
        examples = extract_examples(runs, self.windowing)
        examples = examples[
            np.isnan(examples.frames[:, -1]).sum(1) <= self.normalizer.max_lost_channels
        ]
        if not len(examples):
            label_names = [*targets, *([f"a class such as {classes[0]}"] if classes else [])]
            raise InputError(
                f"No window with working sensors is labelled with {' or '.join(label_names)}: "
                "mark exposures with `edge-ctl label`, or give a file with such a column."
            )
        if self.settings.independent_rows:
            return examples, np.arange(len(examples))
        groups = np.unique(examples.exposure_ids, return_inverse=True)[1]
        lengths_rows = np.zeros(groups.max() + 1, np.int64)
        np.maximum.at(lengths_rows, groups, examples.ages_rows)
        is_settled = 2 * examples.ages_rows >= lengths_rows[groups]
        return examples[is_settled], groups[is_settled]

    def _estimate_shift(self, exposure_levels: Floats, labels: Floats) -> tuple[Floats, Floats]:
        """Return the posterior mean and covariance of the level shift (empirical Bayes).

        The variance is larger in directions that varied in training, as interferents do.
        """
        settings, spread = self.settings, self.normalizer.spread
        for response, terms in (
            (settings.concentration_response, build_response_terms(labels, settings.output_scale)),
            (settings.class_response, labels[:, len(settings.output_scale) :]),
        ):
            is_complete = ~np.isnan(terms).any(axis=1)
            if response and is_complete.any():
                expected_levels = terms[is_complete] @ response.weights
                residual = (exposure_levels[is_complete] - expected_levels).mean(axis=0)
                prior = np.diag(np.mean((residual * spread) ** 2) / spread**2)
                sample_size = min(is_complete.sum(), MAX_INDEPENDENT_EXPOSURES)
                noise = np.array(response.covariance) / sample_size
                gain = prior @ np.linalg.pinv(prior + noise, hermitian=True)
                return gain @ residual, prior - gain @ prior
        raise InputError(
            f"No exposure states all of {', '.join(self._manifest.targets)}: "
            "set each of them, to 0 where the gas is absent."
        )

    def _refine_shift(
        self,
        shift: Floats,
        shift_covariance: Floats,
        measured: Floats,
        labels: Floats,
        groups: GroupIndices,
    ) -> Floats:
        """Minimize the network's error by Gauss-Newton, with `shift` as a Gaussian prior."""
        subset = slice(None, None, len(groups) // MAX_REFINING_WINDOWS + 1)
        measured, groups = measured[subset], np.unique(groups[subset], return_inverse=True)[1]
        y_true, is_lost = labels[subset, : len(self._manifest.targets)], np.isnan(measured[:, -1])
        variances, directions = np.linalg.eigh(shift_covariance)
        axes = (directions * np.sqrt(variances.clip(min=0.0))).T[-MAX_REFINED_DIRECTIONS:]
        weight = min(1.0, MAX_INDEPENDENT_EXPOSURES / (groups.max() + 1)) ** 0.5 / EXPOSURE_ERROR

        def compute_residuals(position: Floats) -> Floats:
            levels = self.normalizer.impute_channels(measured - shift - position @ axes, is_lost)
            predicted = self._predict_outputs(levels).concentrations
            errors = _average_by_group((predicted - y_true) / self.settings.output_scale, groups)
            return np.asarray(weight * np.nan_to_num(errors), np.float64).ravel()

        position, identity = np.zeros(len(axes)), np.eye(len(axes))
        for _ in range(GAUSS_NEWTON_ITERATIONS):
            jacobian = np.array(
                [
                    compute_residuals(position + step) - compute_residuals(position - step)
                    for step in identity / 2
                ]
            )
            gradient = jacobian @ compute_residuals(position) + position
            position -= np.linalg.solve(jacobian @ jacobian.T + identity, gradient)
        return np.array(shift + position @ axes, np.float64)

    def _predict_outputs(self, levels: Floats) -> DecodedOutputs:
        outputs = self._predict(self.normalizer.to_network_input(levels))
        class_count = len(self._manifest.labels)
        return DecodedOutputs.from_outputs(outputs, self.settings.output_scale, class_count)


def _select_windows(
    examples: Examples, groups: GroupIndices, is_selected: NDArray[np.bool_]
) -> tuple[Examples, GroupIndices]:
    return examples[is_selected], np.unique(groups[is_selected], return_inverse=True)[1]


def _average_by_group(rows: Floats, groups: GroupIndices) -> Floats:
    sums = np.zeros((groups.max() + 1, rows.shape[1]))
    np.add.at(sums, groups, rows)
    return sums / np.bincount(groups)[:, np.newaxis]


def _fit_gain_and_offset(
    predicted: Floats, y_true: Floats, full_scale: float
) -> tuple[float, float]:
    """Fit `y_true = gain * predicted + offset` by ridge regression towards the identity."""
    is_labelled = ~np.isnan(y_true)
    terms = np.column_stack([predicted / full_scale, np.ones(len(predicted))])[is_labelled]
    errors = (y_true - predicted)[is_labelled] / full_scale
    prior = np.diag([GAIN_PRIOR, OFFSET_PRIOR])
    gain, offset = np.linalg.solve(terms.T @ terms + prior, terms.T @ errors).tolist()
    return float(np.clip(1 + gain, *GAIN_RANGE)), offset * full_scale


def _fit_discriminant(
    response: LinearResponse | None, exposure_levels: Floats, one_hot: Floats
) -> Floats:
    """Fit a linear discriminant to the training class means, shifted towards the exposures.

    A class without exposures gets the common shift. The shifts are added to the covariance, so
    that directions in which the unit differs get less weight.
    """
    is_labelled = ~np.isnan(one_hot).any(axis=1)
    if response is None or not is_labelled.any():
        return np.empty(0)
    exposure_levels, one_hot = exposure_levels[is_labelled], one_hot[is_labelled]
    means = np.array(response.weights)
    counts = one_hot.sum(axis=0)[:, np.newaxis]
    has_exposure = counts[:, 0] > 0
    class_shifts = one_hot.T @ (exposure_levels - one_hot @ means) / counts.clip(min=1)
    common_shift = class_shifts[has_exposure].mean(axis=0)
    means = means + common_shift + (class_shifts - common_shift) * counts / (counts + CLASS_PRIOR)
    scatter = exposure_levels - one_hot @ means
    shifts = np.vstack([class_shifts[has_exposure] - common_shift, common_shift])
    covariance = (
        np.array(response.covariance)
        + scatter.T @ scatter / len(scatter)
        + SHIFT_COVARIANCE_WEIGHT * shifts.T @ shifts / len(shifts)
        + DISCRIMINANT_RIDGE * np.eye(len(common_shift))
    )
    weights = np.linalg.solve(covariance, means.T)
    return np.vstack([weights, -0.5 * (means.T * weights).sum(axis=0)])
