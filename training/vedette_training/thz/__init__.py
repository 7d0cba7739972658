"""`edge-train thz`: train a substance identifier on one directory of shots per substance."""

from argparse import ArgumentParser
from pathlib import Path

from vedette_training.thz.evaluate import evaluate_bundle
from vedette_training.thz.train import ARCHITECTURES, train_builtin, train_bundle
from vedette_training.trainer import Trainer


def _add_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--reference", type=Path, metavar="FILE", help="the reference for shots that have none"
    )
    parser.add_argument(
        "--add-to", metavar="BUNDLE", help="keep this model's substances too; thz is the built-in"
    )
    parser.add_argument(
        "--once", action="store_true", help="fit once, with no validation scores or comparisons"
    )


TRAINER = Trainer(
    tuple(ARCHITECTURES), train_bundle, evaluate_bundle, train_builtin, _add_flags, repeats=0
)
