"""One sensor on the pipeline thread: turns its source's items into events."""

import copy
import logging
import math
import time
from collections.abc import Mapping
from concurrent.futures import Future
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import msgspec

from vedette_edge.alarms.engine import AlarmEngine
from vedette_edge.alarms.state import EngineState
from vedette_edge.application import Site
from vedette_edge.bundle import Bundle
from vedette_edge.events import Event, EventFactory, create_fault_finding, replace_fields
from vedette_edge.health import ActiveFault, RuleHealth, SensorHealth
from vedette_edge.manifest import MismatchError
from vedette_edge.models.deduplication import EventDeduplicator
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.swap import OPEN_EVENT_TIMEOUT_S, ModelSwapRequest
from vedette_edge.pipeline import Pipeline
from vedette_edge.signal_buffer import SignalBuffer
from vedette_edge.station.late_header import LateHeaderBuffer
from vedette_edge.station.source_monitor import SourceMonitor
from vedette_edge.store.sensor_storage import SensorStorage
from vedette_hw.errors import InputError
from vedette_hw.signal import Chunk, Fault, Gap, Item, Recovery, SignalSpec
from vedette_hw.source import LiveSource

ENGINE_MEMORY_KEY = "alarm_engine"  # beside the applications, so that both are saved atomically
NO_MODEL_REASON = "No model runs, so the signal is only recorded: give --model, or install one."

log = logging.getLogger(__name__)


class ErrorPolicy(Enum):
    """Which errors a sensor raises. It reports the others as faults, and continues."""

    RAISE = auto()  # all, including the lack of a model: for recordings
    RAISE_ON_SETUP = auto()  # a configured model or its options do not fit: for interactive use
    REPORT = auto()  # none: for a service, or a box with other sensors


class MonitoringSnapshot(NamedTuple):
    rules: dict[str, RuleHealth]
    faults: tuple[ActiveFault, ...]
    monitored_fraction: float | None


class Sensor:
    """Other threads may call only `get_health`, `get_active_faults` and `request_swap`.

    Attributes:
        snapshot: The alarm engine's state after the last step, which any thread may read.
    """

    def __init__(
        self,
        event_factory: EventFactory,
        models: ModelSelector,
        options: Mapping[str, Mapping[str, Any]],
        storage: SensorStorage | None,
        source: LiveSource | None = None,
        error_policy: ErrorPolicy = ErrorPolicy.RAISE,
    ) -> None:
        self.name = event_factory.sensor
        self.event_factory, self.models, self.options = event_factory, models, options
        self.storage, self.source = storage, source
        self.signal_buffer = SignalBuffer()
        self.pipeline: Pipeline | None = None
        self.open_events: list[Event] = []
        self.gap_count = self.error_count = 0
        self.memory = storage.state.load_memory() if storage else {}
        self._error_policy = error_policy
        self._spec: SignalSpec | None = None
        self._swap_request: ModelSwapRequest | None = None
        self._deduplicator, self._header_buffer = EventDeduplicator(), LateHeaderBuffer()
        self._load_errors = models.drain_errors()  # until they are reported
        self._has_load_error = bool(self._load_errors)
        self._failure_reason: str | None = None  # why the last chunk was not analysed
        self.reset_engine()

    def reset_engine(self, *, inherits_faults: bool = True) -> None:
        """Start a new alarm engine from the state in `memory`."""
        try:
            state = msgspec.convert(self.memory.get(ENGINE_MEMORY_KEY, {}), EngineState)
        except msgspec.ValidationError as error:
            log.error("The stored alarm states of %s are damaged (%s).", self.name, error)
            state = EngineState()
        self._engine = AlarmEngine(state if inherits_faults else state.drop_faults(), time.time())
        self._source_monitor = SourceMonitor(self._engine, self.source)
        self._saved_revision = 0
        if self.pipeline:
            self._attach_engine(self.pipeline, keeps_alarms=False)
        self._update_snapshot()

    def get_active_faults(self) -> tuple[ActiveFault, ...]:
        return self.snapshot.faults

    def get_health(self) -> SensorHealth:
        pipeline, spec, snapshot = self.pipeline, self._spec, self.snapshot
        bundle = pipeline.bundle if pipeline else None if spec else self.models.preferred
        return SensorHealth(
            **(vars(self.source.get_health()) if self.source else {}),
            rate_hz=spec.rate_hz if spec else None,
            channels=spec.channels if spec else None,
            gaps=self.gap_count,
            errors=self.error_count,
            application=bundle.manifest.application if bundle else None,
            model=bundle.title if bundle else None,
            rules=snapshot.rules,
            monitored_fraction=snapshot.monitored_fraction,
        )

    def process_item(self, item: Item) -> list[Event]:
        items = self._header_buffer.push(item, self.models.preferred) if self.source else [item]
        return self._complete_step(self._process_items(items))

    def advance_clock(self) -> list[Event]:
        """Account for the time in which a live source gave no samples. Call it every second."""
        if self._load_errors:
            self._report_model_errors(time.time(), [])
        fault = self._source_monitor.detect_silence()
        events = self._process_items([fault] if fault else [])
        lacks_model = self._has_load_error and not (self._spec or self.models.preferred)
        self._source_monitor.advance_clock(not (self._failure_reason or lacks_model))
        return self._complete_step(events)

    def close(self) -> list[Event]:
        events = self._process_items(self._header_buffer.flush())
        final_events = self._run_pipeline(None)
        if self.storage:
            self._save_state(force=True)
            self.storage.close()
        events += self._save_clips(final_events)
        self._update_snapshot()
        return events

    def request_swap(
        self,
        bundle: Bundle | None,
        digest: str | None = None,
        *,
        must_fit: bool = False,
        timeout_s: float = OPEN_EVENT_TIMEOUT_S,
    ) -> Future[int]:
        """Ask the pipeline thread to replace the pipeline. One request may be pending at a time.

        Args:
            bundle: The new bundle, or None for the built-in one that the stream selects.
            digest: The bundle's digest in the slot.
            must_fit: Fail on a mismatch, instead of falling back to a built-in bundle.
            timeout_s: The maximum delay for open events to close.

        Returns:
            A future of `error_count` at the time of the swap. If it holds an exception, the old
            pipeline is still running.
        """
        if self._swap_request:
            raise RuntimeError(f"sensor {self.name!r} already has a pending swap request")
        self._swap_request = request = ModelSwapRequest(bundle, digest, must_fit, timeout_s)
        return request.future

    @property
    def has_pending_swap(self) -> bool:
        return self._swap_request is not None

    def apply_pending_swap(self) -> list[Event]:
        """Execute the pending swap request, if it is due."""
        if (request := self._swap_request) is None or not request.is_due(bool(self.open_events)):
            return []
        self._swap_request = None
        old_memory, old_selection = self.memory, (self.models.preferred, self.models.digest)
        self.memory = copy.deepcopy(old_memory)
        try:
            self.models.set_preferred(request.bundle, request.digest)
            events = self._swap_pipeline(self._spec, request) if self._spec else []
        except Exception as error:
            self.memory, events = old_memory, []
            self.models.set_preferred(*old_selection)
            request.future.set_exception(error)
        else:
            if self._spec or self._has_load_error:
                self._has_load_error = False
                self._report_model_errors(time.time(), self.models.drain_errors())
            request.future.set_result(self.error_count)
        return self._complete_step(self._save_clips(events))

    def _swap_pipeline(self, spec: SignalSpec, request: ModelSwapRequest) -> list[Event]:
        if request.bundle and request.must_fit:
            new: Pipeline | None = self._build_pipeline(spec, request.bundle)
        else:
            new = self.models.create_pipeline(spec, partial(self._build_pipeline, spec))
        # The signal since the last gap fills the new pipeline's windows and reopens open events.
        signal = self.signal_buffer.get_range(self.signal_buffer.contiguous_since_s)
        warm_up_events = new.push_chunk(signal) if new and signal else []
        open_events = new.ongoing() if new else []
        old, self.pipeline = self.pipeline, new
        try:
            final_events = old.finish() if old else []
        except Exception:
            final_events = self._interrupt_open_events()
        events = self._deduplicator.merge_at_swap(final_events, warm_up_events, open_events)
        self.open_events = self._deduplicator.filter_open_events(open_events)
        self._failure_reason = None if new else NO_MODEL_REASON
        is_current = self.signal_buffer.contiguous_since_s < math.inf
        if new:  # it has warmed up on an engine of its own, because that signal is in the past
            self._engine.adopt_warm_up(new.engine, is_current=is_current)
            new.engine = self._engine
            events += self._drain_engine(new.bundle.title)
        if self.storage and new:
            if not old:
                self.storage.start_stream(new.bundle)
            self.storage.register_output_files(warm_up_events)  # most of them are never published
        return events

    def _process_items(self, items: list[Item]) -> list[Event]:
        events = []
        for item in items:
            if not isinstance(item, Chunk):
                events += self._save_clips(self._process_gap_or_fault(item))
            elif len(item):
                events += self._save_clips(self._process_chunk(item))
        return events

    def _process_gap_or_fault(self, item: Gap | Fault) -> list[Event]:
        events = []
        # A gap before the first sample is the time in which the box was not running.
        if isinstance(item, Gap) and self._spec is None:
            self.gap_count += 1
            return [self.event_factory.create_event(create_fault_finding(item))]
        if isinstance(item, Gap) or item.is_outage:
            self.gap_count += isinstance(item, Gap)
            self.signal_buffer.mark_gap()
            events = self._run_pipeline(None)
            self._engine.interrupt(_describe_interruption(item))
        if isinstance(item, Fault):
            self._source_monitor.report_fault(item)
        else:
            events.append(self.event_factory.create_event(create_fault_finding(item)))
            if self.source is None:
                self._engine.advance_gap(item.end_s)
                events += self._drain_engine(self.pipeline.bundle.title if self.pipeline else None)
        return events + self._drain_engine()

    def _process_chunk(self, chunk: Chunk) -> list[Event]:
        if self.event_factory.first_sample_s is None:
            self.event_factory.first_sample_s = float(chunk.times_s[0])
        self._source_monitor.record_chunk(chunk)
        events = self._drain_engine()
        if chunk.spec != self._spec:
            events += self._start_stream(chunk)
        if self.pipeline:
            events += self._run_pipeline(chunk)
        else:
            self._engine.skip_chunk(chunk, self._failure_reason or NO_MODEL_REASON)
            events += self._drain_engine()
        annotated = self.pipeline.annotated_chunk if self.pipeline and chunk.records else None
        self.signal_buffer.append(annotated or chunk)
        if self.storage:
            self.storage.record_chunk(chunk)
            self._save_state()
        return events

    def _start_stream(self, chunk: Chunk) -> list[Event]:
        """Close the previous stream's events, and select a pipeline for this chunk's spec."""
        events, spec = self._save_clips(self._run_pipeline(None)), chunk.spec
        setup_errors = []
        try:
            self.pipeline = self.models.create_pipeline(spec, partial(self._build_pipeline, spec))
        except Exception as error:
            if self._error_policy is not ErrorPolicy.REPORT:
                raise
            setup_errors = [self._disable_pipeline(error)]
        is_first_stream = self._spec is None
        reasons = self.models.drain_errors() + setup_errors
        if self.pipeline and self._error_policy is not ErrorPolicy.REPORT and is_first_stream:
            self.pipeline.check_rules()
        self._spec = spec
        bundle = self.pipeline.bundle if self.pipeline else None
        log.debug("%s runs %s on %s.", self.name, bundle and bundle.manifest.title, spec)
        if self._error_policy is ErrorPolicy.RAISE:
            if errors := self._load_errors + reasons:
                raise MismatchError(errors[0])
            if bundle is None:
                raise InputError(
                    f"{self.event_factory.input} does not say what kind of sensor it is from: "
                    "give --model with a bundle, or with the name of a built-in model."
                )
        if self.storage:
            self.storage.start_stream(bundle)
        self._report_model_errors(float(chunk.times_s[0]), reasons)
        self._failure_reason = None if self.pipeline else next(iter(reasons), NO_MODEL_REASON)
        if self.pipeline:
            is_as_configured = is_first_stream and not (reasons or self._has_load_error)
            self._attach_engine(self.pipeline, keeps_alarms=not is_as_configured)
        return events + self._drain_engine()

    def _attach_engine(self, pipeline: Pipeline, *, keeps_alarms: bool = True) -> None:
        pipeline.engine = self._engine
        self._engine.start_analyser(pipeline.get_rules(), keeps_alarms=keeps_alarms)

    def _build_pipeline(self, spec: SignalSpec, bundle: Bundle) -> Pipeline:
        application = bundle.manifest.application
        calibration = self.storage.state.load_calibration() if self.storage else None
        memory = self.memory.setdefault(application, {})
        site = Site(self.options.get(application, {}), memory, calibration)
        return Pipeline(bundle, spec, self.event_factory, site)

    def _run_pipeline(self, chunk: Chunk | None) -> list[Event]:
        """Push `chunk`, or close the open events if it is None."""
        if (pipeline := self.pipeline) is None:
            return []
        try:
            events = pipeline.finish() if chunk is None else pipeline.push_chunk(chunk)
            self.open_events = self._deduplicator.filter_open_events(pipeline.ongoing())
        except Exception as error:
            if self._error_policy is ErrorPolicy.RAISE:
                raise
            return self._restart_pipeline(pipeline, error, chunk)
        if chunk:
            self._failure_reason = None
        return self._deduplicator.filter_closed_events(events)

    def _restart_pipeline(
        self, failed: Pipeline, error: Exception, chunk: Chunk | None
    ) -> list[Event]:
        """Replace a pipeline that raised. Consecutive errors are reported as one fault."""
        events = self._interrupt_open_events()
        self.error_count += 1
        latest = chunk or self.signal_buffer.latest
        time_s = float(latest.times_s[0]) if latest else time.time()
        fault = Fault(time_s, "analysis", repr(error), is_lasting=True)
        if self._engine.report_fault(fault, expires=True):
            log.error("The analysis of %s failed, and is restarted.", self.name, exc_info=error)
        self._failure_reason = f"The analysis failed with {type(error).__name__}."
        self._engine.interrupt(self._failure_reason)
        if chunk:
            self._engine.skip_chunk(chunk, self._failure_reason)
        try:
            self.pipeline = self._build_pipeline(failed.spec, failed.bundle)
            self._attach_engine(self.pipeline)
        except Exception as setup_error:
            if self._error_policy is not ErrorPolicy.REPORT:
                raise
            self._failure_reason = self._disable_pipeline(setup_error)
            self._report_model_errors(time_s, [self._failure_reason])
        return events + self._drain_engine()

    def _disable_pipeline(self, error: Exception) -> str:
        """Continue without a model after a setup error, and return the reason for its fault."""
        self.pipeline = None
        if isinstance(error, InputError):
            log.error("The sensor %s runs without a model. %s", self.name, error)
            return str(error)
        self.error_count += 1  # a defect, so a model on probation is rolled back
        log.error("The sensor %s runs without a model.", self.name, exc_info=error)
        return f"The model cannot start ({error!r})."

    def _interrupt_open_events(self) -> list[Event]:
        events, self.open_events = self.open_events, []
        return [replace_fields(event, {"interrupted": True}) for event in events]

    def _save_clips(self, events: list[Event]) -> list[Event]:
        """Return `events`, followed by any storage faults."""
        if self.storage is None:
            return events
        self.storage.save_clips(events, self.signal_buffer)
        for item in self.storage.drain_faults():
            if isinstance(item, Fault):
                self._engine.report_fault(item)
            else:
                self._engine.report_recovery(item)
        return events + self._drain_engine()

    def _report_model_errors(self, time_s: float, reasons: list[str]) -> None:
        """Raise the `model` fault, or end it if the intended model runs."""
        reasons, self._load_errors = self._load_errors + reasons, []
        for reason in reasons:
            self._engine.report_fault(Fault(time_s, "model", reason, is_lasting=True))
        if not (reasons or self._has_load_error):
            self._engine.report_recovery(Recovery(time_s, "model", "No model is refused now."))

    def _drain_engine(self, model: str | None = None) -> list[Event]:
        findings = self._engine.drain_findings()
        return [self.event_factory.create_event(finding, model) for finding in findings]

    def _complete_step(self, events: list[Event]) -> list[Event]:
        """Save a changed alarm state before its events are published, to survive a kill."""
        self._save_state()
        events = events + self._save_clips([]) + self._drain_engine()
        self._update_snapshot()
        return events

    def _save_state(self, *, force: bool = False) -> None:
        if self.storage is None:
            return
        has_changed = self._engine.revision != self._saved_revision
        self._saved_revision = self._engine.revision
        self.memory[ENGINE_MEMORY_KEY] = msgspec.to_builtins(self._engine.export_state())
        self.storage.save_state(
            self.memory, self.signal_buffer, force=force, is_memory_urgent=has_changed
        )

    def _update_snapshot(self) -> None:
        engine = self._engine
        self.snapshot = MonitoringSnapshot(
            engine.get_rule_health(),
            engine.faults.list_active_faults(self.name),
            engine.get_monitored_fraction(),
        )


def _describe_interruption(item: Gap | Fault) -> str:
    if isinstance(item, Fault):
        return item.reason
    return f"Samples are missing ({item.reason.rstrip('.')})."
