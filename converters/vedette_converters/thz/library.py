"""Cluster the spectra of each substance into patterns, and select the model's band."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from vedette_converters.thz.examples import Example, group_by_label, pad_absorbance
from vedette_edge.apps.thz.features import MIN_SHAPE_ABSORBANCE, preprocess_spectrum
from vedette_edge.apps.thz.library import to_spectrum
from vedette_edge.apps.thz.likelihood import KNEE
from vedette_edge.apps.thz.settings import Pattern, Stages, Substance
from vedette_edge.apps.thz.spectrum import BIN_THZ, Spectrum, UnusableShotError
from vedette_edge.kernels import savgol
from vedette_hw.signal import Floats

MAX_PATTERNS = 8
MAX_END_BIN = 480  # 3 THz
_MAX_CLUSTERED_SHOTS = 400  # per substance
_MIN_PROMINENCE = 0.25  # relative to the standard deviation of the spectrum


def select_band(examples: Sequence[Example]) -> Stages:
    """Return the band that 75% of the shots cover, for 75% of the substances."""
    first_bin = np.percentile([example.spectrum.first_bin for example in examples], 75)
    ends = [
        [example.spectrum.end_bin for example in class_examples]
        for class_examples in group_by_label(examples).values()
    ]
    end_bin = np.percentile([np.percentile(class_examples, 25) for class_examples in ends], 25)
    return Stages(first_bin=int(first_bin), end_bin=min(int(end_bin), MAX_END_BIN))


def find_repeatable_peaks_thz(class_examples: Sequence[Example], stages: Stages) -> list[float]:
    """Find the peaks of the median spectrum, in which fringes and water lines cancel."""
    from scipy.signal import find_peaks

    details = []
    for example in class_examples[:: len(class_examples) // 50 + 1]:
        with suppress(UnusableShotError):
            preprocessed = preprocess_spectrum(example.spectrum, stages)
            scale = max(
                preprocessed.absorbance.std(),
                0 if preprocessed.spectrum.lag_rad is None else MIN_SHAPE_ABSORBANCE,
            )
            details.append(
                pad_absorbance(
                    replace(preprocessed.spectrum, absorbance=preprocessed.detail / scale),
                    stages.end_bin,
                )
            )
    if not details:
        return []
    median = savgol(np.median(details, axis=0), 9, 0)
    return [BIN_THZ[index] for index in find_peaks(median, prominence=_MIN_PROMINENCE, wlen=81)[0]]


def fit_substance(
    class_examples: Sequence[Example], stages: Stages, peaks_thz: list[float]
) -> Substance:
    """Cluster the examples with k-means, and return one pattern per cluster."""
    from sklearn.cluster import KMeans

    spectra = [
        example.spectrum.crop_band(stages.first_bin, stages.end_bin)
        for example in class_examples[:: len(class_examples) // _MAX_CLUSTERED_SHOTS + 1]
    ]
    preprocessed_spectra = [preprocess_spectrum(spectrum, stages) for spectrum in spectra]
    curves = [replace(item.spectrum, absorbance=item.absorbance) for item in preprocessed_spectra]
    if stages.optics:
        inputs, count = np.array([item.inputs for item in preprocessed_spectra]), MAX_PATTERNS
    else:
        inputs = np.arcsinh(_normalize_spectra(curves, stages.first_bin, stages.end_bin) / KNEE)
        count = min(MAX_PATTERNS, len({example.group for example in class_examples}) + 1)
    count = min(count, len(np.unique(inputs, axis=0)))
    clusters = KMeans(count, n_init=1, random_state=0).fit(inputs)
    patterns = []
    for cluster, centre in enumerate(clusters.cluster_centers_):
        members = np.flatnonzero(clusters.labels_ == cluster)
        if stages.optics:  # a mean over thicknesses is no slab, so take the most central member
            typical = spectra[members[np.linalg.norm(inputs[members] - centre, axis=1).argmin()]]
        else:
            typical = _average_spectra([curves[index] for index in members])
        lag_rad = None if typical.lag_rad is None else _round_values(typical.lag_rad)
        absorbance = _round_values(typical.absorbance)
        patterns.append(
            Pattern(first_bin=typical.first_bin, absorbance=absorbance, lag_rad=lag_rad)
        )
    from_traces = any(example.spectrum.lag_rad is not None for example in class_examples)
    return Substance(patterns=patterns, from_traces=from_traces, peaks_thz=peaks_thz)


def _average_spectra(spectra: Sequence[Spectrum]) -> Spectrum:
    first_bin = int(np.median([spectrum.first_bin for spectrum in spectra]))
    end_bin = int(np.median([spectrum.end_bin for spectrum in spectra]))
    return Spectrum(first_bin, _normalize_spectra(spectra, first_bin, end_bin).mean(axis=0), 60.0)


def _normalize_spectra(spectra: Sequence[Spectrum], first_bin: int, end_bin: int) -> Floats:
    curves: Floats = np.array(
        [pad_absorbance(spectrum, end_bin)[first_bin:] for spectrum in spectra]
    )
    curves -= curves.mean(axis=1, keepdims=True)
    curves /= curves.std(axis=1, keepdims=True)
    return curves


def _round_values(values: Floats) -> list[float]:
    rounded: list[float] = values.round(3).tolist()
    return rounded


def build_pattern_examples(library: Mapping[str, Substance]) -> list[Example]:
    return [
        Example(replace(to_spectrum(pattern), snr_db=60.0), label, f"library/{label}")
        for label, substance in library.items()
        for pattern in substance.patterns
    ]
