"""Export recordings and labelled data in formats that `edge-train` and other programs read."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

from vedette_edge.application import Application
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import Event, format_iso_time
from vedette_edge.store.clips import get_clip_path, load_clip
from vedette_edge.store.database.reader import EventFilter, EventReader, Mark
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.event_csv import escape_formula
from vedette_edge.store.marks import MarkedChunk, load_exposures, read_marked_signal
from vedette_edge.store.recordings import open_writer, read_recorded_signal
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.signal import Chunk, normalize_channel_name
from vedette_hw.util.plugins import load_plugin

log = logging.getLogger(__name__)


def export_recordings(
    data: DataDir, sensor: str, event_filter: EventFilter, output_directory: Path, extension: str
) -> int:
    """Write one file for each recording in the filter's time span. Return the file count."""
    file_count = 0
    signal = read_recorded_signal(data, sensor, *event_filter.span_s)
    for recording, parts in groupby(signal, lambda part: part[0]):
        path = output_directory / f"{sensor}-{recording.stem}.{extension}"
        _write_signal(path, (chunk for _, chunk in parts))
        file_count += 1
    return file_count


def export_labelled_clips(data: DataDir, event_filter: EventFilter, output_directory: Path) -> int:
    """Write the clip of each labelled event into its label's directory. Return the clip count."""
    clip_count = missing_count = 0
    for event in EventReader(data.events).iter_events(event_filter):
        if event.get("user_label", UNKNOWN) == UNKNOWN:
            continue
        try:
            if (clip := load_clip(get_clip_path(data.clips, event["id"]))) is None:
                missing_count += 1
                continue
            _write_example(_find_application(data, clip, event), clip, event, output_directory)
            clip_count += 1
        except VedetteError as error:
            log.warning("Skipped the event %s: %s", event["id"], error)
    if missing_count:
        log.warning("Skipped %d labelled events that have no stored signal.", missing_count)
    return clip_count


def export_marked_recordings(
    data: DataDir, sensor: str, event_filter: EventFilter, output_directory: Path
) -> int:
    """Write the marked signal in the format of its recording. Return the file count.

    CSV gets the marks as extra columns. miniSEED has no room for them, so each labelled exposure
    becomes a file in its label's directory, like a clip.
    """
    marks, file_count = load_exposures(data, sensor), 0
    signal = read_marked_signal(data, sensor, *event_filter.span_s)
    for recording, parts in groupby(signal, lambda part: part.recording):
        if recording.suffix == ".mseed" and not any(mark.values for mark in marks):
            file_count += _write_exposures(parts, recording, output_directory)
        else:
            path = output_directory / f"{sensor}-{recording.stem}.csv"
            file_count += _write_marked_table(path, parts, marks)
    return file_count


def _find_application(data: DataDir, clip: Chunk, event: Event) -> Application | None:
    name = clip.spec.application
    if name is None:  # an older clip, from a source that does not name its sensor type
        names = [*SensorState(data, event["sensor"]).load_memory()]
        name = names[0] if len(names) == 1 else None
    return load_plugin("application", name) if name else None


def _write_example(
    application: Application | None, clip: Chunk, event: Event, output_directory: Path
) -> None:
    directory = output_directory / _sanitize_label(event["user_label"])
    stem = f"{_format_compact_time(event['time'])}-{event['id'][:8]}"
    if application and application.write_example:
        directory.mkdir(parents=True, exist_ok=True)
        try:
            application.write_example(clip, event, directory / stem)
        finally:
            if not any(directory.iterdir()):
                directory.rmdir()
    elif clip.records:
        raise InputError("Its application has no `write_example` to export whole records with.")
    else:
        _write_signal(directory / f"{stem}.{application.archive if application else 'csv'}", [clip])


def _write_exposures(parts: Iterator[MarkedChunk], recording: Path, output_directory: Path) -> int:
    file_count = 0
    for mark, exposure in groupby(parts, lambda part: part.mark):
        if mark and mark.label:
            start = _format_compact_time(format_iso_time(mark.start_s))
            name = f"{start}-{file_count}-{recording.name}"
            path = output_directory / _sanitize_label(mark.label) / name
            _write_signal(path, (part.chunk for part in exposure))
            file_count += 1
    return file_count


def _write_marked_table(path: Path, parts: Iterator[MarkedChunk], marks: list[Mark]) -> bool:
    """Return False, and leave no file, if none of `parts` is marked."""
    targets = list(dict.fromkeys(name for mark in marks for name in mark.values))
    has_labels = any(mark.label is not None for mark in marks)
    is_marked = False
    with _prepare_output_file(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for index, part in enumerate(parts):
            if index == 0:
                writer.writerow(_build_header(part.chunk, targets, has_labels))
            values, label = (part.mark.values, part.mark.label) if part.mark else ({}, None)
            label_cells = [escape_formula(label or "")] if has_labels else []
            mark_cells = [*map(values.get, targets), *label_cells]
            rows = zip(part.chunk.times_s.tolist(), part.chunk.samples.tolist(), strict=True)
            writer.writerows([time_s, *row, *mark_cells] for time_s, row in rows)
            is_marked = is_marked or part.mark is not None
    if not is_marked:
        path.unlink()
    return is_marked


def _build_header(chunk: Chunk, targets: list[str], has_labels: bool) -> list[str]:
    header = ["time", *chunk.spec.channels, *targets, *(["label"] if has_labels else [])]
    if len(set(map(normalize_channel_name, header))) < len(header):
        raise InputError(
            f"A mark sets a value that the sensor has as a channel ({', '.join(header[1:])}): "
            "export the recording with `edge-ctl export raw` instead."
        )
    return list(map(escape_formula, header))


def _write_signal(path: Path, chunks: Iterable[Chunk]) -> None:
    remaining = iter(chunks)
    first = next(remaining)
    with closing(open_writer(_prepare_output_file(path), first.spec)) as writer:
        writer.write(first)
        for chunk in remaining:
            writer.write(chunk)


def _prepare_output_file(path: Path) -> Path:
    """Remove an earlier export of the same recording, which a writer would append to."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def _format_compact_time(iso_time: str) -> str:
    return re.sub(r"[-:]", "", iso_time[:19])


def _sanitize_label(label: str) -> str:
    return re.sub(r"[^\w -]", "_", label)
