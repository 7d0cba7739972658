"""Attribute each event of a multi-file recording to one of its files."""

import uuid
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import override

from vedette_edge.events import Event, EventFactory, Finding
from vedette_hw.files.archive.file_set import FileSet


@dataclass
class FileEventFactory(EventFactory):
    """`input` is the earliest file that contains the event's time; `offset_s` is from its start."""

    _files: list[tuple[str, float]] = field(default_factory=list)
    _ends_s: list[float] = field(default_factory=list)

    def start_recording(self, recording: FileSet, rate_hz: float | None) -> None:
        """Start a new ID namespace. `rate_hz` is the user's override of the files' sample rate."""
        first = recording.files[0]
        self.input, self.first_sample_s, self._namespace = first.path, None, uuid.uuid4()
        self._files, self._ends_s = [], []
        if not first.channels:
            return
        file_rate_hz = min(channel.rate_hz for channel in first.channels)
        time_scale = file_rate_hz / rate_hz if rate_hz else 1.0
        for file in recording.files:
            start_s, end_s = (
                first.start_s + (time_s - first.start_s) * time_scale
                for time_s in (file.start_s, file.last_s + 0.5 / file_rate_hz)
            )
            if not self._ends_s or end_s > self._ends_s[-1]:
                self._files.append((file.path, start_s))
                self._ends_s.append(end_s)

    def get_progress(self, time_s: float) -> float:
        if not self._files:
            return 0.0
        start_s = self._files[0][1]
        return min(max((time_s - start_s) / (self._ends_s[-1] - start_s), 0.0), 1.0)

    @override
    def create_event(self, finding: Finding, model: str | None = None) -> Event:
        if len(self._files) > 1:
            index = bisect_left(self._ends_s, finding.time_s, hi=len(self._files) - 1)
            self.input, self.first_sample_s = self._files[index]
        return super().create_event(finding, model)
