"""The box's trust store: its TUF root, the metadata it has verified, and a time floor."""

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import override

import msgspec
from tuf.api import exceptions
from tuf.api.metadata import Metadata, Root, Timestamp  # type: ignore[attr-defined]
from tuf.ngclient.config import UpdaterConfig
from tuf.ngclient.updater import Updater

from vedette_edge import host
from vedette_edge.events import format_iso_time
from vedette_edge.models.lifecycle import UpdateError
from vedette_edge.updates.channel import SIGNED_AT, Channel, get_channel_path, parse_channel
from vedette_edge.updates.fetch import Fetcher
from vedette_hw.errors import InputError
from vedette_hw.util.files import sync_path, write_durably
from vedette_hw.util.versioned import load_versioned

FLOOR_FORMAT = 1
CLOCK_TOLERANCE_S = 86_400.0  # covers a clock that was set in the wrong time zone
# The files that python-tuf and this module write in `metadata/`. No others are deleted.
_TEMPORARY_NAME = re.compile(r"tmp[a-z0-9_]{8}")
_METADATA_NAME = re.compile(r"((\d+\.)?root|timestamp|snapshot|targets|.+\.channel)\.json")


class _TimeFloor(msgspec.Struct):
    """The latest time that is known to have passed. It defeats a clock that was set back."""

    format: int
    time_s: float


class _Updater(Updater):
    @override
    def _update_root_symlink(self) -> None:
        """FAT and exFAT have no symlinks. python-tuf reads this one only without `bootstrap`."""


class TrustStore:
    """The caller must hold the lock of `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._root_path, self._floor_path = directory / "root.json", directory / "floor.json"
        self._metadata = directory / "metadata"
        self._timestamp_path = self._metadata / "timestamp.json"

    def fetch_channel(self, fetcher: Fetcher, name: str, root_path: Path | None) -> Channel:
        """Refresh and verify the metadata, and return the channel, which is empty if absent."""
        root = self._load_root(root_path)
        floor_s = self._read_time_floor_s()
        _check_clock(max(floor_s, _get_signing_time_s(Metadata[Root].from_bytes(root).signed)))
        previous_files = self._read_metadata_files()
        try:
            updater = _Updater(
                str(self._metadata), "metadata/", None, "targets/", fetcher, bootstrap=root
            )
            updater.refresh()
            if (target := updater.get_targetinfo(get_channel_path(name))) is None:
                return Channel()
            channel_path = self._metadata / get_channel_path(name)
            if not updater.find_cached_target(target, str(channel_path)):
                updater.download_target(target, str(channel_path))
        except (exceptions.RepositoryError, exceptions.DownloadError) as error:
            raise UpdateError(_describe_error(error, fetcher)) from error
        finally:
            self._sync_metadata(previous_files)
        timestamp = Metadata[Timestamp].from_file(str(self._timestamp_path))
        signed_at_s = _get_signing_time_s(timestamp.signed)
        _check_clock(signed_at_s)
        # The earlier of the two clocks, so that one which is ahead cannot block updates for ever.
        if (new_floor_s := min(time.time(), signed_at_s)) > floor_s:
            floor = _TimeFloor(FLOOR_FORMAT, new_floor_s)
            write_durably(self._floor_path, msgspec.json.encode(floor))
        return parse_channel(channel_path.read_bytes())

    def _load_root(self, path: Path | None) -> bytes:
        """Return the stored root. `path` replaces it only if no repository has been verified."""
        stored = self._root_path.read_bytes() if self._root_path.exists() else None
        if path is None or (stored and not path.exists()):
            if stored is None:
                raise InputError(
                    "This box trusts no repository yet: give the root that `edge-fleet init` "
                    "printed, with --root or as `root` under [updates]."
                )
            return _verify_root(stored, self._root_path)
        try:
            with path.open("rb") as file:
                root = _verify_root(file.read(UpdaterConfig().root_max_length), path)
        except OSError as error:
            raise InputError(f"Cannot read the root {path} ({error.strerror}).") from error
        rotated = [version.read_bytes() for version in self._metadata.glob("*/*.root.json")]
        if stored and any(_is_same_root(trusted, root) for trusted in (stored, *rotated)):
            return _verify_root(stored, self._root_path)
        if stored and self._timestamp_path.exists():
            raise InputError(
                f"This box already trusts a root other than {path}: leave it out, or delete "
                f"{self._directory} to move the box to another repository."
            )
        self._delete_files(self._metadata, _METADATA_NAME)
        self._delete_files(self._metadata / "root_history", _METADATA_NAME)
        write_durably(self._root_path, root)
        return root

    def _read_time_floor_s(self) -> float:
        with suppress(msgspec.DecodeError):
            if floor := load_versioned(self._floor_path, _TimeFloor, FLOOR_FORMAT):
                return floor.time_s
        return 0.0

    def _read_metadata_files(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in self._metadata.rglob("*.json") if path.exists()}

    def _sync_metadata(self, previous_files: dict[Path, bytes]) -> None:
        """python-tuf does not fsync, and a box that lost a version would accept an older one."""
        self._delete_files(self._metadata, _TEMPORARY_NAME)
        files = self._read_metadata_files()
        changed = [path for path, content in files.items() if previous_files.get(path) != content]
        for path in [*changed, *{path.parent for path in changed}]:
            sync_path(path)

    @staticmethod
    def _delete_files(directory: Path, name_pattern: re.Pattern[str]) -> None:
        for path in list(directory.glob("*")):
            if name_pattern.fullmatch(path.name):
                path.unlink()


def _describe_error(error: Exception, fetcher: Fetcher) -> str:
    name = fetcher.name
    if isinstance(error, exceptions.ExpiredMetadataError):
        return _describe_expiry(fetcher)
    if isinstance(error, exceptions.UnsignedMetadataError):
        return (
            f"{name} is not signed by the keys that this box trusts ({error}): "
            "use the repository that its root came from."
        )
    if isinstance(error, exceptions.BadVersionNumberError):
        return f"{name} is older than what this box has seen ({error}): use a current copy."
    return f"The metadata of {name} is damaged or changed ({error}): copy the repository again."


def _describe_expiry(fetcher: Fetcher) -> str:
    now_s, server_s = time.time(), fetcher.server_time_s
    if server_s and now_s - server_s > CLOCK_TOLERANCE_S:
        return (
            f"This box's clock is ahead: it says {_format_date(now_s)} and the server "
            f"{_format_date(server_s)}, so set the clock."
        )
    expired = f"The metadata of {fetcher.name} has expired: run edge-fleet refresh and copy it anew"
    if server_s or host.is_clock_synced():
        return f"{expired}."
    return f"{expired}, or set this box's clock if today is not {_format_date(now_s)}."


def _check_clock(floor_s: float) -> None:
    if time.time() < floor_s - CLOCK_TOLERANCE_S:
        raise UpdateError(
            f"This box's clock is behind: it says {_format_date(time.time())}, but "
            f"{_format_date(floor_s)} has already been, so set the clock."
        )


def _format_date(time_s: float) -> str:
    return format_iso_time(time_s)[:10]


def _get_signing_time_s(signed: Root | Timestamp) -> float:
    return float(signed.unrecognized_fields.get(SIGNED_AT, 0))


def _is_same_root(first: bytes, second: bytes) -> bool:
    with suppress(exceptions.RepositoryError):
        return Metadata.from_bytes(first).signed == Metadata.from_bytes(second).signed
    return False


def _verify_root(content: bytes, path: Path) -> bytes:
    with suppress(exceptions.RepositoryError):
        metadata = Metadata[Root].from_bytes(content)
        if isinstance(metadata.signed, Root):
            metadata.signed.verify_delegate("root", metadata.signed_bytes, metadata.signatures)
            return content
    raise InputError(f"{path} is no signed root: give the file that `edge-fleet init` printed.")
