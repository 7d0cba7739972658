"""Get a file's time span and channels without decoding all its samples."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files import csv
from vedette_hw.files.csv import reader as csv_reader
from vedette_hw.files.recording import select_reader
from vedette_hw.files.streams import READ_ERRORS, read_head
from vedette_hw.files.waveform import gem_log, mseed, sac, wav
from vedette_hw.files.waveform.assembly import (
    WaveformFormat,
    list_channel_names,
    rename_channels,
)
from vedette_hw.files.waveform.segments import Channel, Segment
from vedette_hw.inventory.elements import PRESSURE_APPLICATION
from vedette_hw.signal import Chunk
from vedette_hw.source import SourceOptions

_FORMATS = (mseed.FORMAT, sac.FORMAT, wav.FORMAT, gem_log.FORMAT)


@dataclass(eq=False, slots=True)
class FileInfo:
    """`channels` is empty for an unreadable file, and for a format that is never merged."""

    path: str  # as given
    size_bytes: int = 0
    channels: tuple[Channel, ...] = ()
    start_s: float = 0.0
    ends_s: tuple[float, ...] = ()  # of each channel's last sample
    is_table: bool = False
    has_channel_names: bool = True  # False if the format stores none
    cached_segments: list[Segment] | None = None

    @property
    def last_s(self) -> float:
        return max(self.ends_s)

    @property
    def application(self) -> str | None:
        """The `SignalSpec.application` of a waveform file; None for any other."""
        return PRESSURE_APPLICATION if self.channels and not self.is_table else None

    def list_segments(self, options: SourceOptions) -> list[Segment]:
        """Return new segments on each call, since a segment can be loaded only once."""
        segments, self.cached_segments = self.cached_segments, None
        if segments is None:
            try:
                file_format = _detect_waveform_format(Path(self.path))
                segments = (
                    file_format.list_segments(Path(self.path), options) if file_format else []
                )
            except READ_ERRORS as error:
                raise InputError(f"{self.path} can no longer be read ({error}).") from error
        names = [channel.name for channel in self.channels]
        return segments if self.has_channel_names else rename_channels(self.path, segments, names)


def inspect_waveform(path_argument: str, options: SourceOptions) -> FileInfo:
    """Describe a waveform file. Any other file gets no channels."""
    path, size_bytes = Path(path_argument), 0
    with suppress(InputError, *READ_ERRORS):
        if path.is_file():
            size_bytes = path.stat().st_size
            if (file_format := _detect_waveform_format(path)) and (
                segments := file_format.list_segments(path, options)
            ):
                return _describe_waveform(
                    path_argument, size_bytes, segments, file_format.has_channel_names
                )
    return FileInfo(path_argument, size_bytes)


def inspect_file(
    path_argument: str, options: SourceOptions, cache_segments: bool = False
) -> FileInfo:
    """Describe a waveform file or a table. `cache_segments` trades memory for a second pass."""
    info, path = inspect_waveform(path_argument, options), Path(path_argument)
    if info.size_bytes and not (info.channels or options.independent_rows or options.protocol):
        with suppress(InputError, *READ_ERRORS):
            if (
                csv_reader.READER.recognises(read_head(path))
                and select_reader(path, options) is csv_reader.READER
            ):
                return _describe_table(info, options)
    return info if cache_segments else replace(info, cached_segments=None)


def _detect_waveform_format(path: Path) -> WaveformFormat | None:
    head = read_head(path)
    return next((file_format for file_format in _FORMATS if file_format.recognises(head)), None)


def _describe_waveform(
    path_argument: str, size_bytes: int, segments: list[Segment], has_channel_names: bool
) -> FileInfo:
    latest = {
        segment.channel.name: segment
        for segment in sorted(segments, key=lambda segment: segment.last_s)
    }
    ends = [latest[name] for name in list_channel_names(segments)]
    start_s = min(segment.start_s for segment in segments)
    channels, ends_s = (
        tuple(segment.channel for segment in ends),
        tuple(segment.last_s for segment in ends),
    )
    return FileInfo(
        path_argument,
        size_bytes,
        channels,
        start_s,
        ends_s,
        has_channel_names=has_channel_names,
        cached_segments=segments,
    )


def _describe_table(file: FileInfo, options: SourceOptions) -> FileInfo:
    """Return `file` unchanged if it has no rows. Raises `InputError` without a time column."""
    with _suppress_csv_warnings():  # they are logged when the file is read
        items = list(csv_reader.read_head_and_tail(Path(file.path), replace(options, rate_hz=None)))
    if not (chunks := [item for item in items if isinstance(item, Chunk) and len(item)]):
        return file
    spec, start_s, last_s = chunks[0].spec, chunks[0].times_s[0], chunks[-1].times_s[-1]
    channels = tuple(Channel(name, spec.rate_hz, spec.unit) for name in spec.channels)
    ends_s = (float(last_s),) * len(channels)
    return replace(file, channels=channels, start_s=float(start_s), ends_s=ends_s, is_table=True)


@contextmanager
def _suppress_csv_warnings() -> Iterator[None]:
    logger = logging.getLogger(csv.__name__)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
