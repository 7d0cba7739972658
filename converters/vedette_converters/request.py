"""The arguments that `edge-convert` and `edge-train` have in common."""

import argparse
import os
from dataclasses import dataclass, field
from pathlib import Path

from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_hw.errors import InputError
from vedette_hw.source import SourceOptions
from vedette_hw.util.cli import parse_comma_list, parse_positive_number


@dataclass(frozen=True)
class Request:
    """The data arguments that a trainer or an adopter receives.

    Attributes:
        data: The recordings and directories.
        targets: The columns named with `--target`.
        source: What the recordings do not state themselves, such as the sample rate.
        tolerance: How much the metrics may degrade in int8.
    """

    data: tuple[Path, ...]
    targets: tuple[str, ...] = ()
    source: SourceOptions = field(default_factory=SourceOptions)
    tolerance: QuantizationTolerance = field(default_factory=QuantizationTolerance)


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", type=Path, metavar="DATA", help="recordings or directories"
    )
    parser.add_argument(
        "--rate",
        type=parse_positive_number,
        metavar="HZ",
        help="for recordings that do not state it",
    )
    parser.add_argument(
        "--channels", type=parse_comma_list, metavar="A,B,...", help="for recordings with no header"
    )
    parser.add_argument(
        "--geometry", type=Path, metavar="FILE", help="array positions, as for edge-run"
    )


def add_bundle_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=parse_output_path, required=True, metavar="BUNDLE")
    parser.add_argument(
        "--target",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="a column that the model predicts; may be repeated",
    )
    parser.add_argument("--name", help="the model's name in events (default: the bundle file's)")
    parser.add_argument("--model-version", metavar="TEXT", help="default: a digest of the model")
    parser.add_argument(
        "--max-accuracy-loss",
        type=float,
        default=QuantizationTolerance.accuracy_points,
        metavar="POINTS",
        help="accuracy that int8 may cost (default: %(default)g)",
    )
    parser.add_argument(
        "--max-error-rise",
        type=float,
        default=QuantizationTolerance.error_percent,
        metavar="PERCENT",
        help="error that int8 may add (default: %(default)g)",
    )


def read_source_options(arguments: argparse.Namespace) -> SourceOptions:
    return SourceOptions(
        rate_hz=arguments.rate, channels=arguments.channels, geometry=arguments.geometry
    )


def read_request(arguments: argparse.Namespace) -> Request:
    if any(arguments.out.resolve() == path.resolve() for path in arguments.data):
        raise InputError(f"--out would overwrite the recording {arguments.out}: use another name.")
    return Request(
        tuple(arguments.data),
        tuple(arguments.target),
        read_source_options(arguments),
        QuantizationTolerance(arguments.max_accuracy_loss, arguments.max_error_rise),
    )


def parse_output_path(text: str) -> Path:
    """Reject an unwritable path before training starts."""
    path = Path(text)
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if path.is_dir() or not directory.is_dir() or not os.access(directory, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {text}")
    return path
