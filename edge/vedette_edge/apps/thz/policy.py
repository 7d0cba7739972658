"""Decide between a substance and `unknown`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vedette_edge.apps.thz.features import TRACE_FLOOR, PreprocessedSpectrum
from vedette_edge.apps.thz.library import PatternMatcher, find_peaks_thz
from vedette_edge.apps.thz.likelihood import SpectrumLikelihood
from vedette_edge.apps.thz.optics import MIN_DELAY_PS
from vedette_edge.apps.thz.settings import Settings, Substance
from vedette_edge.classes import UNKNOWN
from vedette_edge.manifest import BundleError
from vedette_hw.signal import Floats

CANDIDATE_COUNT = 3
PEAK_TOLERANCE_THZ = 0.05
MIN_PROBABILITY = 0.5
MIN_PEAK_MATCH = 0.4  # below this correlation, the peaks are absent
MIN_TRACE_SCORE = 0.95
MIN_SPECTRUM_SCORE = 0.99  # an absorption spectrum has no noise estimate, so noise can mimic a peak


class Identification(NamedTuple):
    """The field names are those of the `identification` event."""

    label: str
    confidence: float
    reason: str | None
    candidates: list[dict[str, object]]
    peaks_thz: list[float]


class Policy:
    """Accepts a substance if either criterion holds.

    1. The log odds of the whole spectrum reach `min_log_odds`. This works for weak peaks too.
    2. The network is confident and the peaks reach `min_match`. This works on any instrument.
    """

    def __init__(self, labels: Sequence[str], settings: Settings) -> None:
        if not labels or set(labels) != set(settings.library):
            raise BundleError("its library does not hold its labels")
        self._labels = labels
        self._substances = [settings.library[label] for label in labels]
        self._matchers = [PatternMatcher(item, settings.stages) for item in self._substances]
        curves = [matcher.curves for matcher in self._matchers]
        self._likelihood = SpectrumLikelihood(curves, settings.stages)
        self._has_seen_traces = any(substance.from_traces for substance in self._substances)
        self._uses_library_ranking = settings.stages.form == "shape" and not settings.stages.optics

    def identify_substance(
        self, preprocessed: PreprocessedSpectrum, scores: Floats
    ) -> Identification:
        """`scores` has one entry per label, and may end with one for out-of-distribution."""
        probabilities, peaks = scores[: len(self._labels)].tolist(), find_peaks_thz(preprocessed)
        library_probabilities = self._compute_library_probabilities(
            preprocessed, peaks, probabilities.index(max(probabilities))
        )
        if library_probabilities and self._uses_library_ranking:
            probabilities = library_probabilities
        ranked = sorted(range(len(probabilities)), key=probabilities.__getitem__, reverse=True)[
            :CANDIDATE_COUNT
        ]
        matches = [self._matchers[index].match_spectrum(preprocessed)[0] for index in ranked]
        candidates: list[dict[str, object]] = [
            {
                "label": self._labels[label_index],
                "confidence": round(probabilities[label_index], 3),
                "match": round(match, 3),
            }
            for label_index, match in zip(ranked, matches, strict=True)
        ]
        best, reason = ranked[0], _get_empty_beam_reason(preprocessed)
        if not reason and not (library_probabilities and probabilities[best] >= MIN_PROBABILITY):
            reason = self._get_rejection_reason(
                preprocessed, best, probabilities[best], matches[0], peaks
            )
        label = UNKNOWN if reason else self._labels[best]
        return Identification(label, round(probabilities[best], 3), reason, candidates, peaks)

    def _compute_library_probabilities(
        self, preprocessed: PreprocessedSpectrum, peaks: list[float], network_choice: int
    ) -> list[float] | None:
        """Return each substance's probability by criterion 1, or None if it accepts none."""
        is_trace = preprocessed.spectrum.lag_rad is not None
        if is_trace and not self._has_seen_traces:
            return None
        odds = self._likelihood.compute_log_odds(preprocessed)
        best = int(odds.argmax()) if self._uses_library_ranking else network_choice
        substance = self._substances[best]
        # A trace has an instrument-specific baseline and a known noise, so require its peaks.
        lacks_peaks = substance.peaks_thz and not _has_matching_peak(substance, peaks)
        if is_trace and (not substance.from_traces or lacks_peaks):
            return None
        if odds[best] < substance.min_log_odds:
            return None
        # The odds discount fringes and water lines, which can make any rise resemble a weak peak.
        if (
            substance.peaks_thz
            and self._matchers[best].match_spectrum(preprocessed)[0] < MIN_PEAK_MATCH
        ):
            return None
        relative_odds = np.exp(odds - odds[best])
        odds_sum = float(relative_odds.sum()) if self._uses_library_ranking else 1.0
        total = odds_sum + math.exp(substance.min_log_odds - odds[best])
        return (relative_odds / total).tolist() if 1 / total >= MIN_PROBABILITY else None

    def _get_rejection_reason(
        self,
        preprocessed: PreprocessedSpectrum,
        best: int,
        confidence: float,
        match: float,
        peaks: list[float],
    ) -> str | None:
        """Return why criterion 2 fails, or None if it holds."""
        substance = self._substances[best]
        uses_optics = preprocessed.slab is not None and not substance.peaks_thz
        min_score = MIN_SPECTRUM_SCORE if preprocessed.spectrum.lag_rad is None else MIN_TRACE_SCORE
        if confidence < (MIN_PROBABILITY if uses_optics else min_score):
            return "It is like none of the model's substances, or like several."
        if uses_optics:
            return None
        if not substance.peaks_thz:
            return f"Its spectrum is too unlike that of {self._labels[best]}, which has no peaks."
        if not _has_matching_peak(substance, peaks):
            return f"It has no peak of {self._labels[best]} above the noise."
        if match < substance.min_match:
            return f"Its peaks match those of {self._labels[best]} too poorly."
        return None


def _has_matching_peak(substance: Substance, peaks: list[float]) -> bool:
    return any(
        abs(expected - observed) < PEAK_TOLERANCE_THZ
        for expected in substance.peaks_thz
        for observed in peaks
    )


def _get_empty_beam_reason(preprocessed: PreprocessedSpectrum) -> str | None:
    if preprocessed.slab:
        if preprocessed.slab.delay_ps < MIN_DELAY_PS:
            return "The beam is empty, or the sample is too thin: it does not delay the pulse."
    elif preprocessed.spectrum.lag_rad is not None and preprocessed.absorbance_std < TRACE_FLOOR:
        return "The beam is empty, or the sample absorbs too little."
    return None
