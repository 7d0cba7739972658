"""Label on a box, export the set, train on it, and run the result, for the time series."""

from collections import Counter
from contextlib import closing

import numpy as np

from infrasound_dataset import write_class_directories
from support import parse_events, run_cli
from vedette_edge.bundle import load_bundle
from vedette_edge.events import format_iso_time
from vedette_edge.store.database.reader import EventReader, Mark
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.recordings import Recorder
from vedette_hw.signal import SignalSpec, counted_chunk

START_S = 1_798_761_600
GAS_PATTERNS = {"air": (0, 0, 0, 0), "coffee": (3, 1, 2, 4), "tea": (1, 4, 3, 1)}
EXPOSURE_S = 200


def export_and_train(application, data, *flags):
    dataset, bundle = data.root.with_name("set"), data.root.with_name("trained.bundle")
    run_cli("edge-ctl", "export", "set", "--out", dataset, "--data-dir", data.root)
    run_cli("edge-train", application, dataset, "--out", bundle, *flags)
    return bundle


def test_labelled_infrasound_detections_train_a_model(tmp_path):
    data, names = DataDir(tmp_path / "box"), {"Explosion": "quarry", "lightning": "storm"}

    def detect_events(directory, *flags):
        """Return the detections, each with the user's name for its true class."""
        events = parse_events(run_cli("edge-run", "--input", directory, *flags).stdout, "detection")
        classes = (event["input"].split("/")[-2] for event in events)
        return [(event, names[name]) for event, name in zip(events, classes, strict=True)]

    site = write_class_directories(tmp_path / "site", 20)
    (first, label), *others = detect_events(site, "--data-dir", data.root)
    run_cli("edge-ctl", "label", "--event", first["id"], "--as", label, "--data-dir", data.root)
    for event, label in others:
        EventReader(data.events).set_label(event["id"], label)
    bundle = export_and_train("infrasound", data, "--repeats", 1)
    assert load_bundle(bundle).manifest.labels == ("quarry", "storm")
    unseen = write_class_directories(tmp_path / "unseen", 10, seed=1)
    results = [event["label"] == label for event, label in detect_events(unseen, "--model", bundle)]
    assert len(results) >= 18
    assert np.mean(results) >= 0.8


def record_gas_exposures(directory, labels, seed):
    random = np.random.default_rng(seed)
    levels = [np.multiply(GAS_PATTERNS[label], random.normal(1, 0.05, 4)) for label in labels]
    samples = 1 + np.repeat(levels, EXPOSURE_S, axis=0)
    samples *= random.normal(1, 0.005, samples.shape)
    with closing(Recorder(directory, "csv")) as recorder:
        recorder.write(counted_chunk(SignalSpec(("s1", "s2", "s3", "s4"), 1.0), samples, START_S))
    return recorder.path


def test_marked_gas_recording_trains_a_model(tmp_path):
    data, labels = DataDir(tmp_path / "box"), ["air", "coffee", "air", "tea"] * 6
    record_gas_exposures(data.recordings / "nose", labels, seed=0)
    start = format_iso_time(START_S)
    run_cli("edge-ctl", "label", "--as", labels[0], "--at", start, "--data-dir", data.root)
    for index, label in enumerate(labels[1:], 1):
        EventReader(data.events).add_mark(Mark("nose", START_S + index * EXPOSURE_S, label=label))
    bundle = export_and_train("gas", data, "--arch", "pca-lda", "--no-refit")
    unseen = record_gas_exposures(tmp_path / "unseen", labels[:4], seed=1)
    readings = parse_events(
        run_cli("edge-run", "--input", unseen, "--model", bundle).stdout, "reading"
    )
    for index, label in enumerate(labels[:4]):
        predicted = [r["label"] for r in readings if r["offset_s"] // EXPOSURE_S == index]
        assert Counter(predicted).most_common(1)[0][0] == label
