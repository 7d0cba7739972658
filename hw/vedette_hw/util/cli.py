"""What all commands share: logs on stderr, one-sentence errors and exit statuses."""

import argparse
import logging
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, override

from vedette_hw.errors import InputError, VedetteError
from vedette_hw.util.files import describe_storage_error, is_storage_error
from vedette_hw.util.plugins import get_installed_version

INTERRUPTED_STATUS = 130
_PACKAGES = ("vedette_hw", "vedette_edge", "vedette_converters", "vedette_training")


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `InputError`. It and its subparsers accept `--verbose`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_argument(
            "--verbose",
            action=_VerboseAction,
            nargs=0,
            default=argparse.SUPPRESS,
            help="write debug logs to stderr",
        )

    @override
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help.")

    def add_version(self) -> None:
        version = f"vedette {get_installed_version()}"
        self.add_argument("--version", action="version", version=version)


class _VerboseAction(argparse.Action):
    @override
    def __call__(self, *_arguments: Any, **_options: Any) -> None:
        _set_log_level(logging.DEBUG)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, so that live views can redirect it."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


def parse_positive_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")
    return number


def parse_comma_list(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name")
    return names


def format_tree(tree: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Yield nested mappings as indented lines, without the values that are None."""
    for name, value in tree.items():
        if isinstance(value, dict):
            yield f"{indent}{name}"
            yield from format_tree(value, indent + "  ")
        elif isinstance(value, list | tuple):
            yield f"{indent}{name}: {', '.join(map(str, value))}"
        elif value is not None:
            yield f"{indent}{name}: {format(value, '.4g') if isinstance(value, float) else value}"


def run_command(name: str, body: Callable[[], None]) -> int:
    """Run a command's body and return its exit status."""
    logging.basicConfig(format=f"{name}: %(message)s", handlers=[_StderrHandler()])
    _set_log_level(logging.INFO)
    try:
        body()
    except VedetteError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. The flush at exit must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"{name}: {_describe_os_error(error)}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    return 0


def _describe_os_error(error: OSError) -> str:
    if is_storage_error(error):
        return f"Cannot use {error.filename or 'the disk'} {describe_storage_error(error)}"
    return str(error)


def _set_log_level(level: int) -> None:
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(level)
