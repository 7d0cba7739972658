"""`edge-train`: fit a model, score a bundle, or rebuild a built-in one."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from vedette_converters.package import write_bundle
from vedette_converters.quantization.worker import require_tensorflow
from vedette_converters.request import (
    add_bundle_arguments,
    add_data_arguments,
    parse_output_path,
    read_request,
    read_source_options,
)
from vedette_edge.bundle import load_bundle
from vedette_edge.workers import add_worker_flags, open_worker_pool
from vedette_hw.errors import InputError
from vedette_hw.util.cli import Parser, format_tree, run_command
from vedette_hw.util.plugins import list_plugins, load_plugin
from vedette_training.report import write_report
from vedette_training.trainer import Recipe, Trained, Trainer

MAX_SEED = 2**32 - 1
MAX_REPEATS = 1000


def _build_parser(argv: Sequence[str]) -> Parser:
    """Only the trainer named in `argv` is loaded, so a broken plug-in affects no other."""
    parser = Parser(prog="edge-train", description="Train an int8 bundle on your recordings.")
    parser.add_version()
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in list_plugins("trainer"):
        train = commands.add_parser(name, help=f"train a model for {name}")
        add_data_arguments(train)
        add_bundle_arguments(train)
        _add_recipe_arguments(train)
        if name == next((word for word in argv if not word.startswith("-")), None):
            _add_trainer_arguments(train, load_plugin("trainer", name))
        train.set_defaults(action=_train_bundle, app=name)

    evaluate = commands.add_parser("evaluate", help="score a bundle through the box's pipeline")
    evaluate.add_argument("bundle", metavar="BUNDLE", help="a file, or a built-in model's name")
    add_data_arguments(evaluate)
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.set_defaults(action=_evaluate_bundle)

    builtin = commands.add_parser("builtin", help="rebuild a built-in bundle from a seed")
    builtin.add_argument("app", choices=list_plugins("trainer"))
    builtin.add_argument("--out", type=parse_output_path, required=True, metavar="BUNDLE")
    builtin.add_argument(
        "--data",
        type=Path,
        default=Path(os.environ.get("VEDETTE_DATA", "../shared/data")),
        metavar="DIR",
        help="the public recordings (default: VEDETTE_DATA, else ../shared/data)",
    )
    _add_recipe_arguments(builtin)
    builtin.set_defaults(action=_rebuild_builtin, repeats=0, jobs=None, scheduler=None)
    return parser


def _add_recipe_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", metavar="NAME", help="the kind of network")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--epochs", type=int, metavar="N", help="how long to train")


def _add_trainer_arguments(parser: argparse.ArgumentParser, trainer: Trainer) -> None:
    parser.epilog = f"--arch is one of {', '.join(trainer.architectures)}; the first by default."
    parser.add_argument(
        "--repeats",
        type=int,
        default=trainer.repeats,
        metavar="N",
        help="further splits to fit, for the spread in the report (default: %(default)d)",
    )
    add_worker_flags(parser.add_argument_group("for the repeats"))
    trainer.add_flags(parser)


def _read_trainer_options(trainer: Trainer, arguments: argparse.Namespace) -> dict[str, Any]:
    parser = argparse.ArgumentParser()
    trainer.add_flags(parser)
    defaults = vars(parser.parse_args([]))
    return {name: getattr(arguments, name, default) for name, default in defaults.items()}


def _read_recipe(trainer: Trainer, arguments: argparse.Namespace) -> Recipe:
    architecture = arguments.arch or trainer.architectures[0]
    if architecture not in trainer.architectures:
        raise InputError(
            f"There is no {arguments.app} architecture {architecture!r}: "
            f"use {', '.join(trainer.architectures)}."
        )
    if not 0 <= arguments.seed <= MAX_SEED:
        raise InputError(f"--seed is {arguments.seed}, and must be from 0 to {MAX_SEED}.")
    if arguments.epochs is not None and arguments.epochs < 1:
        raise InputError(f"--epochs is {arguments.epochs}, and must be 1 or more.")
    if not 0 <= arguments.repeats <= MAX_REPEATS:
        raise InputError(f"--repeats is {arguments.repeats}, and must be from 0 to {MAX_REPEATS}.")
    require_tensorflow()
    with open_worker_pool(1, arguments.scheduler):  # rejects a wrong address before training
        return Recipe(
            architecture,
            seed=arguments.seed,
            epochs=arguments.epochs,
            repeats=arguments.repeats,
            options=_read_trainer_options(trainer, arguments),
            jobs=arguments.jobs,
            scheduler=arguments.scheduler,
        )


def _train_bundle(arguments: argparse.Namespace) -> None:
    trainer: Trainer = load_plugin("trainer", arguments.app)
    report_path = arguments.out.with_suffix(".html")
    if report_path == arguments.out or report_path.is_dir():
        raise InputError(f"The report cannot be written to {report_path}: give --out another name.")
    draft = trainer.train(read_request(arguments), _read_recipe(trainer, arguments))
    name = arguments.name or arguments.out.stem
    bundle = write_bundle(draft, arguments.out, name, arguments.model_version)
    write_report(report_path, bundle.manifest, draft.sections if isinstance(draft, Trained) else ())


def _rebuild_builtin(arguments: argparse.Namespace) -> None:
    trainer: Trainer = load_plugin("trainer", arguments.app)
    if trainer.builtin is None:
        raise InputError(f"{arguments.app} has no built-in model: train one on your recordings.")
    draft = trainer.builtin(arguments.data, _read_recipe(trainer, arguments))
    write_bundle(draft, arguments.out, arguments.app, None)


def _evaluate_bundle(arguments: argparse.Namespace) -> None:
    bundle = load_bundle(arguments.bundle)
    trainer: Trainer = load_plugin("trainer", bundle.manifest.application)
    scores = trainer.evaluate(bundle, arguments.data, read_source_options(arguments))
    scores = {"model": bundle.manifest.title, **scores}
    if arguments.json or not sys.stdout.isatty():
        print(msgspec.json.encode(scores).decode())
    else:
        print("\n".join(format_tree(scores)))


def _run_subcommand() -> None:
    arguments = _build_parser(sys.argv[1:]).parse_args()
    arguments.action(arguments)


def main() -> int:
    return run_command("edge-train", _run_subcommand)
