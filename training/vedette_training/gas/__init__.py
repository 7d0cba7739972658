"""The gas trainer."""

from argparse import ArgumentParser
from pathlib import Path

from vedette_training.gas.evaluate import evaluate_bundle
from vedette_training.gas.train import ARCHITECTURES, train_builtin, train_model
from vedette_training.trainer import Trainer


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ignore", nargs="+", action="extend", default=[], metavar="COLUMN", help="is not a sensor"
    )
    parser.add_argument(
        "--circuit", type=Path, metavar="CONFIG", help="turn counts to resistance by [gas.circuit]"
    )
    parser.add_argument(
        "--independent-rows", action="store_true", help="CSV rows are samples, not a time series"
    )
    parser.add_argument(
        "--no-refit", action="store_true", help="ship the model that never saw the held-back part"
    )
    parser.add_argument(
        "--compare", action="store_true", help="also fit every other --arch, for the report"
    )


TRAINER = Trainer(ARCHITECTURES, train_model, evaluate_bundle, train_builtin, _add_flags, repeats=0)
