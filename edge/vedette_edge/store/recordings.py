"""Record a sensor's raw signal in one file per UTC day, and read it back."""

import contextlib
import logging
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Protocol

from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import InputError
from vedette_hw.files import TableWriter, read_recording
from vedette_hw.files.waveform.mseed_writer import MseedWriter
from vedette_hw.signal import Chunk, Fault, SignalSpec
from vedette_hw.util.files import describe_storage_error
from vedette_hw.util.latch import Latch

DAY_S = 86_400
RETRY_INTERVAL_S = 60
_STEM_FORMAT = "%Y-%m-%dT%H%M%S.%f"

log = logging.getLogger(__name__)


def format_recording_name(start_s: float, extension: str) -> str:
    return f"{datetime.fromtimestamp(start_s, UTC).strftime(_STEM_FORMAT)}.{extension}"


def parse_start_time(stem: str) -> float | None:
    """Return None unless `stem` is exactly as `format_recording_name` writes it."""
    try:
        start = datetime.strptime(stem, _STEM_FORMAT).replace(tzinfo=UTC)
    except ValueError:
        return None
    return start.timestamp() if start.strftime(_STEM_FORMAT) == stem else None


def get_day_end_s(time_s: float) -> float:
    return (time_s // DAY_S + 1) * DAY_S


def read_recorded_signal(
    data: DataDir, sensor: str, start_s: float = -math.inf, end_s: float = math.inf
) -> Iterator[tuple[Path, Chunk]]:
    """Yield the samples in [`start_s`, `end_s`), each chunk with the path of its file."""
    for path in sorted((data.recordings / sensor).glob("*")):
        file_start_s = parse_start_time(path.stem)
        if file_start_s is None or file_start_s >= end_s or get_day_end_s(file_start_s) <= start_s:
            continue
        try:
            for item in read_recording(path):
                if isinstance(item, Chunk):
                    part = item[slice(*item.times_s.searchsorted([start_s, end_s]))]
                    if len(part):
                        yield path, part
        except InputError as error:
            log.warning("Skipped a recording: %s", error)


class SignalWriter(Protocol):
    def write(self, chunk: Chunk) -> None: ...

    def close(self) -> None: ...


def open_writer(path: Path, spec: SignalSpec) -> SignalWriter:
    return MseedWriter(path, spec) if path.suffix == ".mseed" else TableWriter(path, spec)


class Recorder:
    """Records one signal spec. A new file starts at midnight UTC and when time steps back."""

    def __init__(self, directory: Path, extension: str) -> None:
        self.path: Path | None = None
        self._directory, self._extension = directory, extension
        self._writer: SignalWriter | None = None
        self._next_file_s = 0.0
        self._last_s = -math.inf
        self._write_fault = Latch()

    @property
    def is_failing(self) -> bool:
        return self._write_fault.is_active()

    def write(self, chunk: Chunk) -> Fault | None:
        """Return a `disk` fault when writes begin to fail. They are retried every minute."""
        try:
            for part in _split_by_day(chunk):
                is_evicted = self._writer and self.path and not self.path.exists()
                if is_evicted or not self._last_s <= part.times_s[0] < self._next_file_s:
                    self._start_file(part)
                self._last_s = float(part.times_s[-1])
                if self._writer is not None:
                    self._writer.write(part)
                    self._write_fault.clear()
        except OSError as error:
            self.close()
            now_s = float(chunk.times_s[0])
            self._last_s, self._next_file_s = now_s, now_s + RETRY_INTERVAL_S
            if self._write_fault.activate():
                reason = f"Cannot record to {self._directory} {describe_storage_error(error)}."
                return Fault(now_s, "disk", reason)
        return None

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with contextlib.suppress(OSError):
                writer.close()

    def _start_file(self, chunk: Chunk) -> None:
        self.close()
        now_s = float(chunk.times_s[0])
        # The undated files of a watched directory all have the same start time.
        names = (format_recording_name(now_s + step * 1e-6, self._extension) for step in count())
        self.path = next(
            self._directory / name for name in names if not (self._directory / name).exists()
        )
        self._directory.mkdir(parents=True, exist_ok=True)
        self._writer = open_writer(self.path, chunk.spec)
        self._next_file_s = get_day_end_s(now_s)
        log.debug("Recording to %s.", self.path)


def _split_by_day(chunk: Chunk) -> Iterator[Chunk]:
    while len(chunk):
        row_count = int(chunk.times_s.searchsorted(get_day_end_s(chunk.times_s[0])))
        yield chunk[:row_count]
        chunk = chunk[row_count:]
