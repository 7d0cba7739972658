"""`edge-run`: read a sensor or recordings, and publish events."""

import argparse
import logging
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from vedette_edge.config import BoxConfig, load_config
from vedette_edge.events import Event
from vedette_edge.redaction import redact_credentials
from vedette_edge.sinks.stdio import QueuedStream, queue_standard_streams
from vedette_edge.sinks.stdout import print_json, print_text
from vedette_edge.station.shutdown import ShutdownController
from vedette_edge.workers import add_worker_flags
from vedette_hw.errors import InputError
from vedette_hw.protocols.wire import list_protocols
from vedette_hw.util.cli import Parser, parse_comma_list, parse_positive_number, run_command
from vedette_hw.util.plugins import list_plugins

MAX_REPLAY_BACKLOG_BYTES = 2**18  # queued for stdout, before the analysis waits for the reader
SHUTDOWN_POLL_S = 0.2

# Flag: the application table and the key that it sets.
_TABLE_FLAGS = {
    "reference": ("thz", "reference_file"),
    "masks": ("radar", "masks_dir"),
    "cleaned": ("radar", "cleaned_dir"),
}

log = logging.getLogger(__name__)


def _build_parser() -> Parser:
    parser = Parser(
        prog="edge-run",
        description="Read a sensor or recordings, run a model, and give events.",
        argument_default=argparse.SUPPRESS,
    )
    source = parser.add_argument_group("source").add_mutually_exclusive_group()
    source.add_argument(
        "--demo",
        nargs="?",
        const="infrasound",
        choices=list_plugins("simulator"),
        help="a simulated sensor and its built-in model (default: infrasound)",
    )
    source.add_argument("--device", action="append", metavar="PORT", help="a serial port or URL")
    source.add_argument(
        "--input",
        nargs="+",
        action="extend",
        metavar="PATH",
        help="run recordings, or directories of them, then exit",
    )
    add_worker_flags(parser.add_argument_group("with --input"))
    signal = parser.add_argument_group("signal (detected if not given)")
    signal.add_argument("--protocol", type=str.lower, choices=list_protocols())
    signal.add_argument("--baud", type=int, metavar="N")
    signal.add_argument(
        "--rate",
        type=parse_positive_number,
        metavar="HZ",
        help="sample times then follow from the count",
    )
    signal.add_argument(
        "--channels",
        type=parse_comma_list,
        metavar="A,B,...",
        help="names for a stream with no header",
    )
    signal.add_argument(
        "--geometry", metavar="FILE", help="array positions: StationXML, or CSV by channel code"
    )
    parser.add_argument(
        "--model",
        metavar="BUNDLE",
        help=f"a bundle file, or built in: {', '.join(list_plugins('application'))}",
    )
    parser.add_argument("--reference", metavar="FILE", help="THz: the reference trace")
    parser.add_argument("--masks", metavar="DIR", help="radar: write each sweep's mask here")
    parser.add_argument("--cleaned", metavar="DIR", help="radar: write cleaned copies here")
    parser.add_argument("--config", type=Path, metavar="FILE", help="these settings in TOML")
    parser.add_argument(
        "--json", action="store_true", help="one event a line (the default off a terminal)"
    )
    parser.add_argument("--data-dir", metavar="DIR", help="the box's state")
    parser.add_argument(
        "--duration",
        type=parse_positive_number,
        metavar="SECONDS",
        help="stop this long after ready",
    )
    parser.add_version()
    return parser


def _load_run_config(flags: dict[str, Any]) -> BoxConfig:
    for flag, (table, key) in _TABLE_FLAGS.items():
        if flag in flags:
            flags.setdefault(table, {})[key] = flags.pop(flag)
    config = load_config(flags.pop("config", None), flags)
    has_device = any(sensor.device for sensor in config.sensors)
    if [bool(config.demo), bool(config.input), has_device].count(True) != 1:
        raise InputError("Give one source: --demo, --device PORT or --input FILE.")
    if not has_device and len(config.sensors) > 1:
        raise InputError(
            f"--demo and --input use one sensor, but the config has {len(config.sensors)}: "
            "remove the other [[sensors]]."
        )
    if not config.input and flags.keys() & {"jobs", "scheduler"}:
        raise InputError("--jobs and --scheduler apply only to recordings: give --input too.")
    return config


def _run_from_arguments() -> None:
    flags = vars(_build_parser().parse_args())
    shutdown = ShutdownController()
    config = _load_run_config(flags)
    with queue_standard_streams() as (stdout, stderr):
        if config.input:
            _run_recordings(config, shutdown, stdout)
        else:
            _run_live(config, shutdown, stdout, stderr)


def _run_recordings(config: BoxConfig, shutdown: ShutdownController, stdout: QueuedStream) -> None:
    """Wait for a slow reader unless a signal arrives, and end when the reader closes the pipe."""
    from vedette_edge.replay.run import run_recordings  # imports numba and LiteRT

    print_events = print_json if config.json or not stdout.isatty() else print_text

    def wait_for_reader(max_bytes: int) -> None:
        while not (shutdown.is_signalled or stdout.wait_until_drained(SHUTDOWN_POLL_S, max_bytes)):
            pass

    def raise_write_error() -> None:
        if error := stdout.first_error:
            raise error

    def publish_events(events: list[Event]) -> None:
        print_events(events)
        wait_for_reader(MAX_REPLAY_BACKLOG_BYTES)
        raise_write_error()

    try:
        run_recordings(config, publish_events, shutdown)
    except Exception:  # as for one unusable file: the other files' events are still due
        wait_for_reader(0)
        raise
    wait_for_reader(0)
    raise_write_error()


def _run_live(
    config: BoxConfig, shutdown: ShutdownController, stdout: QueuedStream, stderr: QueuedStream
) -> None:
    """Keep monitoring whatever happens to `stdout` and `stderr`."""
    # These import numba and LiteRT, which `--help` and a usage error do not need.
    from vedette_edge.services.startup import run_services
    from vedette_edge.services.stdio_monitor import run_stdio_monitor
    from vedette_edge.station.assembly import open_live_box
    from vedette_edge.station.live import run_live

    is_service = "NOTIFY_SOCKET" in os.environ
    with open_live_box(config, is_service=is_service) as box, ExitStack() as stack:
        if config.json or not stdout.isatty():
            box.listeners.append(print_json)
        else:
            from vedette_edge.sinks.terminal import run_live_view

            box.listeners.append(stack.enter_context(run_live_view(box, stdout)))
        stack.enter_context(run_services(box))
        stack.enter_context(run_stdio_monitor(box, (stdout, stderr)))
        devices = [box.get_sensor_health(sensor).device for sensor in box.sensors]
        prefix = "a simulated sensor on " if config.demo else ""
        log.info("Ready: reading %s%s.", prefix, ", ".join(redact_credentials(devices)))
        shutdown.set_duration(config.duration)
        run_live(box, shutdown)


def main() -> int:
    return run_command("edge-run", _run_from_arguments)
