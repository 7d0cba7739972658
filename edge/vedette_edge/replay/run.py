"""`edge-run --input`: publish the events of all partitions in order, and report bad files."""

import logging
import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NoReturn

from vedette_edge.config import BoxConfig
from vedette_edge.events import Event, EventListener
from vedette_edge.health import ActiveFault, SensorHealth
from vedette_edge.manifest import MismatchError
from vedette_edge.models.deduplication import EventDeduplicator
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.slot import ModelSlot
from vedette_edge.replay.dispatch import list_files, play_partitions
from vedette_edge.replay.partitioning import MAX_GAP_S, Partition, list_input_files, plan_partitions
from vedette_edge.replay.player import PartitionPlayer, ReplayContext, ReplayStep, StepKind
from vedette_edge.replay.progress import ProgressCallback, show_progress, suppress_repeated_logs
from vedette_edge.services.maintenance import run_maintenance
from vedette_edge.station.box import Box, open_box
from vedette_edge.station.shutdown import ShutdownController
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_state import SensorSetup, SensorState
from vedette_edge.workers import WorkerPool, open_worker_pool
from vedette_hw.errors import InputError
from vedette_hw.files.archive.file_set import FileSet
from vedette_hw.files.archive.grouping import find_recordings
from vedette_hw.files.archive.listing import FileInfo, inspect_file, inspect_waveform
from vedette_hw.inventory.metadata import ChannelMetadata
from vedette_hw.util.plugins import load_plugin

MAX_CACHED_FILES = 64  # up to this count, the segments found while listing stay in memory
MAX_DISPATCHED_BYTES = 64 << 20  # of an unsplittable recording, since a worker buffers its events

log = logging.getLogger(__name__)


def run_recordings(config: BoxConfig, publish: EventListener, shutdown: ShutdownController) -> None:
    """Analyse all of `config.input`, then raise `InputError` if any file was unusable."""
    paths = list_input_files(config)
    data = DataDir(Path(config.data_dir)) if config.data_dir else None
    with ExitStack() as stack:
        stack.enter_context(suppress_repeated_logs())
        box = _attach_store(stack, config, data, publish) if data else None
        publish = box.publish_events if box else publish
        workers = stack.enter_context(open_worker_pool(config.jobs, config.scheduler))
        replay = _Replay(config, data, workers, shutdown)
        shutdown.set_duration(config.duration)
        with show_progress(f"Listing {len(paths)} files", len(paths) > 1) as report_progress:
            partitions = replay.plan_partitions(paths, report_progress)
        log.debug("%d files make %d partitions.", len(paths), len(partitions))
        with show_progress(f"Analysing {len(paths)} files", len(paths) > 1) as report_progress:
            errors = replay.play_partitions(partitions, publish, report_progress)
        if box and replay.final_health:
            box.replayed_sensors[config.sensors[0].name] = replay.final_health
    if errors:
        _raise_file_errors(errors, len(paths))


def _raise_file_errors(errors: dict[str, InputError], file_count: int) -> NoReturn:
    paths_by_cause = defaultdict(list)
    for path, error in errors.items():
        paths_by_cause[str(error)].append(path)
    if len(paths_by_cause) == 1 and len(errors) == file_count:
        raise next(iter(errors.values()))
    for cause, (path, *others) in paths_by_cause.items():
        if others or path not in cause:
            log.error("Skipped %s%s. %s", path, f" and {len(others)} more" if others else "", cause)
        else:
            log.error("Skipped: %s", cause)
    raise InputError(f"{len(errors)} of the {file_count} files could not be used.")


def _attach_store(
    stack: ExitStack, config: BoxConfig, data: DataDir, publish: EventListener
) -> Box:
    box = stack.enter_context(open_box(config, data))
    box.listeners.append(publish)
    stack.enter_context(run_maintenance(box))
    stack.callback(box.refresh_status, is_stopped=True)
    return box


class _Replay:
    def __init__(
        self,
        config: BoxConfig,
        data: DataDir | None,
        workers: WorkerPool,
        shutdown: ShutdownController,
    ) -> None:
        (sensor,) = config.sensors
        self._workers, self._shutdown = workers, shutdown
        self.final_health: tuple[SensorHealth, tuple[ActiveFault, ...]] | None = None
        slot = ModelSlot(data.root, sensor.name) if data else None
        self._models = ModelSelector(sensor.model, slot)
        if errors := self._models.drain_errors():
            raise MismatchError(errors[0])
        bundle = self._models.preferred
        source = sensor.to_source_options(bundle.manifest if bundle else None)
        ChannelMetadata(source)  # rejects a bad geometry file once, instead of in each partition
        memory = SensorState(data, sensor.name).load_memory() if data else {}
        if data:
            SensorState(data, sensor.name).save_setup(SensorSetup.from_config(sensor))
        self._context = ReplayContext(config.box, sensor, source, data, memory)

    def plan_partitions(
        self, paths: Sequence[str], report_progress: ProgressCallback
    ) -> list[Partition]:
        def iter_files() -> Iterator[FileInfo]:
            for file_count, file in enumerate(self._list_files(paths), 1):
                report_progress(file_count / len(paths))
                yield file
                if not self._shutdown.remaining_s:
                    return

        recordings = find_recordings(iter_files(), self._context.source, MAX_GAP_S)
        if self._context.source.rate_hz:  # a sample's time then depends on all earlier samples
            return plan_partitions(recordings, lambda _recording: math.inf)
        return plan_partitions(recordings, self._get_lead_in_s)

    def _list_files(self, paths: Sequence[str]) -> Iterable[FileInfo]:
        source, workers = self._context.source, self._workers
        if len(paths) == 1:
            return [inspect_waveform(paths[0], source)]
        if workers.is_parallel and len(paths) > MAX_CACHED_FILES:
            return list_files(paths, source, workers)
        should_cache = len(paths) <= MAX_CACHED_FILES and not workers.is_parallel
        return (inspect_file(path, source, should_cache) for path in paths)

    def _get_lead_in_s(self, recording: FileSet) -> float:
        name = self._context.source.application or recording.files[0].application
        lead_s: float = load_plugin("application", name).lead_s if name else math.inf
        return lead_s

    def play_partitions(
        self,
        partitions: Sequence[Partition],
        publish: EventListener,
        report_progress: ProgressCallback,
    ) -> dict[str, InputError]:
        """Publish the events, merged across partition boundaries. Return the errors by path."""
        errors: dict[str, InputError] = {}
        done_bytes, total_bytes = 0, sum(partition.size_bytes for partition in partitions) or 1
        deduplicator, truncated = EventDeduplicator(), list[Event]()
        with closing(self._iter_partition_steps(partitions)) as partition_steps:
            for partition, steps in partition_steps:
                if partition.from_s == -math.inf:
                    # A merged event keeps its newer ID, under which its clip was saved.
                    deduplicator = EventDeduplicator(preserve_ids=False)
                for step in steps:
                    if step.kind is StepKind.OPEN_AT_END:
                        truncated = step.events
                    elif step.kind is StepKind.OPEN_AT_START:
                        publish(deduplicator.merge_at_swap(truncated, [], step.events))
                        truncated = []
                    elif step.events:
                        publish(deduplicator.filter_closed_events(step.events))
                    errors |= step.errors or {}
                    self.final_health = step.final_health
                    step_bytes = step.progress * partition.size_bytes
                    report_progress((done_bytes + step_bytes) / total_bytes)
                done_bytes += partition.size_bytes
                if not self._shutdown.remaining_s:
                    break
                if partition.files.path not in errors:
                    self._models.install_configured()  # workers have no model slot
        publish(deduplicator.filter_closed_events(truncated))
        return errors

    def _iter_partition_steps(
        self, partitions: Sequence[Partition]
    ) -> Generator[tuple[Partition, Iterator[ReplayStep]]]:
        is_parallel = self._workers.is_parallel and len(partitions) > 1
        dispatched = dict.fromkeys(filter(self._can_dispatch, partitions) if is_parallel else ())
        bundle = self._models.preferred
        worker_results = play_partitions([*dispatched], self._context, bundle, self._workers)
        player = PartitionPlayer(self._context, self._models)
        for partition in partitions:
            if partition in dispatched:
                yield partition, next(worker_results)
            else:
                steps = player.play_partition(partition, lambda: self._shutdown.remaining_s)
                yield partition, steps

    def _can_dispatch(self, partition: Partition) -> bool:
        is_splittable = self._get_lead_in_s(partition.files) < math.inf
        return is_splittable or partition.size_bytes <= MAX_DISPATCHED_BYTES
