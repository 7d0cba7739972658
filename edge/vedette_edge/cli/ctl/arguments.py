"""Arguments that several commands of `edge-ctl` share."""

import argparse
import re
import time
from datetime import UTC

from dateutil.parser import isoparse

from vedette_edge.config import BoxConfig
from vedette_edge.config.sinks import normalize_event_kind
from vedette_edge.events import EventKind
from vedette_edge.store.database.reader import EventFilter
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.recordings import parse_start_time
from vedette_hw.errors import InputError

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*) ?([smhd]?)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration: write 90s, 10m, 2h or 7d")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2] or "s"]


def parse_time(text: str) -> float:
    """Return POSIX seconds for an ISO 8601 time (UTC by default), or for a duration before now."""
    if text[-1:].lower() in _SECONDS_PER_UNIT:
        return time.time() - parse_duration(text)
    try:
        parsed = isoparse(text.strip())
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time: write 2027-01-31T14:00 (UTC), or how long ago, as in 2h"
        ) from None


def _parse_kind(text: str) -> str:
    try:
        return normalize_event_kind(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_filter_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kind",
        action="append",
        default=[],
        type=_parse_kind,
        help=f"{', '.join(EventKind)}, or a plug-in's; repeatable",
    )
    parser.add_argument("--sensor", metavar="NAME")
    parser.add_argument("--label", help="the user's label if there is one, else the model's")
    parser.add_argument(
        "--since", type=parse_time, metavar="TIME", help="ISO (UTC), or ago: 2h, 7d"
    )
    parser.add_argument("--until", type=parse_time, metavar="TIME")


def build_filter(arguments: argparse.Namespace) -> EventFilter:
    if None not in (arguments.since, arguments.until) and arguments.since > arguments.until:
        raise InputError("--since is later than --until, so no event can match: swap them.")
    return EventFilter(
        kinds=arguments.kind,
        sensor=arguments.sensor,
        label=arguments.label,
        since_s=arguments.since,
        until_s=arguments.until,
    )


def require_data_directory(data: DataDir) -> None:
    if not data.root.is_dir():
        raise InputError(f"No box has run in {data.root}: give the --data-dir that edge-run uses.")


def list_sensors(config: BoxConfig, data: DataDir) -> list[str]:
    """Return the configured sensors that have a device, or else those that have stored data."""
    if configured := [sensor.name for sensor in config.sensors if sensor.device]:
        return configured
    # The user may keep other directories among these.
    state_files = [*data.sensors.glob("*/*"), *data.root.glob("models/*/slot.json")]
    recordings = (
        path for path in data.recordings.glob("*/*") if parse_start_time(path.stem) is not None
    )
    names = {path.parent.name for path in state_files or recordings}
    return sorted(names) or [sensor.name for sensor in config.sensors]


def select_sensor(name: str | None, config: BoxConfig, data: DataDir) -> str:
    names = list_sensors(config, data)
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    raise InputError(f"Say which sensor, with --sensor: this box has {', '.join(names)}.")
