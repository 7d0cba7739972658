"""Fit the two decision thresholds of each substance: `min_log_odds` and `min_match`."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from vedette_edge.apps.thz.features import PreprocessedSpectrum
from vedette_edge.apps.thz.library import PatternMatcher
from vedette_edge.apps.thz.likelihood import SpectrumLikelihood
from vedette_edge.apps.thz.settings import Stages, Substance

FALSE_MATCH_PERCENT = 0.5  # of out-of-distribution samples, and of other substances' spectra
MATCH_RANGE = (0.85, 0.92)
# In leave-one-substance-out tests, false identifications start below this range.
LOG_ODDS_RANGE = (12.0, 18.0)
_MISS_PERCENT = 2.0  # of the substance's measured spectra
_LOG_ODDS_MARGIN = 3.0  # subtracted from that percentile

type SpectraByLabel = Mapping[str, Sequence[PreprocessedSpectrum]]


def fit_thresholds(
    library: Mapping[str, Substance],
    stages: Stages,
    measured: SpectraByLabel,
    augmented: SpectraByLabel,
    ood_samples: Sequence[PreprocessedSpectrum],
) -> dict[str, Substance]:
    fitted = {}
    for label, substance in library.items():
        matcher = PatternMatcher(substance, stages)
        others = [spectrum for name in augmented if name != label for spectrum in augmented[name]]
        match = max(
            _compute_false_match_level(matcher, negatives)
            for negatives in (ood_samples, others or ood_samples)
        )
        log_odds = _compute_second_best_log_odds(matcher, stages, measured[label])
        min_log_odds = np.percentile(log_odds, _MISS_PERCENT) - _LOG_ODDS_MARGIN
        fitted[label] = replace(
            substance,
            min_log_odds=round(float(np.clip(min_log_odds, *LOG_ODDS_RANGE)), 1),
            min_match=round(float(np.clip(match, *MATCH_RANGE)), 3),
        )
    return fitted


def _compute_false_match_level(
    matcher: PatternMatcher, negatives: Sequence[PreprocessedSpectrum]
) -> float:
    matches = [matcher.match_spectrum(spectrum)[0] for spectrum in negatives]
    return float(np.percentile(matches, 100 - FALSE_MATCH_PERCENT))


def _compute_second_best_log_odds(
    matcher: PatternMatcher, stages: Stages, spectra: Sequence[PreprocessedSpectrum]
) -> list[float]:
    """The best pattern was fitted to the spectrum, so the second estimates an unseen sample."""
    likelihood = SpectrumLikelihood(list(matcher.curves[:, np.newaxis]), stages)
    return [float(np.sort(likelihood.compute_log_odds(spectrum))[-2:][0]) for spectrum in spectra]
