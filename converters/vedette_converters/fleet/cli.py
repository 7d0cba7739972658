"""`edge-fleet`: sign models, and roll them out."""

import argparse
import re
from pathlib import Path

from vedette_converters.fleet import commands
from vedette_converters.fleet.keys import KEY_ROLES
from vedette_edge.cli.ctl.arguments import parse_duration
from vedette_edge.config.updates import CHANNEL_PATTERN, DEFAULT_CHANNEL
from vedette_hw.util.cli import Parser, parse_positive_number, run_command

MAX_VALID_DAYS = 3650

_COMMANDS = {
    "init": (
        commands.init_repository,
        "Create a repository and its keys, and print the root that boxes must trust.",
    ),
    "publish": (commands.publish_bundle, "Validate a bundle, and release it."),
    "promote": (
        commands.promote_release,
        "Change the percentage of boxes that get the release, by hand or in monitored steps.",
    ),
    "revert": (commands.revert_release, "Withdraw the release, and roll every box back."),
    "refresh": (
        commands.refresh_timestamp,
        "Sign the timestamp again before it expires. Needs only the online key.",
    ),
    "rotate": (commands.rotate_keys, "Replace keys. Boxes trust the new ones automatically."),
    "status": (commands.print_status, "Show each box's status, alarms, model and failed updates."),
}


def _parse_percent(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?%?", text.strip()) or float(text.strip(" %")) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 0 to 100")
    return float(text.strip(" %"))


def _parse_channel(text: str) -> str:
    if not re.match(CHANNEL_PATTERN, text):
        raise argparse.ArgumentTypeError(f"{text!r} may have only letters, digits, '.', '-', '_'")
    return text


def _parse_days(text: str) -> float:
    if (days := parse_positive_number(text)) > MAX_VALID_DAYS:
        raise argparse.ArgumentTypeError(f"{text!r} is over the maximum of {MAX_VALID_DAYS} days")
    return days


def _build_parser() -> Parser:
    parser = Parser(prog="edge-fleet", description="Sign models, and roll them out to boxes.")
    parser.add_version()
    group = parser.add_subparsers(required=True, metavar="COMMAND")
    subparsers = {}
    for name, (function, summary) in _COMMANDS.items():
        command = subparsers[name] = group.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=function)
        command.add_argument(
            "repository", type=Path, metavar="REPO", nargs="?" if name == "status" else None
        )
        if name != "status":
            command.add_argument("--keys", type=Path, required=True, metavar="DIR")
            command.add_argument(
                "--valid-days",
                type=_parse_days,
                metavar="N",
                help="until the next refresh is due (default: as before, and at first 30)",
            )
        if name in ("publish", "promote", "revert"):
            command.add_argument("--channel", type=_parse_channel, default=DEFAULT_CHANNEL)
        if name in ("promote", "status"):
            broker = command.add_mutually_exclusive_group()
            broker.add_argument("--broker", metavar="HOST[:PORT]", help="where boxes report")
            broker.add_argument("--config", type=Path, metavar="FILE", help="or its [mqtt] table")
    subparsers["publish"].add_argument("bundle", metavar="BUNDLE")
    mode = subparsers["promote"].add_mutually_exclusive_group()
    for parent in (subparsers["publish"], mode):
        parent.add_argument(
            "--percent", type=_parse_percent, default=100, help="of the boxes (100)"
        )
    mode.add_argument("--halt", action="store_true", help="let no further box install it")
    mode.add_argument("--auto", action="store_true", help="widen it while the boxes stay healthy")
    _add_rollout_arguments(subparsers["promote"])
    subparsers["rotate"].add_argument(
        "--key", action="append", choices=list(KEY_ROLES), help="default: all"
    )
    subparsers["status"].add_argument("--json", action="store_true", help="print JSON")
    return parser


def _add_rollout_arguments(promote: argparse.ArgumentParser) -> None:
    add = promote.add_argument_group("with --auto").add_argument
    add(
        "--steps",
        type=lambda text: [_parse_percent(step) for step in text.split(",")],
        default="5,25,100",
        metavar="P,P,...",
        help="percentages (5,25,100)",
    )
    for flag, default, text in (
        ("--soak", "10m", "wait after a step's boxes have passed probation"),
        ("--timeout", "1d", "give up on a step that takes longer"),
        ("--silent", "5m", "a box that is offline this long has failed"),
    ):
        add(flag, type=parse_duration, default=default, metavar="TIME", help=f"{text} ({default})")
    add(
        "--tolerate",
        type=_parse_percent,
        default=0,
        metavar="PERCENT",
        help="of a step's boxes (0)",
    )
    add("--revert", action="store_true", help="withdraw a release that fails, not only halt it")


def _dispatch_command() -> None:
    arguments = _build_parser().parse_args()
    arguments.run(arguments)


def main() -> int:
    return run_command("edge-fleet", _dispatch_command)
