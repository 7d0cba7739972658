"""Helpers shared by `edge-ctl update` and `edge-ctl rollback`."""

import argparse
import logging

import msgspec

from vedette_edge.cli.ctl.arguments import select_sensor
from vedette_edge.config import BoxConfig, Name
from vedette_edge.config.updates import UpdateSettings
from vedette_edge.health import read_status_file
from vedette_edge.models.reporting import store_pending_events
from vedette_edge.models.slot import ModelSlot
from vedette_edge.sinks.stdout import sanitize_text
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import InputError

log = logging.getLogger(__name__)


def resolve_slot_sensor(name: str | None, config: BoxConfig, data: DataDir) -> str:
    """A box that has never run accepts any valid sensor name, to install a model in advance."""
    if name is None or data.sensors.exists():
        return select_sensor(name, config, data)
    try:
        return str(msgspec.convert(name, Name))
    except msgspec.ValidationError:
        raise InputError(f"--sensor {name!r} is not a valid name: use the config's.") from None


def resolve_box_and_channel(
    arguments: argparse.Namespace, config: BoxConfig, data: DataDir, sensor: str
) -> tuple[str, str]:
    """Return the box name and update channel from `--config`, or else from the last run."""
    box, channel = config.box, (config.updates or UpdateSettings()).get_channel(sensor)
    if arguments.config is None and (health := read_status_file(data.status)):
        box = health.box or box
        if sensor in health.updates:
            channel = health.updates[sensor].channel
    return box, channel


def report_outcome(
    arguments: argparse.Namespace, data: DataDir, box: str, sensor: str, outcome: str
) -> None:
    slot = ModelSlot(data.root, sensor)
    store_pending_events(data, box, sensor, slot)
    if arguments.json:
        result = {"sensor": sensor, "model": slot.read_active_title(), "outcome": outcome}
        print(msgspec.json.encode(result).decode())
    else:
        log.info("%s", sanitize_text(outcome))
