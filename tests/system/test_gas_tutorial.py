"""Run the commands of docs/gas-tutorial.md against a simulated board at 300 times real time."""

import json
import re
import shlex

import numpy as np
import pytest

from support import ROOT, BackgroundCommand, run_cli
from vedette_edge.events import format_iso_time
from vedette_hw.files import read_recording

EXPOSURE_ROWS = 120
RESPONSES = {"air": [1] * 6, "coffee": [3, 1.2, 2, 1.1, 1.5, 1], "spirit": [1.3, 4, 1.2, 3, 2, 1.6]}


def write_recording(path, smells, gains=1.0):
    rng, level, rows = np.random.default_rng(0), np.ones(6), []
    for smell in smells:
        steady_state = np.power(RESPONSES[smell], rng.uniform(0.8, 1.2))
        for _ in range(EXPOSURE_ROWS):
            level = level + (steady_state - level) / 4
            rows.append(200 * level * gains * rng.normal(1, 0.004, 6))
    np.savetxt(path, rows, "%.2f", ",", header="a,b,c,d,e,f", comments="")
    return path


def start_simulator(recording, link):
    options = ("--protocol", "lines", "--rate", 1, "--speed", 300, "--link", link)
    return BackgroundCommand("edge-sim", recording, *options)


def list_recordings(data_directory):
    return sorted(data_directory.glob("recordings/*/*.csv"))


def read_last_rows(data_directory):
    files = list_recordings(data_directory)
    return files[-1].read_text().splitlines()[1:] if files else []


def read_code_blocks(language):
    page = (ROOT / "docs" / "gas-tutorial.md").read_text()
    return "".join(re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL))


@pytest.fixture
def commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = read_code_blocks("sh")
    return [shlex.split(line) for line in text.replace("/dev/ttyUSB0", "port").splitlines()]


def test_tutorial_commands_produce_calibrated_model_and_alarm(tmp_path, commands):
    record, *marks, end, export, train, use, calibrate, watch = commands
    marks, link, data_directory = marks * 3, tmp_path / "port", tmp_path / "nose"
    smells = [mark[mark.index("--as") + 1] for mark in marks]
    rows = len(smells) * EXPOSURE_ROWS

    with start_simulator(write_recording(tmp_path / "first.csv", [*smells, "air"]), link) as sim:
        sim.wait_until(link.exists)
        with BackgroundCommand(*record) as box:
            box.wait_until(lambda: len(read_last_rows(data_directory)) > rows)
            start_s = float(next(read_recording(list_recordings(data_directory)[0])).times_s[0])
            for number, mark in enumerate([*marks, end]):
                run_cli(*mark, "--at", format_iso_time(start_s + number * EXPOSURE_ROWS))
            box.stop()
    run_cli(*export)
    first_run = list_recordings(data_directory)
    assert "3 classes, by label" in run_cli(*train, "--epochs", 3, "--no-refit").stderr

    later = ["spirit", "air", "coffee"]
    with start_simulator(write_recording(tmp_path / "later.csv", [*later, "coffee"]), link) as sim:
        sim.wait_until(link.exists)
        with BackgroundCommand(*use) as box:
            box.wait_until(lambda: len(box.get_events("reading")) > len(later) * EXPOSURE_ROWS)
            box.stop()
    labels = [reading["label"] for reading in box.get_events("reading")]
    assert labels[EXPOSURE_ROWS // 2 :: EXPOSURE_ROWS][:3] == later

    # With the accelerated clock, the second run's times fall under the first run's marks.
    for path in set(list_recordings(data_directory)) - set(first_run):
        path.unlink()
    result = json.loads(run_cli(*calibrate, "--json").stdout)
    assert result["exposures"] >= len(marks)
    assert result["after"]["accuracy"] > 0.9

    (tmp_path / "nose.toml").write_text(read_code_blocks("toml"))
    last = ["air", "coffee", "air", "spirit", "air", "air"]
    with start_simulator(write_recording(tmp_path / "last.csv", last), link) as sim:
        sim.wait_until(link.exists)
        with BackgroundCommand(*watch) as box:
            box.wait_until(lambda: len(box.get_events("alarm")) >= 2)
            box.stop()
    alarms = [(alarm["label"], alarm["level"]) for alarm in box.get_events("alarm")]
    assert alarms == [("spirit", "detected"), ("spirit", "normal")]
