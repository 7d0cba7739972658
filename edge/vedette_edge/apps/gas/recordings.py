"""Load labelled gas recordings, for training, evaluation and calibration."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_edge.apps.gas.settings import GasSettings
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import to_valid_unicode
from vedette_edge.manifest import Manifest
from vedette_hw.errors import InputError
from vedette_hw.files import read_labels, read_recording, text_columns
from vedette_hw.files.archive.discovery import list_visible_files
from vedette_hw.signal import Chunk, Floats, Gap, SignalSpec, join_chunks, normalize_channel_name
from vedette_hw.source import SourceOptions

SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".log", ".nos", ".bmerawdata"}
IGNORED_NAME_PREFIXES = ("readme", "licen", "notes", "index.")
CLASS_COLUMNS = ("label", "class")
DIRECTORY_COLUMN = "folder"  # a pseudo-column: the name of the file's parent directory
UNLABELLED_NAMES = ("", UNKNOWN, "unlabelled", "unlabeled")
MAX_UNREADABLE_FRACTION = 0.25
ZERO_NOISE_FRACTION = 0.05  # of full scale; a more negative label is a missing-value code

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    runs: Sequence[Chunk]  # gap-free, and separated by gaps
    classes: NDArray[Any] | None = None  # one name per row; "" if unlabelled
    options: SourceOptions = field(default_factory=SourceOptions)

    @property
    def spec(self) -> SignalSpec:
        return self.runs[0].spec

    @property
    def directory_name(self) -> str:
        return to_valid_unicode(Path(self.name).absolute().parent.name)

    def get_columns(self, names: Sequence[str]) -> list[Floats]:
        """Return the columns `names` of each run."""
        indices = {name: self.spec.column(name) for name in names}
        if missing := [name for name, column in indices.items() if column is None]:
            raise InputError(
                f"{self.name} has no column {', '.join(missing[:20])}: "
                f"its numeric columns are {', '.join(self.spec.channels[:40])}."
            )
        columns = np.array(list(indices.values()), np.intp)
        return [run.samples.take(columns, axis=1) for run in self.runs]

    def get_concentrations(self, targets: Sequence[str]) -> list[Floats]:
        """Return each run's true concentrations, NaN where they are missing."""
        has_columns = [self.spec.column(name) is not None for name in targets]
        runs = [np.full((len(run), len(targets)), np.nan) for run in self.runs]
        values = self.get_columns(
            [name for name, has_column in zip(targets, has_columns, strict=True) if has_column]
        )
        floor = -ZERO_NOISE_FRACTION * np.fmax.reduce(np.concatenate(values), initial=0.0)
        for run, run_values in zip(runs, values, strict=True):
            run[:, has_columns] = np.where(run_values >= floor, np.maximum(run_values, 0.0), np.nan)
        return runs

    def get_labels(self, targets: Sequence[str], classes: Sequence[str]) -> list[Floats]:
        """Return each run's concentrations followed by its one-hot classes, NaN if missing."""
        runs = self.get_concentrations(targets)
        class_indices = {normalize_channel_name(name): index for index, name in enumerate(classes)}
        row_classes = np.full(sum(map(len, runs)), "") if self.classes is None else self.classes
        names, inverse = np.unique(row_classes, return_inverse=True)
        encodings = np.vstack([np.eye(len(classes)), np.full(len(classes), np.nan)])
        indices = [class_indices.get(normalize_channel_name(name), -1) for name in names]
        one_hot = encodings[indices][inverse]
        parts = np.split(one_hot, np.cumsum([len(run) for run in runs])[:-1])
        return [np.hstack(pair) for pair in zip(runs, parts, strict=True)]

    def has_column(self, name: str) -> bool:
        text_names = map(normalize_channel_name, text_columns(Path(self.name), self.options))
        return self.spec.column(name) is not None or normalize_channel_name(name) in text_names

    def with_classes(self, column: str | None) -> Recording:
        """Return a copy with the classes in `column`, or this recording if it lacks that column."""
        path = Path(self.name)
        if column == DIRECTORY_COLUMN:
            row_classes = np.full(sum(map(len, self.runs)), self.directory_name)
        elif column and self.has_column(column):
            row_classes = np.array([word or "" for word in read_labels(path, column, self.options)])
        else:
            return self
        names, inverse = np.unique(row_classes, return_inverse=True)
        cleaned = np.array(
            [
                "" if normalize_channel_name(name) in UNLABELLED_NAMES else name.strip()
                for name in names
            ]
        )
        return Recording(self.name, self.runs, cleaned[inverse], self.options)


def list_class_names(recordings: Sequence[Recording]) -> tuple[str, ...]:
    """Names that differ only in letter case are one class."""
    unique_names = [
        np.unique(recording.classes) for recording in recordings if recording.classes is not None
    ]
    names = {
        normalize_channel_name(name): name
        for recording_names in unique_names
        for name in recording_names.tolist()
        if name
    }
    return tuple(names[key] for key in sorted(names))


def attach_model_classes(recordings: Sequence[Recording], manifest: Manifest) -> list[Recording]:
    """Read classes from the column used in training, or else from a default column."""
    if (column := manifest.settings_as(GasSettings).class_column) is None:
        return list(recordings)
    columns = [name for name in (column, *CLASS_COLUMNS) if name != DIRECTORY_COLUMN]
    model_classes = set(map(normalize_channel_name, manifest.labels))

    def select_column(recording: Recording) -> str:
        directory_name = normalize_channel_name(recording.directory_name)
        if column == DIRECTORY_COLUMN and directory_name in model_classes:
            return DIRECTORY_COLUMN  # even if the file has a label column
        return next(filter(recording.has_column, columns), DIRECTORY_COLUMN)

    return [recording.with_classes(select_column(recording)) for recording in recordings]


def load_recordings(paths: Sequence[Path], options: SourceOptions) -> list[Recording]:
    """Load files and directories. A few unreadable files in a directory are logged and skipped."""
    files = {file.resolve(): file for path in paths for file in _iter_files(path)}
    recordings, errors = [], []
    for file in files.values():
        try:
            recordings.append(_load_recording(file, options))
        except InputError as error:
            errors.append(error)
            if file in paths or len(errors) > MAX_UNREADABLE_FRACTION * len(files):
                raise
    for cause in errors:
        log.warning("Skipping a file. %s", cause)
    return recordings


def _iter_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    files = [
        file
        for file in list_visible_files(path)
        if SUFFIXES.intersection(suffix.lower() for suffix in file.suffixes)
        and not file.name.lower().startswith(IGNORED_NAME_PREFIXES)
    ]
    if not files:
        raise InputError(f"The directory {path} holds no recording: name the files themselves.")
    yield from files


def _load_recording(path: Path, options: SourceOptions) -> Recording:
    runs = []
    for _, items in groupby(read_recording(path, options), lambda item: isinstance(item, Gap)):
        if chunks := [item for item in items if isinstance(item, Chunk)]:
            runs.append(join_chunks(chunks))
    return Recording(str(path), runs, options=options)
