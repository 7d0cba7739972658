"""Fit the settings of the box's stages to the training set."""

import msgspec
import numpy as np

from vedette_converters.gas.dataset import Task
from vedette_converters.gas.manifest import (
    create_insufficient_data_error,
    fit_windowing,
    get_rows_per_reading,
)
from vedette_converters.gas.response_range import fit_response_range
from vedette_converters.gas.split import Split
from vedette_edge.apps.gas.calibration.calibrator import build_response_terms, to_matrix
from vedette_edge.apps.gas.examples import Examples, extract_examples
from vedette_edge.apps.gas.preprocessing.features import ChannelNormalizer
from vedette_edge.apps.gas.settings import (
    MAX_WINDOW_ROWS,
    Circuit,
    Climate,
    GasSettings,
    LinearResponse,
    Windowing,
)
from vedette_edge.kernels import savgol
from vedette_hw.errors import InputError
from vedette_hw.signal import Floats
from vedette_training.gas.scaling import fit_scaling

# Frame lengths in readings, oldest first: the resolution increases towards the present.
FRAME_READINGS = (8, 5, 3, 2, 1, 1)
FIRST_FRAMES = 4  # after a start or a gap, readings begin once this many frames are full
SMOOTHED_READINGS = 5
SMOOTHING_ORDER = 2
MAX_SMOOTHED_ROWS = 101
MIN_EXAMPLES = 100
MIN_STUCK_READINGS = 20
STUCK_MARGIN = 5
COARSE_REPEAT_FRACTION = 0.3  # a sensor that repeats this often may be constant for hours
COARSE_STUCK_S = 12 * 3600.0
FEATURE_BOUND = 1e3  # times a feature's maximum magnitude


def fit_stages(
    split: Split, circuit: Circuit | None = None, climate: Climate | None = None
) -> tuple[GasSettings, Examples]:
    """Return the settings, and the training windows in which no channel is lost."""
    split, task = split.apply_conditioning(circuit, climate), split.task
    windowing = (
        _fit_row_windowing(split) if split.spec.independent_rows else _fit_series_windowing(split)
    )
    if (max_rows := max(map(len, split.training))) < windowing.first_rows:
        raise InputError(
            f"The longest unbroken recording has {max_rows} rows, and a reading needs "
            f"{windowing.first_rows}: record for longer, or give --independent-rows."
        )
    examples = extract_examples(split.training, windowing)
    examples = examples[~np.isnan(examples.frames[:, -1]).any(axis=1)]
    if len(examples) < MIN_EXAMPLES:
        detail = f"{len(examples)} labelled windows to train on, of {MIN_EXAMPLES} needed"
        raise create_insufficient_data_error(split, detail)
    concentrations, one_hot = np.split(examples.labels, [len(task.targets)], axis=1)
    _require_variety(task, concentrations, one_hot)
    full_scale = tuple(np.nanmax(concentrations, axis=0).tolist())
    scaling = fit_scaling(examples, task, split.spec.independent_rows)
    levels = ChannelNormalizer(scaling).to_levels(examples.frames[:, -1])
    # Calibration compares these responses with the settled half of each exposure.
    is_settled = examples.ages_rows >= np.median(examples.ages_rows)
    terms = build_response_terms(examples.labels, full_scale)
    is_settled |= not np.nansum(terms[is_settled], axis=0).all()
    response_range = None
    if not split.spec.independent_rows:
        response_range = fit_response_range(split, windowing, examples)
    settings = GasSettings(
        circuit=circuit,
        climate=climate,
        windowing=windowing,
        scaling=scaling,
        response_range=response_range,
        output_scale=full_scale,
        independent_rows=split.spec.independent_rows,
        class_column=task.class_column,
        class_response=_fit_response(one_hot, levels) if task.classes else None,
        concentration_response=_fit_response(terms[is_settled], levels[is_settled])
        if full_scale
        else None,
    )
    return settings, examples


def _require_variety(task: Task, concentrations: Floats, one_hot: Floats) -> None:
    for name, values in zip(task.targets, concentrations.T, strict=True):
        if len(distinct := np.unique(values[~np.isnan(values)])) < 2:
            constant = f"{distinct[0]:g}" if len(distinct) else "empty"
            raise InputError(
                f"{name} is {constant} throughout the training part: "
                "record several concentrations, each more than once."
            )
    for name, count in zip(task.classes, np.nansum(one_hot, axis=0), strict=True):
        if not count:
            raise InputError(f"No whole window of the class {name} is left: record more of it.")


def _fit_row_windowing(split: Split) -> Windowing:
    """Drift moves single features far from their range, so their bounds are very wide."""
    windowing = fit_windowing(split, [1], first_rows=1)
    bound = FEATURE_BOUND * np.abs([windowing.min_values, windowing.max_values]).max(axis=0)
    return msgspec.structs.replace(
        windowing, hop_rows=1, min_values=tuple((-bound).tolist()), max_values=tuple(bound.tolist())
    )


def _fit_series_windowing(split: Split) -> Windowing:
    rate_hz, hop_rows = split.spec.rate_hz, get_rows_per_reading(split.spec.rate_hz)
    frame_rows = [count * hop_rows for count in FRAME_READINGS]
    if sum(frame_rows) > MAX_WINDOW_ROWS:
        raise InputError(
            f"A rate of {rate_hz:.4g} Hz is too fast for a gas model: "
            "check the time column, or state the true rate with --rate."
        )
    windowing = fit_windowing(split, frame_rows, first_rows=sum(frame_rows[-FIRST_FRAMES:]))
    # The Savitzky-Golay fit is evaluated at the newest sample, so smoothing adds no delay.
    length = min(SMOOTHED_READINGS * hop_rows, MAX_SMOOTHED_ROWS)
    taps = savgol(np.eye(length), length, SMOOTHING_ORDER)[:, -1]
    samples = np.concatenate([run.samples for run in split.training])
    stuck_rows = [_estimate_stuck_rows(values[~np.isnan(values)], rate_hz) for values in samples.T]
    return msgspec.structs.replace(
        windowing, smoothing_taps=tuple(taps.tolist()), stuck_rows=tuple(stuck_rows)
    )


def _estimate_stuck_rows(values: Floats, rate_hz: float) -> int:
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    # Ignore the two longest constant runs, which may be the fault itself.
    typical_rows = int(np.sort(np.diff(starts, append=len(values)))[-3:][0])
    is_coarse = 1 - len(starts) / len(values) > COARSE_REPEAT_FRACTION
    min_rows = max(
        MIN_STUCK_READINGS * get_rows_per_reading(rate_hz), is_coarse * COARSE_STUCK_S * rate_hz
    )
    return int(max(min_rows, STUCK_MARGIN * typical_rows))


def _fit_response(terms: Floats, levels: Floats) -> LinearResponse | None:
    is_labelled = ~np.isnan(terms).any(axis=1)
    if is_labelled.sum() < 2:
        return None
    terms, levels = terms[is_labelled], levels[is_labelled]
    weights = np.array(np.linalg.lstsq(terms, levels, rcond=1e-6)[0], np.float64)
    covariance = np.atleast_2d(np.cov((levels - terms @ weights).T))
    return LinearResponse(
        weights=to_matrix(weights.round(6)), covariance=to_matrix(covariance.round(7))
    )
