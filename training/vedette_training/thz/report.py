"""Report sections: the library, and the ablations of Hu and Cai's paper."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from vedette_converters.thz.examples import Example
from vedette_converters.thz.training_set import preprocess_usable, stack_inputs
from vedette_edge.application import Predict
from vedette_edge.apps.thz.library import to_spectrum
from vedette_edge.apps.thz.policy import MIN_SPECTRUM_SCORE, MIN_TRACE_SCORE
from vedette_edge.apps.thz.settings import FIXED_BIN_COUNT, Settings, Stages
from vedette_edge.apps.thz.spectrum import STEP_THZ, Spectrum
from vedette_edge.classes import UNKNOWN
from vedette_training.report import Figure, Section, Table
from vedette_training.thz.model import FittedModel

DILUTIONS = {"1:0": 1.0, "1:1": 1 / 2, "1:2": 1 / 3}  # substance to filler
_DILUTED_NOISE = 0.03  # relative to the standard deviation of the undiluted spectrum

type Refit = Callable[[Sequence[Example], Stages], FittedModel]
log = logging.getLogger(__name__)


def predict_nearest_neighbour(
    training: Sequence[Example], spectra: Sequence[Spectrum], stages: Stages
) -> list[str]:
    plain = msgspec.structs.replace(stages, form="plain", optics=False)
    known = [
        (spectrum, example.label)
        for example in training
        for spectrum in preprocess_usable([example.spectrum], plain)
    ]
    stored = stack_inputs(spectrum for spectrum, _ in known)
    stored /= np.linalg.norm(stored, axis=1, keepdims=True)
    return [
        known[int((stored @ stack_inputs(usable)[0]).argmax())][1] if usable else UNKNOWN
        for usable in (preprocess_usable([spectrum], plain) for spectrum in spectra)
    ]


def _compute_accuracy(y_pred: Sequence[str], validation: Sequence[Example]) -> float:
    pairs = zip(y_pred, validation, strict=True)
    return float(np.mean([label == example.label for label, example in pairs]))


def build_concentration_section(
    fitted: FittedModel,
    predict: Predict,
    training: Sequence[Example],
    validation: Sequence[Example],
) -> Section:
    rng, rows = np.random.default_rng(0), []

    def dilute_spectrum(spectrum: Spectrum, fraction: float) -> Spectrum:
        values = spectrum.absorbance
        noise = rng.normal(0, _DILUTED_NOISE * values.std(), len(values))
        return replace(spectrum, absorbance=fraction * values + noise)

    for name, fraction in DILUTIONS.items():
        spectra = [dilute_spectrum(example.spectrum, fraction) for example in validation]
        y_pred = (
            fitted.predict_labels(spectra, predict),
            predict_nearest_neighbour(training, spectra, fitted.settings.stages),
        )
        rows.append(
            (
                name,
                _compute_accuracy(y_pred[0], validation),
                _compute_accuracy(y_pred[1], validation),
            )
        )
    note = (
        "Simulated: the absorbance of each held-back shot is scaled down as if it were mixed with "
        "a clear filler, and the same noise is added at every concentration."
    )
    table = Table("Accuracy", ("Substance to filler", "int8", "Nearest neighbour"), rows)
    return Section("By concentration", [note, table])


def build_ablation_section(
    refit: Refit, stages: Stages, training: Sequence[Example], validation: Sequence[Example]
) -> Section:
    log.info("Fitting short runs for the report's comparisons; --once skips them.")
    variants = {
        "As trained": stages,
        "Without smoothing": msgspec.structs.replace(stages, smooth=False),
    }
    max_end_bin = max(example.spectrum.end_bin for example in training)
    for bins in (160, FIXED_BIN_COUNT, 320):
        if bins != stages.end_bin and stages.first_bin + 104 < bins < max_end_bin:
            name = f"First {bins} bins, to {bins * STEP_THZ:.1f} THz"
            variants[name] = msgspec.structs.replace(stages, end_bin=bins)
    spectra, rows = [example.spectrum for example in validation], []
    for name, variant in variants.items():
        fitted = refit(training, variant)
        y_pred = (
            fitted.predict_labels(spectra, fitted.predict),
            predict_nearest_neighbour(training, spectra, variant),
        )
        rows.append(
            (
                name,
                _compute_accuracy(y_pred[0], validation),
                _compute_accuracy(y_pred[1], validation),
            )
        )
    parts: list[str | Table | Figure] = [
        "Each row is a short fit of its own, in float, scored on the held-back shots.",
        Table("Accuracy", ("", "Model", "Nearest neighbour"), rows),
    ]
    if len(labels := sorted({example.label for example in training})) >= 4:
        parts.append(_build_open_set_table(refit, stages, training, labels))
    return Section("Smoothing, number of bins, and substances left out", parts)


def _build_open_set_table(
    refit: Refit, stages: Stages, training: Sequence[Example], labels: list[str]
) -> Table:
    rows = []
    for absent in (labels[::2], labels[1::2]):
        fitted = refit([example for example in training if example.label not in absent], stages)
        for label in absent:
            spectra = [example.spectrum for example in training if example.label == label]
            y_pred = fitted.predict_labels(spectra[:: len(spectra) // 200 + 1], fitted.predict)
            rows.append((label, y_pred.count(UNKNOWN) / len(y_pred)))
    return Table(
        "Each substance, to a model of the other half", ("", "Called unknown"), sorted(rows)
    )


def build_library_section(settings: Settings) -> Section:
    def draw_patterns(axes: Any) -> None:
        for height, (label, substance) in enumerate(settings.library.items()):
            for spectrum in map(to_spectrum, substance.patterns):
                values = spectrum.absorbance
                curve = (values - values.min()) / np.ptp(values)
                axes.plot(spectrum.frequency_thz, curve - height, f"C{height % 10}", linewidth=0.6)
            axes.annotate(label, (0.2, 0.6 - height), parse_math=False)
        axes.set(xlabel="Frequency, THz", yticks=[])

    rows = [
        (
            label,
            ", ".join(f"{peak_thz:.2f}" for peak_thz in substance.peaks_thz) or "none",
            substance.min_log_odds,
            substance.min_match,
        )
        for label, substance in settings.library.items()
    ]
    header = ("", "Peaks, THz", "Minimum log odds", "Minimum match")
    note = (
        "A shot is named if its whole spectrum reaches the log odds against a smooth curve, or if "
        f"its peaks reach the match and the network scores it {MIN_TRACE_SCORE:g} "
        f"({MIN_SPECTRUM_SCORE:g} for an absorption spectrum)."
    )
    if settings.stages.optics:
        note += " A material without peaks is also named by its index and loss."
    figure = Figure("Patterns", draw_patterns, (5.5, 1 + 0.6 * len(rows)))
    return Section("Library", [note, Table("Thresholds", header, rows), figure])
