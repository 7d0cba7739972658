"""Open the box and the sensors that a config describes."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from vedette_edge.config import BoxConfig, SensorConfig, get_default_data_dir
from vedette_edge.events import EventFactory
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.slot import ModelSlot
from vedette_edge.station.box import Box, open_box
from vedette_edge.station.sensor import ErrorPolicy, Sensor
from vedette_edge.station.source_wrappers import (
    DowntimeGapSource,
    RetryingSource,
    read_last_sample_time,
)
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_storage import SensorStorage
from vedette_hw.errors import InputError
from vedette_hw.sim import open_simulated_port
from vedette_hw.sim.directory import open_simulated_directory
from vedette_hw.source import FileSimulator, LiveSource, SourceOptions
from vedette_hw.sources import list_protocol_applications, open_sources
from vedette_hw.util.plugins import load_plugin

log = logging.getLogger(__name__)


@contextmanager
def open_live_box(config: BoxConfig, *, is_service: bool = False) -> Iterator[Box]:
    """Load all models, which compiles their kernels, and then open the sources.

    Args:
        config: The box's configuration.
        is_service: The box runs unattended. A missing device or an unusable model is then reported
            as a fault instead of raised. With several sensors, an unusable model always is.
    """
    is_strict = not is_service and len(config.sensors) == 1
    error_policy = ErrorPolicy.RAISE_ON_SETUP if is_strict else ErrorPolicy.REPORT
    with ExitStack() as stack:
        directory = config.data_dir
        if config.demo and not directory:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="vedette-demo-"))
        data = DataDir(Path(directory or get_default_data_dir()))
        box = stack.enter_context(open_box(config, data))
        log.info("Loading; the first start compiles kernels.")
        selectors = []
        for sensor in config.sensors:
            slot = ModelSlot(data.root, sensor.name)
            selectors.append(ModelSelector(sensor.model or config.demo, slot, is_strict=is_strict))
            selectors[-1].preload_builtins(list_protocol_applications(sensor.protocol))
        for sensor, models in zip(config.sensors, selectors, strict=True):
            storage = SensorStorage(data, sensor.name, records_signal=True)
            manifest = models.preferred.manifest if models.preferred else None
            options = sensor.to_source_options(manifest)
            if config.demo:
                source = _open_simulated_source(config.demo, options, stack)
            else:
                options = replace(options, bookmark=storage.state.bookmark_path)
                source = _add_downtime_gap(box, sensor, _open_source(sensor, options, is_service))
            factory = EventFactory(config.box, sensor.name)
            box.sensors.append(
                Sensor(factory, models, sensor.options, storage, source, error_policy)
            )
        yield box


def _open_source(sensor: SensorConfig, options: SourceOptions, is_service: bool) -> LiveSource:
    if not sensor.device:
        raise InputError(f"The sensor {sensor.name!r} has no device: give it one.")
    open_source = partial(open_sources, sensor.device, options)
    try:
        return open_source()
    except InputError as error:
        if not is_service:
            raise
        return RetryingSource(", ".join(sensor.device), open_source, str(error))


def _add_downtime_gap(box: Box, sensor: SensorConfig, source: LiveSource) -> LiveSource:
    """Report the time since the previous run as a gap. A watched directory loses nothing."""
    last_sample_s = read_last_sample_time(box.data, sensor.name, source.get_health().device)
    if last_sample_s is None or Path(sensor.device[0]).is_dir():
        return source
    box.previous_run_end_s[sensor.name] = last_sample_s
    return DowntimeGapSource(source, last_sample_s)


def _open_simulated_source(
    application: str, options: SourceOptions, stack: ExitStack
) -> LiveSource:
    simulator = load_plugin("simulator", application)
    if isinstance(simulator, FileSimulator):
        return open_sources([stack.enter_context(open_simulated_directory(simulator))], options)
    device, options = stack.enter_context(open_simulated_port(application))
    return open_sources([device], options)
