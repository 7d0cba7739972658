"""The quota of a running `edge-run`."""

import os
from pathlib import Path

from support import BackgroundCommand, parse_events, run_cli


def test_radar_outputs_are_evicted_and_user_files_are_not(tmp_path):
    data_directory, masks, config = tmp_path / "box", tmp_path / "masks", tmp_path / "box.toml"
    user_files = [data_directory / "recordings/trip/a.mseed", data_directory / "clips/take1.npz"]
    user_files += [masks / "mine.npy", data_directory / "video.mov"]
    for path in user_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"the user's")
    os.truncate(user_files[-1], 5 * 10**9)
    flags = ("--demo", "radar", "--masks", masks, "--data-dir", data_directory)
    with BackgroundCommand("edge-run", *flags) as box:
        event = box.wait_until(lambda: box.get_events("clutter"))[0]
        box.stop()
    run_cli("edge-ctl", "label", "--event", event["id"], "--as", "ok", "--data-dir", data_directory)
    mask, clip = Path(event["mask"]), data_directory / "clips" / f"{event['id']}.npz"
    assert mask.exists()
    os.truncate(clip, 2 * 10**6)  # so that it alone exceeds the quota

    config.write_text("quota_mb = 1\n")
    flags = ("--demo", "radar", "--config", config, "--data-dir", data_directory, "--duration", 0.1)
    run_cli("edge-run", *flags)
    assert not mask.exists()
    assert not clip.exists()
    assert all(path.exists() for path in user_files)
    faults = parse_events(
        run_cli("edge-ctl", "events", "--data-dir", data_directory).stdout, "fault"
    )
    assert any("Labelled clips" in fault["reason"] for fault in faults if fault["what"] == "quota")
