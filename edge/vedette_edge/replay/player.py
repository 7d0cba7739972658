"""Run the partitions of recordings through a pipeline, in this process or in a worker."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec

from vedette_edge.config import SensorConfig
from vedette_edge.events import Event
from vedette_edge.health import ActiveFault, SensorHealth
from vedette_edge.models.selection import ModelSelector
from vedette_edge.replay.event_factory import FileEventFactory
from vedette_edge.replay.partitioning import Partition
from vedette_edge.station.sensor import Sensor
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_storage import SensorStorage
from vedette_hw.errors import InputError
from vedette_hw.inventory.metadata import ChannelMetadata
from vedette_hw.signal import Chunk, Gap, Item
from vedette_hw.source import SourceOptions


@dataclass(frozen=True)
class ReplayContext:
    """What all partitions of a run share."""

    box: str
    sensor: SensorConfig
    source: SourceOptions
    data: DataDir | None
    memory: dict[str, Any]  # the slow state as stored at the start of the run


class StepKind(Enum):
    CLOSED = auto()  # events to publish
    OPEN_AT_START = auto()  # events that are open where the lead-in ends
    OPEN_AT_END = auto()  # events that the partition's end truncated; the next one continues them


class ReplayStep(NamedTuple):
    kind: StepKind
    events: list[Event]
    progress: float = 0.0  # the completed fraction of the partition
    errors: dict[str, InputError] | None = None  # by file path
    final_health: tuple[SensorHealth, tuple[ActiveFault, ...]] | None = None  # of the whole run


class PartitionPlayer:
    def __init__(self, context: ReplayContext, models: ModelSelector) -> None:
        self._context, self._models = context, models
        self._event_factory = FileEventFactory(context.box, context.sensor.name)
        self._sensor: Sensor | None = None

    def play_partition(
        self, partition: Partition, should_continue: Callable[[], object] = lambda: True
    ) -> Iterator[ReplayStep]:
        """Yield the events in steps. The last step lists the files that could not be used."""
        source, sensor = self._context.source, self._prepare_sensor(partition)
        errors: dict[str, InputError] = {}
        is_lead_in = partition.from_s > -math.inf
        try:
            raw_items = partition.files.read_items(source, errors.__setitem__)
            items = map(ChannelMetadata(source).apply_to, raw_items)
            for item in _split_chunks(items, partition.from_s, partition.until_s):
                time_s = _get_time_s(item)
                if is_lead_in and time_s >= partition.from_s:
                    is_lead_in = False
                    yield ReplayStep(StepKind.OPEN_AT_START, sensor.open_events)
                if time_s >= partition.until_s or not should_continue():
                    break
                if sensor.storage:
                    sensor.storage.saves_clips = not is_lead_in
                events = sensor.process_item(item)
                progress = self._event_factory.get_progress(time_s)
                yield ReplayStep(StepKind.CLOSED, [] if is_lead_in else events, progress)
        except InputError as error:
            errors |= {file.path: error for file in partition.files.files}
            self._sensor = None  # it may have fallen back to a model that was not requested
        final_events = sensor.close()
        if is_lead_in:
            yield ReplayStep(StepKind.OPEN_AT_START, final_events)
        kind = StepKind.CLOSED if partition.until_s == math.inf else StepKind.OPEN_AT_END
        health = sensor.get_health()
        if not partition.is_first:
            health = msgspec.structs.replace(health, monitored_fraction=None)
        final_health = (health, sensor.get_active_faults()) if partition.is_last else None
        yield ReplayStep(kind, final_events, 1.0, errors, final_health)

    def _prepare_sensor(self, partition: Partition) -> Sensor:
        """Reuse the pipeline for whole records: building one costs more than analysing many."""
        context, sensor = self._context, self._sensor
        latest = sensor.signal_buffer.latest if sensor else None
        if not (sensor and sensor.pipeline and latest and latest.records):
            options = context.sensor.options
            sensor = self._sensor = Sensor(self._event_factory, self._models, options, None)
        for application in sensor.memory.keys() | context.memory.keys():
            memory = sensor.memory.setdefault(application, {})
            memory.clear()  # in place, because the pipeline holds a reference
            memory.update(copy.deepcopy(context.memory.get(application, {})))
        sensor.reset_engine(inherits_faults=partition.is_first)  # so each recovers only once
        if context.data:
            sensor.storage = SensorStorage(
                context.data, sensor.name, records_signal=False, saves_state=partition.is_last
            )
        self._event_factory.start_recording(partition.files, context.source.rate_hz)
        return sensor


def _get_time_s(item: Item) -> float:
    if isinstance(item, Chunk):
        return float(item.times_s[0]) if len(item) else -math.inf
    return item.end_s if isinstance(item, Gap) else item.time_s


def _split_chunks(items: Iterator[Item], *boundaries_s: float) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Chunk) and not item.records:
            for boundary_s in boundaries_s:
                if 0 < (row := int(item.times_s.searchsorted(boundary_s))) < len(item):
                    yield item[:row]
                    item = item[row:]
        yield item
