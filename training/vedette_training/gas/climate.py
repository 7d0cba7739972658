"""Fit each sensor's dependence on temperature and humidity."""

import numpy as np

from vedette_converters.gas.split import Split
from vedette_edge.apps.gas.calibration.calibrator import build_response_terms
from vedette_edge.apps.gas.prediction import CLEAN_CLASSES
from vedette_edge.apps.gas.preprocessing.conditioning import CLIMATE_CHANNELS, to_absolute_humidity
from vedette_edge.apps.gas.settings import Climate
from vedette_hw.signal import Floats, normalize_channel_name

MIN_ROWS = 100
MIN_EXPLAINED_FRACTION = 0.1  # of the variance that the labels do not explain
MAX_SLOPE = 0.1  # per °C or g/m3; a steeper one is a spurious correlation
RIDGE = 0.05  # suppresses the slope of a climate variable whose variance is much smaller
EXTRAPOLATION = 0.5  # of the training range, at each end


def fit_climate(split: Split, conditioned_split: Split) -> Climate | None:
    """Return None if the climate, the last two channels of `split`, explains no sensor."""
    samples = np.concatenate([run.samples[run.is_labelled] for run in split.training])
    labels = np.concatenate([run.labels[run.is_labelled] for run in split.training])
    values = np.concatenate([run.samples[run.is_labelled] for run in conditioned_split.training])
    climate = to_absolute_humidity(samples[:, -CLIMATE_CHANNELS:])
    is_usable = np.isfinite(np.hstack([values, climate, labels])).all(axis=1)
    target_count = len(split.task.targets)
    if not target_count:
        # Without concentrations, only clean air is reproducible; a sample may also be moist.
        is_clean_class = [
            normalize_channel_name(name) in CLEAN_CLASSES for name in split.task.classes
        ]
        is_usable &= labels[:, is_clean_class].sum(axis=1) > 0
    if is_usable.sum() < MIN_ROWS:
        return None
    values, climate, labels = values[is_usable], climate[is_usable], labels[is_usable]
    terms = build_response_terms(
        labels, labels[:, :target_count].max(axis=0).clip(min=1e-12).tolist()
    )
    # Winsorized, so that one outlier cannot determine a slope.
    values = values.clip(*np.quantile(values, [0.002, 0.998], axis=0))
    is_positive = values.min(axis=0) > 0
    sensor_residuals = _compute_residuals(np.log(np.where(is_positive, values, 1)), terms)
    climate_residuals = _compute_residuals(climate, terms)
    ridge = RIDGE * len(climate_residuals) * np.eye(CLIMATE_CHANNELS)
    slopes = np.linalg.solve(
        climate_residuals.T @ climate_residuals + ridge, climate_residuals.T @ sensor_residuals
    )
    unexplained_variance = (sensor_residuals - climate_residuals @ slopes).var(axis=0)
    slopes *= unexplained_variance < (1 - MIN_EXPLAINED_FRACTION) * sensor_residuals.var(axis=0)
    slopes *= np.abs(slopes).max(axis=0) <= MAX_SLOPE
    if not slopes.any():
        return None
    margin = EXTRAPOLATION * np.ptp(climate, axis=0)
    return Climate(
        mean=tuple(climate.mean(axis=0).tolist()),
        minimum=tuple((climate.min(axis=0) - margin).tolist()),
        maximum=tuple((climate.max(axis=0) + margin).tolist()),
        slopes=(tuple(slopes[0].tolist()), tuple(slopes[1].tolist())),
    )


def _compute_residuals(columns: Floats, terms: Floats) -> Floats:
    residuals: Floats = columns - terms @ np.linalg.lstsq(terms, columns, rcond=None)[0]
    return residuals
