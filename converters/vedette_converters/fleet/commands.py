"""The implementations of the `edge-fleet` commands."""

import logging
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

import msgspec
from rich.console import Console
from rich.table import Table

from vedette_converters.fleet import releases
from vedette_converters.fleet.keys import KEY_ROLES
from vedette_converters.fleet.monitor import DeviceStatus, FleetMonitor
from vedette_converters.fleet.repository import Repository
from vedette_converters.fleet.rollout import Rollout, RolloutPlan
from vedette_edge.config import load_config
from vedette_edge.config.sinks import MqttSettings
from vedette_edge.models.lifecycle import UpdateError
from vedette_edge.models.validation import ValidationRequest, validate_bundle
from vedette_edge.sinks.stdout import sanitize_text
from vedette_edge.station.health_text import format_rule, format_status, is_alarm_active
from vedette_edge.updates.channel import Channel
from vedette_hw.errors import InputError

log = logging.getLogger(__name__)


def init_repository(arguments: Namespace) -> None:
    repository = _open_repository(arguments)
    repository.init_metadata()
    log.info("The keys are in %s: back them up, and keep root-*.pem offline.", arguments.keys)
    print(repository.first_root.absolute())


def publish_bundle(arguments: Namespace) -> None:
    repository, name = _open_repository(arguments), arguments.bundle
    repository.check_keys()
    try:
        result = validate_bundle(ValidationRequest(name, name))
    except UpdateError as error:
        raise InputError(str(error)) from error
    release = repository.add_bundle(result.packed, result.title)
    _edit_channel(
        arguments, partial(releases.publish_release, release=release, percent=arguments.percent)
    )


def promote_release(arguments: Namespace) -> None:
    if not arguments.auto:
        promote = partial(releases.promote_release, percent=arguments.percent)
        _edit_channel(arguments, releases.halt_release if arguments.halt else promote)
        return
    plan = RolloutPlan(
        arguments.steps, arguments.soak, arguments.timeout, arguments.tolerate, arguments.revert
    )
    repository = _open_repository(arguments)
    repository.check_keys()
    with closing(FleetMonitor(_load_broker_settings(arguments), arguments.silent)) as monitor:
        Rollout(repository, arguments.channel, monitor, plan).run()


def revert_release(arguments: Namespace) -> None:
    _edit_channel(arguments, releases.revert_release)


def refresh_timestamp(arguments: Namespace) -> None:
    expiry = _open_repository(arguments).refresh_timestamp()
    log.info("The repository is valid until %s.", expiry.date())


def rotate_keys(arguments: Namespace) -> None:
    names = [name for name in KEY_ROLES if name in (arguments.key or KEY_ROLES)]
    _open_repository(arguments).rotate_keys(names)
    log.info("New keys in %s: %s. The old ones are revoked.", arguments.keys, ", ".join(names))


def print_status(arguments: Namespace) -> None:
    channels = Repository(arguments.repository).read_channels() if arguments.repository else {}
    devices = []
    if arguments.broker or arguments.config or not arguments.repository:
        with closing(FleetMonitor(_load_broker_settings(arguments))) as monitor:
            devices = monitor.list_devices()
        if not devices:
            log.warning("No box has published its health here: check their [mqtt] tables.")
    if arguments.json or not sys.stdout.isatty():
        rows = [device.to_row() for device in devices]
        print(msgspec.json.encode({"channels": channels, "boxes": rows}).decode())
        return
    for name, channel in channels.items():
        print(sanitize_text(releases.describe_channel(name, channel)))
    if devices:
        _print_devices(devices)


def _print_devices(devices: list[DeviceStatus]) -> None:
    columns = ("box", "sensor", "channel", "model", "state", "status")
    table = Table(*columns, box=None, pad_edge=False)
    for device in devices:
        slot = device.slot
        notes = [
            format_status(device.health),
            *(
                f"Alarm, {format_rule(name, rule)}"
                for name, rule in device.rules.items()
                if is_alarm_active(rule)
            ),
            next(reversed(slot.failed.values()), None),
            slot.error,
        ]
        cells = (device.box, device.sensor, slot.channel or "-", device.model or "-", device.state)
        details = "\n".join(sanitize_text(note) for note in notes if note)
        table.add_row(*map(sanitize_text, cells), details)
    Console(markup=False, highlight=False, emoji=False).print(table)
    counts = Counter(f"{device.state} on {device.model or 'no model'}" for device in devices)
    print(sanitize_text(", ".join(f"{count} {state}" for state, count in counts.most_common())))


def _open_repository(arguments: Namespace) -> Repository:
    return Repository(arguments.repository, arguments.keys, arguments.valid_days)


def _edit_channel(arguments: Namespace, edit: Callable[[Channel], Channel]) -> None:
    channel = _open_repository(arguments).edit_channel(arguments.channel, edit)
    log.info("%s", sanitize_text(releases.describe_channel(arguments.channel, channel)))


def _load_broker_settings(arguments: Namespace) -> MqttSettings:
    if arguments.config and (settings := load_config(arguments.config, {}).mqtt):
        return settings
    if not arguments.broker:
        raise InputError("Name the broker: give --broker HOST, or a --config with an [mqtt] table.")
    try:
        address = urlsplit(f"//{arguments.broker}")
        if address.path or address.username:
            raise ValueError
        return MqttSettings(host=address.hostname or "", port=address.port)
    except ValueError:
        raise InputError("--broker is HOST or HOST:PORT; a login goes in --config.") from None
