"""`edge-ctl label`."""

import argparse
import logging
import math
import time

from vedette_edge.cli.ctl.arguments import (
    parse_duration,
    parse_time,
    require_data_directory,
    select_sensor,
)
from vedette_edge.config import BoxConfig
from vedette_edge.events import format_iso_time
from vedette_edge.store.database.reader import EventReader, Mark
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import InputError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--as", dest="label", metavar="NAME", help="a class, such as coffee")
    parser.add_argument("--event", metavar="ID", help="label this event, not a time span")
    parser.add_argument(
        "--set",
        type=_parse_target_value,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=NUMBER",
        help="a true value, such as co_ppm=200",
    )
    parser.add_argument("--end", action="store_true", help="end the exposure that is marked")
    parser.add_argument(
        "--at",
        type=parse_time,
        metavar="TIME",
        help="when it began: ISO (UTC) or ago (default: now)",
    )
    parser.add_argument(
        "--for",
        dest="duration_s",
        type=parse_duration,
        metavar="LENGTH",
        help="such as 90s or 10m (default: until the next mark)",
    )
    parser.add_argument("--sensor", metavar="NAME")


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    require_data_directory(data)
    reader = EventReader(data.events)
    if arguments.event:
        if arguments.label is None or arguments.set or arguments.end:
            raise InputError("An event takes only a class: give --event ID --as NAME.")
        reader.set_label(arguments.event, arguments.label)
        log.info("Labelled %s as %s.", arguments.event, arguments.label)
        return
    if arguments.end == bool(arguments.label is not None or arguments.set):
        raise InputError("Give --as NAME or --set NAME=NUMBER to mark an exposure, or else --end.")
    start_s = time.time() if arguments.at is None else arguments.at
    end_s = None if arguments.duration_s is None else start_s + arguments.duration_s
    sensor = select_sensor(arguments.sensor, config, data)
    reader.add_mark(Mark(sensor, start_s, end_s, arguments.label, dict(arguments.set)))
    log.info(
        "%s at %s.", "The exposure ends" if arguments.end else "Marked", format_iso_time(start_s)
    )
    if arguments.at is None and not data.is_running():
        log.warning("No edge-run is recording in %s, so this marks no samples yet.", data.root)


def _parse_target_value(text: str) -> tuple[str, float]:
    name, _, number = (part.strip() for part in text.partition("="))
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not (name.isidentifier() and math.isfinite(value)) or name.lower() in ("time", "label"):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAME=NUMBER, as in co_ppm=200; NAME cannot be time or label"
        )
    return name, value
