"""Kill an update, a rollback and a publish before each of their file operations."""

import itertools
import os
import shutil
import signal
import sys

import msgspec
import pytest

from releases import (
    BoxFixture,
    Publisher,
    make_bundle,
    patch_validation_to_fork,
    run_forked,
    serve_directory,
    simulate_signal,
)
from vedette_edge.apps.gas.calibration import transfer
from vedette_edge.apps.gas.calibration.storage import compute_fingerprint, parse_stored_calibration
from vedette_edge.apps.gas.settings import Calibration
from vedette_edge.cli.ctl.rollback import roll_back
from vedette_edge.models.reporting import store_pending_events
from vedette_edge.store.database.reader import EventFilter, EventReader
from vedette_edge.store.sensor_state import SensorState

OPERATIONS = {"open", "write", "flush", "fsync", "replace", "unlink", "remove", "mkdir", "symlink"}


def iter_killed_runs(directory, job):
    """Yield after each killed run of `job`. Every run starts from the same directory content."""
    pristine = shutil.copytree(directory, directory.with_suffix(".pristine"), symlinks=True)

    def run_until_operation(index):
        counter, pid = itertools.count(), os.getpid()

        def count_operation(_frame, event, function):
            is_operation = event == "c_call" and function.__name__ in OPERATIONS
            owner = is_operation and type(function.__self__).__module__
            is_on_file = is_operation and (
                owner == "_io" or function.__module__ in ("posix", "io", "_io")
            )
            if is_on_file and os.getpid() == pid and next(counter) == index:
                os.kill(pid, signal.SIGKILL)

        sys.setprofile(count_operation)
        job()
        sys.setprofile(None)

    for index in itertools.count():
        status, _ = run_forked(lambda: run_until_operation(index))  # noqa: B023 - called at once
        if status == 0:
            return
        assert status == -signal.SIGKILL
        yield
        shutil.rmtree(directory)
        shutil.copytree(pristine, directory, symlinks=True)


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    patch_validation_to_fork(monkeypatch)
    publisher = Publisher(tmp_path)
    publisher.publish(make_bundle(1))
    return publisher


def read_stored_updates(box):
    store_pending_events(box.data, box.name, "sensor", box.slot)
    events = EventReader(box.data.events).iter_events(EventFilter())
    return [(event["what"], event["model"]) for event in events]


def test_killed_update_leaves_old_or_new_model(publisher, tmp_path):
    with serve_directory(publisher.directory) as server:
        box = BoxFixture(tmp_path, server.url, publisher.root, signal=simulate_signal("gas", 5))
        box.update()
        read_stored_updates(box)
        publisher.publish(make_bundle(2))
        titles = []
        for _ in iter_killed_runs(box.data.root, lambda: (box.update(), read_stored_updates(box))):
            titles.append(box.load_active_title())
            box.update()
            assert read_stored_updates(box) == [("installed", "m@1"), ("installed", "m@2")]
            assert len(list(box.slot.directory.iterdir())) <= 4  # two bundles, the state, the guard
    assert titles == sorted(titles)
    assert set(titles) == {"m@1", "m@2"}
    assert len(titles) > 50


@pytest.mark.slow
def test_killed_update_leaves_each_model_its_calibration(publisher, tmp_path, monkeypatch):
    def create_calibration(manifest):
        return Calibration(
            fingerprint=compute_fingerprint(manifest),
            shift=(0.1,) * 10,
            max_distance=9.0,
            max_drift=9.0,
            gain=(1.0,),
            offset=(0.0,),
            discriminant=None,
        )

    # A real fit would take seconds in each of the runs.
    monkeypatch.setattr(
        transfer,
        "_refit_calibration",
        lambda stored, manifest, *_: (create_calibration(manifest), stored),
    )
    box = BoxFixture(tmp_path, publisher.directory, publisher.root)
    box.update()
    state, calibration = (
        SensorState(box.data, "sensor"),
        create_calibration(make_bundle(1).manifest),
    )
    state.save_calibration({"calibration": msgspec.to_builtins(calibration)})
    publisher.publish(make_bundle(2, scores={"error": 0.01}))
    titles = set()
    for _ in iter_killed_runs(box.data.root, box.update):
        manifest = box.slot.load_active_bundle().manifest
        stored, _reason = parse_stored_calibration(state.load_calibration(), manifest)
        assert stored.calibration == create_calibration(manifest)
        titles.add(manifest.title)
    assert titles == {"m@1", "m@2"}


def test_killed_rollback_leaves_old_or_new_model(publisher, tmp_path):
    box = BoxFixture(tmp_path, publisher.directory, publisher.root)
    box.update()
    publisher.publish(make_bundle(2))
    box.update()
    read_stored_updates(box)
    titles = []
    for _ in iter_killed_runs(
        box.data.root, lambda: (roll_back(box.slot), read_stored_updates(box))
    ):
        titles.append(box.load_active_title())
        assert read_stored_updates(box)[2:] == [("rolled_back", "m@1")] * (titles[-1] == "m@1")
    assert titles == sorted(titles, reverse=True)
    assert set(titles) == {"m@1", "m@2"}


@pytest.mark.parametrize("command", ["publish", "rotate"])
def test_killed_publisher_leaves_usable_repository(publisher, tmp_path, command):
    def run_job():
        if command == "publish":
            publisher.publish(make_bundle(2))
        else:
            publisher.repository.rotate_keys(["root", "release", "online"])

    box, titles = BoxFixture(tmp_path, publisher.directory, publisher.root), set()
    box.update()
    start = shutil.copytree(box.data.root, tmp_path / "start", symlinks=True)
    for _ in iter_killed_runs(publisher.directory, run_job):
        box.update()
        titles.add(box.slot.read_active_title())
        publisher.repository.refresh_timestamp()
        box.update()
        shutil.rmtree(box.data.root)
        shutil.copytree(start, box.data.root, symlinks=True)
    assert titles == ({"m@1", "m@2"} if command == "publish" else {"m@1"})
