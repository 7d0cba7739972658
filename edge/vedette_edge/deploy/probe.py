"""The checks of `edge-ctl doctor` that run in a child process, which a bad wheel may crash."""

import os
from collections.abc import Sequence
from pathlib import Path

from vedette_edge.config import SensorConfig
from vedette_edge.store.datadir import DataDir


def verify_model(model: str) -> str:
    """Load a bundle, which runs its known answers, and return its title."""
    os.nice(10)  # a running box has priority
    from vedette_edge.bundle import load_bundle  # the parent must not import native code

    return load_bundle(model).manifest.title


def list_unsatisfiable_rules(sensors: Sequence[SensorConfig], data_directory: Path) -> list[str]:
    """Return a reason for each rule that can never match, prefixed with its sensor's name."""
    os.nice(10)
    from vedette_edge.station.rule_check import find_unsatisfiable_rules

    return [
        f"{sensor.name}: {reason}"
        for sensor in sensors
        for reason in find_unsatisfiable_rules(sensor, DataDir(data_directory))
    ]
