"""A live box on a watched directory, across restarts."""

import os

import numpy as np

from support import BackgroundCommand, parse_events, run_cli
from vedette_hw.sim.thz import encode_toptica_csv, simulate_shot


def save_shot(directory, name, seed):
    shot = simulate_shot(np.random.default_rng(seed), None)
    (directory / os.fsdecode(name)).write_bytes(encode_toptica_csv(shot.sample, shot.reference))


def get_input_names(events):
    return [event["input"].rpartition("/")[2] for event in events]


def test_names_that_are_not_utf8_are_reported_stored_and_read_once(tmp_path):
    def start_box():
        flags = ["--config", config, "--data-dir", data, "--model", "thz"]
        return BackgroundCommand("edge-run", *flags, "--device", directory)

    config, data = tmp_path / "box.toml", tmp_path / "box"
    config.write_text("[web]\nport = 0\n")
    (directory := tmp_path / os.fsdecode(b"sch\xfcsse")).mkdir()
    save_shot(directory, b"\xe4.csv", 0)
    (directory / os.fsdecode(b"corrupt-\xff.csv")).write_bytes(bytes(100))
    with start_box() as box:
        [fault] = box.wait_until(lambda: box.get_events("fault"))
        box.wait_until(lambda: box.get_events("identification"))
        box.stop()
    assert (fault["what"], "corrupt-\\xff.csv" in fault["reason"]) == ("file", True)
    assert get_input_names(box.get_events("identification")) == ["\\xe4.csv"]

    for path in directory.iterdir():
        path.chmod(0o400)
    save_shot(directory, b"\xf6.csv", 1)
    with start_box() as box:
        box.wait_until(lambda: box.get_events("identification"))
        box.stop()
    assert box.get_events("fault") == []
    stored = run_cli("edge-ctl", "events", "--json", "--data-dir", data).stdout
    assert get_input_names(parse_events(stored, "identification")) == ["\\xe4.csv", "\\xf6.csv"]
