"""Tell a sensor's alarm engine about its source: outages, dead channels and idle time."""

import time
from dataclasses import replace

import numpy as np

from vedette_edge.alarms.engine import AlarmEngine
from vedette_edge.alarms.faults import FaultKey
from vedette_hw.signal import OUTAGE_FAULTS, Chunk, Fault, Recovery, SignalSpec
from vedette_hw.source import LiveSource

# Faults that last until the source, or the channel that they name, has values again.
SIGNAL_FAULTS = (*OUTAGE_FAULTS, "unanswered")
BUFFER_DELAY_S = 10.0  # a channel's samples from before its fault may arrive this much later
SILENCE_TIMEOUT_S = 60.0  # for a source that does not report its own outage
SILENCE_CHUNKS = 5
UNREADABLE_FILE_LIMIT = 3  # consecutive ones; fewer may be stray files


class SourceMonitor:
    """`source` is None for a recording, whose only clock is the signal."""

    def __init__(self, engine: AlarmEngine, source: LiveSource | None) -> None:
        self._engine, self._source = engine, source
        self._latest: Chunk | None = None
        self._unusable_chunk: Chunk | None = None
        self._uncounted_s = 0.0  # since `_unusable_chunk`
        self._is_outage = self._is_idle = False
        self._unreadable_file_count = 0  # since the last chunk
        self._counted_at_s: float | None = None  # monotonic; the engine has the time before it
        self._buffered_until_s: dict[FaultKey, float] = {}  # monotonic
        # Other lasting faults concern the stream that follows them, and end with it.
        self._faulty_specs: dict[FaultKey, SignalSpec | None] = {}

    def report_fault(self, fault: Fault) -> None:
        if fault.is_outage:
            self._is_outage, self._is_idle = True, False
        elif fault.what == "file":
            self._unreadable_file_count += 1
            if self._unreadable_file_count >= UNREADABLE_FILE_LIMIT:
                self._engine.interrupt(f"The latest files cannot be read. {fault.reason}")
        elif fault.what in SIGNAL_FAULTS:
            self._buffered_until_s[fault.what, fault.channel] = time.monotonic() + BUFFER_DELAY_S
        elif fault.is_lasting or fault.what == "geometry":
            self._faulty_specs[fault.what, fault.channel] = None
        key = fault.what, fault.channel
        is_lasting = fault.what in SIGNAL_FAULTS or key in self._faulty_specs
        self._engine.report_fault(replace(fault, is_lasting=is_lasting))

    def record_chunk(self, chunk: Chunk) -> None:
        """End the faults that `chunk` disproves."""
        self._latest, self._is_idle, self._unreadable_file_count = chunk, False, 0
        if not _is_untimed(chunk):
            self._counted_at_s = time.monotonic()
        for (what, channel), spec in list(self._faulty_specs.items()):
            if spec is None:
                self._faulty_specs[what, channel] = chunk.spec
            elif spec.channels != chunk.spec.channels:
                del self._faulty_specs[what, channel]
                reason = "The stream's channels have changed."
                self._engine.report_recovery(
                    Recovery(float(chunk.times_s[0]), what, reason, channel)
                )
        keys = [key for key in self._engine.faults.active if key[0] in SIGNAL_FAULTS]
        # A source that closes during an outage returns the samples that it had buffered.
        if not keys or (self._source and self._source.get_health().state in OUTAGE_FAULTS):
            return
        self._is_outage = False
        for what, channel in keys:
            if channel is None or self._has_channel_resumed(chunk, what, channel):
                reason = f"{channel or 'The source'} delivers samples again."
                self._engine.report_recovery(
                    Recovery(float(chunk.times_s[0]), what, reason, channel)
                )

    def detect_silence(self) -> Fault | None:
        """Return a `stalled` fault if a time series has stopped, and its source has not said so."""
        chunk, source = self._latest, self._source
        if not (source and chunk and self._counted_at_s) or self._is_outage:
            return None
        silent_s = time.monotonic() - self._counted_at_s
        timeout_s = max(SILENCE_TIMEOUT_S, SILENCE_CHUNKS * len(chunk) / chunk.spec.rate_hz)
        if source.can_wait or _is_untimed(chunk) or silent_s < timeout_s:
            return None
        reason = f"No sample has arrived for {silent_s:.0f} s: check the sensor and its link."
        return Fault(time.time(), "stalled", reason)

    def advance_clock(self, can_analyse: bool) -> None:
        """Count the host's time for which there is no signal time.

        Args:
            can_analyse: False if the sensor has no usable model, or its last analysis failed.
        """
        if (source := self._source) is None:
            return
        can_analyse = can_analyse and self._unreadable_file_count < UNREADABLE_FILE_LIMIT
        now_s, chunk = time.monotonic(), self._latest
        is_time_series = chunk is not None and not _is_untimed(chunk)
        if source.can_wait:
            self._resume_idle_source(source, can_analyse)
        elif is_time_series and not self._is_outage:
            return
        duration_s = 0.0 if self._counted_at_s is None else now_s - self._counted_at_s
        self._counted_at_s = now_s
        is_waiting_for_file = source.can_wait and can_analyse and not self._is_outage
        if is_waiting_for_file and is_time_series:
            return
        if is_waiting_for_file and not self._engine.has_data():
            # One unusable file is no outage. The wait counts only if the next one is unusable too.
            has_new_record, self._unusable_chunk = chunk is not self._unusable_chunk, chunk
            if not has_new_record:
                self._uncounted_s += duration_s
                return
            duration_s += self._uncounted_s
        self._uncounted_s = 0.0
        self._engine.advance_idle(duration_s, time.time())

    def _resume_idle_source(self, source: LiveSource, can_analyse: bool) -> None:
        """A watched directory is healthy as soon as it exists, even if it has no new file."""
        is_due = self._is_outage or (self._latest is None and not self._is_idle)
        if not is_due or source.get_health().state != "running":
            return
        self._is_outage, self._is_idle = False, can_analyse
        for what in OUTAGE_FAULTS:
            self._engine.report_recovery(Recovery(time.time(), what, "The source is available."))
        if can_analyse:
            self._engine.resume_last_states()

    def _has_channel_resumed(self, chunk: Chunk, what: str, channel: str) -> bool:
        """`channel` may list the channels of one port, or be a name that the source has dropped."""
        names = [channel] if chunk.spec.column(channel) is not None else channel.split(", ")
        columns = [column for name in names if (column := chunk.spec.column(name)) is not None]
        has_value = np.isfinite(chunk.samples[-1])
        if not (has_value[columns].any() if columns else has_value.all()):
            self._buffered_until_s.pop((what, channel), None)
            return False
        return time.monotonic() >= self._buffered_until_s.get((what, channel), 0.0)


def _is_untimed(chunk: Chunk) -> bool:
    return bool(chunk.records) or chunk.spec.independent_rows
