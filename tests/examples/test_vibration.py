"""The worked example of docs/extending.md: a fifth application, from another package."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from support import ROOT, BackgroundCommand, build_command, parse_events, run_cli

EXAMPLE = ROOT / "examples" / "vibration"
SENSOR = SimpleNamespace(**runpy.run_path(str(EXAMPLE / "vedette_vibration" / "sensor.py")))
UNTRAINED_CONDITIONS = [{1: 0.1, 6: 0.4}, {1: 0.8, 2: 0.5, 3: 0.2}, {1: 9.0}, {}]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """Install the example beside this environment, not into it, and follow the page."""
    example_directory = tmp_path_factory.mktemp("vibration")
    install = ("pip", "install", "--python", sys.executable, "--no-deps", "--target")
    subprocess.run(
        build_command("uv", *install, example_directory / "site", EXAMPLE, "--quiet"), check=True
    )
    page = (ROOT / "docs" / "extending.md").read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(example_directory / "site"), prepend=os.pathsep)
        patch.chdir(example_directory)
        script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
        subprocess.run([sys.executable, "-c", script], check=True)
        run_cli(*shlex.split(re.search(r"^edge-train vibration .*", page, re.MULTILINE)[0]))
        yield example_directory


def write_recording(path, conditions, seed):
    wave = np.concatenate(
        [
            SENSOR.motor(condition, seed + index).samples
            for index, condition in enumerate(conditions)
        ]
    )
    table = np.c_[np.arange(len(wave)) / 400, wave]
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, table, "%.4f", ",", header="time_s,acceleration", comments="")
    return path


def list_labels(events):
    return [event["label"] for event in events if event["kind"] == "reading"]


def repeat_labels(*names):
    return [name for name in names for _ in range(10)]


def test_file_gets_trained_labels_and_unknown_otherwise(example_directory):
    path = write_recording(
        example_directory / "later.csv", [*SENSOR.CONDITIONS.values(), *UNTRAINED_CONDITIONS], 1000
    )
    events = parse_events(run_cli("edge-run", "--input", path, "--model", "motor.bundle").stdout)
    assert list_labels(events) == repeat_labels(
        *SENSOR.CONDITIONS, *["unknown"] * len(UNTRAINED_CONDITIONS)
    )
    assert events[-1]["values"]["rms_g"] == pytest.approx(0.03, abs=0.005)
    assert events[0]["model"].startswith("motor@")
    assert "Confusion" in (example_directory / "motor.html").read_text()


def test_evaluate_counts_unknown_as_correct_for_untrained_class(example_directory):
    write_recording(
        example_directory / "test" / "Healthy" / "a.csv", [SENSOR.CONDITIONS["healthy"]], 2000
    )
    write_recording(
        example_directory / "test" / "rattling" / "a.csv", UNTRAINED_CONDITIONS[:1], 2001
    )
    scores = json.loads(run_cli("edge-train", "evaluate", "motor.bundle", "test").stdout)
    assert scores["confusion"] == {"healthy": {"healthy": 10}, "rattling": {"unknown": 10}}
    assert scores["accuracy_percent"] == 100
    error_text = run_cli("edge-train", "vibration", "test", "--out", "x.bundle", status=2).stderr
    assert "not 1 of healthy, 1 of rattling" in error_text


def run_live_box(example_directory, source, is_done, *flags):
    link = example_directory / "port"
    with BackgroundCommand("edge-sim", *source, "--speed", 20, "--link", link) as sim:
        sim.wait_until(link.exists)
        with BackgroundCommand("edge-run", "--device", link, "--rate", 400, *flags) as box:
            box.wait_until(lambda: is_done(box))
            box.stop()
        sim.stop()
    return box


def test_protocol_is_detected_on_pseudo_terminal(example_directory):
    source = ("vibration", "--seed", 3000)
    box = run_live_box(
        example_directory, source, lambda box: len(box.lines) > 31, "--model", "motor.bundle"
    )
    assert list_labels(box.get_events())[:30] == repeat_labels(*SENSOR.CONDITIONS)


def test_untrained_condition_on_pseudo_terminal_is_unknown(example_directory):
    source = (
        write_recording(example_directory / "odd.csv", UNTRAINED_CONDITIONS, 4000),
        "--protocol",
        "accel",
        "--loop",
    )
    box = run_live_box(
        example_directory, source, lambda box: len(box.lines) > 31, "--model", "motor.bundle"
    )
    assert set(list_labels(box.get_events())) == {"unknown"}


def test_sensor_without_model_is_recorded(example_directory):
    data = example_directory / "bare"
    run_live_box(
        example_directory,
        ["vibration"],
        lambda _: any(data.glob("recordings/*/*.csv")),
        "--data-dir",
        data,
    )
    assert "acceleration" in next(data.glob("recordings/*/*.csv")).read_text()
