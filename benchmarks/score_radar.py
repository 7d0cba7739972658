"""Clutter found and rain flagged, beside wradlib's tuned Gabella filter.

python benchmarks/score_radar.py [BUNDLE]     the scoring radars, through edge-run --masks
python benchmarks/score_radar.py --others     the other 21 radars of that night, nearly all dry
python benchmarks/score_radar.py --leave-out  each open radar, by a model trained without it
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from vedette_converters.radar.dataset import list_data_files, read_labelled_sweeps
from vedette_edge.bundle import Bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.radar.sweep import SPEC
from vedette_training.radar.evaluate import ConfusionCounts, predict_mask
from vedette_training.radar.train import OPEN_RADARS, train_on_open_radars
from vedette_training.trainer import Recipe

DATA = Path(os.environ.get("VEDETTE_DATA", Path(__file__).parents[2] / "shared" / "data"))
SCORING_RADARS = ("frale", "uklew", "frbol", "frnim", "fropo", "dkrom", "dksin")
MAX_ELEVATION_DEG = 2.0
FOLDS = (("aucap", "sehem"), ("cawww", "debox", "itgat"), ("auter", "chlem", "depro"))


def read_low_sweeps(path):
    """Return the sweeps at or below 2 degrees, or all of them if there are none."""
    examples = list(read_labelled_sweeps(list_data_files([path])))
    return [item for item in examples if item.sweep.elevation_deg <= MAX_ELEVATION_DEG] or examples


def compute_rates(examples, find):
    """Return the recall and the false positive rate."""
    counts = sum(
        (ConfusionCounts.from_mask(item, find(item)) for item in examples), ConfusionCounts()
    )
    return counts.true_positives / counts.clutter, counts.false_positives / max(1, counts.kept)


def apply_gabella_filter(example):
    from wradlib.classify import filter_gabella

    dbz = np.nan_to_num(example.sweep.dbz, nan=-32).clip(-32).astype(float)
    return filter_gabella(dbz, wsize=3, tr1=9, n_p=8)


def score_model(model, is_scoring):
    all_paths = {path.name[:5]: path for path in sorted(DATA.glob("radar/opera2015/*"))}
    paths = {
        name: path for name, path in all_paths.items() if (name in SCORING_RADARS) == is_scoring
    }
    with tempfile.TemporaryDirectory() as directory:
        command = [
            Path(sys.executable).with_name("edge-run"),
            "--model",
            model,
            "--masks",
            directory,
        ]
        lines = subprocess.check_output([*command, "--input", *paths.values()]).splitlines()
        masks = {(item["input"], item["sweep"]): item["mask"] for item in map(json.loads, lines)}

        def load_mask(example):
            return np.load(masks[example.sweep.path, example.sweep.number])

        rows = [compare_methods(radar, path, load_mask) for radar, path in paths.items()]
    print_rates("mean", np.mean(rows, axis=0))


def score_left_out_radars():
    rows = []
    for fold in FOLDS:
        others = [name for name in OPEN_RADARS if name not in fold]
        draft = train_on_open_radars(DATA, Recipe("gates"), others)
        print("At a threshold of", draft.manifest.thresholds["clutter"])
        find = partial(predict_mask, Pipeline(Bundle(draft.manifest, draft.flatbuffers), SPEC))
        rows += [compare_methods(radar, DATA / "radar" / radar, find) for radar in fold]
    print_rates("mean", np.mean(rows, axis=0))


def compare_methods(radar, path, find):
    examples = read_low_sweeps(path)
    pairs = [compute_rates(examples, item) for item in (find, apply_gabella_filter)]
    print_rates(radar, pairs)
    return pairs


def print_rates(name, pairs):
    print(
        f"{name:8}", *(f"{recall:6.1%} /{flagged:6.1%} " for recall, flagged in pairs), flush=True
    )


if __name__ == "__main__":
    argument = sys.argv[1] if sys.argv[1:] else "radar"
    print("Clutter found / kept gates flagged: Vedette, then Gabella")
    if argument == "--leave-out":
        score_left_out_radars()
    elif argument == "--others":
        score_model("radar", is_scoring=False)
    else:
        score_model(argument, is_scoring=True)
