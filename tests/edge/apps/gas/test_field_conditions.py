"""Long-term operation: sensor faults, drift, the baseline and calibration."""

import json
from contextlib import closing
from itertools import islice

import msgspec
import numpy as np
import pytest

from support import parse_events, run_cli
from vedette_edge.application import Site
from vedette_edge.apps.gas.calibration.calibrator import Calibrator
from vedette_edge.apps.gas.calibration.marks import load_marked_recordings
from vedette_edge.apps.gas.recordings import Recording
from vedette_edge.bundle import load_bundle
from vedette_edge.cli.ctl.api import SensorData
from vedette_edge.config import load_config
from vedette_edge.pipeline import Pipeline
from vedette_edge.store.datadir import DataDir
from vedette_edge.store.recordings import Recorder
from vedette_hw.signal import SignalSpec, counted_chunk, join_chunks
from vedette_hw.sim.gas import LABELLED_SPEC, SPEC, TARGET, generate_labelled_chunks

LABELLED_SAMPLES = join_chunks(islice(generate_labelled_chunks(78), 30)).samples
SAMPLES, Y_TRUE = LABELLED_SAMPLES[:, :-1], LABELLED_SAMPLES[:, -1]
OTHER_UNIT_GAINS = np.exp(np.random.default_rng(1).normal(0.2, 0.3, 10))


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("gas")


def get_faults(events):
    return [(event["what"], event["channel"]) for event in events if event["kind"] == "fault"]


def compute_error(events, since_s=0):
    """Return the mean absolute error. `unknown` counts as an error of full scale."""
    readings = [
        event for event in events if event["kind"] == "reading" and event["offset_s"] >= since_s
    ]
    y_pred = np.array([event["values"][TARGET] for event in readings], float)
    y_true = Y_TRUE[[round(event["offset_s"]) for event in readings]]
    return np.nan_to_num(np.abs(y_pred - y_true), nan=0.4).mean()


def write_csv(path, samples):
    header = ",".join(["time_s", *LABELLED_SPEC.channels[: samples.shape[1]]])
    np.savetxt(path, np.c_[range(len(samples)), samples], "%.6g", ",", header=header, comments="")
    return path


def test_working_array_has_no_fault(bundle):
    assert get_faults(Pipeline(bundle, SPEC).push(SAMPLES)) == []


@pytest.mark.parametrize(
    ("value", "what"), [(np.nan, "silent"), (0, "dead"), (99, "saturated"), (1.9, "stuck")]
)
def test_failed_sensor_is_reported_once_and_imputed(bundle, value, what):
    samples = SAMPLES.copy()
    samples[200:, 1] = value
    events = Pipeline(bundle, SPEC).push(samples)
    assert get_faults(events) == [(what, "W5S")]
    assert events[-1]["lost"] == ["W5S"]
    assert compute_error(events, 230) < 1.5 * compute_error(
        Pipeline(bundle, SPEC).push(SAMPLES), 230
    )


def test_inconsistent_sensor_within_range_is_reported(bundle):
    samples = SAMPLES.copy()
    samples[200:, 8] = np.random.default_rng(0).normal(0.85, 0.01, len(samples) - 200)
    assert ("inconsistent", "W2W") in get_faults(Pipeline(bundle, SPEC).push(samples))


def test_drift_is_reported_before_readings_become_unknown(bundle):
    events = Pipeline(bundle, SPEC).push(SAMPLES * np.resize([1.1, 1.1, 0.9], 10))
    assert set(get_faults(events)) == {("drift", None), ("not_monitoring", None)}
    assert "unknown" not in {event.get("label") for event in events}


def simulate_boot(bundle, memory, hour, values):
    """Return the events of four minutes of steady air, after a reboot."""
    memory.update(json.loads(json.dumps(memory)))
    samples = values * np.random.default_rng(hour).normal(1, 0.004, (250, 10))
    return Pipeline(bundle, SPEC, site=Site(memory=memory), start_s=hour * 3600.0).push(samples)


def test_baseline_tracks_and_reports_slow_drift_across_reboots(bundle):
    memory, faults, direction = {}, [], np.array([0, 1, 0, 0, 0, 0, 1, 0, 1, 0])
    for hour in range(0, 24 * 30, 12):
        drifted = np.exp(0.0045 * hour / 24 * direction)
        events = simulate_boot(bundle, memory, hour, drifted)
        faults += get_faults(events)
    assert events[-1]["values"][TARGET] < 0.005
    assert simulate_boot(bundle, {}, hour, drifted)[-1]["values"][TARGET] > 0.015
    assert set(faults) == {("baseline", faults[0][1])}  # each boot reports the active fault again


def test_polluted_air_never_becomes_the_baseline(bundle):
    polluted = next(
        chunk.samples[-1]
        for chunk in generate_labelled_chunks(5, 0)
        if 0.1 < chunk.samples[-1, -1] < 0.15
    )
    memory = {}
    for hour in range(0, 24 * 10, 12):
        events = simulate_boot(bundle, memory, hour, polluted[:-1])
    assert "values" not in memory["baseline"]
    assert events[-1]["values"][TARGET] == pytest.approx(polluted[-1], rel=0.15)


def simulate_exposures(seed, gains):
    """Return ten labelled exposures of a unit with these sensor gains."""
    return join_chunks(islice(generate_labelled_chunks(seed), 10)).samples * [*gains, 1]


def compute_calibrated_error(bundle, seed, gains):
    recording = Recording("ten", [counted_chunk(LABELLED_SPEC, simulate_exposures(seed, gains))])
    calibration = (
        Calibrator(bundle.manifest, bundle.create_models(), None).fit([recording]).calibration
    )
    site = Site(calibration={"calibration": msgspec.to_builtins(calibration)})
    return compute_error(Pipeline(bundle, SPEC, site=site).push(SAMPLES * gains))


@pytest.mark.slow
def test_median_calibrated_error_is_close_to_training_unit(bundle):
    """The error depends on the ten exposures drawn: from 0.9 to 3.2 times the training unit's."""
    reference_error = compute_error(Pipeline(bundle, SPEC).push(SAMPLES))
    uncalibrated_error = compute_error(Pipeline(bundle, SPEC).push(SAMPLES * OTHER_UNIT_GAINS))
    errors = [compute_calibrated_error(bundle, seed, OTHER_UNIT_GAINS) for seed in range(9)]
    assert np.median(errors) < 1.5 * reference_error
    assert max(errors) < uncalibrated_error / 5


@pytest.mark.slow
def test_calibrate_command_removes_gain_differences(bundle, tmp_path):
    """The reference is a unit with one common gain, calibrated on the same exposures.

    That separates the gains from the sampling error of these ten exposures, which alone raises
    the error by a factor of 1.65.
    """
    labelled = write_csv(tmp_path / "ten.csv", simulate_exposures(13, OTHER_UNIT_GAINS))
    samples, box = SAMPLES * OTHER_UNIT_GAINS, ("--data-dir", tmp_path / "box")
    later = write_csv(tmp_path / "later.csv", samples)
    uncalibrated_error = compute_error(Pipeline(bundle, SPEC).push(SAMPLES))
    expected_error = compute_calibrated_error(bundle, 13, np.full(10, 1.3))
    assert expected_error < 2 * uncalibrated_error

    run_cli("edge-ctl", "calibrate", labelled, "--model", "gas", *box)
    events = parse_events(run_cli("edge-run", "--input", later, "--model", "gas", *box).stdout)
    assert compute_error(events) == pytest.approx(expected_error, rel=0.1)
    assert get_faults(events) == []

    bundle_path = tmp_path / "unit.bundle"
    run_cli("edge-ctl", "calibrate", labelled, "--out", bundle_path, *box)
    events = Pipeline(load_bundle(bundle_path), SPEC).push(samples)
    assert compute_error(events) == pytest.approx(expected_error, rel=0.1)

    path = tmp_path / "box" / "sensors" / "sensor" / "calibration.json"
    stored = json.loads(path.read_text())["content"]
    assert {"max_novelty", "evidence"} < stored["calibration"].keys()  # the stored field names
    stored["calibration"]["fingerprint"] = "of another model"
    events = Pipeline(bundle, SPEC, site=Site(calibration=stored)).push(SAMPLES)
    assert get_faults(events) == [("calibration", None)]
    assert compute_error(events) == uncalibrated_error

    run_cli("edge-ctl", "calibrate", "--reset", *box)
    assert json.loads(path.read_text())["content"] == {"version": 2}


def write_calibration_file(data_directory, document):
    path = data_directory / "sensors" / "sensor" / "calibration.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("is_reset", [True, False])
def test_calibrate_refuses_newer_format_and_leaves_file_unchanged(tmp_path, is_reset):
    document = {"format": 99, "calibrations": []}
    path = write_calibration_file(tmp_path, document)
    labelled = write_csv(tmp_path / "ten.csv", simulate_exposures(0, np.ones(10)))
    flags = ("--reset",) if is_reset else (labelled, "--model", "gas")
    result = run_cli("edge-ctl", "calibrate", *flags, "--data-dir", tmp_path, status=2)
    assert "A newer Vedette wrote" in result.stderr
    assert list(path.parent.iterdir()) == [path]
    assert json.loads(path.read_text()) == document


def test_reset_replaces_calibration_with_invalid_version(tmp_path):
    path = write_calibration_file(tmp_path, {"format": 1, "content": {"version": "two"}})
    run_cli("edge-ctl", "calibrate", "--reset", "--data-dir", tmp_path)
    assert json.loads(path.read_text())["content"] == {"version": 1}


def test_calibration_without_labels_is_refused(tmp_path):
    path = write_csv(tmp_path / "a.csv", SAMPLES)
    result = run_cli("edge-ctl", "calibrate", path, "--model", "gas", status=2)
    assert f"labelled with {TARGET}" in result.stderr


def test_calibration_uses_only_marked_recordings(tmp_path):
    data = DataDir(tmp_path)
    for start_s, channel in ((1_798_761_600, "ch1"), (1_798_761_660, "mq3")):
        with closing(Recorder(data.recordings / "nose", "csv")) as recorder:
            recorder.write(counted_chunk(SignalSpec((channel,), 1.0), np.ones((60, 1)), start_s))
    run_cli(
        "edge-ctl", "label", "--as", "air", "--at", "2027-01-01T00:01:10", "--data-dir", tmp_path
    )
    (recording,) = load_marked_recordings(SensorData("nose", load_config(None, {}), data), (), None)
    assert recording.spec.channels == ("mq3",)
