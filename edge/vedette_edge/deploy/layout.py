"""The paths of an installed service."""

import os
from pathlib import Path

import msgspec

from vedette_hw.errors import InputError
from vedette_hw.util.versioned import load_versioned

USER = "vedette"
CONFIG = Path("/etc/vedette/box.toml")
RECORD = Path("/etc/vedette/service.json")
UNIT = Path("/etc/systemd/system/vedette.service")
RULES = Path("/etc/udev/rules.d/77-vedette.rules")  # after the links, before ModemManager's own
ACCOUNT = Path("/etc/sysusers.d/vedette.conf")
COMMAND = Path("/usr/local/bin/edge-ctl")
DATA = Path("/var/lib/vedette")
CACHE = Path("/var/cache/vedette")
RECORD_FORMAT = 1


class ServiceRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What the unit passes to `edge-run`, so that `edge-ctl` can find the same."""

    format: int = RECORD_FORMAT
    config: str
    data_dir: str


def get_system_root() -> Path:
    return Path(os.environ.get("VEDETTE_SYSTEM_ROOT", "/"))


def prefix_root(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def read_service_record() -> ServiceRecord | None:
    path = prefix_root(get_system_root(), RECORD)
    try:
        return load_versioned(path, ServiceRecord, RECORD_FORMAT)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is corrupt: delete it and run `edge-ctl install`.") from error
