"""Radar files and the demo, through the installed commands."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support import BackgroundCommand, get_shared_path, parse_events, run_cli
from vedette_converters.radar.dataset import read_labelled_sweeps
from vedette_hw.sim.radar import encode_odim, simulate_scans
from vedette_training.radar.evaluate import ConfusionCounts

# Recall and false positive rate of wradlib 2.9.6's filter_gabella(wsize=3, tr1=9, n_p=8).
GABELLA = {
    "frale": (0.674, 0.057),
    "uklew": (0.865, 0.174),
    "frbol": (0.656, 0.139),
    "frnim": (0.651, 0.097),
    "fropo": (0.619, 0.175),
    "dkrom": (0.912, 0.653),
    "dksin": (0.934, 0.305),
}


@pytest.fixture(scope="module")
def rates(tmp_path_factory):
    paths = [
        get_shared_path(f"radar/opera2015/{radar}_pvol_20151010T0000Z.h5") for radar in GABELLA
    ]
    result = run_cli("edge-run", "--input", *paths, "--masks", tmp_path_factory.mktemp("masks"))
    events = {
        (item["radar"], item["sweep"]): item for item in parse_events(result.stdout, "clutter")
    }
    counts_by_radar = dict.fromkeys(GABELLA, ConfusionCounts())
    for example in read_labelled_sweeps(paths):
        mask = np.load(events[example.radar, example.sweep.number]["mask"])
        assert (mask.dtype, mask.shape) == (bool, example.sweep.dbz.shape)
        if example.sweep.elevation_deg <= 2:
            counts_by_radar[example.radar] += ConfusionCounts.from_mask(example, mask)
    return {
        name: (counts.true_positives / counts.clutter, counts.false_positives / counts.kept)
        for name, counts in counts_by_radar.items()
    }


on_average_and_on_frale = pytest.mark.parametrize(
    "radars", [list(GABELLA), ["frale"]], ids=["mean", "frale"]
)


@on_average_and_on_frale
def test_miss_rate_is_at_most_half_of_gabella(rates, radars):
    actual, baseline = (np.mean([item[radar][0] for radar in radars]) for item in (rates, GABELLA))
    assert 1 - actual <= (1 - baseline) / 2


@on_average_and_on_frale
def test_false_positive_rate_does_not_exceed_gabella(rates, radars):
    actual, baseline = (np.mean([item[radar][1] for radar in radars]) for item in (rates, GABELLA))
    assert actual <= baseline


def test_nonstandard_files_are_read_or_rejected():
    result = run_cli(
        "edge-run", "--input", *sorted(get_shared_path("radar/quirks").iterdir()), status=2
    )
    events = parse_events(result.stdout, "clutter")
    assert (len(events), sum(event["skipped"] for event in events)) == (30, 1)
    assert all(event["already_filtered"] for event in events)
    assert "2 of the 6 " in result.stderr


def test_demo_finds_clutter_and_runs_alarm_command(tmp_path):
    alarm_path = tmp_path / "alarm.json"
    (tmp_path / "box.toml").write_text(
        f'alarm_command = ["tee", "{alarm_path}"]\n'
        "[web]\nenabled = false\n[radar]\nalarm_area_km2 = 5\n"
    )
    with BackgroundCommand("edge-run", "--demo", "radar", "--config", tmp_path / "box.toml") as box:
        box.wait_until(lambda: alarm_path.exists() and alarm_path.read_text().endswith("\n"))
        box.stop()
    assert box.get_events("clutter")[0]["regions"]
    assert json.loads(alarm_path.read_text())["reason"].startswith("Ground clutter covers")


def test_live_outputs_are_bounded_by_quota_and_user_files_are_kept(tmp_path):
    incoming, outputs, config = tmp_path / "incoming", tmp_path / "outputs", tmp_path / "box.toml"
    incoming.mkdir()
    outputs.mkdir()
    user_file = outputs / "scan_01_20200101T000000Z_00000000.npy"
    user_file.write_bytes(bytes(2_000_000))
    os.utime(user_file, (0, 0))
    config.write_text(
        'data_dir = "box"\nquota_mb = 1\n[web]\nenabled = false\n[radar]\n'
        'masks_dir = "outputs"\npictures_dir = "outputs"\ncleaned_dir = "outputs"\n'
    )
    scans = simulate_scans(0)
    for number in range(8):
        (incoming / os.fsdecode(b"\xe9%d.h5" % number)).write_bytes(encode_odim([next(scans)]))

    flags = ("--config", config, "--device", incoming, "--model", "radar")
    with BackgroundCommand("edge-run", *flags) as box:
        box.wait_until(lambda: len(box.get_events("clutter")) == 8)
        box.stop()
    events = box.get_events("clutter")
    paths = {Path(event[field]) for event in events for field in ("mask", "picture", "cleaned")}
    assert len(paths) == 24
    with BackgroundCommand("edge-run", *flags) as box:  # the quota is enforced at start
        box.wait_until(lambda: sum(map(Path.exists, paths)) < 12)
        box.stop()
    assert sum(path.stat().st_size for path in paths if path.exists()) < 1e6
    assert set(outputs.iterdir()) - paths == {user_file}
    assert len(list(incoming.iterdir())) == 8
