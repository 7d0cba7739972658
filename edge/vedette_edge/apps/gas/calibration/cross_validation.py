"""Decide from cross-validated errors whether a calibration improves an output."""

import numpy as np
from numpy.typing import NDArray

from vedette_hw.signal import Floats

MAX_FOLDS = 10
MAX_BLOCKS = 50


def assign_folds(exposure_count: int) -> NDArray[np.intp]:
    """Return each exposure's fold. Many exposures are dealt in blocks, as neighbours correlate."""
    block_size = max(1, exposure_count // MAX_BLOCKS)
    return np.arange(exposure_count, dtype=np.intp) // block_size % MAX_FOLDS


def is_improvement(errors: Floats, reference_errors: Floats, standard_errors: float) -> bool:
    """Return True if the mean of `errors` is lower by more than `standard_errors`.

    Both arrays have one value per exposure, which is NaN for an exposure without a label.
    """
    reductions = (reference_errors - errors)[~np.isnan(reference_errors)]
    if len(reductions) < 2:
        return bool(reductions.sum() > 0)
    standard_error = reductions.std(ddof=1) / np.sqrt(min(len(reductions), MAX_BLOCKS))
    return bool(reductions.mean() > standard_errors * standard_error)
