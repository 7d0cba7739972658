"""`edge-ctl events`."""

import argparse
import math
import sys
from collections.abc import Iterable
from itertools import chain

from vedette_edge.cli.ctl.arguments import (
    add_filter_arguments,
    build_filter,
    require_data_directory,
)
from vedette_edge.config import BoxConfig
from vedette_edge.events import Event
from vedette_edge.sinks.stdout import format_event, print_json
from vedette_edge.store.database.reader import EventReader
from vedette_edge.store.datadir import DataDir
from vedette_hw.util.cli import parse_positive_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_filter_arguments(parser)
    parser.add_argument("--last", type=parse_positive_number, metavar="N", help="only the newest N")


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    require_data_directory(data)
    reader, event_filter = EventReader(data.events), build_filter(arguments)
    is_json = arguments.json or not sys.stdout.isatty()
    events: Iterable[Event] = ()
    if arguments.last:
        newest = reader.get_newest_events(event_filter, math.ceil(arguments.last))
        events = [event for _, event in reversed(newest)]
    elif is_json:
        sys.stdout.buffer.writelines(reader.iter_json_lines(event_filter))
    else:
        events = reader.iter_events(event_filter)
    events = chain(events, reader.get_open_events(event_filter))
    if is_json:
        print_json(list(events))
        return
    for event in events:
        print(event["id"], event["sensor"], format_event(event), sep="  ")
