"""From `edge-fleet publish` to a box that reads a serial port, through the installed commands."""

import json
from contextlib import ExitStack

import numpy as np

from broker import Broker
from releases import make_bundle, serve_directory, simulate_signal
from support import BackgroundCommand, parse_events, run_cli
from vedette_edge.bundle import pack_bundle
from vedette_edge.events import parse_iso_time
from vedette_edge.pipeline import Pipeline
from vedette_hw.files import TableWriter, read_recording
from vedette_hw.signal import Chunk, join_chunks


def test_updates_during_serial_stream_lose_no_sample(tmp_path):
    repo, keys, data, link = (tmp_path / name for name in ("repo", "keys", "data", "port"))
    signal = simulate_signal("gas", 6000)
    writer = TableWriter(recording := tmp_path / "air.csv", signal.spec)
    writer.write(signal)
    writer.close()
    for version in (1, 2):
        (tmp_path / f"{version}.bundle").write_bytes(pack_bundle(make_bundle(version)))
    root = run_cli("edge-fleet", "init", repo, "--keys", keys).stdout.strip()

    with (
        serve_directory(repo) as server,
        Broker(tmp_path) as broker,
        BackgroundCommand("edge-sim", recording, "--speed", 10, "--link", link) as sim,
    ):
        (config := tmp_path / "box.toml").write_text(
            f'box = "ridge"\nmodel = "1.bundle"\nrate = {signal.spec.rate_hz}\n{broker.toml}'
            f'[updates]\nrepository = "{server.url}"\nroot = "{root}"\ninterval_s = 1\n'
            "probation_s = 1\n[web]\nenabled = false\n"
        )
        sim.wait_until(link.exists)
        with BackgroundCommand(
            "edge-run", "--config", config, "--device", link, "--data-dir", data
        ) as box:

            def is_running_model(title):
                return [event["model"] for event in box.get_events("reading")[-5:]] == [title] * 5

            box.wait_until(lambda: is_running_model("m@1"))
            run_cli("edge-fleet", "publish", repo, tmp_path / "2.bundle", "--keys", keys)
            box.wait_until(lambda: is_running_model("m@2") and len(box.get_events("update")) == 2)
            (row,) = json.loads(run_cli("edge-fleet", "status", "--config", config).stdout)["boxes"]
            assert (row["box"], row["model"], row["state"]) == ("ridge", "m@2", "ok")

            run_cli("edge-ctl", "rollback", "--data-dir", data)
            box.wait_until(lambda: is_running_model("m@1"))
            update = ("edge-ctl", "update", "--from", repo, "--data-dir", data)
            assert "rolled it back" in run_cli(*update, status=1).stderr
            run_cli(*update, "--again")
            box.wait_until(lambda: is_running_model("m@2"))
            box.stop()

    status = json.loads(run_cli("edge-ctl", "status", "--data-dir", data).stdout)
    assert status["model"] == "m@2"
    stored = parse_events(run_cli("edge-ctl", "events", "--data-dir", data).stdout, "update")
    transitions = [event["what"] for event in stored[:4]]
    assert transitions == ["installed", "confirmed", "rolled_back", "installed"]

    assert box.get_events("gap") == []
    readings = box.get_events("reading")
    assert np.ptp(np.diff([parse_iso_time(event["time"]) for event in readings])) < 0.01
    sent = join_chunks(item for item in read_recording(recording) if isinstance(item, Chunk))
    reference = Pipeline(make_bundle(1), sent.spec).push_chunk(sent)
    expected = [event["values"] for event in reference if "values" in event]
    assert [event["values"] for event in readings] == expected[: len(readings)]


def test_unusable_models_do_not_stop_healthy_sensor(tmp_path):
    models = {"healthy": "gas", "mismatched": "gas", "unloadable": "missing.bundle"}
    (config := tmp_path / "box.toml").write_text(
        'data_dir = "data"\n[web]\nenabled = false\n'
        + "".join(
            f'[[sensors]]\nname = "{name}"\ndevice = "{tmp_path / name}"\nmodel = "{model}"\n'
            for name, model in models.items()
        )
    )
    with ExitStack() as stack:
        for name in models:
            application = "infrasound" if name == "mismatched" else "gas"
            arguments = (application, "--protocol", "lines", "--link", tmp_path / name)
            simulator = stack.enter_context(BackgroundCommand("edge-sim", *arguments))
            simulator.wait_until((tmp_path / name).exists)
        box = stack.enter_context(BackgroundCommand("edge-run", "--config", config))

        def get_model_faults():
            faults = [event for event in box.get_events("fault") if event["what"] == "model"]
            return {event["sensor"]: event["reason"] for event in faults}

        box.wait_until(lambda: len(get_model_faults()) == 2)
        reading_count = len(box.get_events("reading"))
        box.wait_until(lambda: len(box.get_events("reading")) > reading_count)
        box.stop()
    assert {event["sensor"] for event in box.get_events("reading")} == {"healthy"}
    assert "needs the channels" in get_model_faults()["mismatched"]
    assert "Cannot read the model" in get_model_faults()["unloadable"]
