"""Fit the substance library to examples, and generate augmented network inputs from it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from vedette_converters.thz.augmentation import SpectrumAugmenter
from vedette_converters.thz.examples import Example, group_by_label
from vedette_converters.thz.library import (
    build_pattern_examples,
    find_repeatable_peaks_thz,
    fit_substance,
    select_band,
)
from vedette_converters.thz.thresholds import fit_thresholds
from vedette_edge.apps.thz.features import PreprocessedSpectrum, preprocess_spectrum
from vedette_edge.apps.thz.settings import FIXED_BIN_COUNT, InputForm, Stages, Substance
from vedette_edge.apps.thz.spectrum import Spectrum, UnusableShotError
from vedette_hw.errors import InputError

_THRESHOLD_SAMPLE_COUNT = 300  # per substance
_OPTICS_END_BIN = 320  # above 2 THz, water vapour dominates the spectrum of a clear plastic


def stack_inputs(spectra: Iterable[PreprocessedSpectrum]) -> NDArray[np.float32]:
    return np.array([spectrum.inputs for spectrum in spectra], np.float32)


def preprocess_usable(spectra: Iterable[Spectrum], stages: Stages) -> list[PreprocessedSpectrum]:
    """Preprocess `spectra`, omitting those that the box would reject."""
    usable = []
    for spectrum in spectra:
        with suppress(UnusableShotError):
            usable.append(preprocess_spectrum(spectrum, stages))
    return usable


def choose_stages(examples: Sequence[Example], form: InputForm) -> Stages:
    """Select the band and the inputs.

    Refractive index and loss vary between pellets, so they are inputs only if a substance has
    no peaks.
    """
    stages, examples_by_label = select_band(examples), group_by_label(examples)
    if form != "shape":
        stages = replace(stages, form=form, end_bin=FIXED_BIN_COUNT)
    elif all(example.spectrum.lag_rad is not None for example in examples) and not all(
        find_repeatable_peaks_thz(members, stages) for members in examples_by_label.values()
    ):
        stages = replace(stages, optics=True, end_bin=min(stages.end_bin, _OPTICS_END_BIN))
    for label, members in examples_by_label.items():
        if not any(preprocess_usable([example.spectrum], stages) for example in members):
            raise InputError(f"{label} shares too little band with the others: leave it out.")
    return stages


class TrainingSet:
    """The library of `examples`, with generators of augmented and out-of-distribution spectra.

    `inherited` is the library of another bundle, whose patterns are among the examples.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        stages: Stages,
        seed: int,
        inherited: Mapping[str, Substance],
    ) -> None:
        self._stages = stages
        self._plain_stages = Stages(
            first_bin=stages.first_bin, end_bin=stages.end_bin, smooth=stages.smooth
        )
        self._augmenter = SpectrumAugmenter(stages, np.random.default_rng(seed))
        self._inherited: dict[str, Substance] = {}
        self._library: dict[str, Substance] = {}
        self._spectra: dict[str, list[Spectrum]] = {}
        shape_stages = replace(stages, form="shape")
        for label, members in group_by_label(examples).items():
            usable = [example for example in members if self._preprocess_plain([example.spectrum])]
            self._spectra[label] = [example.spectrum for example in usable]
            if any(example.shot for example in usable):
                peaks_thz = find_repeatable_peaks_thz(usable, self._plain_stages)
                self._library[label] = fit_substance(usable, shape_stages, peaks_thz)
            else:
                self._library[label] = self._inherited[label] = inherited[label]

    def generate_inputs(
        self, copy_count: int, *, has_ood_class: bool = False
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return inputs and class indices. A `copy_count` of 0 gives the measured spectra."""
        class_inputs = []
        for label, measured in self._spectra.items():
            spectra = self._augment_substance(label, copy_count) if copy_count else measured
            class_inputs.append(stack_inputs(preprocess_usable(spectra, self._stages)))
        if has_ood_class:
            ood_factor = 1 if self._stages.optics else max(3, len(class_inputs) // 2)
            spectra = self._generate_ood_samples(copy_count * ood_factor)
            class_inputs.append(stack_inputs(preprocess_usable(spectra, self._stages)))
        targets = np.repeat(np.arange(len(class_inputs)), list(map(len, class_inputs)))
        return np.concatenate(class_inputs), targets

    def fit_library(self) -> dict[str, Substance]:
        """Return the library with its decision thresholds."""
        count = _THRESHOLD_SAMPLE_COUNT
        measured = {
            label: self._preprocess_plain(spectra[:: len(spectra) // count + 1])
            for label, spectra in self._spectra.items()
        }
        augmented = {
            label: self._preprocess_plain(self._augment_substance(label, count))
            for label in measured
        }
        ood_samples = self._preprocess_plain(self._generate_ood_samples(5 * count))
        library = fit_thresholds(self._library, self._stages, measured, augmented, ood_samples)
        return library | self._inherited  # their thresholds came from shots that are not available

    def _preprocess_plain(self, spectra: Iterable[Spectrum]) -> list[PreprocessedSpectrum]:
        return preprocess_usable(spectra, self._plain_stages)

    def _augment_substance(self, label: str, count: int) -> list[Spectrum]:
        substance = self._library[label]
        patterns = [example.spectrum for example in build_pattern_examples({label: substance})]
        has_peaks = bool(substance.peaks_thz)
        return self._augmenter.augment_spectra(self._spectra[label], patterns, has_peaks, count)

    def _generate_ood_samples(self, count: int) -> list[Spectrum]:
        peaked = {label: entry for label, entry in self._library.items() if entry.peaks_thz}
        templates = [example.spectrum for example in build_pattern_examples(peaked)]
        for label in peaked:
            templates += self._spectra[label][:: len(self._spectra[label]) // 50 + 1]
        return [self._augmenter.generate_ood_sample(templates) for _ in range(count)]
