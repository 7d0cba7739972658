"""edge-sim: a recording or a simulated sensor on a pseudo-terminal."""

import argparse
import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from vedette_hw.errors import InputError
from vedette_hw.files import read_recording
from vedette_hw.inventory.elements import match_codes
from vedette_hw.protocols.wire import load_wire_protocol
from vedette_hw.signal import Chunk
from vedette_hw.sim.directory import save_files
from vedette_hw.sim.faults import FAULTS, FaultInjector
from vedette_hw.sim.player import play_chunks
from vedette_hw.sim.terminal import PseudoTerminal
from vedette_hw.source import FileSimulator, Simulator, SourceOptions
from vedette_hw.util.cli import Parser, parse_positive_number, run_command
from vedette_hw.util.plugins import list_plugins, load_plugin

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("edge-sim", lambda: _run_simulator(_build_parser().parse_args(argv)))


def _build_parser() -> Parser:
    parser = Parser(
        prog="edge-sim",
        description="Play a recording or a simulated sensor on a pseudo-terminal, and print the "
        "port's path. Playing starts when a reader opens the port.",
    )
    add = parser.add_argument
    applications = ", ".join(list_plugins("simulator"))
    protocols = ", ".join(list_plugins("protocol"))
    add("source", metavar="FILE|APP", help=f"a recording, or one of: {applications}")
    add("--channel", metavar="NAME", help="play only this channel")
    add("--protocol", metavar="NAME", help=f"{protocols} (default: the sensor's own, or lines)")
    add("--speed", metavar="X", type=parse_positive_number, default=1.0, help="times real time")
    add(
        "--link",
        metavar="PATH",
        type=Path,
        help="a symbolic link to create for the port, or the directory for files",
    )
    add("--loop", action="store_true", help="repeat the recording until stopped")
    add("--rate", metavar="HZ", type=parse_positive_number, help="the recording's sample rate")
    add("--seed", metavar="N", type=int, default=0, help="for simulated sensors and noise")
    add("--fault", action="append", choices=FAULTS, default=[], help="may be given several times")
    add(
        "--fault-every",
        metavar="SECONDS",
        type=parse_positive_number,
        default=10.0,
        help="time from one fault to the next (default: 10)",
    )
    parser.add_version()
    return parser


def _run_simulator(arguments: argparse.Namespace) -> None:
    if "unplug" in arguments.fault and not arguments.link:
        raise InputError("--fault unplug gives the port a new path each time: add --link PATH.")
    if arguments.seed < 0:
        raise InputError(f"--seed {arguments.seed} is negative: give an integer of 0 or more.")
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    path, applications = Path(arguments.source), list_plugins("simulator")
    if arguments.source.lower() in applications and not path.is_file():
        if arguments.rate:
            raise InputError("A simulated sensor has its own rate: use --speed, not --rate.")
        simulator: Simulator | FileSimulator = load_plugin("simulator", arguments.source)
        if isinstance(simulator, FileSimulator):
            _run_file_simulator(simulator, arguments)
        else:
            _run_port_simulator(simulator.protocol, simulator.chunks(arguments.seed), arguments)
    elif path.exists():
        options = SourceOptions(rate_hz=arguments.rate)
        _run_port_simulator("lines", _read_chunks(path, options, arguments.loop), arguments)
    else:
        raise InputError(
            f"{path} does not exist: give a recording, or {' or '.join(applications)}."
        )


def _run_file_simulator(simulator: FileSimulator, arguments: argparse.Namespace) -> None:
    if not (directory := arguments.link):
        raise InputError(f"{arguments.source} saves files: name their directory with --link DIR.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with suppress(KeyboardInterrupt):
            print(directory, flush=True)
            save_files(simulator, directory, threading.Event(), arguments.seed, arguments.speed)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory} ({error.strerror}): choose another directory."
        ) from error


def _run_port_simulator(
    default_protocol: str, chunks: Iterator[Chunk], arguments: argparse.Namespace
) -> None:
    protocol = load_wire_protocol(arguments.protocol or default_protocol)
    if arguments.channel:
        chunks = (_select_channel(arguments.channel, chunk) for chunk in chunks)
    first = next(chunks)
    if protocol.application == "infrasound" and len(first.spec.channels) > 1:
        log.warning(
            "%s carries one channel, so %s is played: choose another with --channel.",
            *(protocol.name, first.spec.channels[0]),
        )
    protocol.encode(first)  # raises for an unsupported signal before the port exists
    faults = None
    if arguments.fault:
        faults = FaultInjector(arguments.fault, arguments.fault_every, arguments.seed)
    terminal = PseudoTerminal(threading.Event(), arguments.link)
    try:
        with suppress(KeyboardInterrupt):
            print(terminal.path, flush=True)
            play_chunks(chain([first], chunks), protocol, terminal, arguments.speed, faults=faults)
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        terminal.close()


def _select_channel(name: str, chunk: Chunk) -> Chunk:
    channels = chunk.spec.channels
    columns = [index for index, channel in enumerate(channels) if match_codes(channel, [name])]
    if len(columns) != 1:
        raise InputError(
            f"--channel {name} matches {len(columns)} of {', '.join(channels)}: choose one."
        )
    return Chunk(chunk.spec.of_columns(columns), chunk.samples[:, columns], chunk.times_s)


def _read_chunks(path: Path, options: SourceOptions, loop: bool) -> Iterator[Chunk]:
    next_s = 0.0
    while True:
        shift_s = None
        for item in read_recording(path, options):
            if isinstance(item, Chunk) and len(item):
                if shift_s is None:
                    shift_s = next_s - item.times_s[0]
                yield replace(item, times_s=item.times_s + shift_s)
                next_s = item.times_s[-1] + shift_s + 1 / item.spec.rate_hz
        if shift_s is None:
            raise InputError(f"{path} holds no samples: give another recording.")
        if not loop:
            return
