"""Which outputs a calibration is kept for, its stored exposures, and its transfer to an update."""

import json
from contextlib import closing
from itertools import islice

import msgspec
import numpy as np
import pytest

from releases import BoxFixture, Publisher, make_bundle, patch_validation_to_fork
from support import get_shared_path, parse_events, run_cli
from vedette_edge.application import Site
from vedette_edge.apps.gas.calibration import exposures
from vedette_edge.apps.gas.calibration.calibrator import Calibrator
from vedette_edge.apps.gas.calibration.cross_validation import is_improvement
from vedette_edge.apps.gas.calibration.storage import (
    StoredCalibration,
    compute_fingerprint,
    parse_stored_calibration,
)
from vedette_edge.apps.gas.recordings import Recording
from vedette_edge.cli.ctl.rollback import roll_back
from vedette_edge.models.lifecycle import UpdateError
from vedette_edge.pipeline import Pipeline
from vedette_edge.store.database.reader import EventReader, Mark
from vedette_edge.store.database.writer import EventStore
from vedette_edge.store.recordings import Recorder
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.signal import counted_chunk, join_chunks
from vedette_hw.sim.gas import LABELLED_SPEC, SPEC, TARGET, generate_labelled_chunks

START_S = 1_798_761_600.0
RETRAINED = {"scores": {"error": 0.01}}  # changes the fingerprint


def simulate_recording(seed, gain, count=4):
    samples = join_chunks(islice(generate_labelled_chunks(seed), count)).samples
    return Recording("unit", [counted_chunk(LABELLED_SPEC, samples * [*[gain] * 10, 1])])


def fit_calibration(recording):
    bundle = make_bundle(1)
    return Calibrator(bundle.manifest, bundle.create_models(), None).fit([recording])


def predict_values(calibration, gain):
    site = Site({"warm_up_s": 0}, calibration={"calibration": msgspec.to_builtins(calibration)})
    samples = simulate_recording(78, gain).runs[0].samples[:, :-1]
    events = Pipeline(make_bundle(1), SPEC, site=site).push(samples)
    return [event["values"][TARGET] for event in events if event["kind"] == "reading"]


@pytest.fixture(scope="module")
def calibration():
    return fit_calibration(simulate_recording(0, 0.75)).calibration


def test_improvement_must_exceed_its_standard_error():
    reference = np.array([1.0, 1.0, 1.0, np.nan])
    assert is_improvement(np.array([0.5, 0.6, 0.4, np.nan]), reference, 1.0)
    assert is_improvement(np.array([0.0, 1.4, 1.3, np.nan]), reference, 0.0)
    assert not is_improvement(np.array([0.0, 1.4, 1.3, np.nan]), reference, 1.0)
    assert not is_improvement(np.full(4, np.nan), np.full(4, np.nan), 0.0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3, 4])
def test_matching_unit_is_left_uncalibrated(seed):
    """Kept, these calibrations raise the error by factors of 1.2, 3.3 and 2.3."""
    fit = fit_calibration(simulate_recording(seed, 1.0, 10))
    assert fit.is_kept == {TARGET: False}
    assert predict_values(fit.calibration, 1.0) == predict_values(None, 1.0)


def test_uncalibrated_output_ignores_the_shift(calibration):
    small = msgspec.structs.replace(calibration, shift=(0.05,) * 10, gain=(1.0,), offset=(0.0,))
    excluded = msgspec.structs.replace(small, uncalibrated_outputs=(0,))
    expected = pytest.approx(predict_values(None, 1.0), abs=1e-4)
    assert predict_values(excluded, 1.0) == expected
    assert predict_values(small, 1.0) != expected


def test_stored_exposures_are_bounded_and_keep_each_exposure(monkeypatch):
    monkeypatch.setattr(exposures, "MAX_VALUES", 11 * 500)
    rng, concentrations = np.random.default_rng(0), [0.0, 0.1, 0.2, 0.3, 0.4]
    samples = np.column_stack([rng.random((5000, 10)), np.repeat(concentrations, 1000)])
    recording = Recording("long", [counted_chunk(LABELLED_SPEC, samples)])
    encoded = exposures.encode_exposures([recording], make_bundle(1).manifest)
    decoded = exposures.decode_exposures(StoredCalibration(exposures=encoded))
    expected = samples.reshape(5, 1000, 11)[:, -100:]
    assert np.array([entry.runs[0].samples for entry in decoded]) == pytest.approx(expected)
    assert exposures.decode_exposures(StoredCalibration(exposures=encoded[:100])) == []


class CalibratedBox(BoxFixture):
    """It runs m@1 with a calibration in the format of release 0.1.0."""

    def __init__(self, directory, calibration):
        self.publisher = Publisher(directory)
        super().__init__(directory, self.publisher.directory, self.publisher.root)
        self.publisher.publish(make_bundle(1))
        self.update()
        self.state = SensorState(self.data, "sensor")
        content = {"version": 1, "model": "m@1", "calibration": msgspec.to_builtins(calibration)}
        self.state.save_calibration(content)

    def store_exposures(self):
        encoded = exposures.encode_exposures([simulate_recording(0, 0.75)], make_bundle(1).manifest)
        self.state.save_calibration(self.state.load_calibration() | {"exposures": encoded})

    def mark_exposures(self):
        samples = simulate_recording(0, 0.75).runs[0].samples
        with closing(Recorder(self.data.recordings / "sensor", "csv")) as recorder:
            recorder.write(counted_chunk(SPEC, samples[:, :-1], START_S))
        EventStore(self.data.events).close()
        starts = np.flatnonzero(np.diff(samples[:, -1], prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], len(samples)], strict=True):
            values = {TARGET: float(samples[start, -1])}
            mark = Mark("sensor", START_S + start, START_S + end, None, values)
            EventReader(self.data.events).add_mark(mark)

    def load_active_calibration(self):
        manifest = self.slot.load_active_bundle().manifest
        stored, rejection_reason = parse_stored_calibration(self.state.load_calibration(), manifest)
        assert rejection_reason is None
        assert stored.calibration.fingerprint == compute_fingerprint(manifest)
        return stored.calibration


@pytest.fixture
def box(tmp_path, monkeypatch, calibration):
    patch_validation_to_fork(monkeypatch)
    return CalibratedBox(tmp_path, calibration)


def test_calibration_of_the_same_fitted_model_is_carried_over(box, calibration):
    box.publisher.publish(make_bundle(2))
    assert box.update() == "Installed m@2."
    assert box.load_active_calibration() == calibration


@pytest.mark.parametrize("remedy", [CalibratedBox.store_exposures, CalibratedBox.mark_exposures])
def test_update_waits_until_a_refit_is_possible(box, calibration, remedy):
    box.publisher.publish(make_bundle(2, **RETRAINED))
    for _ in range(2):
        with pytest.raises(UpdateError, match=r"waits for a calibration.*edge-ctl calibrate"):
            box.update(is_manual=False)
    events = box.slot.read_state().pending_events
    assert [event.fields["what"] for event in events] == ["installed", "waiting"]

    remedy(box)
    assert box.update(is_manual=False) == "Installed m@2."
    assert box.load_active_calibration().shift == pytest.approx(calibration.shift, abs=0.05)
    assert box.slot.read_state().failures == {}
    roll_back(box.slot)
    assert box.load_active_calibration() == calibration


def test_calibration_inside_a_bundle_is_not_dropped(box, calibration):
    box.state.save_calibration({"version": 2})
    # So small that the bundle's known answers still hold.
    embedded = msgspec.structs.replace(calibration, shift=(1e-6,) * 10)
    settings = make_bundle(1).manifest.settings | {"calibration": msgspec.to_builtins(embedded)}
    box.publisher.publish(make_bundle(2, settings=settings))
    assert box.update() == "Installed m@2."
    box.publisher.publish(make_bundle(3))
    assert box.update() == "Installed m@3."
    assert box.load_active_calibration() == embedded
    box.publisher.publish(make_bundle(4, **RETRAINED))
    with pytest.raises(UpdateError, match="waits for a calibration"):
        box.update()
    assert box.update(allows_reduction=True) == "Installed m@4."


def test_failed_switch_leaves_the_active_calibration(box, calibration, monkeypatch):
    def fail_switch(*_):
        raise OSError("the switch follows the calibration's write")

    box.store_exposures()
    box.publisher.publish(make_bundle(2, **RETRAINED))
    with monkeypatch.context() as patch:
        patch.setattr(box.slot, "move_bundle_file", fail_switch)
        with pytest.raises(UpdateError):
            box.update()
    assert box.load_active_calibration() == calibration
    assert box.update() == "Installed m@2."
    assert box.load_active_calibration() != calibration


@pytest.mark.slow
def test_severe_stays_severe_after_an_update(tmp_path):
    cases = get_shared_path("../cases/alarms")
    publisher, data = Publisher(tmp_path), ("--data-dir", tmp_path / "box")

    def assert_severe(expected_model, *flags):
        result = run_cli("edge-run", "--input", cases / "gas-unit.csv.xz", *data, *flags)
        events = parse_events(result.stdout)
        alarms = [event for event in events if event["kind"] == "alarm"]
        assert "severe" in {alarm["level"] for alarm in alarms}
        assert alarms[0]["model"].startswith(expected_model)
        assert "calibration" not in {event.get("what") for event in events}

    labelled = cases / "gas-unit-calibration.csv.xz"
    result = run_cli("edge-ctl", "calibrate", labelled, "--model", "gas", "--json", *data)
    assert json.loads(result.stdout)["kept"] == [TARGET]
    assert_severe("gas", "--model", "gas")
    publisher.publish((cases / "gas-retrained.bundle").read_bytes())
    run_cli("edge-ctl", "update", "--from", publisher.directory, "--root", publisher.root, *data)
    assert_severe("nose2")
