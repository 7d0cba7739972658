"""The files of one recording, read as one stream."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette_hw.errors import InputError
from vedette_hw.files.archive.listing import FileInfo
from vedette_hw.files.recording import apply_sample_rate, read_recording
from vedette_hw.files.waveform.assembly import assemble_recording
from vedette_hw.files.waveform.segments import Segment
from vedette_hw.signal import Chunk, Gap, Item, SignalSpec
from vedette_hw.source import SourceOptions
from vedette_hw.timing.joiner import GAP_TOLERANCE

# Called with the path of an unreadable file. If it returns, the other files are still read.
type ErrorHandler = Callable[[str, InputError], None]


@dataclass(frozen=True, eq=False)
class FileSet:
    files: tuple[FileInfo, ...]  # sorted by start time

    @property
    def path(self) -> str:
        return self.files[0].path

    def read_items(self, options: SourceOptions, on_error: ErrorHandler) -> Iterator[Item]:
        first = self.files[0]
        if len(self.files) == 1 and (
            first.is_table or not first.channels or not first.has_channel_names
        ):
            yield from read_recording(Path(first.path), options)
            return
        read = self._read_tables if first.is_table else self._read_waveforms
        items = read(options, on_error)
        yield from apply_sample_rate(items, options.rate_hz) if options.rate_hz else items

    def _read_waveforms(self, options: SourceOptions, on_error: ErrorHandler) -> Iterator[Item]:
        segments: list[Segment] = []
        for file in self.files:
            report_error = partial(on_error, file.path)
            try:
                file_segments = file.list_segments(options)
            except InputError as error:
                report_error(error)
            else:
                segments += (
                    file_segments
                    if len(self.files) == 1
                    else map(partial(_wrap_load_errors, report_error), file_segments)
                )
        return assemble_recording(self.path, segments)

    def _read_tables(self, options: SourceOptions, on_error: ErrorHandler) -> Iterator[Item]:
        """All files get the first one's spec, since their estimated rates differ slightly."""
        spec: SignalSpec | None = None
        last_s = -math.inf  # in the files' stored times, even if `options.rate_hz` is set
        for file in self.files:
            period_s = 1 / file.channels[0].rate_hz
            is_after_gap = (
                spec is not None and file.start_s - last_s > (1 + GAP_TOLERANCE) * period_s
            )
            repeated_until_s = last_s + (1 - GAP_TOLERANCE) * period_s
            try:
                for item in read_recording(Path(file.path), options):
                    if not isinstance(item, Chunk):
                        yield item
                    elif len(new_rows := item[int(item.times_s.searchsorted(repeated_until_s)) :]):
                        if is_after_gap:  # deferred, since an unreadable file extends the gap
                            is_after_gap = False
                            yield Gap(last_s, file.start_s, "no file has samples of this time")
                        spec, last_s = spec or new_rows.spec, float(new_rows.times_s[-1])
                        yield replace(new_rows, spec=spec)
            except InputError as error:
                on_error(file.path, error)
            else:
                last_s = file.last_s if options.rate_hz else last_s


def _wrap_load_errors(report_error: Callable[[InputError], None], segment: Segment) -> Segment:
    """Return a segment that loads as NaN if its file is corrupt."""

    def load() -> NDArray[Any]:
        try:
            return segment.load()
        except InputError as error:
            report_error(error)
            return np.full(segment.count, np.nan)

    return replace(segment, load=load)
