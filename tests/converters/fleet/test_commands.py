"""`edge-fleet` as a user calls it."""

import json
import shutil
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from releases import BoxFixture, make_bundle, patch_validation_to_fork
from vedette_converters.fleet import releases
from vedette_converters.fleet.cli import main
from vedette_edge.bundle import pack_bundle
from vedette_edge.updates.channel import Channel, Release


@pytest.fixture
def fleet(tmp_path, monkeypatch, capsys):
    patch_validation_to_fork(monkeypatch)
    monkeypatch.chdir(tmp_path)
    for version in (1, 2):
        (tmp_path / f"{version}.bundle").write_bytes(pack_bundle(make_bundle(version)))

    def run_fleet(command_line, status=0):
        monkeypatch.setattr(sys, "argv", ["edge-fleet", *command_line.split()])
        actual_status, captured = main(), capsys.readouterr()
        assert actual_status == status, captured.err
        return captured.err if status else captured.out

    def create_box(name="ridge", **settings):
        return BoxFixture(tmp_path, "repo", root, name, **settings)

    root = run_fleet("init repo --keys keys").removesuffix("\n")
    run_fleet.create_box = create_box
    return run_fleet


def test_keys_are_private_and_stay_out_of_the_repository(fleet, tmp_path):
    fleet("publish repo 1.bundle --keys keys")
    fleet("rotate repo --keys keys")
    keys = list((tmp_path / "keys").iterdir())
    assert [path.stat().st_mode & 0o077 for path in [tmp_path / "keys", *keys]] == [0] * 7
    public = b"".join(path.read_bytes() for path in (tmp_path / "repo").rglob("*.*"))
    assert not any(path.read_bytes().splitlines()[1] in public for path in keys)
    assert "inside the repository" in fleet("init other --keys other/keys", 2)
    assert "already" in fleet("init repo --keys keys", 2)
    for path in keys:
        path.chmod(0o644)
    assert "chmod 600" in fleet("refresh repo --keys keys", 2)


def test_refresh_needs_only_the_online_key_which_cannot_publish(fleet, tmp_path):
    fleet("publish repo 1.bundle --keys keys --valid-days 400")
    (tmp_path / "cron").mkdir()
    shutil.copy(next(tmp_path.glob("keys/online-*")), "cron")
    timestamp = tmp_path / "repo/metadata/timestamp.json"
    before = json.loads(timestamp.read_text())["signed"]
    fleet("refresh repo --keys cron")
    after = json.loads(timestamp.read_text())["signed"]
    assert after["version"] == before["version"] + 1
    assert after["expires"] >= before["expires"]
    assert "release key" in fleet("publish repo 2.bundle --keys cron", 2)
    assert fleet.create_box().update() == "Installed m@1."


def test_lost_keys_are_replaced_with_the_root_key(fleet, tmp_path):
    fleet("publish repo 1.bundle --keys keys")
    fleet.create_box().update()
    for path in [*tmp_path.glob("keys/online-*"), *tmp_path.glob("keys/release-*")]:
        path.unlink()
    fleet("rotate repo --keys keys --key online --key release")
    fleet("publish repo 2.bundle --keys keys")
    assert fleet.create_box().update() == "Installed m@2."


def test_modified_repository_is_not_signed_again(fleet, tmp_path):
    fleet("publish repo 1.bundle --keys keys")
    targets = tmp_path / "repo/metadata/2.targets.json"
    targets.write_text(targets.read_text().replace("default", "other"))
    assert "was changed" in fleet("publish repo 2.bundle --keys keys", 1)


def test_bundle_that_fails_its_known_answers_is_not_published(fleet, tmp_path):
    bundle = make_bundle(3)
    known = bundle.known_answers[0]
    wrong = replace(known, scores={name: scores + 0.5 for name, scores in known.scores.items()})
    (tmp_path / "3.bundle").write_bytes(pack_bundle(replace(bundle, known_answers=(wrong,))))
    assert "known answers" in fleet("publish repo 3.bundle --keys keys", 2)
    assert "Cannot read" in fleet("publish repo 4.bundle --keys keys", 2)
    assert not (tmp_path / "repo/targets").exists()


def test_boxes_follow_channel_percentage_halt_and_revert(fleet):
    fleet("publish repo 1.bundle --keys keys")
    fleet("publish repo 2.bundle --keys keys --channel beta")
    assert fleet.create_box("brave", channel="beta").update() == "Installed m@2."
    fleet("publish repo 2.bundle --keys keys --percent 0")
    assert fleet.create_box().update() == "Installed m@1."
    fleet("promote repo --keys keys")
    assert fleet.create_box().update() == "Installed m@2."
    fleet("promote repo --keys keys --halt")
    assert fleet.create_box().update() == "Up to date with m@2."
    assert fleet.create_box("late").update() == "Installed m@1."
    fleet("revert repo --keys keys")
    fleet.create_box().update()
    assert fleet.create_box().load_active_title() == "m@1"
    channels = json.loads(fleet("status repo"))["channels"]
    assert {name: channel["release"]["title"] for name, channel in channels.items()} == {
        "default": "m@1",
        "beta": "m@2",
    }
    assert "no release" in fleet("revert repo --keys keys --channel typo", 2)


@given(st.floats(0, 100), st.floats(0, 100))
def test_higher_percentage_includes_every_box_of_a_lower_one(first, second):
    def select_boxes(percent):
        channel = releases.publish_release(Channel(), Release("0" * 64, 1, "m@1"), percent)
        return {box for box in range(1000) if channel.select_release(f"box-{box}", None)}

    assert select_boxes(min(first, second)) <= select_boxes(max(first, second))
    assert len(select_boxes(first)) == pytest.approx(10 * first, abs=50)
