"""Fit the range and direction of each sensor's response to gas."""

import msgspec
import numpy as np

from vedette_converters.gas.dataset import Task
from vedette_converters.gas.manifest import TAIL_FRACTION
from vedette_converters.gas.split import Split
from vedette_edge.apps.gas.diagnostics.array_warm_up import ArrayWarmUpTracker
from vedette_edge.apps.gas.diagnostics.warm_up import WARM_UP_S
from vedette_edge.apps.gas.examples import Examples, Run, extract_examples
from vedette_edge.apps.gas.prediction import CLEAN_CLASSES
from vedette_edge.apps.gas.preprocessing.features import Flags
from vedette_edge.apps.gas.settings import ResponseRange, Windowing
from vedette_hw.signal import Floats, normalize_channel_name

MAX_UNRELIABLE_FRACTION = 0.01  # of the labelled windows
MAX_UNRELIABLE_RUNS = 2  # so few may really have started cold


def is_clean_air(examples: Examples, task: Task) -> Flags:
    concentrations, one_hot = np.split(examples.labels, [len(task.targets)], axis=1)
    clean_classes = [normalize_channel_name(name) in CLEAN_CLASSES for name in task.classes]
    has_clean_class = one_hot[:, clean_classes].any(axis=1) | (not task.classes)
    return np.asarray((concentrations == 0).all(axis=1) & has_clean_class)


def is_rising_with_gas(values: Floats, examples: Examples, task: Task) -> Flags:
    """Return True for a conductance and False for a resistance, by covariance with the labels."""
    concentrations = examples.labels[:, : len(task.targets)]
    if concentrations.size:
        gas = np.nansum(concentrations / np.nanmax(concentrations, axis=0, initial=1e-300), axis=1)
    else:
        gas = np.where(is_clean_air(examples, task), 0.0, 1.0)
    return np.asarray((gas - gas.mean()) @ np.nan_to_num(values - np.nanmean(values, axis=0)) >= 0)


def fit_response_range(split: Split, windowing: Windowing, examples: Examples) -> ResponseRange:
    values = examples.frames[:, -1]
    low, high = np.nanquantile(values, [TAIL_FRACTION, 1 - TAIL_FRACTION], axis=0)
    high = np.where(high > low, high, low + np.abs(low) + 1)
    is_rising = is_rising_with_gas(values, examples, split.task)
    weakest, strongest = np.where(is_rising, [low, high], [high, low]).tolist()
    response_range = ResponseRange(weakest=tuple(weakest), strongest=tuple(strongest))
    unreliable_counts = [
        _count_unreliable_windows(run, split, windowing, response_range) for run in split.training
    ]
    window_count = sum(int(run.is_labelled.sum()) for run in split.training) / windowing.hop_rows
    is_rare = (
        np.count_nonzero(unreliable_counts) <= MAX_UNRELIABLE_RUNS
        or sum(unreliable_counts) <= MAX_UNRELIABLE_FRACTION * window_count
    )
    return msgspec.structs.replace(response_range, detects_warm_up=bool(is_rare))


def _count_unreliable_windows(
    run: Run, split: Split, windowing: Windowing, response_range: ResponseRange
) -> int:
    """Count the labelled windows at a run's start that the box would reject as warm-up."""
    row_count = round(WARM_UP_S * split.spec.rate_hz)
    examples = extract_examples([Run(run.samples[:row_count], run.labels[:row_count])], windowing)
    period_s = windowing.hop_rows / split.spec.rate_hz
    tracker, count = ArrayWarmUpTracker({}, period_s, None, response_range), 0
    tracker.resume(0.0, run.samples[0].tolist())
    for index, is_clean in enumerate(is_clean_air(examples, split.task).tolist()):
        frames = examples.frames[index]
        tracker.update(index * period_s, frames[-1], frames, is_known=True)
        count += tracker.phase.is_unreliable(is_clean)
    return count
