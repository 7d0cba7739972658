"""Validate a bundle in a child process, so that a crash or a hang cannot affect the box.

The child runs the bundle's known answers, compares what it monitors with the active model,
transfers the calibration, and then replays the sensor's recent signal.
"""

import copy
import signal
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from vedette_edge.application import Site
from vedette_edge.bundle import Bundle, load_bundle, open_bundle, read_bundle_bytes
from vedette_edge.classes import UNKNOWN
from vedette_edge.events import Event, is_periodic
from vedette_edge.models.coverage import Coverage, find_reductions, infer_signal_spec
from vedette_edge.models.lifecycle import DeferredUpdateError, InstalledModel, UpdateError
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.slot import ModelSlot
from vedette_edge.pipeline import Pipeline
from vedette_edge.rules import RuleState
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_state import SensorSetup, SensorState
from vedette_hw.errors import InputError, VedetteError
from vedette_hw.signal import Chunk, SignalSpec
from vedette_hw.util.paths import PathKind, map_paths
from vedette_hw.util.subprocess_worker import Limits, SubprocessWorker, WorkerCrashError

TIMEOUT_S = 600  # includes compiling kernels on a Raspberry Pi
MAX_LOAD = 0.5  # fraction of one core
CHUNK_S = 1.0
MIN_TIMED_SIGNAL_S = 10.0  # a shorter signal gives no usable load measurement
MIN_EVENT_COUNT = 10
MAX_EVENTS_PER_S = 0.2
MIN_COMPARED_CHUNKS = 30
MAX_MONITORING_LOSS = 0.5  # fraction of the replay in which only the active model has data


@dataclass(frozen=True)
class ValidationRequest:
    path: Path | str  # or the name of a built-in model
    name: str  # for error messages
    signal: Chunk | None = None  # if None, nothing is replayed
    active_model: Path | str | None = None  # the bundle that this one would replace
    active_application: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # by application
    memory: dict[str, Any] = field(default_factory=dict)  # by application
    calibration: Mapping[str, Any] | None = None
    data: DataDir | None = None
    sensor: str = ""
    allows_reduction: bool = False


@dataclass(frozen=True)
class ValidationResult:
    title: str
    application: str
    packed: bytes  # the exact bytes that were validated
    calibration: Mapping[str, Any] | None = None  # to store before the switch; None: unchanged


def create_validation_request(
    path: Path,
    candidate: InstalledModel,
    active: InstalledModel,
    signal: Chunk | None,
    data: DataDir,
    sensor: str,
    setup: SensorSetup,
) -> ValidationRequest:
    """Create a request with one sensor's options, slow state and calibration."""
    slot, state = ModelSlot(data.root, sensor), SensorState(data, sensor)
    return ValidationRequest(
        path,
        str(candidate.title),
        signal,
        slot.get_bundle_path(active.digest) if active.digest else setup.model,
        active.application,
        setup.options,
        state.load_memory(),
        state.load_calibration(),
        data,
        sensor,
        candidate.allows_reduction,
    )


def store_calibration(
    state: SensorState, request: ValidationRequest, result: ValidationResult
) -> None:
    """Store the transferred calibration. It serves both models, so call this before the switch.

    Raises:
        DeferredUpdateError: The stored calibration is no longer that of `request`.
        OSError: It cannot be written.
    """
    if result.calibration is None and state.load_calibration() == request.calibration:
        return
    with state.lock_calibration():
        if result.calibration is None or state.load_calibration() != request.calibration:
            raise DeferredUpdateError(
                f"Model {result.title} waits, because the calibration changed during its trial."
            )
        state.save_calibration(result.calibration)


def create_isolated_site(
    bundle: Bundle,
    options: Mapping[str, Mapping[str, Any]],
    memory: Mapping[str, Any],
    calibration: Mapping[str, Any] | None,
) -> Site:
    """Create a site through which a candidate changes neither slow state nor output files."""

    def disable_output(path: str, kind: PathKind) -> str:
        return "" if kind is PathKind.OUTPUT_DIRECTORY else path

    name = bundle.manifest.application
    table = map_paths(dict(options.get(name, {})), bundle.application.options, disable_output)
    return Site(table, copy.deepcopy(memory.get(name, {})), calibration)


def validate_bundle(request: ValidationRequest) -> ValidationResult:
    """Raise `UpdateError` if the bundle is invalid, crashes, hangs or does not suit the sensor."""
    name = request.name
    try:
        with SubprocessWorker(Limits(timeout_s=TIMEOUT_S)) as worker:
            result = worker.call_function(_validate_or_describe_error, request)
    except WorkerCrashError as crash:
        if crash.is_timeout:
            result = f"{name} hangs: its trial did not end within {TIMEOUT_S} s."
        elif crash.return_code < 0:
            result = f"{name} crashes the interpreter ({signal.strsignal(-crash.return_code)})."
        else:
            result = f"{name} failed its trial (exit status {crash.return_code})."
    if isinstance(result, ValidationResult):
        return result
    raise UpdateError(result) if isinstance(result, str) else result


def _validate_or_describe_error(
    request: ValidationRequest,
) -> ValidationResult | DeferredUpdateError | str:
    try:
        return _validate_in_process(request)
    except DeferredUpdateError as error:
        return error
    except VedetteError as error:
        return str(error)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        return f"{request.name} failed its trial ({cause[:300]})."


def _validate_in_process(request: ValidationRequest) -> ValidationResult:
    packed = read_bundle_bytes(request.path)
    bundle = open_bundle(packed, request.name)
    title, application = bundle.manifest.title, bundle.manifest.application
    if (chunk := request.signal) is not None:
        expected = chunk.spec.application or request.active_application
        if expected not in (None, application):
            raise UpdateError(
                f"Model {title} is for {application}, but this sensor is for {expected}: "
                "publish it on a channel of its own."
            )
    active, coverage = _find_running_model(request, bundle)
    if active and coverage and not request.allows_reduction:
        _check_coverage(bundle, request, active, coverage)
    calibration = _transfer_calibration(bundle, request, active)
    if chunk is not None:
        calibrated = replace(request, calibration=calibration or request.calibration)
        _check_replay(bundle, calibrated, active, chunk)
    return ValidationResult(title, application, packed, calibration)


def _check_replay(
    bundle: Bundle, request: ValidationRequest, active: Bundle | None, chunk: Chunk
) -> None:
    """Raise `UpdateError` if `bundle` does worse on `chunk` than `active`."""
    defect, monitored = _assess_replay(bundle, request, chunk)
    if not defect and min(monitored.values(), default=1.0) >= 1 - MAX_MONITORING_LOSS:
        return
    # A sensor failure, such as a dead channel, affects the active model in the same way.
    active_defect, active_monitored = (
        _assess_replay(active, request, chunk) if active else (None, {})
    )
    if defect in (None, active_defect):
        lost_rules = [
            name
            for name, fraction in monitored.items()
            if active_monitored.get(name, 0.0) - fraction > MAX_MONITORING_LOSS
        ]
        if not lost_rules or request.allows_reduction:
            return
        defect = f"leaves the rule {', '.join(lost_rules)} without data, unlike the active model,"
    raise UpdateError(f"Model {bundle.manifest.title} {defect} on this sensor's recent signal.")


def _find_running_model(
    request: ValidationRequest, candidate: Bundle
) -> tuple[Bundle | None, Coverage | None]:
    """Return the bundle that the sensor runs now, which its stream may select, and its coverage."""
    preferred = None
    with suppress(InputError):  # an update can repair a box whose bundle is corrupt
        preferred = load_bundle(request.active_model) if request.active_model else None
    if (spec := _select_spec(request, preferred, candidate)) is None:
        return None, None
    pipeline = None
    with suppress(InputError):  # the options are unusable with it
        build = partial(_build_pipeline, request, spec)
        pipeline = ModelSelector.from_bundle(preferred).create_pipeline(spec, build)
    if pipeline:
        return pipeline.bundle, Coverage.from_manifest(
            pipeline.bundle.manifest, pipeline.get_rules()
        )
    if preferred and request.signal is None:  # it may fit the real source
        return preferred, Coverage.from_manifest(preferred.manifest)
    return None, None


def _select_spec(
    request: ValidationRequest, active: Bundle | None, candidate: Bundle
) -> SignalSpec | None:
    if request.signal is not None:
        return request.signal.spec
    return infer_signal_spec(active.manifest, candidate.manifest) if active else None


def _check_coverage(
    bundle: Bundle, request: ValidationRequest, active: Bundle, coverage: Coverage
) -> None:
    """Raise `UpdateError` if `bundle` monitors less than `coverage`, which is that of `active`."""
    spec = _select_spec(request, active, bundle)
    try:
        rules = _build_pipeline(request, spec, bundle).get_rules() if spec else ()
    except InputError:
        without_rules = replace(coverage, rules={})
        reductions = find_reductions(without_rules, Coverage.from_manifest(bundle.manifest))
        # Without signal, the error may be due to the inferred spec.
        if not reductions and (request.signal is not None or coverage.rules):
            raise
    else:
        reductions = find_reductions(coverage, Coverage.from_manifest(bundle.manifest, rules))
    if reductions:
        raise UpdateError(
            f"Model {bundle.manifest.title} would monitor less than "
            f"{active.title or 'the sensor does now'}: {'; '.join(reductions)}. "
            "If that is intended, run `edge-ctl update --allow-reduction`."
        )


def _transfer_calibration(
    bundle: Bundle, request: ValidationRequest, active: Bundle | None
) -> Mapping[str, Any] | None:
    if (transfer := bundle.application.transfer_calibration) is None or request.data is None:
        return None
    site = create_isolated_site(bundle, request.options, request.memory, request.calibration)
    is_same_application = active and active.manifest.application == bundle.manifest.application
    manifest = active.manifest if active and is_same_application else None
    try:
        return transfer(
            manifest, bundle.manifest, bundle.create_models(), site, request.data, request.sensor
        )
    except InputError as error:
        if request.allows_reduction:
            return None
        raise DeferredUpdateError(
            f"Model {bundle.manifest.title} waits for a calibration. {error}"
        ) from error


def _build_pipeline(request: ValidationRequest, spec: SignalSpec, bundle: Bundle) -> Pipeline:
    site = create_isolated_site(bundle, request.options, request.memory, request.calibration)
    return Pipeline(bundle, spec, site=site)


def _assess_replay(
    bundle: Bundle, request: ValidationRequest, chunk: Chunk
) -> tuple[str | None, dict[str, float]]:
    """Return the bundle's defect, and the fraction of `chunk` in which each rule was monitored."""
    # Shots and sweeps have no fixed rate, and each may legitimately produce an event.
    duration_s = 0.0 if chunk.records else float(chunk.times_s[-1] - chunk.times_s[0])
    for _ in range(2):  # the first run may include compiling a kernel
        events, cpu_s, monitored = _replay_signal(bundle, request, chunk)
        if duration_s < MIN_TIMED_SIGNAL_S or cpu_s <= MAX_LOAD * duration_s:
            break
    else:
        return "is too slow to keep up", monitored
    readings = [event for event in events if is_periodic(event)]
    if len(readings) >= MIN_EVENT_COUNT and not any(map(_has_prediction, readings)):
        return "answers nothing but unknown", monitored
    max_event_count = MIN_EVENT_COUNT + MAX_EVENTS_PER_S * duration_s + len(chunk.records)
    is_flood = len(events) - len(readings) > max_event_count
    return "gives a flood of events" if is_flood else None, monitored


def _replay_signal(
    bundle: Bundle, request: ValidationRequest, chunk: Chunk
) -> tuple[list[Event], float, dict[str, float]]:
    """Push chunks of the size that a live port delivers.

    Returns:
        The events, the CPU time, and by rule the fraction of chunks after which it had data or was
        warming up. The last is empty if there are too few chunks.
    """
    pipeline = _build_pipeline(request, chunk.spec, bundle)
    row_count, started_s = max(1, round(CHUNK_S * chunk.spec.rate_hz)), time.process_time()
    events, flags = [], defaultdict(list)
    for start in range(0, len(chunk), row_count):
        events += pipeline.push_chunk(chunk[start : start + row_count])
        for name, health in pipeline.get_rule_health().items():
            flags[name].append(health.state != RuleState.NO_DATA or health.warming_up)
    monitored = {
        name: fmean(values) for name, values in flags.items() if len(values) >= MIN_COMPARED_CHUNKS
    }
    return events + pipeline.finish(), time.process_time() - started_s, monitored


def _has_prediction(reading: Event) -> bool:
    has_value = any(value is not None for value in (reading.get("values") or {}).values())
    return has_value or reading.get("label") not in (None, UNKNOWN)
