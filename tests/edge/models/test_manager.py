"""Swaps, probation and the shadow, on a box whose threads the test steps through in turn."""

import errno
import os
import shutil
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from releases import (
    BoxFixture,
    Publisher,
    load_builtin,
    make_bundle,
    patch_validation_to_fork,
    run_forked,
    simulate_signal,
)
from vedette_converters.fleet import releases
from vedette_edge.apps.gas.calibration.storage import compute_fingerprint
from vedette_edge.bundle import pack_bundle
from vedette_edge.cli.ctl.rollback import roll_back
from vedette_edge.config import BoxConfig
from vedette_edge.events import EventFactory, parse_iso_time
from vedette_edge.models import crash_guard, manager, slot
from vedette_edge.models.crash_guard import GuardedThread
from vedette_edge.models.manager import ModelLifecycleManager
from vedette_edge.models.selection import ModelSelector
from vedette_edge.models.slot import ModelSlot
from vedette_edge.pipeline import Pipeline
from vedette_edge.station.box import open_box
from vedette_edge.station.sensor import ErrorPolicy, Sensor
from vedette_edge.store.sensor_storage import SensorStorage
from vedette_hw.errors import VedetteError


class SteppedBox:
    def __init__(self, box, configured, clock):
        models = ModelSelector(configured, ModelSlot(box.data.root, "sensor"))
        storage = SensorStorage(box.data, "sensor", records_signal=False)
        self.sensor = Sensor(EventFactory("ridge"), models, {}, storage, None, ErrorPolicy.REPORT)
        self.manager = ModelLifecycleManager(box, self.sensor)
        self._box, self._clock = box, clock
        self.row_count = 0

    def run_for(self, duration_s):
        """Feed one chunk and poll once per second. Return the title of the running model."""
        chunk = simulate_signal("gas", 400)
        for _ in range(duration_s):
            start, self.row_count = self.row_count, self.row_count + round(chunk.spec.rate_hz)
            with self.manager.guard.mark_busy(GuardedThread.PIPELINE):
                events = self.sensor.process_item(chunk[start : self.row_count])
                events += self.sensor.apply_pending_swap()
            self._box.publish_events(events)
            self._clock.time_s += 1
            self.manager.poll()
        return self.sensor.pipeline and self.sensor.pipeline.bundle.title

    def get_events(self, kind):
        return [event for event in self._box.get_recent_events() if event["kind"] == kind]

    def get_updates(self):
        return [(event["what"], event["release"]) for event in self.get_events("update")]


class Deployment:
    """A repository, and one box that follows it."""

    def __init__(self, directory, clock):
        self.publisher = Publisher(directory)
        self.box = BoxFixture(
            directory, self.publisher.directory, self.publisher.root, probation_s=30
        )
        self._directory, self._clock = directory, clock

    @contextmanager
    def run_box(self, configured_version=1, builtin=None):
        path = self._directory / f"{configured_version}.bundle"
        path.write_bytes(pack_bundle(make_bundle(configured_version)))
        with open_box(BoxConfig(box="ridge", updates=self.box.settings), self.box.data) as box:
            stepped = SteppedBox(box, builtin or (configured_version and str(path)), self._clock)
            yield stepped
            stepped.manager.close()

    def install_release(self, version):
        self.publisher.publish(make_bundle(version))
        return self.box.update()


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    """The box is configured with m@1, and has run it."""
    patch_validation_to_fork(monkeypatch)
    clock = SimpleNamespace(time_s=0.0)
    monkeypatch.setattr(manager, "time", SimpleNamespace(monotonic=lambda: clock.time_s))
    deployment = Deployment(tmp_path, clock)
    with deployment.run_box() as box:
        box.run_for(1)
    return deployment


def patch_model_output(monkeypatch, title, transform):
    """Apply `transform` to one model's events on live chunks, but not during its warm-up."""
    original = Pipeline.push_chunk

    def push_chunk(pipeline, chunk):
        events = original(pipeline, chunk)
        is_live = len(chunk) <= chunk.spec.rate_hz
        return transform(events) if pipeline.bundle.title == title and is_live else events

    monkeypatch.setattr(Pipeline, "push_chunk", push_chunk)


def raise_error(_events):
    raise ZeroDivisionError


def patch_state_writes(monkeypatch, error_number):
    def fail_write(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(slot, "write_durably", fail_write)


def test_update_loses_no_reading_and_passes_probation(deployment):
    with deployment.run_box() as box:
        box.run_for(40)
        deployment.install_release(2)
        assert box.run_for(20) == "m@2"
        assert box.get_updates() == [("installed", "m@2")]
        chunk = simulate_signal("gas", 400)[: box.row_count]
        reference = Pipeline(make_bundle(1), chunk.spec).push_chunk(chunk)
        expected = [(event["time"], event["values"]) for event in reference if "values" in event]
        assert [(event["time"], event["values"]) for event in box.get_events("reading")] == expected
    with deployment.run_box() as box:  # the same --model; the run time on probation persists
        assert box.run_for(16) == "m@2"
        assert box.get_updates() == [("confirmed", "m@2")]
    with deployment.run_box(3) as box:
        assert box.run_for(2) == "m@3"
    assert deployment.box.load_active_title() == "m@3"


def test_update_before_first_sample_takes_precedence_over_configured_model(deployment):
    with deployment.run_box(3) as box:
        deployment.install_release(4)
        assert box.run_for(3) == "m@4"
        roll_back(deployment.box.slot)
        assert box.run_for(3) == "m@3"


@pytest.mark.parametrize("error_number", [None, errno.ENOSPC, errno.EROFS])
def test_error_on_probation_restores_last_confirmed_model(deployment, monkeypatch, error_number):
    with deployment.run_box() as box:
        deployment.install_release(2)
        deployment.install_release(3)
        assert box.run_for(5) == "m@3"
        patch_model_output(monkeypatch, "m@3", raise_error)
        if error_number:
            patch_state_writes(monkeypatch, error_number)
        assert box.run_for(5) == "m@1"
        assert box.get_updates()[2:] == [("rolled_back", "m@3")]
        assert "raised an error" in box.get_events("update")[-1]["reason"]
    if error_number != errno.EROFS:
        with pytest.raises(VedetteError, match="rejected on this box"):
            deployment.box.update()


def test_old_model_errors_do_not_count_against_new_model(deployment, monkeypatch):
    with deployment.run_box() as box:
        box.run_for(2)
        deployment.install_release(2)
        patch_model_output(monkeypatch, "m@1", raise_error)
        assert box.run_for(10) == "m@2"
        assert box.sensor.error_count


@pytest.mark.parametrize(
    ("failure", "reboots", "expected_title"),
    [
        ("segfault", False, "m@1"),
        ("hang", True, "m@1"),
        ("power cut inside the model", True, "m@2"),
        ("kill between two chunks", False, "m@2"),
    ],
)
def test_only_failures_inside_model_count_as_crash_loop(
    deployment, monkeypatch, failure, reboots, expected_title
):
    def run_until_killed():
        def kill_process(_events):
            if failure == "hang":
                monkeypatch.setattr(crash_guard, "HANG_TIMEOUT_S", 0)
                box.manager.guard.record_hangs()
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGSEGV if failure == "segfault" else signal.SIGKILL)

        with deployment.run_box() as box:
            assert box.run_for(2) == "m@2"
            if failure == "kill between two chunks":
                kill_process([])
            patch_model_output(monkeypatch, "m@2", kill_process)
            box.run_for(1)

    deployment.install_release(2)
    for boot in range(crash_guard.CRASH_LIMIT):
        assert run_forked(run_until_killed)[0] < 0
        if reboots:
            monkeypatch.setattr(crash_guard, "read_boot_id", lambda boot=boot: bytes([boot]) * 36)
    with deployment.run_box() as box:
        assert box.run_for(2) == expected_title
        assert (("rolled_back", "m@2") in box.get_updates()) == (expected_title == "m@1")


def test_new_box_validates_fit_once_it_has_signal(deployment):
    for path in (
        *deployment.box.slot.directory.iterdir(),
        *deployment.box.data.sensors.glob("*/*"),
    ):
        path.unlink()
    deployment.install_release(2)
    deployment.publisher.publish(make_bundle(3, "infrasound"))
    assert deployment.box.update(allows_reduction=True) == "Installed m@3."
    with deployment.run_box(None) as box:
        assert box.run_for(40) == "m@2"
        assert box.get_updates()[2:] == [("rolled_back", "m@3"), ("confirmed", "m@2")]


def test_reduction_is_rolled_back_on_the_first_samples_of_a_new_box(deployment):
    shutil.rmtree(deployment.box.data.root)
    deployment.publisher.publish(make_bundle(2, targets={"HCHO": None}))
    assert deployment.box.update() == "Installed m@2."
    with deployment.run_box(builtin="gas") as box:
        assert box.run_for(4) == load_builtin("gas").title
        assert "would monitor less" in box.get_events("update")[-1]["reason"]


def test_shadow_waits_if_the_unit_was_calibrated_meanwhile(deployment):
    deployment.box.settings = msgspec.structs.replace(deployment.box.settings, shadow_s=5)
    with deployment.run_box() as box:
        box.run_for(1)
        deployment.publisher.publish(make_bundle(2, scores={"error": 0.01}))
        assert "shadow" in deployment.box.update()
        calibration = {"fingerprint": compute_fingerprint(make_bundle(1).manifest)}
        calibration |= {"shift": [0.01] * 10, "gain": [1], "offset": [0], "evidence": None}
        calibration |= {"max_novelty": 9, "max_drift": 9}
        box.sensor.storage.state.save_calibration({"calibration": calibration})
        assert box.run_for(12) == "m@1"
        assert box.get_updates() == [("shadowing", "m@2"), ("waiting", "m@2")]


def test_corrupt_bundle_falls_back_and_is_downloaded_again(deployment):
    deployment.install_release(2)
    model_slot = deployment.box.slot
    model_slot.get_bundle_path(model_slot.read_state().active.digest).write_bytes(b"corrupt")
    with deployment.run_box() as box:
        assert box.run_for(2) == "m@1"
        deployment.box.update()
        assert box.run_for(3) == "m@2"


def test_corrupt_slot_is_reported_and_repaired(deployment):
    (deployment.box.slot.directory / "slot.json").write_text("{")
    with deployment.run_box() as box:
        assert box.run_for(3) == "m@1"
        assert box.get_updates() == [("lost", None)]


def test_rolled_back_release_needs_again_flag(deployment):
    with pytest.raises(VedetteError, match="no earlier model"):
        roll_back(deployment.box.slot)
    deployment.install_release(2)
    assert roll_back(deployment.box.slot) == "Went back to m@1."
    with pytest.raises(VedetteError, match="--again"):
        deployment.box.update(is_manual=False)
    assert deployment.box.update(again=True) == "Installed m@2."


def test_rollback_succeeds_on_full_disk(deployment, monkeypatch):
    deployment.install_release(2)
    patch_state_writes(monkeypatch, errno.ENOSPC)
    assert roll_back(deployment.box.slot) == "Went back to m@1."
    assert deployment.box.load_active_title() == "m@1"
    assert len(list(deployment.box.slot.directory.glob("*.bundle"))) == 1


def test_rollback_on_read_only_disk_gives_remedy_and_changes_nothing(deployment, monkeypatch):
    deployment.install_release(2)
    patch_state_writes(monkeypatch, errno.EROFS)
    with pytest.raises(VedetteError, match=r"Read-only file system\): .*remount") as raised:
        roll_back(deployment.box.slot)
    assert "free" not in str(raised.value)
    assert deployment.box.load_active_title() == "m@2"


def test_revert_restores_previous_model_even_from_first_release(deployment):
    deployment.install_release(2)
    deployment.install_release(3)
    for expected in ("m@2", "m@1"):
        deployment.publisher.repository.edit_channel("default", releases.revert_release)
        deployment.box.update()
        assert deployment.box.load_active_title() == expected


@pytest.mark.parametrize("agrees", [True, False])
def test_shadow_publishes_nothing_and_reports_agreement(deployment, monkeypatch, agrees):
    deployment.box.settings = msgspec.structs.replace(
        deployment.box.settings, shadow_s=20, min_agreement=0.9
    )
    with deployment.run_box() as box:
        box.run_for(30)
        assert "shadow" in deployment.install_release(2)
        assert deployment.box.update() == "Up to date with m@2."
        if not agrees:
            patch_model_output(
                monkeypatch, "m@2", lambda events: [event | {"label": "other"} for event in events]
            )
        assert box.run_for(15) == "m@1"
        assert {event["model"] for event in box.get_events("reading")} == {"m@1"}
        assert box.run_for(15) == ("m@2" if agrees else "m@1")
        transitions = [what for what, _ in box.get_updates()]
        assert transitions == ["shadowing", "compared", "installed" if agrees else "refused"]
        report = box.get_events("update")[1]
        assert report["agreement"] == float(agrees)
        assert report["events"] >= 30


def test_new_calibration_is_loaded_while_running(deployment):
    with deployment.run_box() as box:
        box.run_for(20)
        old_pipeline = box.sensor.pipeline
        box.sensor.storage.state.save_calibration({"calibration": "invalid"})
        box.run_for(20)
        assert box.sensor.pipeline is not old_pipeline
        times_s = [parse_iso_time(event["time"]) for event in box.get_events("reading")]
        assert np.ptp(np.diff(times_s)) < 0.01
        assert [event["what"] for event in box.get_events("fault")] == ["calibration"]
