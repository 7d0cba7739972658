"""`edge-ctl update`."""

import argparse
import re
from contextlib import suppress
from typing import Any

import msgspec

from vedette_edge.cli.ctl.model_slot import (
    report_outcome,
    resolve_box_and_channel,
    resolve_slot_sensor,
)
from vedette_edge.config import BoxConfig
from vedette_edge.config.updates import CHANNEL_PATTERN, UpdateSettings
from vedette_edge.models import lifecycle
from vedette_edge.models.lifecycle import UpdateError
from vedette_edge.models.reporting import store_pending_events
from vedette_edge.models.slot import ModelSlot
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.sensor_state import SensorSetup, SensorState
from vedette_edge.updates.channel import ReportedError
from vedette_hw.errors import InputError
from vedette_hw.util.cli import parse_positive_number

DEADLINE_S = 120.0  # shorter than the service's, because a user waits; the next attempt resumes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="repository",
        metavar="URL|DIR",
        help="the repository (default: the config's)",
    )
    parser.add_argument("--root", metavar="ROOT.json", help="the trusted TUF root; needed once")
    parser.add_argument("--channel", metavar="NAME", help="default: the one that the box follows")
    parser.add_argument("--sensor", metavar="NAME")
    parser.add_argument(
        "--deadline",
        dest="deadline_s",
        type=parse_positive_number,
        default=DEADLINE_S,
        metavar="SECONDS",
        help=f"for the download (default: {DEADLINE_S:g})",
    )
    parser.add_argument(
        "--again", action="store_true", help="install a release that this box has rolled back"
    )
    parser.add_argument(
        "--allow-reduction",
        action="store_true",
        help="install a release that drops an alarm rule, a target, a label or the calibration",
    )


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    from vedette_edge.updates.client import UpdateClient  # defers tuf

    sensor = resolve_slot_sensor(arguments.sensor, config, data)
    box, channel = resolve_box_and_channel(arguments, config, data, sensor)
    channel = arguments.channel or channel
    if not re.match(CHANNEL_PATTERN, channel):
        raise InputError(
            f"The channel name {channel!r} is invalid: use up to 64 letters, digits, '.', '-', '_'."
        )
    flags: dict[str, Any] = {
        key: value
        for key in ("repository", "root", "deadline_s")
        if (value := getattr(arguments, key))
    }
    settings = msgspec.structs.replace(
        config.updates or UpdateSettings(), sensor_channels={sensor: channel}, **flags
    )
    if not settings.repository:
        raise InputError("No repository is configured: give --from URL or --from DIR.")
    slot = ModelSlot(data.root, sensor)
    setup = resolve_sensor_setup(arguments, config, data, sensor)
    client = UpdateClient(data, box, sensor, slot, settings, setup)
    try:
        outcome = client.update(
            is_manual=True, again=arguments.again, allows_reduction=arguments.allow_reduction
        )
    except UpdateError as error:
        with suppress(OSError):  # a storage error must not hide the cause
            if not isinstance(error, ReportedError):
                slot.apply_or_buffer(lifecycle.queue_event, "refused", None, str(error))
            store_pending_events(data, box, sensor, slot)
        raise
    report_outcome(arguments, data, box, sensor, outcome)


def resolve_sensor_setup(
    arguments: argparse.Namespace, config: BoxConfig, data: DataDir, sensor: str
) -> SensorSetup:
    """Return the setup from `--config`, or else that of the last run."""
    entry = next((entry for entry in config.sensors if entry.name == sensor), None)
    if arguments.config is None or entry is None:
        return SensorState(data, sensor).load_setup()
    return SensorSetup.from_config(entry)
