"""Score the gas application through its commands: int8, and default settings on real data.

python benchmarks/score_gas.py [dynamic] [drift] [smellnet] [paper] [--work DIR] [--seed N]

The public recordings are under VEDETTE_DATA. A bundle that is already in --work is used again.
"""

import argparse
import json
import lzma
import os
import subprocess
import sys
import tarfile
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

from vedette_hw.signal import join_chunks
from vedette_hw.sim import gas as simulation

DATA = Path(os.environ.get("VEDETTE_DATA", Path(__file__).parents[2] / "shared" / "data")) / "gas"
TARGETS = ("co_ppm", "ethylene_ppm")
SETTLED_S = 40
LABELLED_SAMPLES = 10
# The official protocol differences at a lag of 25 rows, then takes 100 rows at a stride of 50.
SMELLNET_FIRST_ROW, SMELLNET_STRIDE = 124, 50
ARCHITECTURES = ("pca-lda", "svm", "cnn", "resnet", "drsn")
INTERFERENCE = {"none": 0.0, "mild": 0.5, "severe": 1.5}
PAPER_EXPOSURES = 1040
BANDS_MG_M3 = (0.08, 0.16)


def run_command(name, *arguments):
    line = [str(Path(sys.executable).with_name(name)), *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return [json.loads(line) for line in result.stdout.splitlines()]


def train(out, *arguments):
    if not out.exists():
        run_command("edge-train", "gas", *arguments, "--out", out)
    return out


def replay_files(model, paths, *flags):
    """Return each file's readings."""
    readings = {str(path): [] for path in paths}
    for event in run_command("edge-run", "--input", *paths, "--model", model, *flags):
        if event["kind"] == "reading":
            readings[event["input"]].append(event)
    return list(readings.values())


def write_csv(path, columns):
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, "%.9g", ",", header=",".join(columns), comments="")
    return path


def read_table(path):
    table = np.genfromtxt(path, delimiter=",", names=True)
    return {name: table[name] for name in table.dtype.names}


def get_predictions(events, table, target):
    """Return the row index and the predicted value of each reading."""
    times_s = table["time_s"] - table["time_s"][0]
    rows = np.interp([event["offset_s"] for event in events], times_s, range(len(times_s)))
    return rows.round().astype(int), np.array([event["values"][target] for event in events], float)


def compute_dynamic_errors(events, table):
    changed = np.diff([table[name] for name in TARGETS], prepend=-1).any(axis=0)
    ages_s = table["time_s"] - np.maximum.accumulate(table["time_s"] * changed)
    scores = {}
    for name in TARGETS:
        rows, y_pred = get_predictions(events, table, name)
        errors, settled = np.abs(y_pred - table[name][rows]), ages_s[rows] >= SETTLED_S
        scores[f"{name} all"] = np.nanmean(errors)
        scores[f"{name} settled"] = np.nanmean(errors[settled])
    return {**scores, "answered %": 100 * np.mean(~np.isnan(errors[settled]))}


def score_dynamic(model, table, work_directory):
    """Score the recording as it is, with each sensor dead in turn, and with injected drift."""
    sensors = [name for name in table if name.startswith("s")]
    ramp = np.linspace(0, 1, len(table["time_s"]))
    gains = np.random.default_rng(0).normal(0, 0.05, len(sensors))
    changes = {
        "as recorded": {},
        "own gains drift 5%": {
            name: table[name] * np.exp(gain * ramp)
            for name, gain in zip(sensors, gains, strict=True)
        },
        "shared gain drifts 5%": {name: table[name] * (1 + 0.05 * ramp) for name in sensors},
        **{f"{name} dead": {name: 0 * ramp} for name in sensors},
    }
    paths = [
        write_csv(work_directory / f"{name}.csv", table | columns)
        for name, columns in changes.items()
    ]
    cases = zip(changes, replay_files(model, paths), strict=True)
    return {name: compute_dynamic_errors(events, table) for name, events in cases}


def run_dynamic(work_directory, seed):
    directory = DATA / "uci_dynamic"
    model = train(work_directory / "dynamic.bundle", directory / "train.csv.xz", "--seed", seed)
    return score_dynamic(model, read_table(directory / "test.csv.xz"), work_directory)


def read_classes(batch):
    lines = lzma.decompress(batch.read_bytes()).decode().splitlines()
    return [line.partition(";")[0] for line in lines]


def score_uncalibrated(model, batch):
    """Score a batch with the model as trained. `unknown` is neither right nor wrong."""
    y_pred = np.array([event["label"] for event in replay_files(model, [batch])[0]])
    is_correct = y_pred == read_classes(batch)
    return {
        "uncalibrated wrong %": 100 * np.mean(~is_correct & (y_pred != "unknown")),
        "uncalibrated right %": 100 * np.mean(is_correct),
    }


def score_batch(model, batch, work_directory):
    """Calibrate on the rows that `--pick` chooses, and score the others."""
    pick = ("--pick", LABELLED_SAMPLES, "--json")
    (picked,) = run_command("edge-ctl", "calibrate", batch, "--model", model, *pick)
    labelled_rows = [row - 1 for row in picked["picks"][str(batch)]]
    lines = lzma.decompress(batch.read_bytes()).decode().splitlines()
    labelled, adapted = work_directory / "labelled.dat", work_directory / "adapted.bundle"
    labelled.write_text("".join(f"{lines[row]}\n" for row in labelled_rows))
    run_command("edge-ctl", "calibrate", labelled, "--model", model, "--out", adapted, "--json")
    y_pred = np.array([event["label"] for event in replay_files(adapted, [batch])[0]])
    y_true = read_classes(batch)
    return {
        "accuracy %": 100 * np.delete(y_pred == y_true, labelled_rows).mean(),
        "unknown %": 100 * np.delete(y_pred == "unknown", labelled_rows).mean(),
    }


def run_drift(work_directory, seed):
    batches = [DATA / "uci_drift" / f"batch{number}.dat.xz" for number in range(1, 7)]
    model = train(work_directory / "drift.bundle", batches[0], "--seed", seed)
    scores = {
        batch.name: score_batch(model, batch, work_directory) | score_uncalibrated(model, batch)
        for batch in batches[1:]
    }
    return {**scores, "mean": {"accuracy %": np.mean([s["accuracy %"] for s in scores.values()])}}


def run_smellnet(work_directory, seed):
    with tarfile.open(DATA / "smellnet" / "smellnet.tar.xz") as archive:
        archive.extractall(work_directory, filter="data")
    model = train(
        work_directory / "smellnet.bundle",
        work_directory / "offline_training",
        "--rate",
        1,
        "--seed",
        seed,
    )
    scores = {}
    for part in ("offline_testing", "online_nuts", "online_spices"):
        paths = sorted((work_directory / part).glob("*/*.csv"))
        y_pred, y_true = np.transpose(
            [
                (event["label"], path.parent.name)
                for path, events in zip(paths, replay_files(model, paths, "--rate", 1), strict=True)
                for event in events
                if event["offset_s"] in range(SMELLNET_FIRST_ROW, 10_000, SMELLNET_STRIDE)
            ]
        )
        scores[part] = {
            "windows": len(y_pred),
            "accuracy %": 100 * np.mean(y_pred == y_true),
            "unknown %": 100 * np.mean(y_pred == "unknown"),
        }
    return scores


def run_paper(work_directory, seed):
    """SIMULATION. The paper's 1,040 exposures, a fifth of them for the test, by architecture."""

    def record_exposures(name, stream, interference, exposures):
        chunks = list(islice(simulation.generate_labelled_chunks(stream, interference), exposures))
        run = join_chunks(chunks)
        table = {"time_s": run.times_s, **dict(zip(run.spec.channels, run.samples.T, strict=True))}
        last_rows = np.cumsum([len(chunk) for chunk in chunks]) - 1
        return write_csv(work_directory / name, table), table, last_rows

    count = PAPER_EXPOSURES // len(INTERFERENCE)
    training, tests = [], {}
    for stream, (level, size) in enumerate(INTERFERENCE.items()):
        training.append(record_exposures(f"train-{level}.csv", stream, size, count - count // 5)[0])
        tests[level] = record_exposures(f"test-{level}.csv", 100 + stream, size, count // 5)
    scores, flags = {}, ("--no-refit", "--seed", seed)
    for name in ARCHITECTURES:
        model = train(work_directory / f"{name}.bundle", *training, "--arch", name, *flags)
        readings = replay_files(model, [path for path, _, _ in tests.values()])
        for (level, (_, table, last_rows)), events in zip(tests.items(), readings, strict=True):
            rows, values = get_predictions(events, table, simulation.TARGET)
            y_pred, y_true = values[np.isin(rows, last_rows)], table[simulation.TARGET][last_rows]
            is_correct = np.digitize(y_pred, BANDS_MG_M3) == np.digitize(y_true, BANDS_MG_M3)
            scores[f"simulated, {name}, {level}"] = {
                "right band %": 100 * np.mean(is_correct & ~np.isnan(y_pred)),
                "error mg/m3": np.nanmean(np.abs(y_pred - y_true)),
            }
    return scores


def main():
    jobs = {
        "dynamic": run_dynamic,
        "drift": run_drift,
        "smellnet": run_smellnet,
        "paper": run_paper,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: {' '.join(jobs)}")
    parser.add_argument("--work", type=Path, metavar="DIR")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work_directory = arguments.work or Path(scratch)
        work_directory.mkdir(parents=True, exist_ok=True)
        for name in arguments.jobs or jobs:
            for case, scores in jobs[name](work_directory, arguments.seed).items():
                cells = ", ".join(f"{key} {value:.4g}" for key, value in scores.items())
                print(f"{name}, {case}: {cells}", flush=True)


if __name__ == "__main__":
    main()
