"""Training and conversion against plain Keras scripts, with few epochs and one round.

Our side also writes a bundle with known answers, and for training a report.
"""

import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from bench_gas import simulate_samples, write_csv
from harness import (
    COMMAND,
    Bound,
    Row,
    build_command,
    build_peer_command,
    make_sizes,
    measure_commands,
)
from vedette_edge.bundle import load_bundle
from vedette_hw.sim.gas import TARGET

PEER = "Keras, TFLiteConverter"
EPOCHS = 3
UNLIMITED_TOLERANCE = (
    "--max-error-rise",
    1e6,
    "--max-accuracy-loss",
    100,
)  # such short fits may lose much


def measure_rows():
    yield from measure_conversion_rows()
    yield from measure_gas_rows()
    yield from measure_infrasound_rows()


@cache
def _measure_import_s():
    command = [sys.executable, "-c", "import keras, tensorflow"]
    return measure_commands(command, rounds=1)[0].seconds


def _compare_commands(feature, size, directory, ours, theirs):
    """Return the row, and each side's int8 validation score."""
    out = Path(directory, "out.bundle")
    ours, theirs = measure_commands(
        [*ours, *UNLIMITED_TOLERANCE, "--out", out],
        build_peer_command("training.py", *theirs),
        rounds=1,
    )
    int8 = load_bundle(out).manifest.scores["int8"]
    peer_score = float(theirs.answer.splitlines()[-1])
    (our_score,) = [*int8["error"].values(), *int8["accuracy_percent"].values()]
    print(f"{feature}, {size.name}: scores {our_score:.3g} and {peer_score:.3g}", file=sys.stderr)
    bound = Bound("importing TensorFlow", _measure_import_s() / ours.seconds)
    row = Row(feature, PEER, ours, theirs, interface=COMMAND, size=size, bound=bound)
    return row, our_score, peer_score


def measure_conversion_rows():
    with tempfile.TemporaryDirectory() as directory:
        model, path = (
            Path(directory, "own.keras"),
            write_csv(Path(directory, "air.csv"), simulate_samples(4, 7200)),
        )
        measure_commands(build_peer_command("training.py", "make", path, model), rounds=1)
        for size in make_sizes(1800, 14_400, "samples"):
            write_csv(path, simulate_samples(5, size.count))
            ours = build_command("edge-convert", model, path, "--app", "gas", "--target", TARGET)
            row, *errors = _compare_commands(
                "edge-convert", size, directory, ours, ("convert", path, model)
            )
            assert max(errors) < 2 * min(errors)  # their validation rows differ slightly
            yield row


def measure_gas_rows():
    with tempfile.TemporaryDirectory() as directory:
        for size in make_sizes(3600, 14_400, "samples"):
            table = simulate_samples(6, size.count)
            path = write_csv(Path(directory, "air.csv"), table)
            flags = ("--target", TARGET, "--epochs", EPOCHS, "--no-refit")
            ours = build_command("edge-train", "gas", path, *flags)
            row, *errors = _compare_commands(
                "edge-train gas", size, directory, ours, ("gas", path, EPOCHS)
            )
            assert max(errors) < np.abs(table[:, -1] - table[:, -1].mean()).mean() / 2
            yield row


def measure_infrasound_rows():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from infrasound_dataset import write_class_directories

    for size in make_sizes(45, 90, "clips"):
        with tempfile.TemporaryDirectory() as directory:
            clips = write_class_directories(Path(directory, "clips"), size.count // 3, seed=7)
            ours = build_command(
                "edge-train", "infrasound", clips, "--epochs", EPOCHS, "--repeats", 0
            )
            theirs = ("infrasound", clips, EPOCHS)
            row, *percents = _compare_commands(
                "edge-train infrasound", size, directory, ours, theirs
            )
            assert min(percents) > 60
            yield row
