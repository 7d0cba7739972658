"""Signatures, versions, expiry and key rotation, against a real web server."""

import errno
import json
import os
import shutil
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from tuf.ngclient._internal import trusted_metadata_set

from releases import (
    BoxFixture,
    Publisher,
    make_bundle,
    serve_deployment,
    serve_directory,
)
from vedette_converters.fleet import releases
from vedette_converters.fleet.repository import Repository
from vedette_edge.bundle import pack_bundle
from vedette_edge.updates import trust
from vedette_hw.errors import VedetteError

DAY_S = 86_400


@pytest.fixture
def deployment(tmp_path, monkeypatch):
    with serve_deployment(tmp_path, monkeypatch) as deployment:
        yield deployment


def set_clock(monkeypatch, time_s):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(time_s, tz)

    dates = SimpleNamespace(datetime=Clock, timezone=trusted_metadata_set.datetime.timezone)
    monkeypatch.setattr(trusted_metadata_set, "datetime", dates)
    monkeypatch.setattr(trust, "time", SimpleNamespace(time=lambda: time_s))


def test_changed_byte_in_any_file_is_refused(deployment):
    before = {path: path.read_bytes() for path in deployment.publisher.directory.rglob("*.*")}
    deployment.publisher.publish(make_bundle(2))
    paths = deployment.publisher.directory.rglob("*.*")
    changed = [path for path in paths if before.get(path) != path.read_bytes()]
    suffixes = ("timestamp.json", "snapshot.json", "targets.json", "channel.json", "bundle")
    assert len(changed) == len(suffixes)
    for suffix in suffixes:  # in download order, because a box caches the files it has verified
        (path,) = (path for path in changed if path.name.endswith(suffix))
        content = path.read_bytes()
        offset = content.find(b'"expires":"') + 14 if b"expires" in content else len(content) // 2
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        deployment.assert_refused("not signed by|changed")
        path.write_bytes(content)
    assert deployment.box.update() == "Installed m@2."


def test_wrong_key_is_refused(deployment, tmp_path):
    other_publisher = Publisher(tmp_path / "other_publisher")
    for version in (7, 8, 9):
        other_publisher.publish(make_bundle(version))
    with serve_directory(other_publisher.directory) as server:
        deployment.assert_refused("not signed by the keys", repository=server.url)
        deployment.assert_refused(
            "already trusts", repository=server.url, root=str(other_publisher.root)
        )


def test_root_is_required_and_wrong_first_root_can_be_replaced(deployment, tmp_path):
    box = BoxFixture(tmp_path, deployment.server.url, deployment.publisher.root, "new")
    for root, cause in (
        (None, "trusts no repository"),
        (str(deployment.publisher.directory / "metadata/timestamp.json"), "no signed root"),
        (str(Publisher(tmp_path / "other_publisher").root), "not signed by"),
    ):
        with pytest.raises(VedetteError, match=cause):
            box.update(root=root)
    assert box.update() == "Installed m@1."
    assert box.update(root=None) == "Up to date with m@1."


def test_older_repository_is_refused(deployment, tmp_path):
    deployment.publisher.publish(make_bundle(0))
    old = shutil.copytree(deployment.publisher.directory, tmp_path / "old")
    deployment.publisher.publish(make_bundle(1))
    deployment.box.update()
    with serve_directory(old) as server:
        deployment.assert_refused("older than what this box has seen", repository=server.url)


def test_expired_repository_is_refused_even_with_clock_at_1970(deployment, monkeypatch):
    deployment.publisher.publish(make_bundle(2))
    later_s = time.time() + 31 * DAY_S
    set_clock(monkeypatch, later_s)
    deployment.assert_refused("clock is ahead")
    deployment.server.hook = lambda request: setattr(
        request, "date_time_string", lambda *_: type(request).date_time_string(request, later_s)
    )
    deployment.assert_refused("has expired: run edge-fleet refresh")
    deployment.assert_refused("has expired", repository=str(deployment.publisher.directory))
    set_clock(monkeypatch, 100)
    deployment.assert_refused("clock is behind: it says 1970")


def test_time_floor_follows_signed_time_not_fast_clock(deployment, monkeypatch):
    now_s = time.time()
    set_clock(monkeypatch, now_s + 20 * DAY_S)
    deployment.box.update()
    set_clock(monkeypatch, now_s)
    deployment.box.update()
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda: now_s + 10 * DAY_S)
        deployment.publisher.repository.refresh_timestamp()
    set_clock(monkeypatch, now_s + 10 * DAY_S)
    deployment.box.update()
    set_clock(monkeypatch, now_s)
    deployment.server.requests.clear()
    deployment.assert_refused("clock is behind")
    assert deployment.server.requests == []
    floor = json.loads((deployment.box.data.root / "updates/floor.json").read_text())
    assert timedelta(seconds=floor["time_s"] - now_s + 5).days == 10


def test_update_and_key_rotation_need_no_links(deployment, tmp_path, monkeypatch):
    def fail_link(*_, **__):  # as on FAT and exFAT
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    deployment.publisher.repository.rotate_keys(["root"])
    monkeypatch.setattr(os, "symlink", fail_link)
    monkeypatch.setattr(os, "link", fail_link)
    box = BoxFixture(tmp_path, deployment.server.url, deployment.publisher.root, "fat")
    assert box.update() == "Installed m@1."
    assert box.update() == "Up to date with m@1."


@pytest.mark.parametrize(
    "names", [["root"], ["release"], ["online"], ["root", "release", "online"]]
)
def test_key_rotation_is_followed_and_revokes_old_keys(deployment, tmp_path, names):
    old_copy = Repository(
        shutil.copytree(deployment.publisher.directory, tmp_path / "old_copy"),
        shutil.copytree(deployment.publisher.keys, tmp_path / "old_copy-keys"),
    )
    deployment.publisher.repository.rotate_keys(names)
    assert deployment.box.update() == "Up to date with m@1."
    release = old_copy.add_bundle(pack_bundle(make_bundle(6)), "m@6")
    for _ in range(3):
        old_copy.edit_channel(
            "default", lambda channel: releases.publish_release(channel, release, 100)
        )
    if names != ["root"]:
        deployment.assert_refused("not signed by", repository=str(old_copy.directory))
