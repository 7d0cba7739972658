"""Write one live or replayed sensor's recordings, clips and state to the data directory."""

import logging
import math
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vedette_edge.bundle import Bundle
from vedette_edge.events import Event, get_traits, parse_iso_time
from vedette_edge.signal_buffer import SignalBuffer
from vedette_edge.store.clips import get_clip_path, save_clip
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.output_ledger import OutputLedger
from vedette_edge.store.recordings import RETRY_INTERVAL_S, Recorder
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.signal import Chunk, Fault, Recovery
from vedette_hw.util.files import describe_storage_error
from vedette_hw.util.latch import Latch
from vedette_hw.util.plugins import list_plugins
from vedette_hw.util.versioned import NewerFormatError

CLIP_LEAD_S = 30.0
CLIP_TAIL_S = 30.0
MEMORY_SAVE_INTERVAL_S = 300.0  # each save writes several blocks of the SD card
MIN_INPUT_SAVE_INTERVAL_S = 10.0  # the interval doubles with each save
MAX_INPUT_SAVE_INTERVAL_S = 6 * 3600.0
SAVED_INPUT_DURATION_S = 600.0

log = logging.getLogger(__name__)


class SensorStorage:
    """An `OSError` is not raised, but queued as one lasting `disk` fault for `drain_faults`.

    Args:
        records_signal: The sensor is live, so its raw signal is recorded and the files that its
            application writes are subject to the quota.
        saves_state: False leaves the stored slow state and last input unchanged.
    """

    def __init__(
        self, data: DataDir, sensor: str, *, records_signal: bool, saves_state: bool = True
    ) -> None:
        self.state = SensorState(data, sensor)
        self.saves_clips, self._saves_state = True, saves_state
        self._clip_directory = data.clips
        self._recording_directory = data.recordings / sensor if records_signal else None
        self._ledger = OutputLedger(self.state.directory) if records_signal else None
        self._bundle: Bundle | None = None
        self._recorder: Recorder | None = None
        self._should_log_hint = False
        self._memory_saved_at_s = time.monotonic()
        self._input_saved_at_s, self._input_interval_s = -math.inf, MIN_INPUT_SAVE_INTERVAL_S
        self._save_fault = Latch()
        self._faults: list[Fault] = []
        self._is_failing = False  # as last reported by `drain_faults`
        self._has_newer_format = False

    def start_stream(self, bundle: Bundle | None) -> None:
        """Start on a new stream, which `bundle` analyses. With None, it is only recorded."""
        self.close()
        self._bundle = bundle
        if self._recording_directory:
            extension = bundle.application.archive if bundle else "csv"
            self._recorder = Recorder(self._recording_directory, extension)
            self._should_log_hint = bundle is None
        self._input_saved_at_s, self._input_interval_s = -math.inf, MIN_INPUT_SAVE_INTERVAL_S

    def record_chunk(self, chunk: Chunk) -> None:
        if self._recorder is None or chunk.records:
            return
        if fault := self._recorder.write(chunk):
            self._faults.append(fault)
        elif self._should_log_hint:
            self._should_log_hint = False
            log.info(
                "No model runs, so the stream is recorded to %s. Next, mark what the sensor is "
                "exposed to with `edge-ctl label`, then `edge-ctl export set`, `edge-train APP` "
                "and `edge-run --model BUNDLE`. Or give --model a built-in one: %s.",
                shlex.quote(str(self._recorder.path)),
                ", ".join(list_plugins("application")),
            )

    def save_clips(self, events: list[Event], signal_buffer: SignalBuffer) -> None:
        """Save the signal of each event that has any, and call `register_output_files`."""
        for event in events if self.saves_clips else ():
            if clip := self._extract_clip(event, signal_buffer):
                with self._queue_errors():
                    save_clip(get_clip_path(self._clip_directory, event["id"]), clip)
                    self._save_fault.clear()
        self.register_output_files(events)

    def register_output_files(self, events: list[Event]) -> None:
        """Put the files that `events` name in `Application.output_fields` under the quota."""
        if self._ledger and self._bundle:
            fields = self._bundle.application.output_fields
            paths = {event[name] for event in events for name in fields if event.get(name)}
            with self._queue_errors():
                self._ledger.register_files(map(Path, paths))

    def save_state(
        self,
        memory: Mapping[str, Any],
        signal_buffer: SignalBuffer,
        *,
        force: bool = False,
        is_memory_urgent: bool = False,
    ) -> None:
        """Save the slow state and the last input, if their intervals have elapsed or `force`."""
        if not self._saves_state:
            return
        now_s, latest = time.monotonic(), signal_buffer.latest
        interval_s = RETRY_INTERVAL_S if self._save_fault.is_active() else MEMORY_SAVE_INTERVAL_S
        if force or is_memory_urgent or now_s - self._memory_saved_at_s >= interval_s:
            self._memory_saved_at_s = now_s
            with self._queue_errors():
                self.state.save_memory(memory)
                self._save_fault.clear()
        if latest and (force or now_s - self._input_saved_at_s >= self._input_interval_s):
            self._input_saved_at_s = now_s
            self._input_interval_s = min(2 * self._input_interval_s, MAX_INPUT_SAVE_INTERVAL_S)
            start_s = float(latest.times_s[-1]) - SAVED_INPUT_DURATION_S
            if signal := signal_buffer.get_range(max(start_s, signal_buffer.contiguous_since_s)):
                with self._queue_errors():
                    self.state.save_last_input(signal)

    def drain_faults(self) -> list[Fault | Recovery]:
        """Return the new faults, and a recovery once all writes succeed again."""
        items: list[Fault | Recovery] = [replace(fault, is_lasting=True) for fault in self._faults]
        was_failing, self._faults = self._is_failing or bool(items), []
        self._is_failing = (
            self._save_fault.is_active()
            or self._has_newer_format
            or bool(self._recorder and self._recorder.is_failing)
        )
        if was_failing and not self._is_failing:
            items.append(Recovery(time.time(), "disk", "Files can be written again."))
        return items

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
        self._recorder = None

    def _extract_clip(self, event: Event, signal_buffer: SignalBuffer) -> Chunk | None:
        latest, bundle = signal_buffer.latest, self._bundle
        if latest and latest.records:
            return latest if "model" in event else None
        if bundle is None or event["kind"] not in bundle.application.clip_kinds:
            return None
        start_s = parse_iso_time(event["time"])
        end_s = get_traits(event).end_s or start_s
        clip = signal_buffer.get_range(start_s - CLIP_LEAD_S, end_s + CLIP_TAIL_S)
        if clip is None:
            return None
        # The export chooses the file format by the application.
        return replace(clip, spec=replace(clip.spec, application=bundle.manifest.application))

    @contextmanager
    def _queue_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._save_fault.activate():
                reason = f"Cannot save clips and state {describe_storage_error(error)}."
                self._faults.append(Fault(time.time(), "disk", reason))
        except NewerFormatError as error:
            self._has_newer_format = True
            if self._save_fault.activate(str(error)):
                self._faults.append(Fault(time.time(), "disk", str(error)))
