"""`edge-ctl export`."""

import argparse
import csv
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TextIO

from vedette_edge.bundle import load_bundle
from vedette_edge.cli.ctl.arguments import (
    add_filter_arguments,
    build_filter,
    require_data_directory,
    select_sensor,
)
from vedette_edge.config import BoxConfig
from vedette_edge.store import export
from vedette_edge.store.database.reader import EventFilter, EventReader
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.event_csv import escape_formula, write_events_csv
from vedette_hw.errors import InputError
from vedette_hw.util.plugins import list_plugins, load_plugin

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        nargs="?",
        choices=("events", "raw", "mseed", "set", "library"),
        default="events",
        help="events as CSV (the default) or, with --json, one a line; "
        "the recorded signal as CSV (raw) or miniSEED; "
        "the labelled data, as a set for edge-train; or the spectra in a model's library, as CSV",
    )
    parser.add_argument(
        "--model",
        metavar="BUNDLE",
        help="the model whose library to write (default: the built-in one that has a library)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PATH",
        help="a file for events or a library (default: stdout), else a directory",
    )
    add_filter_arguments(parser)


def run(arguments: argparse.Namespace, config: BoxConfig, data: DataDir) -> None:
    if arguments.what in ("events", "library") and arguments.out:
        _validate_output_file(arguments.out)
    if arguments.what == "library":
        _export_library(arguments.model, arguments.out)
        return
    require_data_directory(data)
    event_filter, output = build_filter(arguments), arguments.out
    if output is not None and output.resolve().is_relative_to(data.root.resolve()):
        raise InputError(f"--out {output} is inside the data directory: give a path outside it.")
    if arguments.what == "events":
        export_events = _export_json if arguments.json else _export_csv
        export_events(EventReader(data.events), event_filter, output)
        return
    if output is None:
        raise InputError(f"Give the output directory: edge-ctl export {arguments.what} --out DIR.")
    sensor = select_sensor(arguments.sensor, config, data)
    if arguments.what == "set":
        _export_training_set(data, sensor, event_filter, output)
        return
    extension = "mseed" if arguments.what == "mseed" else "csv"
    if not (file_count := export.export_recordings(data, sensor, event_filter, output, extension)):
        raise InputError(f"The sensor {sensor} has no recorded signal in that time span.")
    log.info("Wrote %d files to %s.", file_count, output)


def _validate_output_file(path: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write a file at {path}: name one in a directory that exists.")


@contextmanager
def _open_csv_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as file:
            yield file
        return
    # Without the byte order mark, Excel reads the file in the locale's encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        yield file


def _export_json(reader: EventReader, event_filter: EventFilter, path: Path | None) -> None:
    with path.open("wb") if path else nullcontext(sys.stdout.buffer) as file:
        file.writelines(reader.iter_json_lines(event_filter))
        file.flush()


def _export_csv(reader: EventReader, event_filter: EventFilter, path: Path | None) -> None:
    # Both passes must see the same events, although a running box adds more.
    last_seq = next((seq for seq, _ in reader.get_newest_events(EventFilter(), 1)), 0)
    iter_events = partial(reader.iter_events, replace(event_filter, before_seq=last_seq + 1))
    with _open_csv_output(path) as file:
        event_count = write_events_csv(iter_events, file)
    if path:
        log.info("Wrote %d events to %s.", event_count, path)


def _export_library(model: str | None, path: Path | None) -> None:
    applications = {name: load_plugin("application", name) for name in list_plugins("application")}
    names = [name for name, application in applications.items() if application.library]
    bundle = load_bundle(model or next(name for name in names if applications[name].builtin))
    if bundle.application.library is None:
        raise InputError(
            f"Model {bundle.title} has no library: give --model a model for {' or '.join(names)}."
        )
    with _open_csv_output(path) as file:
        csv.writer(file).writerows(
            [escape_formula(cell) if isinstance(cell, str) else cell for cell in row]
            for row in bundle.application.library(bundle.manifest)
        )


def _export_training_set(
    data: DataDir, sensor: str, event_filter: EventFilter, directory: Path
) -> None:
    if directory.is_dir() and any(directory.iterdir()):
        raise InputError(
            f"{directory} is not empty, and old labels would mix with new: give a new directory."
        )
    clip_filter = replace(event_filter, sensor=sensor, exclude_readings=True)
    clip_count = export.export_labelled_clips(data, clip_filter, directory)
    recording_count = export.export_marked_recordings(data, sensor, event_filter, directory)
    if not clip_count and not recording_count:
        raise InputError(
            "Nothing that is still recorded has a label: label events on the web page, or mark "
            "exposures with edge-ctl label while the box runs."
        )
    log.info(
        "Wrote %d clips and %d marked recordings to %s.", clip_count, recording_count, directory
    )
