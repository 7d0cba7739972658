"""Print the infrasound classifiers' accuracy: on a simulated set, and on real recordings.

python benchmarks/score_infrasound.py [--seeds N] [--methods NAME ...] [--skip-real] [--lone-gusts]
"""

import argparse
import logging
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from vedette_converters.infrasound.clips import Clip
from vedette_converters.infrasound.examples import examples_of
from vedette_converters.package import write_bundle
from vedette_converters.quantization.tolerance import QuantizationTolerance
from vedette_edge.bundle import load_bundle
from vedette_edge.pipeline import Pipeline
from vedette_hw.files.archive.grouping import read_recordings
from vedette_hw.runs import merge_contiguous_chunks
from vedette_hw.sim import infrasound_sources as sources
from vedette_hw.source import SourceOptions
from vedette_training.infrasound import scenes
from vedette_training.infrasound.builtin import WIND_S
from vedette_training.infrasound.evaluate import score_clips
from vedette_training.infrasound.train import fit_classifier
from vedette_training.trainer import Recipe

DATA = Path(os.environ.get("VEDETTE_DATA", "../shared/data")) / "infrasound"
CLASS_SIZES = {"explosion": 16, "lightning": 248, "storm": 36, "noise": 300}
# No distance, swell or gust of the test is within the training's range.
TRAINING = sources.Conditions((1e3, 5e4), (1, 8), (100, 250), (2, 7), (10, 13), (1.5, 4))
TEST = sources.Conditions((2e3, 1e5), (8, 20), (250, 400), (7, 14), (13, 16), (0.7, 1.5))
METHODS = ("profile", "profile+gan", "svm", "svm+gan", "cnn", "cnn+gan")
METRICS = ("accuracy_percent", "unknown_percent", "wrong_percent", "auc", "live_accuracy_percent")
# Recordings that took no part in the built-in model's training, and the second they start at.
REAL = (
    ("brp_uttr_explosion", "*.SAC", 0),
    ("adak_bogoslof", "*.mseed", 0),
    ("park_gem_array", "aftershock_beginning.mseed", 0),
    ("park_gem_array", "noise.mseed", 0),
    ("gem_noise", "*.mseed", WIND_S),
    ("i53_transient_noise", "*.SAC", 0),
    ("i59_hawaii", "*.mseed", 0),
)
ARRAYS = (
    ("brp_uttr_explosion", "*.SAC", None),
    ("adak_bogoslof", "*.mseed", "coordinates.csv"),
    ("park_gem_array", "aftershock_beginning.mseed", "XP_PARK_inventory.xml"),
    ("park_gem_array", "noise.mseed", "XP_PARK_inventory.xml"),
    ("i53_transient_noise", "*.SAC", None),
)


def read_excerpts(name, pattern, start_s, stop_s):
    channels = scenes.read_channels(DATA / name, pattern)
    return [scenes.slice_seconds(channel, start_s, stop_s) for channel in channels]


def read_training_noise():
    return [
        read_excerpts("i53_analyst_picks", "*.SAC", scenes.TAPER_S, -scenes.TAPER_S),
        read_excerpts("gem_noise", "*.mseed", 0, WIND_S),
    ]


def read_test_noise():
    return [
        read_excerpts("i53_transient_noise", "*.SAC", 1200, -scenes.TAPER_S),
        read_excerpts("gem_noise", "*.mseed", WIND_S, -1),
    ]


def read_test_microbaroms():
    """These are mixed with sources and wind. By themselves they are `storm`, not `noise`."""
    return [
        read_excerpts("park_gem_array", "noise.mseed", 0, -1),
        read_excerpts("i59_hawaii", "*.mseed", 0, -1),
    ]


def simulate_clips(rng, conditions, noises, microbaroms, lone_gusts):
    """Yield clips with real backgrounds. Half of the noise clips add simulated wind.

    A lone gust rises from calm air as abruptly and loudly as a blast, which is the worst case.
    """
    transients = {
        "explosion": (sources.simulate_near_blast, sources.simulate_far_blast),
        "lightning": (sources.simulate_thunder, sources.simulate_thunder),
        "noise": (sources.simulate_gust if lone_gusts else None, None),
    }
    for label, size in CLASS_SIZES.items():
        for number in range(size):
            sites = noises if label == "noise" and number % 2 else noises + microbaroms
            scene = scenes.sample_recorded_background(rng, sites[rng.integers(len(sites))])
            if label == "storm":
                rms_ratio = sources.draw_log_uniform(rng, 3, 15)
                scene = scenes.add_storm(rng, scene, rms_ratio, conditions)
            elif source := transients[label][number % 2]:
                peak_ratio = sources.draw_log_uniform(rng, 3, 50)
                scene = scenes.add_source(rng, scene, source, peak_ratio, conditions)
            elif number % 2 == 0:
                scene = scenes.add_wind(rng, scene, sources.draw_log_uniform(rng, 1, 15))
            yield Clip(label, f"{label} {number}", [scene])


def train_bundle(examples, method, seed):
    architecture, _, augment = method.partition("+")
    recipe = Recipe(architecture, seed, options={"augment": augment})
    draft = fit_classifier(
        examples, "a simulated set", recipe, QuantizationTolerance(accuracy_points=100)
    )
    with tempfile.TemporaryDirectory() as directory:
        return write_bundle(draft, Path(directory, "model.bundle"), method, None)


def score_simulated(methods, seeds, lone_gusts):
    rows = {method: [] for method in methods}
    for seed in range(1, seeds + 1):
        rng = np.random.default_rng(seed)
        examples = examples_of(simulate_clips(rng, TRAINING, read_training_noise(), [], lone_gusts))
        tests = list(
            simulate_clips(rng, TEST, read_test_noise(), read_test_microbaroms(), lone_gusts)
        )
        for method in methods:
            scores = score_clips(train_bundle(examples, method, seed), tests)
            rows[method].append([*map(scores.get, METRICS), scores["recall_percent"]["explosion"]])
            print(f"seed {seed}, {method}: {scores}", flush=True)
    print(f"\nMean of {seeds} seeds:", *METRICS, "explosion_recall_percent")
    for method, results in rows.items():
        print(f"{method:12}", *(f"{mean:8.4g}" for mean in np.mean(results, axis=0)))


def score_real():
    bundle = load_bundle("infrasound")
    print("The built-in model's labels, each channel by itself")
    for name, pattern, start_s in REAL:
        labels = Counter()
        for signal in read_excerpts(name, pattern, start_s, 1e9):
            pipeline = Pipeline(bundle, signal.spec)
            events = pipeline.push_chunk(signal) + pipeline.finish()
            labels.update(event["label"] for event in events if event["kind"] == "detection")
        print(f"{name}/{pattern}: {dict(labels)}")
    print("The same, as arrays: seconds from the start, bearing and label")
    for name, pattern, geometry in ARRAYS:
        paths = sorted(map(str, (DATA / name).glob(pattern)))
        options = SourceOptions(geometry=geometry and DATA / name / geometry)
        for _, items in read_recordings(paths, options):
            for run in merge_contiguous_chunks(items):
                pipeline = Pipeline(bundle, run.spec)
                detections = [
                    (round(event["offset_s"]), event["back_azimuth_deg"], event["label"])
                    for event in pipeline.push_chunk(run) + pipeline.finish()
                    if event["kind"] == "detection"
                ]
                print(f"{name}/{pattern}: {detections}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--skip-real", action="store_true")
    parser.add_argument("--lone-gusts", action="store_true")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    if not arguments.skip_real:
        score_real()
    if arguments.methods:
        score_simulated(arguments.methods, arguments.seeds, arguments.lone_gusts)
