"""List an archive's files, and split long recordings into partitions that can run in parallel.

The boundaries depend only on the files, so any number of workers gives the same events.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from vedette_edge.config import BoxConfig, list_paths
from vedette_hw.errors import InputError
from vedette_hw.files.archive.discovery import list_recording_files
from vedette_hw.files.archive.file_set import FileSet
from vedette_hw.files.archive.grouping import remove_sidecar_paths
from vedette_hw.util.paths import PathKind

MAX_GAP_S = 7 * 86_400.0  # after a longer gap, the same channels are a new recording
MIN_LEAD_INS_PER_PARTITION = 24


@dataclass(frozen=True, eq=False)
class Partition:
    """Yields the events that end in [`from_s`, `until_s`). Earlier signal is the lead-in."""

    files: FileSet
    size_bytes: int  # of the files that no other partition counts
    from_s: float = -math.inf
    until_s: float = math.inf
    is_first: bool = False  # of the whole run
    is_last: bool = False


def list_input_files(config: BoxConfig) -> list[str]:
    """Expand the directories in `config.input`, without the files that other settings name."""
    configured = [path.resolve() for path in _iter_configured_paths(config)]
    paths = []
    for argument in config.input:
        if not argument or not Path(argument).is_dir():  # Path("") is "."
            paths.append(argument)
            continue
        directory = Path(argument).resolve()
        excluded = [
            argument / path.relative_to(directory)
            for path in configured
            if directory in path.parents
        ]
        if not (files := list_recording_files(Path(argument), excluded)):
            raise InputError(f"There are no recordings in {argument}: give a directory with some.")
        # `Path` would normalize the argument, and events show it as it was given.
        paths += [os.path.join(argument, file.relative_to(argument)) for file in files]  # noqa: PTH118
    return remove_sidecar_paths(paths)


def _iter_configured_paths(config: BoxConfig) -> Iterator[Path]:
    if config.data_dir:
        yield Path(config.data_dir)
    yield from list_paths(config, PathKind.INPUT_FILE)
    yield from list_paths(config, PathKind.OUTPUT_DIRECTORY)


def _split_recording(recording: FileSet, lead_s: float) -> Iterator[Partition]:
    """Split at file boundaries only, because a table cannot be read from the middle."""
    files = recording.files
    first_indices = [0]
    if files[0].channels:
        end_s = max(file.last_s for file in files)
        for index, file in enumerate(files):
            duration_s = file.start_s - files[first_indices[-1]].start_s
            is_long_enough = duration_s >= MIN_LEAD_INS_PER_PARTITION * lead_s
            if is_long_enough and end_s - file.start_s > 2 * lead_s:
                first_indices.append(index)
    from_s, overlapping = -math.inf, files[:0]
    for first, end in pairwise([*first_indices, len(files)]):
        until_s = files[end].start_s + lead_s if end < len(files) else math.inf
        stop = end
        while stop < len(files) and files[stop].start_s < until_s:
            stop += 1
        size_bytes = sum(file.size_bytes for file in files[first:end])
        yield Partition(FileSet(overlapping + files[first:stop]), size_bytes, from_s, until_s)
        if end < len(files):
            # The other elements of an array may start their files at other times.
            started = overlapping + files[first:end]
            overlapping = tuple(file for file in started if file.last_s > until_s - 0.9 * lead_s)
        from_s = until_s


def plan_partitions(
    recordings: Sequence[FileSet], get_lead_in_s: Callable[[FileSet], float]
) -> list[Partition]:
    partitions = [
        partition
        for recording in recordings
        for partition in _split_recording(recording, get_lead_in_s(recording))
    ]
    partitions[0] = replace(partitions[0], is_first=True)
    partitions[-1] = replace(partitions[-1], is_last=True)
    return partitions
