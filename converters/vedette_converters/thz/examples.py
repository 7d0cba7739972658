"""Compute the spectra of labelled shots with the box's stages, and remove outliers."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from vedette_converters.thz.dataset import LabelledShot
from vedette_edge.apps.thz.features import MIN_BAND_THZ
from vedette_edge.apps.thz.preprocessing.transform import ShotTransformer
from vedette_edge.apps.thz.spectrum import STEP_THZ, Spectrum, UnusableShotError
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats
from vedette_hw.thz.shot import Shot

_CONSENSUS_MATCH, _OUTLIER_MATCH = 0.8, 0.4
_COMPARED_BINS = slice(48, 304)  # 0.3 to 1.9 THz

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Example:
    spectrum: Spectrum
    label: str
    group: str
    shot: Shot | None = None  # None for a pattern from another bundle's library


def build_examples(shots: Sequence[LabelledShot]) -> list[Example]:
    transformer, examples, reasons = ShotTransformer(), [], Counter[str]()
    for labelled in shots:
        try:
            spectrum = transformer.compute_spectrum(labelled.shot)
            if len(spectrum.absorbance) * STEP_THZ < MIN_BAND_THZ:
                raise UnusableShotError(f"Less than {MIN_BAND_THZ} THz is above the noise.")
            examples.append(Example(spectrum, labelled.label, labelled.group, labelled.shot))
        except UnusableShotError as error:
            reasons[str(error)] += 1
    if unusable_labels := {shot.label for shot in shots} - {example.label for example in examples}:
        raise InputError(
            f"No shot of {min(unusable_labels)} can be used "
            f"({reasons.most_common(1)[0][0].rstrip('.')}): "
            "measure it again, or leave it out."
        )
    for reason, count in reasons.most_common(3):
        log.warning("Left out %d shots. %s", count, reason)
    return examples


def group_by_label(examples: Sequence[Example]) -> dict[str, list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.label].append(example)
    return dict(sorted(groups.items()))


def pad_absorbance(spectrum: Spectrum, end_bin: int) -> Floats:
    """Return the absorbance of bins [0, `end_bin`), with the edge values outside its band."""
    return spectrum.absorbance.take(np.arange(end_bin) - spectrum.first_bin, mode="clip")


def remove_outliers(examples: Sequence[Example], log_removed: bool = False) -> list[Example]:
    """Remove the examples that lack the peaks on which the rest of their class agrees."""
    inliers: list[Example] = []
    for label, class_examples in group_by_label(examples).items():
        is_typical = _find_inliers(class_examples)
        inliers += compress(class_examples, is_typical)
        outlier_groups = [
            example.group
            for example, is_inlier in zip(class_examples, is_typical, strict=True)
            if not is_inlier
        ]
        if log_removed and outlier_groups:
            runs = ", ".join(sorted(set(outlier_groups))[:3])
            log.warning(
                "Left out %d shots of %s that lack its peaks: %s.", len(outlier_groups), label, runs
            )
    return inliers


def _find_inliers(class_examples: list[Example]) -> list[bool]:
    curves = np.array(
        [
            pad_absorbance(example.spectrum, _COMPARED_BINS.stop)[_COMPARED_BINS]
            for example in class_examples
        ]
    )
    parabolas = np.linalg.qr(np.vander(np.linspace(-1, 1, curves.shape[1]), 3))[0]
    details = curves - curves @ parabolas @ parabolas.T
    details /= np.linalg.norm(details, axis=1, keepdims=True) + 1e-300
    median_detail = np.median(details, axis=0)
    matches = details @ median_detail / (np.linalg.norm(median_detail) + 1e-300)
    has_consensus = len(class_examples) >= 5 and np.percentile(matches, 25) > _CONSENSUS_MATCH
    return [not has_consensus or match > _OUTLIER_MATCH for match in matches]
