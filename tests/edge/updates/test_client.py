"""Validation and installation of releases. After each refusal, the old model must load."""

import errno
import io
import os
import shutil
import time
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite

from releases import (
    BoxFixture,
    make_bundle,
    serve_deployment,
    simulate_signal,
)
from vedette_edge.bundle import pack_bundle
from vedette_edge.models import validation
from vedette_edge.pipeline import Pipeline
from vedette_edge.services.updates import PollSchedule
from vedette_edge.store.sensor_state import SensorState
from vedette_hw.errors import VedetteError


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    with serve_deployment(tmp_path, monkeypatch) as deployment:
        yield deployment


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("models/bomb.tflite", 70 * 2**20, "too large"), ("../../escape", 1, "path outside")],
)
def test_malformed_zip_is_refused(deployment, tmp_path, name, size, cause):
    packed = io.BytesIO(pack_bundle(make_bundle(2)))
    with zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, bytes(size))
    deployment.publisher.publish(packed.getvalue())
    deployment.assert_refused(cause)
    assert list(tmp_path.rglob("escape")) == []


def test_model_for_other_sensor_is_refused(deployment):
    deployment.publisher.publish(make_bundle(2, "infrasound"))
    deployment.assert_refused("is for infrasound, but this sensor is for gas")
    deployment.publisher.publish(make_bundle(3))
    signal = simulate_signal("gas", 60)
    faster = replace(signal, spec=replace(signal.spec, rate_hz=signal.spec.rate_hz * 3))
    SensorState(deployment.box.data, "sensor").save_last_input(faster)
    deployment.assert_refused("but the source runs at")

    deployment.server.requests.clear()
    deployment.assert_refused("but the source runs at", is_manual=False)
    assert not any(path.endswith(".bundle") for path, _ in deployment.server.requests)
    SensorState(deployment.box.data, "sensor").save_last_input(signal)
    assert deployment.box.update() == "Installed m@3."


def test_wrong_known_answers_are_refused(deployment):
    bundle = make_bundle(2)
    wrong = [
        replace(answer, scores={name: scores + 0.5 for name, scores in answer.scores.items()})
        for answer in bundle.known_answers
    ]
    deployment.publisher.publish(replace(bundle, known_answers=tuple(wrong)))
    deployment.assert_refused("known answers come out wrong")


def create_aborting_flatbuffer():
    """Return an int8 ADD whose output scale is so small that LiteRT aborts."""
    graph, network = tflite.SubGraphT(), tflite.ModelT()
    graph.tensors = [tflite.TensorT(), tflite.TensorT()]
    for tensor, step in zip(graph.tensors, (1.0, 1e-12), strict=True):
        tensor.shape, tensor.type = [1, 4], tflite.TensorType.INT8
        tensor.quantization = tflite.QuantizationParametersT()
        tensor.quantization.scale, tensor.quantization.zeroPoint = [step], [0]
    add = tflite.OperatorT()
    add.inputs, add.outputs = [0, 0], [1]
    add.builtinOptionsType = tflite.BuiltinOptions.AddOptions
    add.builtinOptions = tflite.AddOptionsT()
    graph.operators, graph.inputs, graph.outputs = [add], [0], [1]
    network.version, network.subgraphs = 3, [graph]
    network.operatorCodes, network.buffers = [tflite.OperatorCodeT()], [tflite.BufferT()]
    builder = flatbuffers.Builder()
    builder.Finish(network.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_model_that_crashes_interpreter_is_refused(deployment, monkeypatch):
    monkeypatch.undo()  # use the real subprocess worker
    bundle = make_bundle(2)
    crashing = dict.fromkeys(bundle.flatbuffers, create_aborting_flatbuffer())
    deployment.publisher.publish(replace(bundle, flatbuffers=crashing))
    deployment.assert_refused("crashes the interpreter")


@pytest.mark.parametrize(
    "fault", ["hangs", "too slow", "nothing but unknown", "flood", "ZeroDivisionError"]
)
def test_model_that_fails_on_recent_signal_is_refused(deployment, monkeypatch, fault):
    original, clock_s = Pipeline.push_chunk, [0.0]

    def push_chunk(pipeline, chunk):
        events = original(pipeline, chunk)
        if pipeline.bundle.title == "m@1":
            return events
        if fault == "hangs":
            time.sleep(600)
        if fault == "ZeroDivisionError":
            raise ZeroDivisionError
        clock_s[0] += fault == "too slow"
        if fault == "nothing but unknown":
            return [event | {"values": {"a": None}, "label": "unknown"} for event in events]
        return events + [{"kind": "alarm"}] * (fault == "flood")

    monkeypatch.setattr(Pipeline, "push_chunk", push_chunk)
    monkeypatch.setattr(validation, "time", SimpleNamespace(process_time=lambda: clock_s[0]))
    monkeypatch.setattr(validation, "TIMEOUT_S", 1 if fault == "hangs" else 600)
    deployment.publisher.publish(make_bundle(2))
    deployment.assert_refused(fault)


def test_dead_sensor_does_not_count_against_model(deployment):
    signal = simulate_signal("gas", 60)
    dead_signal = replace(signal, samples=np.full_like(signal.samples, np.nan))
    SensorState(deployment.box.data, "sensor").save_last_input(dead_signal)
    deployment.publisher.publish(make_bundle(2))
    assert deployment.box.update() == "Installed m@2."


def test_full_disk_leaves_old_or_new_model(deployment, monkeypatch, tmp_path):
    deployment.publisher.publish(make_bundle(2))
    start = shutil.copytree(deployment.box.data.root, tmp_path / "start", symlinks=True)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
        deployment.assert_refused("disk is too full")

    real_fsync, remaining_syncs = os.fsync, [0]

    def limit_fsync(descriptor):
        remaining_syncs[0] -= 1
        if remaining_syncs[0] == -1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", limit_fsync)
    for sync_count in range(100):  # the disk fills at each write in turn
        shutil.rmtree(deployment.box.data.root)
        shutil.copytree(start, deployment.box.data.root, symlinks=True)
        remaining_syncs[0] = sync_count
        with pytest.raises(VedetteError, match="No space left"):
            deployment.box.update()
        if deployment.box.load_active_title() != "m@1":
            break
    assert sync_count > 5
    assert deployment.box.load_active_title() == "m@2"


def test_read_only_disk_gets_remount_remedy(deployment, monkeypatch):
    def fail_replace(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    deployment.publisher.publish(make_bundle(2))
    monkeypatch.setattr(os, "replace", fail_replace)
    assert "free" not in deployment.assert_refused(r"Read-only file system\): .*remount")


def test_update_deletes_no_user_file(deployment, tmp_path):
    box = BoxFixture(tmp_path, deployment.server.url, deployment.publisher.root, "new")
    names = ("metadata/notes.json", "metadata/tmp_2024.txt", "downloads/sensor/photo.part")
    paths = [box.data.root / "updates" / name for name in names]
    stale = box.data.root / "updates/downloads/sensor" / f"{'0' * 64}.part"
    for path in (*paths, stale):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert box.update() == "Installed m@1."
    assert [path.exists() for path in (*paths, stale)] == [True, True, True, False]


def test_poll_delays_have_jitter_and_back_off():
    schedule = PollSchedule(3600)
    retries_s = [schedule.get_next_delay_s(has_succeeded=False) for _ in range(2000)]
    for count, delay_s in enumerate(retries_s[:8]):
        assert delay_s == pytest.approx(120 * 2**count, rel=0.25)
    assert retries_s[8:] == pytest.approx([6 * 3600] * 1992, rel=0.25)
    intervals_s = [schedule.get_next_delay_s(has_succeeded=True) for _ in range(50)]
    assert intervals_s == pytest.approx([3600] * 50, rel=0.25)
    assert len(set(intervals_s)) == 50
    assert schedule.get_next_delay_s(has_succeeded=False) == pytest.approx(120, rel=0.25)
