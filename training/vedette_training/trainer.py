"""The plug-in interface of `edge-train`, under the entry point group `vedette.trainers`."""

import logging
import os
from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vedette_converters.package import Draft
from vedette_converters.request import Request
from vedette_edge.bundle import Bundle
from vedette_edge.workers import open_worker_pool
from vedette_hw.source import SourceOptions
from vedette_training.report import Section

MAX_DEFAULT_WORKERS = 4  # each worker may load TensorFlow

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """The training configuration.

    Attributes:
        architecture: One of `Trainer.architectures`.
        seed: The same seed and data must give the same bundle.
        epochs: None selects the trainer's default.
        repeats: The number of additional splits to fit and score, for the report only.
        options: The values of the flags that `Trainer.add_flags` added.
        jobs: The number of processes for the repeats; None selects one per two cores.
        scheduler: The address of a Dask scheduler for the repeats.
    """

    architecture: str
    seed: int = 0
    epochs: int | None = None
    repeats: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    jobs: int | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class Trained(Draft):
    """A draft with report sections. The report of a plain `Draft` shows only its manifest."""

    sections: Sequence[Section] = ()


@dataclass(frozen=True)
class Trainer:
    """How one application is trained and evaluated.

    The module that defines a trainer must not import TensorFlow, scikit-learn, SciPy or
    matplotlib at its top level: `--help` and `evaluate` run without the `train` extra. The
    functions raise `InputError` for unusable data, preferably before they import TensorFlow.

    Attributes:
        architectures: The values of `--arch`; the first is the default.
        train: Fits and quantizes a model on `Request.data`, and returns a `Draft` or a `Trained`.
            Raises `VedetteError` if quantization exceeds `Request.tolerance`.
        evaluate: Runs a bundle on labelled recordings through the box's pipeline, and returns
            JSON-serializable scores. A classifier includes `ClassificationResult.to_scores()`.
        builtin: Rebuilds the built-in bundle, given the directory of the public recordings.
        add_flags: Adds optional flags. `builtin` receives their defaults.
        repeats: The default of `--repeats`.
    """

    architectures: Sequence[str]
    train: Callable[[Request, Recipe], Draft]
    evaluate: Callable[[Bundle, Sequence[Path], SourceOptions], dict[str, Any]]
    builtin: Callable[[Path, Recipe], Draft] | None = None
    add_flags: Callable[[ArgumentParser], object] = lambda _parser: None
    repeats: int = 3


def run_repeats[Result](evaluate_split: Callable[[int], Result], recipe: Recipe) -> list[Result]:
    """Call `evaluate_split` with `recipe.repeats` different seeds, in worker processes."""
    if not recipe.repeats:
        return []
    log.info("Repeating the fit on %d other splits.", recipe.repeats)
    jobs = recipe.jobs
    if jobs is None:
        jobs = max(1, min(recipe.repeats, (os.cpu_count() or 1) // 2, MAX_DEFAULT_WORKERS))
    seeds = np.random.default_rng(recipe.seed).integers(2**31, size=recipe.repeats).tolist()
    with open_worker_pool(jobs, recipe.scheduler) as pool:
        return list(pool.map(evaluate_split, seeds))
