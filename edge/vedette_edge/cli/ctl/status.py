"""`edge-ctl status`."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from vedette_edge.alarms.status import assess_stored_health
from vedette_edge.cli.ctl.arguments import list_sensors
from vedette_edge.config import BoxConfig
from vedette_edge.health import BoxHealth, read_status_file
from vedette_edge.models.slot import ModelSlot
from vedette_edge.sinks.stdout import format_event, sanitize_text
from vedette_edge.station.health_text import (
    format_rule,
    format_status,
    format_utc_time,
    iter_alarm_messages,
)
from vedette_edge.store.database.reader import EventFilter, EventReader
from vedette_edge.store.datadir import DataDir
from vedette_hw.util.cli import format_tree

_STATUS_KEYS = ("status", "reason", "since", "active_faults")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command takes only the common arguments."""


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    status = get_box_status(config, data)
    if arguments.json or not sys.stdout.isatty():
        print(msgspec.json.encode(status).decode())
        return
    print("\n".join(map(sanitize_text, _format_lines(status))))


def _format_lines(status: dict[str, Any]) -> Iterator[str]:
    health = BoxHealth.from_json(msgspec.json.encode(status))
    yield f"status: {format_status(health)}"
    yield from iter_alarm_messages(health)
    for fault in health.active_faults:
        subject = " ".join(filter(None, (fault.sensor, fault.channel, fault.what)))
        yield f"fault: {subject} since {format_utc_time(fault.since)}: {fault.reason}"
    for sensor_name, sensor in health.sensors.items():
        status["sensors"][sensor_name].pop("rules", None)
        for name, rule in sensor.rules.items():
            yield f"rule of {sensor_name}, {format_rule(name, rule)}"
    for key in _STATUS_KEYS:
        del status[key]
    for key in ("last_event", "last_update"):
        status[key] = status[key] and format_event(status[key])
    yield from format_tree(status)


def get_box_status(config: BoxConfig, data: DataDir) -> dict[str, Any]:
    """Combine the health that the box last wrote with the data directory's present contents."""
    last_health, is_running = read_status_file(data.status), data.is_running()
    health = assess_stored_health(last_health, is_running, time.time()).to_dict()
    if last_health is None:  # the other fields are defaults, not measurements
        health = {key: health[key] for key in ("time", *_STATUS_KEYS)}
    sensors = health.pop("sensors", None) or {
        name: {"rules": {}} for name in list_sensors(config, data)
    }
    for name, sensor in sensors.items():
        sensor["model"] = ModelSlot(data.root, name).read_active_title() or sensor.get("model")
        sensor["state"] = sensor.get("state") if is_running else "stopped"
    reader = EventReader(data.events)
    return {
        "box": config.box,
        "running": is_running,
        "data_dir": str(data.root),
        "model": next(iter(sensors.values()))["model"],
        **health,
        "sensors": sensors,
        "last_event": reader.get_last_event(EventFilter()),
        "last_update": reader.get_last_event(EventFilter(kinds=["update"])),
    }
