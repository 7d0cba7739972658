"""Train, evaluate and rebuild infrasound classifiers."""

import argparse

from vedette_hw.util.cli import parse_positive_number
from vedette_training.infrasound.architectures import ARCHITECTURES
from vedette_training.infrasound.builtin import train_builtin
from vedette_training.infrasound.evaluate import evaluate_bundle
from vedette_training.infrasound.train import train_model
from vedette_training.trainer import Trainer


def _add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--augment", choices=("gan",), help="double the rarest class, and report the effect"
    )
    parser.add_argument(
        "--penalty",
        type=_parse_penalty,
        action="append",
        default=[],
        metavar="CLASS=C",
        help="for --arch svm; may be repeated (default: found by cross-validation)",
    )


def _parse_penalty(text: str) -> tuple[str, float]:
    label, _, value = text.rpartition("=")
    return label.strip().lower(), parse_positive_number(value)


TRAINER = Trainer(ARCHITECTURES, train_model, evaluate_bundle, train_builtin, _add_flags)
