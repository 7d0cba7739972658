"""`edge-ctl`: manage a box, whether or not it is running.

Each core command is a module of this package with `add_arguments(parser)` and
`run(arguments, config, data)`. Applications supply others through `Application.commands`.
Only the command that runs is imported, so a broken plug-in cannot disable `status` or `rollback`.
"""

import argparse
import importlib
from pathlib import Path
from typing import override

from vedette_edge.application import Command
from vedette_edge.config import get_default_data_dir, load_config
from vedette_edge.deploy.account import apply_service_defaults, switch_to_owner
from vedette_edge.store.datadir import DataDir
from vedette_hw.util.cli import Parser, run_command
from vedette_hw.util.plugins import list_plugins, load_plugin

COMMANDS = {
    "status": "Show the sensors, their models and their health.",
    "events": "List stored events.",
    "export": "Write events, raw data or a labelled set.",
    "label": "Label an event, or mark what a sensor is exposed to.",
    "update": "Install a signed model update.",
    "rollback": "Restore the previous model.",
    "doctor": "Check ports, permissions, clock, disk and model.",
    "install": "Write the systemd unit and the udev rule.",
}


class _MainParser(Parser):
    """Parses the command's name, and leaves the rest to the command's parser."""

    def __init__(self) -> None:
        super().__init__(
            prog="edge-ctl",
            usage="%(prog)s COMMAND [options]",
            description="Manage a box.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self.add_version()
        _add_common_arguments(self)
        self.add_argument("command", metavar="COMMAND", help="see edge-ctl COMMAND --help")
        self.add_argument("command_arguments", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    @override
    def format_help(self) -> str:
        commands = _load_application_commands()
        summaries = COMMANDS | {name: command.summary for name, command in commands.items()}
        rows = "".join(f"  {name:<12} {summary}\n" for name, summary in summaries.items())
        return f"{super().format_help()}\ncommands:\n{rows}"


def _add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data-dir", metavar="DIR", help="the box's state")
    parser.add_argument("--config", type=Path, metavar="FILE", help="the box's config")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _load_application_commands() -> dict[str, Command]:
    return {
        name: command
        for application in list_plugins("application")
        for name, command in load_plugin("application", application).commands.items()
        if name not in COMMANDS
    }


def _load_command(name: str, parser: Parser) -> Command:
    if name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        return Command(COMMANDS[name], module.add_arguments, module.run)
    commands = _load_application_commands()
    if name not in commands:
        choices = ", ".join([*COMMANDS, *commands])
        parser.error(f"invalid choice: {name!r} (choose from {choices})")
    return commands[name]


def _dispatch_command() -> None:
    main_parser = _MainParser()
    arguments = main_parser.parse_args()
    name = arguments.command
    command = _load_command(name, main_parser)
    parser = Parser(prog=f"edge-ctl {name}", description=command.summary)
    command.add_arguments(parser)
    _add_common_arguments(parser)
    parser.parse_args(arguments.command_arguments, arguments)
    apply_service_defaults(arguments)
    flags = {"data_dir": arguments.data_dir} if arguments.data_dir else {}
    config = load_config(arguments.config, flags)
    data = DataDir(Path(config.data_dir or get_default_data_dir()))
    if name != "install":
        switch_to_owner(data.root)
    command.run(arguments, config, data)


def main() -> int:
    return run_command("edge-ctl", _dispatch_command)
