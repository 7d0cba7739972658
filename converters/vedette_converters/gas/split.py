"""Split by recording or by time. A split by window would leak, since windows overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vedette_converters.gas.dataset import Task
from vedette_converters.holdout import get_validation_size
from vedette_edge.apps.gas.examples import Run
from vedette_edge.apps.gas.preprocessing.conditioning import Conditioner
from vedette_edge.apps.gas.recordings import Recording
from vedette_edge.apps.gas.settings import Circuit, Climate
from vedette_edge.manifest import RATE_TOLERANCE
from vedette_hw.errors import InputError
from vedette_hw.signal import SignalSpec

VALIDATION_FRACTION = 0.15
MIN_RECORDINGS_FOR_HOLD_OUT = 5
MIN_CLASS_RECORDINGS_FOR_HOLD_OUT = 3
MAX_LISTED_NAMES = 8


@dataclass(frozen=True)
class Split:
    """A recording that is split by time is in both sets, each with only its own labels."""

    spec: SignalSpec  # of the samples
    task: Task
    training: Sequence[Run]
    validation: Sequence[Run]
    names: tuple[str, ...]
    description: str
    all_runs: Sequence[Run]

    def merge_validation(self) -> Split:
        """Return a split that also trains on the validation set."""
        return replace(self, training=self.all_runs)

    def apply_conditioning(self, circuit: Circuit | None, climate: Climate | None) -> Split:
        create_conditioner = partial(Conditioner, self.spec.channels, circuit, climate)
        training, validation = (
            [Run(create_conditioner()(run.samples), run.labels) for run in runs]
            for runs in (self.training, self.validation)
        )
        spec = replace(self.spec, channels=create_conditioner().sensors)
        return replace(self, spec=spec, training=training, validation=validation)


def split_recordings(
    recordings: Sequence[Recording], channels: Sequence[str], task: Task, offset: float = 0.0
) -> Split:
    """`offset`, in [0, 1), moves the validation set, for repeated splits."""
    _require_one_rate(recordings)
    # Stratified: single-class recordings are split within their class.
    groups: dict[int | None, list[tuple[Recording, list[Run]]]] = {}
    for recording in recordings:
        labels = recording.get_labels(task.targets, task.classes)
        runs = list(map(Run, recording.get_columns(channels), labels, strict=True))
        class_indices = np.unique(_get_class_indices(runs, task)).tolist()
        if any(run.is_labelled.any() for run in runs):
            only_class = (
                class_indices[0] if len(class_indices) == 1 and class_indices[0] >= 0 else None
            )
            groups.setdefault(only_class, []).append((recording, runs))
    training: list[Run] = []
    validation: list[Run] = []
    validation_names, is_split_by_time = [], False
    for only_class, members in groups.items():
        selected = _select_validation_recordings(len(members), only_class is not None, offset)
        is_split_by_time = is_split_by_time or not selected
        validation_names += [Path(members[index][0].name).name for index in selected]
        for index, (_, runs) in enumerate(members):
            if selected:
                (validation if index in selected else training).extend(runs)
            else:
                _split_by_time(runs, task, offset, training, validation)
    description = _describe_split(validation_names, is_split_by_time, task)
    spec = replace(recordings[0].spec, channels=tuple(channels))
    all_runs = [run for members in groups.values() for _, runs in members for run in runs]
    names = tuple(Path(recording.name).name for recording in recordings)
    return Split(spec, task, training, validation, names, description, all_runs)


def _require_one_rate(recordings: Sequence[Recording]) -> None:
    first = recordings[0]
    for other in recordings[1:] if not first.spec.independent_rows else ():
        if abs(other.spec.rate_hz / first.spec.rate_hz - 1) > RATE_TOLERANCE:
            raise InputError(
                f"{first.name} runs at {first.spec.rate_hz:.4g} Hz but {other.name} at "
                f"{other.spec.rate_hz:.4g} Hz: give recordings of one rate."
            )


def _get_class_indices(runs: Sequence[Run], task: Task) -> NDArray[np.intp]:
    """Return the class index of each labelled row, or -1 if it has no class."""
    one_hot = np.concatenate([run.labels[run.is_labelled, len(task.targets) :] for run in runs])
    return np.array(np.nan_to_num(one_hot) @ np.arange(1, len(task.classes) + 1) - 1, np.intp)


def _select_validation_recordings(
    recording_count: int, is_single_class: bool, offset: float
) -> list[int]:
    """Return the indices to hold out, or none if there are too few recordings."""
    min_count = (
        MIN_CLASS_RECORDINGS_FOR_HOLD_OUT if is_single_class else MIN_RECORDINGS_FOR_HOLD_OUT
    )
    if recording_count < min_count:
        return []
    # Evenly spaced rather than random, since file names often sort by concentration.
    count = get_validation_size(recording_count, VALIDATION_FRACTION)
    return [int((index + (0.5 + offset) % 1) * recording_count / count) for index in range(count)]


def _split_by_time(
    runs: Sequence[Run], task: Task, offset: float, training: list[Run], validation: list[Run]
) -> None:
    labelled_rows = np.flatnonzero(np.concatenate([run.is_labelled for run in runs]))
    class_indices = _get_class_indices(runs, task)
    is_validation = np.zeros(sum(map(len, runs)), bool)
    for class_index in np.unique(class_indices):
        rows = labelled_rows[class_indices == class_index]
        start = (1 - VALIDATION_FRACTION) * (1 - offset) * len(rows)
        end = np.ceil(start + VALIDATION_FRACTION * len(rows))
        is_validation[rows[int(start) : int(end)]] = True
    masks = np.split(is_validation, np.cumsum(list(map(len, runs)))[:-1])
    for run, mask in zip(runs, masks, strict=True):
        for subset, is_member in ((training, ~mask), (validation, mask)):
            if (masked_run := run.mask_labels(is_member)).is_labelled.any():
                subset.append(masked_run)


def _describe_split(validation_names: list[str], is_split_by_time: bool, task: Task) -> str:
    methods = []
    if validation_names:
        omitted_count = len(validation_names) - MAX_LISTED_NAMES
        listed = ", ".join(validation_names[:MAX_LISTED_NAMES]) + f" and {omitted_count} more" * (
            omitted_count > 0
        )
        methods.append(f"by recording: {listed}")
    if is_split_by_time:
        unit = "each class in each recording" if task.classes else "each recording"
        methods.append(f"by time: the last {VALIDATION_FRACTION:.0%} of {unit}")
    return f"Holding back {', and '.join(methods)}."
