"""`--help` of every command. No other program prints it, so the peer is only a floor."""

import sys

from harness import COMMAND, Row, build_command, measure_commands
from vedette_edge.cli.ctl import COMMANDS
from vedette_hw.util.plugins import list_plugins

FLOOR = [sys.executable, "-c", "import argparse; argparse.ArgumentParser().print_help()"]


def measure_rows():
    (floor,) = measure_commands(FLOOR)
    for name, subcommands in {
        "edge-run": [],
        "edge-sim": [],
        "edge-convert": [],
        "edge-fleet": ["publish"],
        "edge-ctl": list(COMMANDS),
        "edge-train": ["evaluate", *list_plugins("trainer")],
    }.items():
        commands = [[name], *([name, subcommand] for subcommand in subcommands)]
        costs = measure_commands(
            *(build_command(*command, "--help") for command in commands), rounds=2
        )
        assert all(cost.answer.startswith("usage:") for cost in costs)
        slowest = max(range(len(commands)), key=lambda index: costs[index].seconds)
        for index in dict.fromkeys([0, slowest]):  # of its subcommands, only the slowest
            feature = f"{' '.join(commands[index])} --help"
            yield Row(feature, "argparse alone", costs[index], floor, 0, interface=COMMAND)
