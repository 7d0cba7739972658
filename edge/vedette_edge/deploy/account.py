"""Find the installed service, and act with the identity of its user."""

import argparse
import ctypes
import grp
import os
import pwd
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vedette_edge.config import BoxConfig
from vedette_edge.deploy import layout
from vedette_hw.errors import InputError
from vedette_hw.sources import parse_device

SERIAL_GROUP = "dialout"
_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP = 28, 4


def apply_service_defaults(arguments: argparse.Namespace) -> None:
    """Fill in `config` and `data_dir` from the service, unless they name another box."""
    if getattr(arguments, "is_install", False):
        record = layout.read_service_record()
        default = (
            Path(record.config)
            if record
            else layout.prefix_root(layout.get_system_root(), layout.CONFIG)
        )
        arguments.config = arguments.config or (default if default.exists() else None)
        return
    if arguments.data_dir or (record := layout.read_service_record()) is None:
        return
    if arguments.config and arguments.config.resolve() != Path(record.config):
        return
    if os.geteuid() and not os.access(record.data_dir, os.W_OK):
        raise InputError(
            f"The service keeps its data in {record.data_dir}: run this with sudo, or give "
            "--data-dir for a box of your own."
        )
    arguments.config, arguments.data_dir = Path(record.config), record.data_dir


def switch_to_owner(directory: Path) -> None:
    """As root, switch to a directory's owner, so that new files in it belong to that user.

    This process keeps root's capabilities, to export into a home directory or to update from a
    USB stick. Its child processes do not.
    """
    if os.geteuid() or not directory.is_dir() or not (owner := directory.stat()).st_uid:
        return
    groups = [owner.st_gid]
    with suppress(KeyError):
        groups = os.getgrouplist(pwd.getpwuid(owner.st_uid).pw_name, owner.st_gid)
    sys.dont_write_bytecode = True
    ctypes.CDLL(None).prctl(_PR_SET_SECUREBITS, ctypes.c_ulong(_SECBIT_NO_SETUID_FIXUP))
    os.setgroups(groups)
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)


def list_device_paths(config: BoxConfig) -> list[str]:
    """List the configured devices, without prefixes such as `ze08:`."""
    return [parse_device(device).path for sensor in config.sensors for device in sensor.device]


def list_device_groups(devices: Iterable[str]) -> list[str]:
    groups = {SERIAL_GROUP}
    for path in map(Path, devices):
        with suppress(OSError, KeyError):
            if path.is_char_device() and path.stat().st_gid:
                groups.add(grp.getgrgid(path.stat().st_gid).gr_name)
    return sorted(groups)


def try_command(*command: str | Path, user: str | None = None) -> bool:
    """Return True if a command succeeds with only the rights of `user`, or of the current user."""
    identity: dict[str, Any] = {}
    if user:
        group = pwd.getpwnam(user).pw_gid
        identity = {"user": user, "group": group, "extra_groups": os.getgrouplist(user, group)}
    # Through env, since until a program starts, the process still has root's capabilities.
    result = subprocess.run(["/usr/bin/env", *command], capture_output=True, cwd="/", **identity)
    return result.returncode == 0
