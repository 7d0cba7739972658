"""`edge-ctl doctor`."""

import argparse
import logging
import platform
import sqlite3
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import msgspec

from vedette_edge.cli.ctl.arguments import list_sensors
from vedette_edge.cli.ctl.status import get_box_status
from vedette_edge.config import BoxConfig
from vedette_edge.deploy.diagnostics import Diagnostics
from vedette_edge.events import EventKind
from vedette_edge.redaction import redact_config, redact_credentials
from vedette_edge.sinks.stdout import sanitize_text
from vedette_edge.store.database.reader import EventFilter, EventReader
from vedette_edge.store.datadir import DataDir
from vedette_hw.errors import VedetteError

DUMP_FORMAT = 1
DUMP_EVENT_COUNT = 300
_READ_ERRORS = (OSError, VedetteError, sqlite3.Error, msgspec.DecodeError)  # the checks report them

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dump", type=Path, metavar="FILE", help="write a support dump: JSON, with no secrets"
    )


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    sensor_names = [sensor.name for sensor in config.sensors]
    with suppress(*_READ_ERRORS):
        sensor_names = list_sensors(config, data)
    checks = []
    diagnostics = Diagnostics(config, data, sensor_names)
    for result in diagnostics.run_checks():
        checks.append(check := redact_credentials(msgspec.to_builtins(result)))
        if not arguments.json:
            print(sanitize_text("{verdict:8}{name:13}{detail}".format(**check)), flush=True)
            if check["remedy"]:
                print(sanitize_text(f"{'':21}-> {check['remedy']}"))
    failed = list(dict.fromkeys(check["name"] for check in checks if check["verdict"] == "failed"))
    if arguments.json:
        health = diagnostics.health.to_dict()
        status = {key: health[key] for key in ("status", "reason", "since")}
        print(msgspec.json.encode({"ok": not failed, **status, "checks": checks}).decode())
    if arguments.dump:
        dump = {"format": DUMP_FORMAT, "checks": checks, **_collect_support_data(config, data)}
        encoded = msgspec.json.encode(redact_credentials(dump))
        arguments.dump.write_bytes(msgspec.json.format(encoded))
        log.info("Wrote %s.", arguments.dump)
    if failed:
        raise VedetteError(f"These checks failed: {', '.join(failed)}.")


def _collect_support_data(config: BoxConfig, data: DataDir) -> dict[str, Any]:
    status: dict[str, Any] = {}
    events = []
    with suppress(*_READ_ERRORS):
        status["running"] = data.is_running()
        status = get_box_status(config, data)
    with suppress(*_READ_ERRORS):
        kinds = [EventKind.FAULT, EventKind.RECOVERY, EventKind.GAP, EventKind.UPDATE]
        event_filter = EventFilter(kinds=kinds)
        entries = EventReader(data.events).get_newest_events(event_filter, DUMP_EVENT_COUNT)
        events = [event for _, event in entries]
    return {
        "status": status,
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": sorted({f"{package.name}=={package.version}" for package in distributions()}),
        "config": redact_config(config),
        "events": events,
    }
