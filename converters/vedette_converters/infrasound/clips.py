"""Reads labelled clips of raw signal, from one directory per class or from a catalogue."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from vedette_converters.infrasound.catalogue import Entry, is_catalogue, read_catalogue
from vedette_edge.apps.infrasound.channels import PressureSelector
from vedette_edge.apps.infrasound.settings import EXPECTED_INPUT, Stages
from vedette_edge.apps.infrasound.single_channel.arrivals import Arrival, ArrivalFinder
from vedette_hw.errors import InputError
from vedette_hw.files.archive.discovery import list_labelled_files, list_recording_files
from vedette_hw.files.archive.grouping import read_recordings
from vedette_hw.runs import is_contiguous, merge_contiguous_chunks
from vedette_hw.signal import Chunk, Item, join_chunks
from vedette_hw.source import SourceOptions

NOISE = "noise"
LEAD_S, TAIL_S = 75.0, 30.0  # of signal before and after a catalogue entry
TIME_TOLERANCE_S = 10.0  # the accepted error of an entry's times
MIN_NOISE_DISTANCE_S = 120.0  # between an automatic noise clip and any entry
MAX_NOISE_CLIPS = 300

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Clip:
    label: str
    name: str
    runs: Sequence[Chunk]  # contiguous chunks
    event_span_s: tuple[float, float] = (-np.inf, np.inf)  # when the labelled event occurs

    def has_overlap(self, onset_s: float, end_s: float) -> bool:
        return onset_s <= self.event_span_s[1] and self.event_span_s[0] <= end_s


def read_clips(paths: Sequence[Path], options: SourceOptions) -> Iterator[Clip]:
    """Yield the clips of a catalogue in or directly under `paths`, or else of class directories.

    Raises `InputError` for a recording outside 20 to 1,000 Hz, or an invalid catalogue.
    """
    candidates = [file for path in paths for file in (sorted(path.glob("*")) or [path])]
    if catalogues := [file for file in dict.fromkeys(candidates) if is_catalogue(file)]:
        excluded = {file.resolve() for file in (*catalogues, options.geometry) if file}
        recordings = (file for path in paths for file in list_recording_files(path))
        files = [file for file in recordings if file.resolve() not in excluded]
        yield from _read_catalogue_clips(catalogues, list(dict.fromkeys(files)), options)
        return
    hint = ", or add a catalogue CSV whose header names a time and a label column"
    for label, path in list_labelled_files(paths, hint):
        for chunks in _iter_recordings([path], options):
            yield Clip(label, str(path), merge_contiguous_chunks(chunks))


def extract_channel(run: Chunk, column: int) -> Chunk:
    spec = replace(run.spec.of_columns([column]), positions_m=None)
    return Chunk(spec, run.samples[:, column : column + 1], run.times_s)


def _iter_recordings(files: Sequence[Path], options: SourceOptions) -> Iterator[Iterator[Chunk]]:
    return (
        _iter_chunks(*recording) for recording in read_recordings(list(map(str, files)), options)
    )


def _iter_chunks(path: str, items: Iterable[Item]) -> Iterator[Chunk]:
    for item in items:
        if isinstance(item, Chunk) and len(item):
            if not EXPECTED_INPUT.min_rate_hz <= item.spec.rate_hz <= EXPECTED_INPUT.max_rate_hz:
                raise InputError(
                    f"{path} runs at {item.spec.rate_hz:g} Hz: give recordings at 20 to 1,000 Hz."
                )
            yield PressureSelector(item.spec).convert_chunk(item)


def _read_catalogue_clips(
    catalogues: Sequence[Path], files: Sequence[Path], options: SourceOptions
) -> Iterator[Clip]:
    if not files:
        raise InputError(f"{catalogues[0]} is a catalogue: give the recordings that it describes.")
    first_s = min(float(next(chunks).times_s[0]) for chunks in _iter_recordings(files, options))
    entries = [entry for path in catalogues for entry in read_catalogue(path, first_s)]
    noise_entries = []
    if all(entry.label != NOISE for entry in entries):
        noise_entries = _find_noise_entries(entries, files, options)
        log.info("The catalogue lists no noise: using %d unlisted intervals.", len(noise_entries))
    chunks_by_entry = _extract_entry_chunks([*entries, *noise_entries], files, options)
    if absent := [entry for entry in entries if not chunks_by_entry[entry]]:
        if len(absent) == len(entries):
            raise InputError(
                f"No time in {catalogues[0]} lies within the recordings: check the dates, "
                "and write the times in UTC or with their zone."
            )
        log.warning("%d entries, such as %s, have no signal.", len(absent), absent[0].name)
    for entry, entry_chunks in chunks_by_entry.items():
        entry_chunks.sort(key=lambda part: (part.spec.channels, part.times_s[0]))
        if entry_chunks:
            span_s = entry.start_s - TIME_TOLERANCE_S, entry.end_s + TIME_TOLERANCE_S
            yield Clip(entry.label, entry.name, merge_contiguous_chunks(entry_chunks), span_s)


def _extract_entry_chunks(
    entries: Sequence[Entry], files: Sequence[Path], options: SourceOptions
) -> dict[Entry, list[Chunk]]:
    """Keep only the signal around the entries, so that months of recordings fit in memory."""
    chunks_by_entry: dict[Entry, list[Chunk]] = {entry: [] for entry in entries}
    windows_s = np.array([(entry.start_s - LEAD_S, entry.end_s + TAIL_S) for entry in entries])
    for chunk in chain.from_iterable(_iter_recordings(files, options)):
        rows = chunk.times_s.searchsorted(windows_s)
        for index in np.flatnonzero(rows[:, 0] < rows[:, 1]).tolist():
            part = chunk[slice(*rows[index])]
            chunks_by_entry[entries[index]].append(join_chunks([part]))  # a copy frees the chunk
    for entry, entry_chunks in chunks_by_entry.items():
        if not any(
            part.times_s[0] <= entry.end_s and entry.start_s <= part.times_s[-1]
            for part in entry_chunks
        ):
            entry_chunks.clear()
    return chunks_by_entry


def _find_noise_entries(
    entries: Sequence[Entry], files: Sequence[Path], options: SourceOptions
) -> list[Entry]:
    """Return entries far from all `entries`: up to half for triggers, half for background."""
    triggered_s: list[float] = []
    background_s: list[float] = []
    for chunks in _iter_recordings(files, options):
        last, finder = None, None
        for chunk in chunks:
            if not (finder and last and is_contiguous(last, chunk)):
                finder = ArrivalFinder(Stages(), extract_channel(chunk, 0).spec)
            results = finder.push(extract_channel(chunk, 0))
            triggered_s += [item.onset_s for item in results if isinstance(item, Arrival)]
            background_s += (
                np.unique(chunk.times_s // MIN_NOISE_DISTANCE_S)[1:] * MIN_NOISE_DISTANCE_S
            ).tolist()
            last = chunk
    starts_s, ends_s = np.array([(entry.start_s, entry.end_s) for entry in entries]).T
    selected_s: list[float] = []
    for times_s in (triggered_s, background_s):
        distant_s = [
            time_s
            for time_s in sorted(set(times_s))
            if not np.any(
                (starts_s - MIN_NOISE_DISTANCE_S < time_s)
                & (time_s < ends_s + MIN_NOISE_DISTANCE_S)
            )
        ]
        selected_s += distant_s[:: 1 + len(distant_s) // (MAX_NOISE_CLIPS // 2)]
    return [
        Entry(NOISE, time_s, time_s + TIME_TOLERANCE_S, "an unlisted interval")
        for time_s in selected_s
    ]
